// Follows one axis of an input through the graph, to find the overlap and the alignment that panes need.
#include "base/number.h"
#include "base/type.h"
#include "compiler/tiling/pane_pattern.h"
#include "compiler/tiling/panes.h"
#include "ir/constant.h"
#include "ir/shape.h"

#include <inttypes.h>

// Another input follows the cut if its length is this near a whole factor of the leader's.
#define LARGEST_INPUT_FACTOR 8

#define MIXES "mixes values from the whole of it"
#define LOST "merges it into another axis"
#define TOO_WIDE "sees too much of it"
#define UNEVEN "treats its places differently"

typedef struct trace {
  ir_graph *g;
  const uint32_t *uses;
  size_t node_count;
  pane_cut cut;
  int64_t most_shrink;  // in pixels
  bool wants_pointwise; // any spoiled element stops it
  const char *why;      // it stopped; NULL while it goes well
  ir_value where;
} trace;

static int64_t shared_factor(int64_t a, int64_t b) { return max_i64(common_divisor(a, b), 1); }
static int64_t ceil_divide(int64_t a, int64_t b) { return -floor_divide(-a, b); }

static void stop(trace *t, const char *why) {
  if (!t->why) t->why = why;
}

// Also keeps a window's shift a whole number of the new elements.
static void rescale(trace *t, pane_reach *reach, int64_t gain, int64_t per) {
  int64_t own = shared_factor(gain, per), *alignment = &t->cut.alignment;
  if (!checked_mul(reach->gain, gain / own, &gain) || !checked_mul(reach->per, per / own, &per)) {
    stop(t, TOO_WIDE);
    return;
  }
  int64_t shared = shared_factor(gain, per);
  reach->gain = gain / shared;
  reach->per = per / shared;
  int64_t multiple = 0;
  if (checked_mul(*alignment / shared_factor(*alignment, reach->per), reach->per, &multiple) && multiple > 0)
    *alignment = multiple;
  else
    stop(t, TOO_WIDE);
}

// In any window, the value must keep this many elements that neither edge spoils.
static void need_sound(trace *t, ir_value v, int64_t count) {
  const pane_reach *reach = &t->cut.of[v];
  int64_t spare = ir_dim(t->g, v, reach->axis) - reach->ahead - reach->behind - count, pixels;
  if (!checked_mul(floor_divide(spare, reach->gain), reach->per, &pixels)) pixels = spare < 0 ? 0 : INT64_MAX;
  t->most_shrink = min_i64(t->most_shrink, pixels);
  if (t->most_shrink < t->cut.alignment) stop(t, TOO_WIDE);
}

// Element i reads `span` elements from i * stride - before on.
static void slide(trace *t, ir_value v, pane_reach *reach, int64_t before, int64_t span, int64_t stride) {
  int64_t from = ir_dim(t->g, ir_at(t->g, v)->operands[0], reach->axis), to = ir_dim(t->g, v, reach->axis);
  int64_t sound = floor_divide(from - reach->behind - span + before, stride) + 1;
  reach->ahead = max_i64(0, ceil_divide(reach->ahead + before, stride));
  reach->behind = max_i64(0, to - sound);
  rescale(t, reach, 1, stride);
  if (t->wants_pointwise && (span > 1 || stride > 1 || before)) stop(t, "reads its neighbours along it");
}

static int64_t span_of(int64_t window, int64_t dilation) {
  return (max_i64(window, 1) - 1) * max_i64(dilation, 1) + 1;
}

// Operand `i` has the result's axis, but does not follow the cut.
static void fit_operand(trace *t, const ir_node *node, int i, pane_reach *reach) {
  if (ir_dim(t->g, node->operands[i], reach->axis) == 1) return;
  pane_pattern pattern = pattern_of_value(t->g, node->operands[i], reach->axis);
  if (!pattern.period || pattern.tail >= INT32_MAX) {
    stop(t, UNEVEN);
    return;
  }
  rescale(t, &(pane_reach){.gain = reach->gain, .per = reach->per}, 1, pattern.period);
  reach->ahead = max_i64(reach->ahead, pattern.head);
  reach->behind = max_i64(reach->behind, pattern.tail);
  reach->tails[i] = (int32_t)pattern.tail + 1;
}

// For operands that meet place by place along the axis.
static void join(trace *t, const ir_node *node, pane_reach *reach) {
  for (int i = 0; i < node->operand_count; i++) {
    const pane_reach *other = &t->cut.of[node->operands[i]];
    if (other->axis < 0) {
      fit_operand(t, node, i, reach);
      continue;
    }
    if (other->axis != reach->axis || other->gain != reach->gain || other->per != reach->per) stop(t, MIXES);
    reach->ahead = max_i64(reach->ahead, other->ahead);
    reach->behind = max_i64(reach->behind, other->behind);
  }
}

static void follow_reshape(trace *t, const ir_node *node, pane_reach *reach) {
  const tn_shape *from = ir_shape(t->g, node->operands[0]), *to = &node->shape;
  int64_t outer = shape_span(from, 0, reach->axis), inner = shape_span(from, reach->axis + 1, from->rank);
  int axis = 0;
  while (axis < to->rank && (shape_span(to, 0, axis) != outer || to->dims[axis] == 1)) axis++;
  if (axis == to->rank) {
    stop(t, LOST);
    return;
  }
  int64_t new_inner = shape_span(to, axis + 1, to->rank);
  reach->axis = axis;
  reach->ahead = divide_up(reach->ahead * inner, new_inner);
  reach->behind = divide_up(reach->behind * inner, new_inner);
  rescale(t, reach, inner, new_inner);
}

static void follow_pad(trace *t, ir_value v, pane_reach *reach) {
  const ir_node *node = ir_at(t->g, v);
  int64_t before = node->pad.before[reach->axis];
  int64_t after = node->shape.dims[reach->axis] - before - ir_dim(t->g, node->operands[0], reach->axis);
  if (node->pad.edge == IR_EDGE_WRAP && (before || after)) stop(t, "wraps around it");
  if (node->pad.edge == IR_EDGE_REFLECT) need_sound(t, node->operands[0], max_i64(before, after) + 1);
  slide(t, v, reach, before, 1, 1);
}

int64_t *pane_read_indices(ir_graph *g, ir_value v, int64_t length) {
  int64_t count = ir_elements(g, v), *indices = ARENA_NEW(g->memory, int64_t, count);
  const void *data = ir_constant_data(g, v);
  for (int64_t i = 0; data && i < count; i++) {
    indices[i] = type_read_int(ir_type(g, v), data, i);
    indices[i] = max_i64(-1, min_i64(length, indices[i] < 0 ? indices[i] + length : indices[i]));
  }
  return indices;
}

// A gather through a table, as resizing is.
static void follow_table(trace *t, const ir_node *node, pane_reach *reach) {
  ir_value data = node->operands[0], table = node->operands[1];
  int64_t from = ir_dim(t->g, data, reach->axis), to = node->shape.dims[reach->axis];
  if (!ir_at(t->g, table)->is_constant || ir_elements(t->g, table) != to) {
    stop(t, MIXES);
    return;
  }
  const int64_t *indices = pane_read_indices(t->g, table, from);
  pane_pattern pattern = pattern_of_indices(t->g->memory, indices, to);
  int64_t advance = indices[pattern.head + pattern.period] - indices[pattern.head];
  if (advance <= 0 || pattern.tail >= INT32_MAX) {
    stop(t, UNEVEN);
    return;
  }
  int64_t ahead = pattern.head, behind = pattern.tail, deepest = 0;
  for (int64_t i = 0; i < to; i++) {
    if (indices[i] < 0 || indices[i] >= from) stop(t, "has an index outside it");
    if (indices[i] < reach->ahead) ahead = max_i64(ahead, i + 1);
    if (indices[i] >= from - reach->behind) behind = max_i64(behind, to - i);
    if (i < pattern.head) deepest = max_i64(deepest, indices[i]);
    if (i >= to - pattern.tail) deepest = max_i64(deepest, from - 1 - indices[i]);
  }
  need_sound(t, data, deepest + 1);
  rescale(t, reach, 1, advance);
  rescale(t, reach, pattern.period, 1);
  reach->ahead = ahead;
  reach->behind = behind;
  reach->tails[1] = (int32_t)pattern.tail + 1;
}

static void follow_conv(trace *t, ir_value v, pane_reach *reach) {
  const ir_node *node = ir_at(t->g, v);
  int spatial = reach->axis - 2;
  if (t->cut.of[node->operands[1]].axis >= 0 || reach->axis == 1)
    stop(t, MIXES);
  else if (spatial >= 0)
    slide(t, v, reach, node->conv.before[spatial],
          span_of(ir_dim(t->g, node->operands[1], reach->axis), node->conv.dilation[spatial]),
          max_i64(node->conv.stride[spatial], 1));
}

static void follow_product(trace *t, const ir_node *node, pane_reach *reach) {
  int rows = node->shape.rank - 2;
  int left = t->cut.of[node->operands[0]].axis, right = t->cut.of[node->operands[1]].axis;
  if (reach->axis < rows)
    join(t, node, reach);
  else if (node->op != IR_MATMUL || !((left == rows && right < 0) || (left < 0 && right == rows + 1)))
    stop(t, MIXES);
}

static void follow_gather(trace *t, const ir_node *node, pane_reach *reach) {
  bool data_follows = t->cut.of[node->operands[0]].axis >= 0;
  if (reach->axis != node->axis)
    join(t, node, reach);
  else if (data_follows)
    follow_table(t, node, reach);
}

// The axes along which an element depends on all others.
static ir_axes mixed_axes(const ir_node *node) {
  switch (node->op) {
  case IR_REDUCE: return node->reduce.axes;
  case IR_NORMALIZE: return node->normalize.axes;
  case IR_SOFTMAX: return 1U << node->softmax.axis;
  case IR_SCAN: return 1U << node->scan.axis;
  case IR_SORT: return 1U << node->sort.axis;
  default: return ~0U;
  }
}

// `reach` starts as that of an operand.
static void follow(trace *t, ir_value v, pane_reach *reach) {
  const ir_node *node = ir_at(t->g, v);
  int axis = reach->axis;
  switch (node->op) {
  case IR_MAP: join(t, node, reach); break;
  case IR_BROADCAST: break;
  case IR_RESHAPE: follow_reshape(t, node, reach); break;
  case IR_PAD: follow_pad(t, v, reach); break;
  case IR_GATHER: follow_gather(t, node, reach); break;
  case IR_CONV: follow_conv(t, v, reach); break;
  case IR_MATMUL:
  case IR_ATTENTION: follow_product(t, node, reach); break;
  case IR_TRANSPOSE:
    for (reach->axis = 0; node->order[reach->axis] != axis;) reach->axis++;
    break;
  case IR_SLICE:
    if (node->slice.step[axis] < 1)
      stop(t, "reverses it");
    else
      slide(t, v, reach, -node->slice.start[axis], 1, node->slice.step[axis]);
    break;
  case IR_CONCAT:
    if (node->axis == axis) stop(t, "joins tensors along it");
    join(t, node, reach);
    break;
  case IR_UNFOLD:
    if (node->unfold.axis == axis)
      slide(t, v, reach, 0, span_of(ir_dim(t->g, v, -1), node->unfold.dilation), node->unfold.stride);
    break;
  case IR_STENCIL:
    slide(t, v, reach, 0, span_of(node->stencil.window[axis], node->stencil.dilation[axis]),
          max_i64(node->stencil.stride[axis], 1));
    break;
  default:
    if (mixed_axes(node) >> axis & 1) stop(t, MIXES);
  }
}

// Axes are matched from the last, as in broadcasting. A wrong guess stops the trace later.
static void follow_input(trace *t, ir_value v, int axis_from_end) {
  int axis = ir_rank(t->g, v) - axis_from_end;
  int64_t length = axis < 0 ? 0 : ir_dim(t->g, v, axis), pixels = t->cut.pixels;
  int64_t longer = max_i64(length, pixels), shorter = min_i64(length, pixels);
  if (shorter < 2 || longer % shorter || longer / shorter > LARGEST_INPUT_FACTOR) return;
  t->cut.of[v] = (pane_reach){axis, 1, 1};
  rescale(t, &t->cut.of[v], length, pixels);
}

static void visit(trace *t, ir_value v) {
  const ir_node *node = ir_at(t->g, v);
  pane_reach *reach = &t->cut.of[v];
  t->where = v;
  if (node->op >= IR_VARIABLE && node->op <= IR_RESULT)
    stop(t, "has state, control flow or a kernel of its own");
  if (!t->uses[v]) return;
  for (int i = 0; i < node->operand_count && reach->axis < 0; i++) {
    const pane_reach *from = &t->cut.of[node->operands[i]];
    *reach = (pane_reach){from->axis, from->gain, from->per, from->ahead, from->behind};
  }
  if (reach->axis < 0 || t->why) return;
  if (node->op != IR_INPUT) follow(t, v, reach);
  if (!t->why && !t->wants_pointwise) need_sound(t, v, 1);
}

static void run_trace(trace *t, ir_value leader, int axis) {
  ir_graph *g = t->g;
  t->cut = (pane_cut){ir_dim(g, leader, axis), 1, .of = ARENA_NEW(g->memory, pane_reach, t->node_count)};
  t->most_shrink = t->cut.pixels - 1;
  for (size_t v = 0; v < t->node_count; v++) t->cut.of[v].axis = -1;
  for (size_t i = 0; i < g->inputs.count; i++)
    follow_input(t, g->inputs.items[i].value, ir_rank(g, leader) - axis);
  for (ir_value v = 1; v < t->node_count && !t->why; v++) visit(t, v);
  // A window must be able to move on by one alignment without leaving a gap.
  for (size_t i = 0; i < g->outputs.count && !t->why && !t->wants_pointwise; i++) {
    t->where = g->outputs.items[i].value;
    const pane_reach *reach = &t->cut.of[t->where];
    if (reach->axis >= 0) need_sound(t, t->where, pane_scale(reach, t->cut.alignment));
  }
  if (!t->why) t->cut.smallest = t->cut.pixels - t->most_shrink / t->cut.alignment * t->cut.alignment;
}

static const char *describe_stop(const trace *t, const ir_port *input, int axis) {
  const ir_graph *g = t->g;
  uint32_t layer = ir_at(g, t->where)->layer;
  ir_layer named = layer < g->layers.count ? g->layers.items[layer] : (ir_layer){"", "input"};
  return arena_format(g->memory, "along axis %d of input \"%s\", layer \"%s\" (%s) %s", axis, input->name,
                      named.name, named.kind, t->why);
}

pane_cuts pane_find_cuts(ir_graph *g) {
  pane_cuts cuts = {0};
  const ir_port *leader = NULL;
  for (size_t i = 0; i < g->inputs.count; i++)
    if (!leader || ir_elements(g, g->inputs.items[i].value) > ir_elements(g, leader->value))
      leader = &g->inputs.items[i];
  if (!leader) return cuts;
  const uint32_t *uses = ir_count_uses(g, g->memory);
  tn_shape left = *ir_shape(g, leader->value);
  for (int tried = 0; tried < left.rank && cuts.count < MOST_CUTS; tried++) {
    int axis = 0;
    for (int other = 1; other < left.rank; other++) axis = left.dims[other] >= left.dims[axis] ? other : axis;
    if (left.dims[axis] < 2) break;
    left.dims[axis] = 0;
    trace t = {g, uses, g->nodes.count};
    run_trace(&t, leader->value, axis);
    if (!t.why) cuts.items[cuts.count++] = t.cut;
    if (t.why && !cuts.obstacle && tried < 2) cuts.obstacle = describe_stop(&t, leader, axis);
  }
  return cuts;
}

const char *pane_find_mixing(ir_graph *g, size_t input, int axis) {
  trace t = {g, ir_count_uses(g, g->memory), g->nodes.count, .wants_pointwise = true};
  run_trace(&t, g->inputs.items[input].value, axis);
  bool is_lost = t.why && ir_at(g, t.where)->op == IR_RESHAPE;
  return t.why && !is_lost ? describe_stop(&t, &g->inputs.items[input], axis) : NULL;
}

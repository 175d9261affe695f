// Builds the graph for a family. Each rule takes operands that are right at the start of their axes, and hold
// anything beyond, and gives such a result.
#include "base/type.h"
#include "ir/compose.h"
#include "ir/ranges/family.h"

#include <math.h>

// How far a mask of zeros is moved back through views.
#define MOST_VIEWS 8

typedef struct masker {
  const ir_family *family;
  ir_graph *graph;
  ir_value *new_of;
  ir_value numbers; // the input that has them; IR_NONE until a rule asks
  ARRAY(uint64_t) offsets;
} masker;

static const uint32_t *dims_of(const masker *m, ir_value v) { return m->family->nodes[v].dims.of; }

static ir_axes varying_axes(const masker *m, ir_value v) {
  ir_axes axes = 0;
  for (int axis = 0; axis < TN_MAX_RANK; axis++) axes |= (ir_axes)(dims_of(m, v)[axis] != 0) << axis;
  return axes;
}

static ir_value table_input(masker *m, tn_type type, const tn_shape *shape, uint64_t offset) {
  ARRAY_PUSH(m->graph->memory, m->offsets, offset);
  return ir_input(m->graph, "sizes", type, shape);
}

static ir_value integer(masker *m, int64_t value) { return ir_integer(m->graph, TN_TYPE_I32, value); }

// An int32 scalar: a number of the table, or else the value.
static ir_value number_or(masker *m, uint32_t number, int64_t value) {
  if (!number) return integer(m, value);
  if (!m->numbers) m->numbers = table_input(m, TN_TYPE_I32, SHAPE((int64_t)m->family->most.count), 0);
  return ir_reshape(m->graph, ir_narrow(m->graph, m->numbers, 0, number, 1), SCALAR_SHAPE);
}

static ir_value length(masker *m, ir_value v, int axis) {
  return number_or(m, dims_of(m, v)[axis], ir_dim(m->graph, v, axis));
}

// 0, 1, .. along an axis.
static ir_value places(masker *m, int64_t count, int axis, int rank) {
  return ir_along(m->graph, ir_cast(m->graph, ir_iota(m->graph, count), TN_TYPE_I32), axis, rank);
}

// `x`, which has the shape of the old value `v`, with `fill` past that one's ends on the axes.
static ir_value mask_as(masker *m, ir_value x, ir_value v, ir_axes axes, ir_value fill) {
  ir_extents extents = {0};
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    extents.of[axis] = axes >> axis & 1 ? dims_of(m, v)[axis] : 0;
  return ir_mask(m->graph, x, &extents, fill ? fill : ir_number_like(m->graph, x, 0));
}

static ir_value masked(masker *m, ir_value v, ir_axes axes, ir_value fill) {
  return mask_as(m, m->new_of[v], v, axes, fill);
}

// Places past a member's end may point anywhere, and must raise no fault.
static ir_value take(masker *m, ir_value x, ir_value at, int axis) {
  ir_graph *g = m->graph;
  return ir_gather(g, x, ir_min(g, ir_max(g, at, integer(m, 0)), integer(m, ir_dim(g, x, axis) - 1)), axis);
}

// Where only a run's first axis varies, its elements lie at the same places in every member.
static bool moves_elements(const masker *m, ir_value v, const reshape_run *run) {
  ir_value sides[] = {ir_at(m->graph, v)->operands[0], v};
  for (int side = 0; side < 2; side++)
    for (int axis = run->first[side] + 1; axis < run->end[side]; axis++)
      if (dims_of(m, sides[side])[axis]) return true;
  return false;
}

// `x` has the run as one axis, `axis`. Moves each element from where the operand has it to where the result
// does.
static ir_value move_run(masker *m, ir_value v, const reshape_run *run, ir_value x, int axis) {
  ir_graph *g = m->graph;
  ir_value from = ir_at(g, v)->operands[0], flat = integer(m, 0), at = flat;
  tn_shape own = {run->end[1] - run->first[1]};
  for (int i = 0; i < own.rank; i++) {
    own.dims[i] = ir_dim(g, v, run->first[1] + i);
    flat = ir_add(g, ir_mul(g, flat, length(m, v, run->first[1] + i)), places(m, own.dims[i], i, own.rank));
  }
  for (int i = run->end[0] - 1; i >= run->first[0]; i--) {
    ir_value place = i == run->first[0] ? flat : ir_binary(g, IR_REM, flat, length(m, from, i));
    at = ir_add(g, at, ir_mul(g, place, integer(m, shape_span(ir_shape(g, from), i + 1, run->end[0]))));
    flat = ir_div(g, flat, length(m, from, i));
  }
  at = ir_along(g, ir_reshape(g, at, SHAPE(shape_elements(&own))), axis, ir_rank(g, x));
  return take(m, x, at, axis);
}

static bool keeps_places(const masker *m, ir_value v) {
  const ir_node *node = ir_at(m->graph, v);
  for (reshape_run run = {0}; reshape_next_run(ir_shape(m->graph, node->operands[0]), &node->shape, &run);)
    if (moves_elements(m, v, &run)) return false;
  return true;
}

static ir_value reshape(masker *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  if (keeps_places(m, v)) return ir_reshape(g, m->new_of[node->operands[0]], &node->shape);
  const tn_shape *from = ir_shape(g, node->operands[0]);
  tn_shape joined = {0};
  reshape_run runs[TN_MAX_RANK];
  for (reshape_run run = {0}; reshape_next_run(from, &node->shape, &run);) {
    runs[joined.rank] = run;
    joined.dims[joined.rank++] = shape_span(from, run.first[0], run.end[0]);
  }
  ir_value x = ir_reshape(g, masked(m, node->operands[0], ~0U, IR_NONE), &joined);
  for (int i = 0; i < joined.rank; i++)
    if (moves_elements(m, v, &runs[i])) x = move_run(m, v, &runs[i], x, i);
  return ir_reshape(g, x, &node->shape);
}

// Zeros past every end. They go ahead of views where they can, so that passes still see an upsampling.
static ir_value zero_padded(masker *m, ir_value v, int depth) {
  const ir_node *node = ir_at(m->graph, v);
  ir_value from = node->operands[0];
  bool passes = !node->is_constant && depth < MOST_VIEWS && varying_axes(m, v) &&
                (node->op == IR_TRANSPOSE || (node->op == IR_RESHAPE && keeps_places(m, v)) ||
                 (node->op == IR_BROADCAST && varying_axes(m, from) == varying_axes(m, v)));
  return passes ? ir_rebuild(m->graph, v, (ir_value[]){zero_padded(m, from, depth + 1)})
                : masked(m, v, ~0U, IR_NONE);
}

// The axes on which an operand's length varies, and the result's does not. A mask there changes no result,
// but says how much of the operand is needed.
static ir_axes axes_that_end(const masker *m, ir_value v) {
  return varying_axes(m, ir_at(m->graph, v)->operands[0]) & ~varying_axes(m, v);
}

static ir_value slice(masker *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  const uint32_t *starts = m->family->nodes[v].offsets.of;
  ir_node kept = *node;
  ir_axes moved = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (!starts[axis]) continue;
    moved |= 1U << axis;
    kept.slice.start[axis] = 0;
    kept.slice.step[axis] = 1;
    kept.shape.dims[axis] = ir_dim(g, node->operands[0], axis);
  }
  ir_value x = masked(m, node->operands[0], moved | axes_that_end(m, v), IR_NONE);
  x = ir_slice(g, x, kept.slice.start, kept.slice.step, &kept.shape);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (!starts[axis]) continue;
    ir_value at = places(m, node->shape.dims[axis], axis, node->shape.rank);
    at = ir_add(g, ir_mul(g, at, integer(m, node->slice.step[axis])), number_or(m, starts[axis], 0));
    x = take(m, x, at, axis);
  }
  return x;
}

static ir_value wrapped(masker *m, ir_value at, ir_value period) {
  ir_graph *g = m->graph;
  return ir_binary(g, IR_REM, ir_add(g, ir_binary(g, IR_REM, at, period), period), period);
}

static ir_value pad_by_places(masker *m, ir_value v, ir_value x, int axis) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  ir_value count = length(m, node->operands[0], axis), last = ir_sub(g, count, integer(m, 1));
  ir_value at = ir_sub(g, places(m, node->shape.dims[axis], axis, node->shape.rank),
                       number_or(m, m->family->nodes[v].offsets.of[axis], node->pad.before[axis]));
  if (node->pad.edge == IR_EDGE_WRAP) return take(m, x, wrapped(m, at, count), axis);
  if (node->pad.edge == IR_EDGE_CLAMP) return take(m, x, ir_min(g, at, last), axis);
  if (node->pad.edge == IR_EDGE_REFLECT) {
    ir_value past_last = ir_sub(g, wrapped(m, at, ir_add(g, last, last)), last);
    return take(m, x, ir_sub(g, last, ir_unary(g, IR_ABS, past_last)), axis);
  }
  ir_value inside = ir_binary(g, IR_AND, ir_less(g, integer(m, -1), at), ir_less(g, at, count));
  return ir_select(g, inside, take(m, x, at, axis), m->new_of[node->operands[1]]);
}

static ir_value pad(masker *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  ir_value from = node->operands[0], fill = m->new_of[node->operands[1]];
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  ir_axes padded = 0, moved = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    uint32_t own = dims_of(m, from)[axis];
    if (own != dims_of(m, v)[axis]) padded |= 1U << axis;
    if (m->family->nodes[v].offsets.of[axis] ||
        (own && padded >> axis & 1 && node->pad.edge != IR_EDGE_FILL)) {
      moved |= 1U << axis;
      continue;
    }
    before[axis] = node->pad.before[axis];
    after[axis] = node->shape.dims[axis] - before[axis] - ir_dim(g, from, axis);
  }
  ir_value x = ir_pad(g, masked(m, from, padded, fill), before, after, node->pad.edge, fill);
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (moved >> axis & 1) x = pad_by_places(m, v, x, axis);
  return x;
}

// Each part starts where the one before it ends in the member.
static ir_value concat(masker *m, ir_value v, ir_value *parts) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  int axis = node->axis, last = node->operand_count - 1;
  bool has_gaps = false;
  for (int i = 0; i < last; i++) has_gaps |= dims_of(m, node->operands[i])[axis] != 0;
  if (!has_gaps) return ir_rebuild(g, v, parts);
  ir_value place = places(m, node->shape.dims[axis], axis, node->shape.rank), at = place, end = integer(m, 0);
  for (int i = 0; i <= last; i++) parts[i] = masked(m, node->operands[i], 1U << axis, IR_NONE);
  for (int i = 0; i < last; i++) {
    ir_value count = length(m, node->operands[i], axis);
    ir_value gap = ir_sub(g, integer(m, ir_dim(g, parts[i], axis)), count);
    end = ir_add(g, end, count);
    at = ir_add(g, at, ir_select(g, ir_less(g, place, end), integer(m, 0), gap));
  }
  return take(m, ir_rebuild(g, v, parts), at, axis);
}

// An index among `count` places, from their start. One that is out of range becomes `bad`.
static ir_value from_start(ir_graph *g, ir_value at, ir_value count, int64_t bad) {
  ir_value zero = ir_number_like(g, at, 0);
  at = ir_select(g, ir_less(g, at, zero), ir_add(g, at, count), at);
  ir_value inside = ir_binary(g, IR_AND, ir_binary(g, IR_LESS_EQUAL, zero, at), ir_less(g, at, count));
  return ir_select(g, inside, at, ir_integer(g, ir_type(g, at), bad));
}

// The indices of a gather or a scatter. They count from the member's end, and are bad past it.
static ir_value indices(masker *m, const ir_node *node, int axis) {
  ir_graph *g = m->graph;
  ir_value data = node->operands[0], at = masked(m, node->operands[1], ~0U, IR_NONE);
  if (!dims_of(m, data)[axis]) return at;
  return from_start(g, at, ir_cast(g, length(m, data, axis), ir_type(g, at)), ir_dim(g, data, axis));
}

static ir_value refuse(masker *m, const char *why) {
  const ir_layer *layer = &m->graph->layers.items[m->graph->current_layer];
  return ir_fail(m->graph, TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s) %s", layer->name, layer->kind, why);
}

// No value leaves a place as it is, so the updates past the member's end go to a spare one.
static ir_value replace_with_spare(masker *m, ir_value v, ir_value *x) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  int axis = node->scatter.axis;
  int64_t spare = node->shape.dims[axis], after[TN_MAX_RANK] = {0};
  ir_value end = ir_integer(g, ir_type(g, x[1]), spare), at = from_start(g, x[1], end, spare + 1);
  after[axis] = 1;
  x[0] = ir_pad(g, x[0], (int64_t[TN_MAX_RANK]){0}, after, IR_EDGE_FILL, IR_NONE);
  x[1] = mask_as(m, at, node->operands[1], 1U << axis, end);
  return ir_narrow(g, ir_rebuild(g, v, x), axis, 0, spare);
}

static ir_value scatter(masker *m, ir_value v, ir_value *x) {
  const ir_node *node = ir_at(m->graph, v);
  int axis = node->scatter.axis;
  ir_combine combine = node->scatter.combine;
  bool needs_spare = combine == IR_COMBINE_REPLACE && dims_of(m, node->operands[2])[axis];
  x[0] = masked(m, node->operands[0], ~0U, IR_NONE);
  x[1] = indices(m, node, axis);
  x[2] = masked(m, node->operands[2], ~0U, ir_identity(m->graph, node->type, combine));
  return mask_as(m, needs_spare ? replace_with_spare(m, v, x) : ir_rebuild(m->graph, v, x), v, ~0U, IR_NONE);
}

static ir_value conv(masker *m, ir_value v, ir_value *x) {
  const ir_node *node = ir_at(m->graph, v);
  ir_value image = node->operands[0], weights = node->operands[1];
  if (varying_axes(m, weights) || dims_of(m, image)[1]) return refuse(m, "has weights whose shape varies");
  bool meets_edge = false;
  for (int axis = 2; axis < node->shape.rank; axis++)
    meets_edge |=
        dims_of(m, image)[axis] && (dims_of(m, image)[axis] != dims_of(m, v)[axis] ||
                                    ir_dim(m->graph, weights, axis) > 1 || node->conv.stride[axis - 2] > 1);
  if (meets_edge) x[0] = zero_padded(m, image, 0);
  return ir_rebuild(m->graph, v, x);
}

// The rest of a line sorts behind the member's elements, since the sort is stable.
static ir_value sort(masker *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  tn_type type = ir_type(g, node->operands[0]);
  ir_value last = type_is_float(type) && !node->sort.descending
                      ? ir_number(g, type, NAN)
                      : ir_identity(g, type, node->sort.descending ? IR_COMBINE_MAX : IR_COMBINE_MIN);
  ir_value lines = masked(m, node->operands[0], 1U << node->sort.axis, last);
  return mask_as(m, ir_rebuild(g, v, &lines), v, ~0U, IR_NONE);
}

static ir_value mean(masker *m, ir_value x, ir_value v, ir_axes axes) {
  ir_graph *g = m->graph;
  ir_value count = ir_number_like(g, x, 1);
  for (int axis = 0; axis < ir_rank(g, v); axis++)
    if (axes >> axis & 1) count = ir_mul(g, count, ir_cast(g, length(m, v, axis), ir_type(g, x)));
  return ir_div(g, ir_reduce(g, mask_as(m, x, v, axes, IR_NONE), IR_COMBINE_SUM, axes), count);
}

static ir_value normalize(masker *m, ir_value v, ir_value x) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  ir_axes axes = node->normalize.axes;
  if (!(varying_axes(m, v) & axes)) return ir_rebuild(g, v, &x);
  x = ir_cast(g, x, type_unhalved(node->type));
  if (node->normalize.centre) x = ir_sub(g, x, mean(m, x, v, axes));
  ir_value spread =
      ir_add(g, mean(m, ir_mul(g, x, x), v, axes), ir_number_like(g, x, node->normalize.epsilon));
  return ir_cast(g, ir_div(g, x, ir_unary(g, IR_SQRT, spread)), node->type);
}

static ir_value attention(masker *m, ir_value v, ir_value *x) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  int last = node->shape.rank - 1;
  ir_axes keys = 1U << (last - 1), width = 1U << last;
  ir_value bias = node->operand_count > 3 ? x[3] : IR_NONE;
  ir_extents hidden = {0};
  hidden.of[last] = dims_of(m, node->operands[1])[last - 1];
  if (hidden.of[last]) {
    if (!bias) bias = ir_number_like(g, x[0], 0);
    tn_shape shape = {node->shape.rank};
    for (int axis = 0; axis < last; axis++) shape.dims[axis] = ir_dim(g, bias, axis - shape.rank);
    shape.dims[last] = ir_dim(g, x[1], last - 1);
    bias = ir_mask(g, ir_broadcast(g, bias, &shape), &hidden, ir_number_like(g, bias, -INFINITY));
  }
  return ir_attention(
      g, masked(m, node->operands[0], width, IR_NONE), masked(m, node->operands[1], keys | width, IR_NONE),
      masked(m, node->operands[2], keys, IR_NONE), bias, node->attention.scale, node->attention.rules);
}

static ir_value reduced_operand(masker *m, const ir_node *node, ir_axes axes, ir_combine combine) {
  if (combine == IR_COMBINE_ARG_MIN) combine = IR_COMBINE_MIN;
  if (combine == IR_COMBINE_ARG_MAX) combine = IR_COMBINE_MAX;
  return masked(m, node->operands[0], axes,
                ir_identity(m->graph, ir_type(m->graph, node->operands[0]), combine));
}

static ir_value rewrite(masker *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  const ir_value *old = node->operands;
  ir_value x[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) x[i] = m->new_of[old[i]];
  int last = node->shape.rank - 1;
  switch (node->op) {
  case IR_INPUT:
  case IR_IOTA:
  case IR_TRANSPOSE:
  case IR_BROADCAST: break;
  case IR_MAP:
    if (node->scalar == IR_CHECK) x[1] = masked(m, old[1], ~0U, ir_number(g, TN_TYPE_BOOL, 1));
    break;
  case IR_RESHAPE: return reshape(m, v);
  case IR_SLICE: return slice(m, v);
  case IR_PAD: return pad(m, v);
  case IR_CONCAT: return concat(m, v, x);
  case IR_UNFOLD:
  case IR_STENCIL: x[0] = masked(m, old[0], axes_that_end(m, v), IR_NONE); break;
  case IR_GATHER:
    x[0] = masked(m, old[0], 1U << node->axis, IR_NONE);
    x[1] = indices(m, node, node->axis);
    break;
  case IR_MATMUL:
    for (int i = 0; i < 2; i++) x[i] = masked(m, old[i], 1U << (last - i), IR_NONE);
    break;
  case IR_CONV: return conv(m, v, x);
  case IR_REDUCE: x[0] = reduced_operand(m, node, node->reduce.axes, node->reduce.combine); break;
  case IR_SOFTMAX: x[0] = reduced_operand(m, node, 1U << node->softmax.axis, IR_COMBINE_MAX); break;
  case IR_SCAN: x[0] = reduced_operand(m, node, 1U << node->scan.axis, node->scan.combine); break;
  case IR_NORMALIZE: return normalize(m, v, x[0]);
  case IR_ATTENTION: return attention(m, v, x);
  case IR_SORT: return sort(m, v);
  case IR_SCATTER: return scatter(m, v, x);
  default: return refuse(m, "has no form for sizes that vary");
  }
  return ir_rebuild(g, v, x);
}

static tn_status describe(masker *m, ir_sizing *sizing) {
  ir_graph *g = m->graph;
  const ir_family *family = m->family;
  ir_extents *bindings = ARENA_NEW(g->memory, ir_extents, g->inputs.count + g->outputs.count);
  for (size_t i = 0; i < g->inputs.count; i++) bindings[i] = family->nodes[g->inputs.items[i].value].dims;
  for (size_t i = 0; i < g->outputs.count; i++)
    bindings[g->inputs.count + i] = family->nodes[g->outputs.items[i].value].dims;
  size_t number_bytes = family->most.count * sizeof(int32_t);
  void *table = arena_alloc(g->memory, family->table_bytes, 1);
  *sizing = (ir_sizing){arena_copy(g->memory, family->most.items, number_bytes),
                        arena_copy(g->memory, family->multiple.items, number_bytes),
                        family->most.count,
                        bindings,
                        g->inputs.count,
                        .table = table,
                        .table_bytes = family->table_bytes};
  return family_fill_table(family, g, table);
}

static tn_status check_is_largest(const ir_family *family, const ir_graph *g) {
  bool is_equal = g->nodes.count == family->node_count;
  for (ir_value v = 1; is_equal && v < family->node_count; v++)
    is_equal = ir_at(g, v)->op == ir_at(family->largest, v)->op &&
               shape_equal(ir_shape(g, v), ir_shape(family->largest, v));
  return is_equal ? TN_OK : fail(TN_ERROR_UNSUPPORTED, "the model gives two graphs for one size");
}

tn_status family_mask(const ir_family *family, ir_graph *g) {
  TRY(check_is_largest(family, g));
  masker m = {family, g, ARENA_NEW(g->memory, ir_value, family->node_count)};
  ir_sizing *sizing = ARENA_NEW(g->memory, ir_sizing, 1);
  TRY(describe(&m, sizing));
  for (ir_value v = 1; v < family->node_count && g->status == TN_OK; v++) {
    const ir_node *node = ir_at(g, v);
    const family_node *note = &family->nodes[v];
    g->current_layer = node->layer;
    m.new_of[v] = note->is_listed ? table_input(&m, node->type, &node->shape, note->listed_at)
                  : note->varies  ? rewrite(&m, v)
                                  : v;
  }
  for (size_t i = 0; i < g->outputs.count; i++)
    g->outputs.items[i].value = m.new_of[g->outputs.items[i].value];
  for (size_t i = 0; i < g->variables.count; i++)
    g->variables.items[i].value = m.new_of[g->variables.items[i].value];
  sizing->offsets = m.offsets.items;
  g->sizing = sizing;
  return g->status;
}

// In a graph for a range of sizes, finds how much of each value the outputs need. It goes back from them, and
// a mask ends the need at its extent. Where there is no rule the whole axis is needed, which is never wrong.
#include "base/number.h"
#include "compiler/passes.h"
#include "ir/ranges/family.h"
#include "ir/shape.h"

typedef struct tracer {
  const ir_graph *graph;
  plan_extents *extents;
  hash_table by_content;
  ARRAY(int32_t) most; // of each extent
  bool *is_needed;
} tracer;

static uint32_t add_extent(tracer *t, plan_extent extent) {
  int64_t content[] = {extent.kind,   extent.a,       extent.b,    extent.factor,
                       extent.offset, extent.divisor, extent.limit};
  hash128 key = hash_bytes((hash128){0}, content, sizeof content);
  if (hash_table_add(&t->by_content, key, t->most.count)) {
    extent.most = plan_extent_value(&extent, t->graph->sizing->most, t->most.items);
    ARRAY_PUSH(t->graph->memory, t->extents->all, extent);
    ARRAY_PUSH(t->by_content.memory, t->most, (int32_t)extent.most);
  }
  return (uint32_t)hash_table_get(&t->by_content, key);
}

static uint32_t of_number(tracer *t, uint32_t number) {
  if (!number) return 0;
  plan_extent extent = {EXTENT_NUMBER, number, .multiple = t->graph->sizing->multiple[number]};
  return t->extents->of_number[number] = add_extent(t, extent);
}

static uint32_t scaled(tracer *t, uint32_t extent, int64_t factor, int64_t offset, int64_t divisor,
                       int64_t limit) {
  if (!extent || factor < 1 || factor > INT32_MAX || limit < 2 || limit > INT32_MAX) return 0;
  if (factor == divisor && offset == 0 && t->most.items[extent] <= limit) return extent;
  return add_extent(t,
                    (plan_extent){EXTENT_SCALED, extent, 0, factor, offset, divisor, limit, .multiple = 1});
}

static uint32_t larger(tracer *t, uint32_t a, uint32_t b) {
  if (!a || !b || a == b) return a == b ? a : 0;
  return add_extent(t, (plan_extent){EXTENT_LARGER, a < b ? a : b, a < b ? b : a, .multiple = 1});
}

// What `count` windows reach, of an axis of `limit`.
static uint32_t under_windows(tracer *t, uint32_t count, int64_t stride, int64_t reach, int64_t limit) {
  return scaled(t, count, stride, reach + 1 - stride, 1, limit);
}

static ir_extents through_reshape(tracer *t, const ir_node *node, const ir_extents *own) {
  const tn_shape *from = ir_shape(t->graph, node->operands[0]);
  ir_extents needed = {0};
  for (reshape_run run = {0}; reshape_next_run(from, &node->shape, &run);)
    needed.of[run.first[0]] =
        scaled(t, own->of[run.first[1]], shape_span(&node->shape, run.first[1] + 1, run.end[1]), 0,
               shape_span(from, run.first[0] + 1, run.end[0]), from->dims[run.first[0]]);
  return needed;
}

// The axes on which an element of the result reads only the same place of the operand.
static ir_axes axes_in_common(const ir_node *node, int operand) {
  int last = node->shape.rank - 1;
  switch (node->op) {
  case IR_MAP:
  case IR_BROADCAST: return ~0U;
  case IR_CONCAT: return ~(1U << node->axis);
  case IR_UNFOLD: return ~(1U << node->unfold.axis);
  case IR_GATHER: return operand ? ~0U : ~(1U << node->axis);
  case IR_MATMUL: return ~(1U << (last - operand));
  case IR_CONV: return operand == 0;
  case IR_MOMENTS:
  case IR_REDUCE: return ~node->reduce.axes;
  case IR_SOFTMAX: return ~(1U << node->softmax.axis);
  case IR_NORMALIZE: return ~node->normalize.axes;
  case IR_SCAN: return ~(1U << node->scan.axis);
  case IR_SORT: return ~(1U << node->sort.axis);
  case IR_ATTENTION: return (1U << (operand == 0 || operand == 3 ? last : last - 1)) - 1;
  default: return 0;
  }
}

static uint32_t through_axis(tracer *t, const ir_node *node, int operand, int axis, uint32_t own) {
  int64_t size = ir_dim(t->graph, node->operands[operand], axis);
  if (axes_in_common(node, operand) >> axis & 1) return size == node->shape.dims[axis] ? own : 0;
  if (node->op == IR_CONCAT) {
    int64_t start = 0;
    for (int i = 0; i < operand; i++) start += ir_dim(t->graph, node->operands[i], axis);
    return scaled(t, own, 1, -start, 1, size);
  }
  if (operand > 0) return 0;
  switch (node->op) {
  case IR_SLICE: return under_windows(t, own, node->slice.step[axis], node->slice.start[axis], size);
  case IR_PAD:
    if (node->pad.edge == IR_EDGE_MASK)
      return node->pad.extents.of[axis] ? of_number(t, node->pad.extents.of[axis]) : own;
    if (node->pad.edge != IR_EDGE_FILL && size != node->shape.dims[axis]) return 0;
    return scaled(t, own, 1, -node->pad.before[axis], 1, size);
  case IR_UNFOLD:
    return under_windows(t, own, node->unfold.stride,
                         (node->shape.dims[node->shape.rank - 1] - 1) * node->unfold.dilation, size);
  case IR_STENCIL:
    return under_windows(t, own, node->stencil.stride[axis],
                         (int64_t)(node->stencil.window[axis] - 1) * node->stencil.dilation[axis], size);
  case IR_CONV: {
    if (axis < 2) return 0;
    int64_t reach = (ir_dim(t->graph, node->operands[1], axis) - 1) * node->conv.dilation[axis - 2];
    return under_windows(t, own, node->conv.stride[axis - 2], reach - node->conv.before[axis - 2], size);
  }
  default: return 0;
  }
}

static ir_extents needed_of_operand(tracer *t, const ir_node *node, int operand, const ir_extents *own) {
  if (node->op == IR_RESHAPE) return through_reshape(t, node, own);
  ir_extents needed = {0};
  for (int axis = 0; axis < ir_rank(t->graph, node->operands[operand]); axis++) {
    if (node->op == IR_TRANSPOSE)
      needed.of[node->order[axis]] = own->of[axis];
    else
      needed.of[axis] = through_axis(t, node, operand, axis, own->of[axis]);
  }
  return needed;
}

static void ask(tracer *t, ir_value v, ir_extents asked) {
  ir_extents *needed = &t->extents->needed[v];
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    needed->of[axis] = t->is_needed[v] ? larger(t, needed->of[axis], asked.of[axis]) : asked.of[axis];
  t->is_needed[v] = true;
}

static ir_extents of_binding(tracer *t, size_t binding) {
  ir_extents extents;
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    extents.of[axis] = of_number(t, t->graph->sizing->bindings[binding].of[axis]);
  return extents;
}

tn_status pass_extents(compilation *c) {
  const ir_graph *g = c->graph;
  const ir_sizing *sizing = g->sizing;
  if (!sizing) return TN_OK;
  plan_extents *extents = ARENA_NEW(g->memory, plan_extents, 1);
  extents->needed = ARENA_NEW(g->memory, ir_extents, g->nodes.count);
  extents->of_number = ARENA_NEW(g->memory, uint32_t, sizing->number_count);
  tracer t = {g, extents, {.memory = &c->scratch}, .is_needed = ARENA_NEW(&c->scratch, bool, g->nodes.count)};
  ARRAY_PUSH(g->memory, extents->all, (plan_extent){.multiple = 1});
  ARRAY_PUSH(&c->scratch, t.most, 0);
  for (size_t i = 0; i < g->outputs.count; i++)
    ask(&t, g->outputs.items[i].value, of_binding(&t, sizing->input_count + i));
  for (size_t i = 0; i < g->variables.count; i++) ask(&t, g->variables.items[i].value, (ir_extents){0});
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    // A scatter writes anywhere, and weights and variables are always whole.
    if (node->is_constant || node->op == IR_SCATTER || ir_needs_memory(node->op))
      extents->needed[v] = (ir_extents){0};
    for (int i = 0; i < node->operand_count && t.is_needed[v] && !node->is_constant; i++)
      ask(&t, node->operands[i], needed_of_operand(&t, node, i, &extents->needed[v]));
  }
  for (size_t i = 0; i < sizing->input_count; i++)
    extents->needed[g->inputs.items[i].value] = of_binding(&t, i);
  c->plan->extents = extents;
  return TN_OK;
}

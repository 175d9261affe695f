// Builds a graph's nodes again, at the size of one pane.
#include "compiler/tiling/panes.h"
#include "ir/compose.h"

typedef struct rebuilding {
  ir_graph *g;
  const pane_cuts *cuts;
  const int64_t *window;
  ir_value *twins;
} rebuilding;

static int64_t shrink_of(const rebuilding *r, int cut, ir_value v) {
  return pane_scale(&r->cuts->items[cut].of[v], r->cuts->items[cut].pixels - r->window[cut]);
}

static tn_shape shape_in_pane(const rebuilding *r, ir_value v) {
  tn_shape shape = *ir_shape(r->g, v);
  for (int cut = 0; cut < r->cuts->count; cut++) {
    int axis = r->cuts->items[cut].of[v].axis;
    if (axis >= 0) shape.dims[axis] -= shrink_of(r, cut, v);
  }
  return shape;
}

// Takes whole periods out of a table, just before its tail.
static ir_value shorten(ir_graph *g, ir_value table, int axis, int64_t shrink, int64_t tail) {
  int64_t length = ir_dim(g, table, axis);
  ir_value parts[] = {ir_narrow(g, table, axis, 0, length - shrink - tail),
                      ir_narrow(g, table, axis, length - tail, tail)};
  return ir_concat(g, parts, tail ? 2 : 1, axis);
}

static ir_value shorten_indices(const rebuilding *r, int cut, ir_value v, int64_t tail) {
  const ir_node *node = ir_at(r->g, v);
  ir_value data = node->operands[0], table = node->operands[1];
  int64_t *indices = pane_read_indices(r->g, table, ir_dim(r->g, data, node->axis));
  tn_shape shape = *ir_shape(r->g, table);
  int64_t shrink = shrink_of(r, cut, v), length = shape.dims[node->axis] -= shrink;
  for (int64_t i = length - tail; i < length; i++) indices[i] = indices[i + shrink] - shrink_of(r, cut, data);
  return ir_cast(r->g, ir_constant(r->g, TN_TYPE_I64, &shape, indices), ir_type(r->g, table));
}

static ir_value operand_in_pane(const rebuilding *r, ir_value v, int index) {
  const ir_node *node = ir_at(r->g, v);
  ir_value operand = r->twins[node->operands[index]];
  for (int cut = 0; cut < r->cuts->count; cut++) {
    const pane_reach *reach = &r->cuts->items[cut].of[v];
    int64_t shrink = shrink_of(r, cut, v), tail = reach->tails[index] - 1;
    if (!shrink || tail < 0) continue;
    operand = node->op == IR_GATHER && node->axis == reach->axis
                  ? shorten_indices(r, cut, v, tail)
                  : shorten(r->g, operand, reach->axis, shrink, tail);
  }
  return operand;
}

static ir_value node_in_pane(const rebuilding *r, ir_value v) {
  ir_graph *g = r->g;
  const ir_node *node = ir_at(g, v);
  ir_value x[IR_MAX_OPERANDS] = {0};
  g->current_layer = node->layer;
  for (int i = 0; i < node->operand_count; i++) x[i] = operand_in_pane(r, v, i);
  tn_shape shape = shape_in_pane(r, v);
  int64_t after[TN_MAX_RANK] = {0};
  switch (node->op) {
  case IR_RESHAPE: return ir_reshape(g, x[0], &shape);
  case IR_SLICE: return ir_slice(g, x[0], node->slice.start, node->slice.step, &shape);
  case IR_BROADCAST: return ir_broadcast(g, x[0], &shape);
  case IR_PAD:
    for (int axis = 0; axis < shape.rank; axis++)
      after[axis] = shape.dims[axis] - node->pad.before[axis] - ir_dim(g, x[0], axis);
    return ir_pad(g, x[0], node->pad.before, after, node->pad.edge, x[1]);
  default: return ir_rebuild(g, v, x);
  }
}

void pane_rebuild(ir_graph *g, const pane_cuts *cuts, const int64_t *window) {
  if (!cuts->count) return;
  size_t node_count = g->nodes.count, input_count = g->inputs.count;
  const uint32_t *uses = ir_count_uses(g, g->memory);
  rebuilding r = {g, cuts, window, ARENA_NEW(g->memory, ir_value, node_count)};
  g->inputs.count = 0;
  for (size_t i = 0; i < input_count; i++) {
    ir_port whole = g->inputs.items[i];
    tn_shape shape = shape_in_pane(&r, whole.value);
    r.twins[whole.value] = ir_input(g, whole.name, ir_type(g, whole.value), &shape);
  }
  for (ir_value v = 1; v < node_count && g->status == TN_OK; v++) {
    if (!uses[v] || r.twins[v]) continue;
    r.twins[v] = node_in_pane(&r, v);
    tn_shape expected = shape_in_pane(&r, v);
    if (!shape_equal(ir_shape(g, r.twins[v]), &expected))
      ir_fail(g, TN_ERROR_UNSUPPORTED, "a %s does not shrink with its pane", ir_node_name(ir_at(g, v)));
  }
  for (size_t i = 0; i < g->outputs.count; i++)
    g->outputs.items[i].value = r.twins[g->outputs.items[i].value];
}

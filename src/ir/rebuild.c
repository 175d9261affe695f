// Building a node again, on other operands or to check it.
#include <inttypes.h>
#include <string.h>

#include "ir/block_node.h"
#include "ir/node.h"

static ir_value build_map(ir_graph *g, const ir_node *n, const ir_value *x) {
  if (n->is_isolated) return ir_isolate(g, x[0]);
  if (n->scalar == IR_CAST) return ir_cast(g, x[0], n->type);
  if (n->scalar == IR_BITCAST) return ir_bitcast(g, x[0], n->type);
  if (n->scalar == IR_SELECT) return ir_select(g, x[0], x[1], x[2]);
  return n->operand_count == 1 ? ir_unary(g, n->scalar, x[0]) : ir_binary(g, n->scalar, x[0], x[1]);
}

static ir_value build_pad(ir_graph *g, const ir_node *n, const ir_value *x) {
  if (n->pad.edge == IR_EDGE_MASK) return ir_mask(g, x[0], &n->pad.extents, x[1]);
  int64_t after[TN_MAX_RANK] = {0};
  for (int axis = 0; axis < n->shape.rank; axis++)
    after[axis] = n->shape.dims[axis] - n->pad.before[axis] - ir_dim(g, x[0], axis);
  return ir_pad(g, x[0], n->pad.before, after, n->pad.edge, x[1]);
}

static ir_value build_attention(ir_graph *g, const ir_node *n, const ir_value *x) {
  ir_value y = ir_attention(g, x[0], x[1], x[2], n->operand_count > 3 ? x[3] : IR_NONE, n->attention.scale,
                            n->attention.rules);
  return n->operand_count > 4 ? ir_attention_up_to(g, y, x[4]) : y;
}

// A bundle is made anew each time, and so is the block that holds it.
static ir_value build_holder(ir_graph *g, const ir_node *n, const ir_value *x) {
  ir_node node = *n;
  memcpy(node.operands, x, (size_t)n->operand_count * sizeof *x);
  return g->status == TN_OK ? node_add_unshared(g, &node) : IR_NONE;
}

static ir_value build(ir_graph *g, ir_value v, const ir_value *x) {
  const ir_node *n = ir_at(g, v);
  switch (n->op) {
  case IR_BUNDLE:
  case IR_IF:
  case IR_LOOP:
  case IR_CUSTOM: return build_holder(g, n, x);
  case IR_RESULT: return ir_result(g, x[0], n->result);
  case IR_MAP: return build_map(g, n, x);
  case IR_RESHAPE: return ir_reshape(g, x[0], &n->shape);
  case IR_TRANSPOSE: return ir_transpose(g, x[0], n->order);
  case IR_SLICE: return ir_slice(g, x[0], n->slice.start, n->slice.step, &n->shape);
  case IR_BROADCAST: return ir_broadcast(g, x[0], &n->shape);
  case IR_PAD: return build_pad(g, n, x);
  case IR_CONCAT: return ir_concat(g, x, (size_t)n->operand_count, n->axis);
  case IR_UNFOLD:
    return ir_unfold(g, x[0], n->unfold.axis, ir_dim(g, v, -1), n->unfold.stride, n->unfold.dilation);
  case IR_GATHER: return ir_gather(g, x[0], x[1], n->axis);
  case IR_MATMUL: return ir_matmul(g, x[0], x[1]);
  case IR_CONV: return ir_conv(g, x[0], x[1], &n->conv);
  case IR_STENCIL: return ir_stencil(g, x[0], &n->stencil);
  case IR_REDUCE: return ir_reduce(g, x[0], n->reduce.combine, n->reduce.axes);
  case IR_SOFTMAX: return ir_softmax(g, x[0], n->softmax.axis, n->softmax.logarithm);
  case IR_NORMALIZE:
    if (n->normalize.is_folded)
      return ir_normalize_folded(g, x[0], n->normalize.centre, n->normalize.epsilon);
    return ir_normalize(g, x[0], n->normalize.axes, n->normalize.centre, n->normalize.epsilon);
  case IR_MOMENTS: return ir_moments(g, x[0], n->reduce.axes);
  case IR_ATTENTION: return build_attention(g, n, x);
  case IR_SCAN: return ir_scan(g, x[0], n->scan.combine, n->scan.axis);
  case IR_SORT: return ir_sort(g, x[0], n->sort.axis, n->sort.descending);
  case IR_SCATTER:
    if (n->scatter.is_unordered) return ir_put(g, x[0], x[1], x[2], n->scatter.axis);
    return ir_scatter(g, x[0], x[1], x[2], n->scatter.axis, n->scatter.combine);
  case IR_SUPPRESS: return ir_suppress(g, x[0], x[1], x[2], n->suppress.most, n->suppress.strikers);
  default: return v;
  }
}

ir_value node_build_here(ir_graph *g, ir_value v, const ir_value *operands) {
  uint32_t layer = g->current_layer;
  g->current_layer = ir_at(g, v)->layer;
  ir_value result = build(g, v, operands);
  g->current_layer = layer;
  return result;
}

static ir_value build_in_its_scope(ir_graph *g, ir_value v, const ir_value *operands) {
  ir_scope scope = g->current_scope;
  g->current_scope = ir_at(g, v)->scope;
  ir_value result = node_build_here(g, v, operands);
  g->current_scope = scope;
  return result;
}

ir_value ir_rebuild(ir_graph *g, ir_value v, const ir_value *operands) {
  if (g->status != TN_OK || v == IR_NONE) return ir_fail(g, TN_ERROR_MODEL, "an operand is missing");
  const ir_node *node = ir_at(g, v);
  if (node->operand_count == 0 ||
      memcmp(operands, node->operands, (size_t)node->operand_count * sizeof *operands) == 0)
    return v;
  // A rule may give a node operands that only the scope in which it works can see.
  bool stays = true;
  for (int i = 0; i < node->operand_count && node->op != IR_BUNDLE; i++)
    stays &= ir_scope_within(g, node->scope, ir_at(g, operands[i])->scope);
  return stays ? build_in_its_scope(g, v, operands) : node_build_here(g, v, operands);
}

static tn_status verify_node(ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  for (int i = 0; i < node->operand_count; i++)
    if (node->operands[i] == IR_NONE || node->operands[i] >= v)
      return fail(TN_ERROR_MODEL, "operand %d does not come before it", i);
  if (node->op == IR_BUNDLE || ir_is_block(node->op)) return TN_OK;
  // Building a copy again would add a node, as an isolated one is shared with nothing.
  bool is_copy = node->op == IR_MAP && node->scalar == IR_COPY;
  const ir_node *expected = ir_at(g, is_copy ? node->operands[0] : build_in_its_scope(g, v, node->operands));
  TRY(g->status);
  if (expected->type == node->type && shape_equal(&expected->shape, &node->shape)) return TN_OK;
  return fail(TN_ERROR_MODEL, "it is %s%s, but its operands give %s%s", tn_type_name(node->type),
              shape_describe(&node->shape).chars, tn_type_name(expected->type),
              shape_describe(&expected->shape).chars);
}

tn_status ir_verify(ir_graph *g) {
  TRY(g->status);
  size_t count = g->nodes.count;
  const uint32_t *uses = ir_count_uses(g, g->memory);
  for (ir_value v = 1; v < count; v++)
    if (uses[v])
      TRY(fail_context(verify_node(g, v), "%s %%%" PRIu32 " is unsound", ir_node_name(ir_at(g, v)), v));
  return TN_OK;
}

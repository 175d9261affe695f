// Exporters repeat the keys and values that a group of heads shares. The host would write that out, a whole
// cache for each token, so its attention gets an axis for the group instead.
#include "compiler/rewrite/rewrite.h"

// x as [batch, shared, 1, keys, size], if its heads are runs of equal ones.
static ir_value unrepeated(ir_graph *g, ir_value x) {
  const tn_shape *whole = ir_shape(g, x);
  const ir_node *spread = ir_at(g, ir_skip_reshape(g, x));
  if (spread->op != IR_BROADCAST || spread->shape.rank != 5 || whole->rank != 4) return IR_NONE;
  const int64_t *dims = spread->shape.dims;
  bool fits = shape_equal(whole, SHAPE(dims[0], dims[1] * dims[2], dims[3], dims[4])) &&
              shape_equal(ir_shape(g, spread->operands[0]), SHAPE(dims[0], dims[1], 1, dims[3], dims[4]));
  return fits ? spread->operands[0] : IR_NONE;
}

static ir_value in_groups(ir_graph *g, ir_value x, int64_t shared) {
  const int64_t *dims = ir_shape(g, x)->dims;
  if (dims[1] == 1) return ir_unsqueeze(g, x, 1);
  return ir_reshape(g, x, SHAPE(dims[0], shared, dims[1] / shared, dims[2], dims[3]));
}

static ir_value share_heads(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_ATTENTION || (r->c->on_device && !runs_as_few_rows(r->c, node))) return IR_NONE;
  ir_value k = unrepeated(g, node->operands[1]), values = unrepeated(g, node->operands[2]);
  if (!k || !values || ir_dim(g, k, 1) != ir_dim(g, values, 1) ||
      ir_dim(g, node->operands[1], 1) != node->shape.dims[1])
    return IR_NONE;
  int64_t shared = ir_dim(g, k, 1);
  ir_value bias = node->operand_count > 3 ? in_groups(g, node->operands[3], shared) : IR_NONE;
  ir_value y = ir_attention(g, in_groups(g, node->operands[0], shared), k, values, bias,
                            node->attention.scale, node->attention.rules);
  return ir_reshape(g, y, &node->shape);
}

tn_status pass_share_heads(compilation *c) { return rewrite_graph(c, share_heads, NULL); }

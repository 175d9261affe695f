// Spells the anchors with the few primitives that the writer has code for.
#include "units/vulkan/inline/writer.h"

static ir_value expand_softmax(ir_graph *g, const ir_node *node) {
  ir_axes axis = 1U << node->softmax.axis;
  ir_value x = ir_sub(g, node->operands[0], ir_reduce(g, node->operands[0], IR_COMBINE_MAX, axis));
  ir_value powers = ir_unary(g, IR_EXP, x), sum = ir_reduce(g, powers, IR_COMBINE_SUM, axis);
  return node->softmax.logarithm ? ir_sub(g, x, ir_unary(g, IR_LOG, sum)) : ir_div(g, powers, sum);
}

static ir_value expand_normalize(ir_graph *g, const ir_node *node) {
  ir_value x = ir_cast(g, node->operands[0], TN_TYPE_F32);
  if (node->normalize.centre) x = ir_sub(g, x, ir_mean(g, x, node->normalize.axes));
  ir_value variance = ir_mean(g, ir_mul(g, x, x), node->normalize.axes);
  return ir_div(g, x,
                ir_unary(g, IR_SQRT, ir_add(g, variance, ir_number_like(g, x, node->normalize.epsilon))));
}

static bool is_constant_matrix(const ir_graph *g, ir_value v) {
  return ir_at(g, v)->is_constant && ir_elements(g, v) == ir_dim(g, v, -1) * ir_dim(g, v, -2);
}

static ir_value expand_matmul(ir_graph *g, ir_value v) {
  ir_value left = ir_at(g, v)->operands[0], right = ir_at(g, v)->operands[1];
  int rank = ir_rank(g, v);
  if (is_constant_matrix(g, right)) return v;
  if (is_constant_matrix(g, left))
    return ir_swap_axes(g, ir_matmul(g, ir_swap_axes(g, right, -1, -2), ir_swap_axes(g, left, -1, -2)), -1,
                        -2);
  ir_value terms = ir_mul(g, ir_unsqueeze(g, left, rank), ir_unsqueeze(g, right, rank - 2));
  return ir_reshape(g, ir_reduce(g, terms, IR_COMBINE_SUM, 1U << (rank - 1)), ir_shape(g, v));
}

static int64_t or_one(int64_t number) { return number ? number : 1; }

// Each group is a dense layer on the rows of its windows.
static ir_value expand_conv(ir_graph *g, const ir_node *node) {
  ir_value x = node->operands[0], weights = node->operands[1];
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0}, groups = or_one(node->conv.groups);
  int rank = node->shape.rank;
  for (int axis = 2; axis < rank; axis++) {
    before[axis] = node->conv.before[axis - 2];
    after[axis] = node->conv.after[axis - 2];
  }
  x = ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE);
  for (int axis = 2; axis < rank; axis++)
    x = ir_unfold(g, x, axis, ir_dim(g, weights, axis), or_one(node->conv.stride[axis - 2]),
                  or_one(node->conv.dilation[axis - 2]));
  int64_t batch = node->shape.dims[0], channels = node->shape.dims[1],
          places = shape_span(&node->shape, 2, rank);
  int64_t depth = ir_elements(g, weights) / channels;
  x = ir_reshape(g, ir_move_axis(g, x, 1, rank - 1), SHAPE(batch * places, groups, depth));
  ir_value y =
      ir_matmul(g, ir_swap_axes(g, x, 0, 1),
                ir_swap_axes(g, ir_reshape(g, weights, SHAPE(groups, channels / groups, depth)), 1, 2));
  y = ir_reshape(g, ir_swap_axes(g, y, 0, 1), SHAPE(batch, places, channels));
  return ir_reshape(g, ir_swap_axes(g, y, 1, 2), &node->shape);
}

static ir_value expand_stencil(ir_graph *g, const ir_node *node) {
  const ir_stencil_attributes *stencil = &node->stencil;
  ir_value x = node->operands[0];
  int rank = node->shape.rank;
  for (int axis = 0; axis < rank; axis++) {
    x = ir_unfold(g, x, axis, or_one(stencil->window[axis]), or_one(stencil->stride[axis]),
                  or_one(stencil->dilation[axis]));
    x = ir_squeeze(g, ir_reduce(g, x, stencil->combine, 1U << rank), 1U << rank);
  }
  return x;
}

ir_value expand_node(writer *w, ir_value v) {
  ir_graph *g = w->g;
  const ir_node *node = ir_at(g, v);
  const ir_value *x = node->operands;
  switch (node->op) {
  case IR_SOFTMAX: return expand_softmax(g, node);
  case IR_NORMALIZE: return expand_normalize(g, node);
  case IR_MATMUL: return expand_matmul(g, v);
  case IR_CONV: return expand_conv(g, node);
  case IR_STENCIL: return expand_stencil(g, node);
  case IR_ATTENTION:
    return ir_attention_spelled(g, x[0], x[1], x[2], node->operand_count > 3 ? x[3] : IR_NONE,
                                node->attention.scale, node->attention.rules);
  default: return v;
  }
}

// The gradients of products are products, so they run on the matrix unit as well.
#include <math.h>

#include "base/number.h"
#include "ir/gradient/rules.h"

static ir_value transposed(ir_graph *g, ir_value x) { return ir_swap_axes(g, x, -1, -2); }

// [.., K, N] with the leading axes in `axes`, at their sizes in `whole`, merged into K.
static ir_value deepened(ir_graph *g, ir_value x, ir_axes axes, const tn_shape *whole) {
  tn_shape spread = *ir_shape(g, x), merged = spread;
  int order[TN_MAX_RANK], count = 0, depth = spread.rank - 2;
  for (int axis = 0; axis < depth; axis++)
    if (!(axes >> axis & 1)) order[count++] = axis;
  for (int axis = 0; axis < spread.rank; axis++) {
    if (axis >= depth || axes >> axis & 1) order[count++] = axis;
    if (!(axes >> axis & 1)) continue;
    spread.dims[axis] = whole->dims[axis];
    merged.dims[axis] = 1;
    merged.dims[depth] *= whole->dims[axis];
  }
  return ir_reshape(g, ir_transpose(g, ir_broadcast(g, x, &spread), order), &merged);
}

// A linear layer's weights are often a transposed matrix.
static bool lies_transposed(const ir_graph *g, ir_value x) {
  const ir_node *node = ir_at(g, ir_at(g, x)->op == IR_RESHAPE ? operand_of(g, x, 0) : x);
  return node->op == IR_TRANSPOSE && node->order[node->shape.rank - 1] == node->shape.rank - 2;
}

// The gradient of the operand `x` of the product `y`, as left' x right, for [.., K, M] and [.., K, N]. The
// batches over which `x` was broadcast join the depth, and the result comes in the order in which `x` lies.
static ir_value factor_gradient(ir_graph *g, ir_value y, ir_value x, ir_value left, ir_value right) {
  if (g->status != TN_OK) return IR_NONE;
  ir_axes axes = 0;
  for (int axis = 0; axis < ir_rank(g, y) - 2; axis++)
    if (ir_dim(g, x, axis) < ir_dim(g, y, axis)) axes |= axis_set(axis);
  left = deepened(g, left, axes, ir_shape(g, y));
  right = deepened(g, right, axes, ir_shape(g, y));
  if (lies_transposed(g, x)) return transposed(g, ir_matmul(g, transposed(g, right), left));
  return ir_matmul(g, transposed(g, left), right);
}

ir_value matmul_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  ir_value a = operand_of(g, y, 0), b = operand_of(g, y, 1);
  return operand == 0 ? factor_gradient(g, y, a, transposed(g, dy), transposed(g, b))
                      : factor_gradient(g, y, b, a, dy);
}

static ir_value conv_input_gradient(ir_graph *g, const ir_node *node, ir_value dy) {
  ir_value x = node->operands[0], weights = node->operands[1];
  ir_conv_attributes conv = node->conv;
  int spatial = node->shape.rank - 2;
  if (shape_span(ir_shape(g, weights), 2, spatial + 2) == 1) {
    // All phases but one would be products with zeros.
    ir_value dx = ir_conv_transpose(g, dy, weights, &(ir_conv_attributes){.groups = conv.groups});
    for (int i = 0; i < spatial; i++)
      dx = spread_axis(g, dx, 2 + i, -conv.before[i], conv.stride[i], ir_dim(g, x, 2 + i));
    return dx;
  }
  for (int i = 0; i < spatial; i++) {
    int64_t whole = (node->shape.dims[2 + i] - 1) * conv.stride[i] +
                    (ir_dim(g, weights, 2 + i) - 1) * conv.dilation[i] + 1;
    conv.after[i] = whole - conv.before[i] - ir_dim(g, x, 2 + i);
  }
  return ir_conv_transpose(g, dy, weights, &conv);
}

// What each tap reads, as [N, C, places.., taps..].
static ir_value conv_windows(ir_graph *g, const ir_node *node) {
  const ir_conv_attributes *conv = &node->conv;
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  int spatial = node->shape.rank - 2;
  for (int i = 0; i < spatial; i++) {
    before[2 + i] = conv->before[i];
    after[2 + i] = conv->after[i];
  }
  ir_value x = ir_pad(g, node->operands[0], before, after, IR_EDGE_FILL, IR_NONE);
  for (int i = 0; i < spatial; i++)
    x = ir_unfold(g, x, 2 + i, ir_dim(g, node->operands[1], 2 + i), conv->stride[i], conv->dilation[i]);
  return x;
}

static ir_value conv_weight_gradient(ir_graph *g, const ir_node *node, ir_value dy) {
  const tn_shape *weights = ir_shape(g, node->operands[1]);
  int64_t images = node->shape.dims[0], groups = node->conv.groups;
  int64_t outputs = weights->dims[0] / groups, inputs = weights->dims[1];
  int64_t places = shape_span(&node->shape, 2, weights->rank), taps = shape_span(weights, 2, weights->rank);
  ir_value x = ir_reshape(g, conv_windows(g, node), SHAPE(images, groups, 1, inputs, places, taps));
  dy = ir_reshape(g, dy, SHAPE(images, groups, outputs, 1, places, 1));
  // A depthwise convolution's matrices would be one row.
  if (groups > 1 && outputs * inputs < 4)
    return ir_reshape(g, sum_over(g, ir_mul(g, dy, x), axis_set(0) | axis_set(4)), weights);

  // Channels come last on both sides, as they do in memory.
  dy = ir_reshape(g, ir_transpose(g, dy, (int[]){1, 0, 4, 2, 3, 5}), SHAPE(groups, images * places, outputs));
  x = ir_reshape(g, ir_transpose(g, x, (int[]){1, 0, 4, 2, 5, 3}),
                 SHAPE(groups, images * places, taps * inputs));
  ir_value sums = ir_reshape(g, ir_matmul(g, transposed(g, dy), x), SHAPE(groups * outputs, taps, inputs));
  return ir_reshape(g, transposed(g, sums), weights);
}

ir_value conv_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  return (operand == 0 ? conv_input_gradient : conv_weight_gradient)(g, ir_at(g, y), dy);
}

// The kernel keeps no weights, so they are computed again. They belong to its own layer, not being gradients.
static ir_value attention_weights(ir_graph *g, const ir_node *node) {
  uint32_t layer = g->current_layer;
  g->current_layer = node->layer;
  ir_value scores = ir_matmul(g, widened(g, node->operands[0]), transposed(g, widened(g, node->operands[1])));
  scores = by_number(g, IR_MUL, scores, node->attention.scale);
  if (node->operand_count > 3) scores = ir_add(g, scores, widened(g, node->operands[3]));
  ir_value weights = ir_softmax(g, scores, -1, false);
  if (node->attention.rules & IR_ZEROES_MASKED_ROWS) {
    ir_value largest = ir_reduce(g, scores, IR_COMBINE_MAX, axis_set(node->shape.rank - 1));
    weights = except_where(g, by_number(g, IR_EQUAL, largest, -INFINITY), weights);
  }
  g->current_layer = layer;
  return weights;
}

ir_value attention_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  ir_value q = node->operands[0], k = node->operands[1], v = node->operands[2];
  ir_value weights = attention_weights(g, node);
  if (operand == 2) return factor_gradient(g, y, v, ir_cast(g, weights, node->type), dy);

  dy = widened(g, dy);
  ir_value expected = sum_over(g, ir_mul(g, dy, widened(g, y)), axis_set(node->shape.rank - 1));
  ir_value scores = ir_mul(g, weights, ir_sub(g, ir_matmul(g, dy, transposed(g, widened(g, v))), expected));
  if (operand == 3) return scores;
  scores = ir_cast(g, by_number(g, IR_MUL, scores, node->attention.scale), node->type);
  return operand == 0 ? factor_gradient(g, y, q, transposed(g, scores), k)
                      : factor_gradient(g, y, k, scores, q);
}

// Reductions, and the softmaxes.
#include "frontend/onnx/operators/common.h"

#include "base/type.h"

static ir_value sum(ir_graph *g, ir_value x, ir_axes axes) { return ir_reduce(g, x, IR_COMBINE_SUM, axes); }

static ir_value product(ir_graph *g, ir_value x, ir_axes axes) {
  return ir_reduce(g, x, IR_COMBINE_PRODUCT, axes);
}

static ir_value extreme(ir_graph *g, ir_value x, ir_combine combine, ir_axes axes) {
  return ir_reduce(g, ir_type(g, x) == TN_TYPE_BOOL ? ir_cast(g, x, TN_TYPE_U8) : x, combine, axes);
}

static ir_value minimum(ir_graph *g, ir_value x, ir_axes axes) { return extreme(g, x, IR_COMBINE_MIN, axes); }

static ir_value maximum(ir_graph *g, ir_value x, ir_axes axes) { return extreme(g, x, IR_COMBINE_MAX, axes); }

static ir_value mean(ir_graph *g, ir_value x, ir_axes axes) {
  tn_type type = ir_type(g, x);
  if (!type_is_float(type) && tn_type_size(type) < 8) x = ir_cast(g, x, TN_TYPE_I64);
  return ir_mean(g, x, axes);
}

static ir_value l1(ir_graph *g, ir_value x, ir_axes axes) { return sum(g, ir_unary(g, IR_ABS, x), axes); }

static ir_value sum_square(ir_graph *g, ir_value x, ir_axes axes) {
  x = onnx_widen_half(g, x);
  return sum(g, ir_mul(g, x, x), axes);
}

static ir_value l2(ir_graph *g, ir_value x, ir_axes axes) {
  return ir_unary(g, IR_SQRT, sum_square(g, onnx_as_real(g, x), axes));
}

static ir_value log_sum(ir_graph *g, ir_value x, ir_axes axes) {
  return ir_unary(g, IR_LOG, sum(g, onnx_as_real(g, x), axes));
}

static ir_value log_sum_exp(ir_graph *g, ir_value x, ir_axes axes) {
  x = onnx_as_real(g, x);
  ir_value peak = maximum(g, x, axes);
  ir_value shift = ir_select(g, ir_unary(g, IR_IS_INF, peak), ir_number_like(g, x, 0), peak);
  return ir_add(g, log_sum(g, ir_unary(g, IR_EXP, ir_sub(g, x, shift)), axes), shift);
}

enum { SUM, PRODUCT, MINIMUM, MAXIMUM, MEAN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static ir_value (*const reductions[])(ir_graph *g, ir_value x, ir_axes axes) = {
    [SUM] = sum,         [PRODUCT] = product,
    [MINIMUM] = minimum, [MAXIMUM] = maximum,
    [MEAN] = mean,       [L1] = l1,
    [L2] = l2,           [SUM_SQUARE] = sum_square,
    [LOG_SUM] = log_sum, [LOG_SUM_EXP] = log_sum_exp,
};

static void output_reduced(onnx_node *node, ir_value y, ir_axes axes) {
  onnx_output(node, 0, onnx_flag(node, "keepdims", true) ? y : ir_squeeze(node->graph, y, axes));
}

static void lower_reduce(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_int_list named = onnx_ints_or_input(node, "axes", 1);
  ir_axes axes = 0; // the standard lets a reduction name an axis twice
  for (size_t i = 0; i < named.count; i++) axes |= 1u << ir_resolve_axis(g, named.items[i], ir_rank(g, x));
  if (!axes && !onnx_flag(node, "noop_with_empty_axes", false)) axes = onnx_axes_from(0, ir_rank(g, x));
  output_reduced(node, ir_cast(g, reductions[node->variant](g, x, axes), ir_type(g, x)), axes);
}

static void lower_arg_extreme(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, x));
  onnx_require(node, ir_dim(g, x, axis) > 0, "its axis has no elements");
  bool last = onnx_flag(node, "select_last_index", false);
  ir_value index = ir_reduce(g, last ? ir_flip(g, x, axis) : x, (ir_combine)node->variant, 1u << axis);
  if (last) index = ir_sub(g, ir_integer(g, TN_TYPE_I64, ir_dim(g, x, axis) - 1), index);
  output_reduced(node, index, 1u << axis);
}

static ir_value hardmax(ir_graph *g, ir_value x, int axis) {
  if (!ir_elements(g, x)) return x;
  ir_value places = ir_along(g, ir_iota(g, ir_dim(g, x, axis)), axis, ir_rank(g, x));
  return ir_cast(g, ir_equal(g, places, ir_reduce(g, x, IR_COMBINE_ARG_MAX, 1u << axis)), ir_type(g, x));
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

// Before opset 13, these work on all the axes from `axis` on, taken as one.
static void lower_softmax(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  const tn_shape *shape = ir_shape(g, x);
  int axis = onnx_axis(node, "axis", node->opset < 13 ? 1 : -1, shape->rank);
  if (node->opset < 13 && axis != shape->rank - 1) {
    x = onnx_flatten(g, x, axis);
    axis = 1;
  }
  ir_value y =
      node->variant == HARDMAX ? hardmax(g, x, axis) : ir_softmax(g, x, axis, node->variant == LOG_SOFTMAX);
  onnx_output(node, 0, ir_reshape(g, y, shape));
}

#define REDUCE "axes keepdims noop_with_empty_axes"

static const onnx_operator operators[] = {
    {"ArgMax", lower_arg_extreme, 1, 1, "axis keepdims select_last_index", IR_COMBINE_ARG_MAX},
    {"ArgMin", lower_arg_extreme, 1, 1, "axis keepdims select_last_index", IR_COMBINE_ARG_MIN},
    {"Hardmax", lower_softmax, 1, 1, "axis", HARDMAX},
    {"LogSoftmax", lower_softmax, 1, 1, "axis", LOG_SOFTMAX},
    {"ReduceL1", lower_reduce, 1, 2, REDUCE, L1},
    {"ReduceL2", lower_reduce, 1, 2, REDUCE, L2},
    {"ReduceLogSum", lower_reduce, 1, 2, REDUCE, LOG_SUM},
    {"ReduceLogSumExp", lower_reduce, 1, 2, REDUCE, LOG_SUM_EXP},
    {"ReduceMax", lower_reduce, 1, 2, REDUCE, MAXIMUM},
    {"ReduceMean", lower_reduce, 1, 2, REDUCE, MEAN},
    {"ReduceMin", lower_reduce, 1, 2, REDUCE, MINIMUM},
    {"ReduceProd", lower_reduce, 1, 2, REDUCE, PRODUCT},
    {"ReduceSum", lower_reduce, 1, 2, REDUCE, SUM},
    {"ReduceSumSquare", lower_reduce, 1, 2, REDUCE, SUM_SQUARE},
    {"Softmax", lower_softmax, 1, 1, "axis", SOFTMAX},
};
ONNX_DEFINE_FAMILY(reduce, operators);

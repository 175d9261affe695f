// Operators on quantised tensors. Products are exact in int32; the others dequantise, compute and quantise.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/quantize.h"

onnx_quantized onnx_quantized_matmul(onnx_node *node, onnx_quantized a, onnx_quantized b) {
  ir_graph *g = node->graph;
  if (ir_rank(g, a.zero) == 1) a.zero = ir_unsqueeze(g, a.zero, 1);
  if (ir_rank(g, a.scale) == 1 && ir_rank(g, b.values) > 1) a.scale = ir_unsqueeze(g, a.scale, 1);
  ir_value sums = onnx_matmul(node, onnx_centred(g, a), onnx_centred(g, b));
  if (!a.scale) return (onnx_quantized){sums};
  return (onnx_quantized){sums, ir_mul(g, onnx_widen_half(g, a.scale), onnx_widen_half(g, b.scale))};
}

// The inputs `scale` and `scale` + 1 describe the result. Without a zero point it has the type of `like`.
static void output_steps(onnx_node *node, ir_value steps, int scale, int like) {
  ir_value zero = onnx_scalar_input(node, scale + 1, "the result's zero point");
  onnx_output(node, 0, onnx_saturate(node, steps, zero, onnx_input_element(node, zero ? scale + 1 : like)));
}

static ir_value result_scale(onnx_node *node, int index) {
  onnx_input(node, index);
  return onnx_widen_half(node->graph, onnx_scalar_input(node, index, "the result's scale"));
}

static void output_quantized(onnx_node *node, ir_value y, int scale, int like) {
  output_steps(node, ir_div(node->graph, y, result_scale(node, scale)), scale, like);
}

// The scales are joined first, so each sum is rounded once, as in ONNX Runtime.
static void output_requantized(onnx_node *node, onnx_quantized sums, int scale) {
  sums.scale = ir_div(node->graph, sums.scale, result_scale(node, scale));
  output_steps(node, onnx_dequantize(node->graph, sums), scale, 0);
}

// The input, its scale and its zero point are in a row.
static onnx_quantized triple_input(onnx_node *node, int first) {
  return onnx_quantized_input(node, first, first + 1, first + 2);
}

static ir_value dequantized_input(onnx_node *node, int first) {
  return onnx_dequantize(node->graph, triple_input(node, first));
}

static void lower_matmul_integer(onnx_node *node) {
  onnx_quantized a = onnx_quantized_input(node, 0, -1, 2), b = onnx_quantized_input(node, 1, -1, 3);
  onnx_output(node, 0, onnx_quantized_matmul(node, a, b).values);
}

static void lower_qlinear_matmul(onnx_node *node) {
  output_requantized(node, onnx_quantized_matmul(node, triple_input(node, 0), triple_input(node, 3)), 6);
}

static void output_float_product(onnx_node *node, onnx_quantized a, onnx_quantized b, int bias) {
  ir_graph *g = node->graph;
  ir_value y = onnx_dequantize(g, onnx_quantized_matmul(node, a, b));
  onnx_output(node, 0, ir_cast(g, add_optional(g, y, onnx_optional_input(node, bias)), ir_type(g, b.scale)));
}

static void lower_matmul_integer_to_float(onnx_node *node) {
  output_float_product(node, onnx_quantized_input(node, 0, 2, 4), onnx_quantized_input(node, 1, 3, 5), 6);
}

static void lower_dynamic_quantize_matmul(onnx_node *node) {
  output_float_product(node, onnx_quantize_dynamically(node->graph, onnx_input(node, 0)),
                       triple_input(node, 1), 4);
}

static void lower_qgemm(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_quantized a = triple_input(node, 0), b = triple_input(node, 3);
  onnx_require_rank(node, a.values, 2, "A");
  onnx_require_rank(node, b.values, 2, "B");
  if (onnx_flag(node, "transA", false)) a.values = ir_swap_axes(g, a.values, 0, 1);
  if (onnx_flag(node, "transB", false)) b.values = ir_swap_axes(g, b.values, 0, 1);
  a.scale = times(g, a.scale, onnx_float(node, "alpha", 1));
  onnx_quantized sums = onnx_quantized_matmul(node, a, b);
  sums.values = add_optional(g, sums.values, onnx_optional_input(node, 6));
  if (onnx_has_input(node, 7))
    output_requantized(node, sums, 7);
  else
    onnx_output(node, 0, onnx_dequantize(g, sums));
}

// The input is centred before it is padded, so the padding stands for zero.
static ir_value integer_convolution(onnx_node *node, onnx_quantized x, onnx_quantized weights) {
  ir_graph *g = node->graph;
  onnx_require(node, ir_rank(g, x.zero) == 0 && ir_rank(g, x.scale) == 0,
               "the input must be quantised as a whole");
  if (ir_rank(g, weights.zero) == 1) weights.zero = ir_along(g, weights.zero, 0, ir_rank(g, weights.values));
  return onnx_convolve(node, onnx_centred(g, x), onnx_centred(g, weights));
}

static void lower_conv_integer(onnx_node *node) {
  onnx_output(
      node, 0,
      integer_convolution(node, onnx_quantized_input(node, 0, -1, 2), onnx_quantized_input(node, 1, -1, 3)));
}

static void lower_qlinear_conv(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_quantized x = triple_input(node, 0), weights = triple_input(node, 3);
  ir_value sums = integer_convolution(node, x, weights), bias = onnx_optional_input(node, 8);
  int rank = ir_rank(g, sums);
  onnx_require_shape(node, bias, SHAPE(ir_dim(g, sums, 1)), "B");
  if (bias) sums = ir_add(g, sums, ir_along(g, bias, 1, rank));
  if (ir_rank(g, weights.scale) == 1) weights.scale = ir_along(g, weights.scale, 1, rank);
  output_requantized(node, (onnx_quantized){sums, ir_mul(g, x.scale, weights.scale)}, 6);
}

static void lower_binary(onnx_node *node) {
  ir_value y = ir_binary(node->graph, (ir_scalar)node->variant, dequantized_input(node, 0),
                         dequantized_input(node, 3));
  output_quantized(node, y, 6, 0);
}

static void lower_sigmoid(onnx_node *node) {
  output_quantized(node, ir_unary(node->graph, IR_SIGMOID, dequantized_input(node, 0)), 3, 0);
}

static void lower_leaky_relu(onnx_node *node) {
  ir_value x = dequantized_input(node, 0);
  output_quantized(node, onnx_activate_with(node, "LeakyRelu", x, onnx_float(node, "alpha", 0.01f)), 3, 0);
}

static void lower_softmax(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = dequantized_input(node, 0);
  const tn_shape *shape = ir_shape(g, x);
  int axis = onnx_axis(node, "axis", -1, shape->rank);
  onnx_require_attribute(node, "opset");
  if (onnx_int(node, "opset", 13) < 13) {
    x = onnx_flatten(g, x, axis);
    axis = 1;
  }
  output_quantized(node, ir_reshape(g, ir_softmax(g, x, axis, false), shape), 3, 0);
}

enum { WINDOWED, GLOBAL };

static void lower_average_pool(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = dequantized_input(node, 0);
  bool channels_last = onnx_flag(node, "channels_last", false);
  int rank = ir_rank(g, x);
  if (!onnx_require_least_rank(node, x, 3, "X")) return;
  if (channels_last) x = ir_move_axis(g, x, rank - 1, 1);
  ir_value y = node->variant == GLOBAL ? ir_mean(g, x, onnx_axes_from(2, rank)) : onnx_average_pool(node, x);
  output_quantized(node, channels_last ? ir_move_axis(g, y, 1, rank - 1) : y, 3, 0);
}

static void lower_concat(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_require_attribute(node, "axis");
  if (!onnx_require(node, node->input_count >= 5 && node->input_count % 3 == 2,
                    "each part needs a tensor, a scale and a zero point"))
    return;
  int count = node->input_count / 3;
  ir_value *parts = ARENA_NEW(g->memory, ir_value, count);
  for (int i = 0; i < count; i++) parts[i] = dequantized_input(node, 2 + 3 * i);
  output_quantized(node, ir_concat(g, parts, (size_t)count, onnx_axis(node, "axis", 0, ir_rank(g, parts[0]))),
                   0, 2);
}

static void lower_where(onnx_node *node) {
  ir_value y =
      ir_select(node->graph, onnx_input(node, 0), dequantized_input(node, 1), dequantized_input(node, 4));
  output_quantized(node, y, 7, 1);
}

#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"

static const onnx_operator operators[] = {
    {"ConvInteger", lower_conv_integer, 10, 4, CONV_ATTRIBUTES},
    {"MatMulInteger", lower_matmul_integer, 10, 4},
    {"QLinearConv", lower_qlinear_conv, 10, 9, CONV_ATTRIBUTES},
    {"QLinearMatMul", lower_qlinear_matmul, 10, 8},
    {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_quantize_matmul, 1, 5},
    {"com.microsoft.MatMulIntegerToFloat", lower_matmul_integer_to_float, 1, 7},
    {"com.microsoft.QGemm", lower_qgemm, 1, 9, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", lower_binary, 1, 8, NULL, IR_ADD},
    {"com.microsoft.QLinearAveragePool", lower_average_pool, 1, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", WINDOWED},
    {"com.microsoft.QLinearConcat", lower_concat, 1, ONNX_ANY_COUNT, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", lower_average_pool, 1, 5, "channels_last", GLOBAL},
    {"com.microsoft.QLinearLeakyRelu", lower_leaky_relu, 1, 5, "alpha"},
    {"com.microsoft.QLinearMul", lower_binary, 1, 8, NULL, IR_MUL},
    {"com.microsoft.QLinearSigmoid", lower_sigmoid, 1, 5},
    {"com.microsoft.QLinearSoftmax", lower_softmax, 1, 5, "axis opset"},
    {"com.microsoft.QLinearWhere", lower_where, 1, 9},
};
ONNX_DEFINE_FAMILY(quantized, operators);

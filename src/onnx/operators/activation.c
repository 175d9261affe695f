// Activation functions.
#include "onnx/operators/common.h"

#include "base/type.h"

static ir_value times(ir_graph *g, ir_value x, double factor) {
  return factor == 1 ? x : ir_mul(g, x, ir_number_like(g, x, factor));
}

static ir_value plus(ir_graph *g, ir_value x, double term) {
  return ir_add(g, x, ir_number_like(g, x, term));
}

static ir_value is_negative(ir_graph *g, ir_value x) { return ir_less(g, x, ir_number_like(g, x, 0)); }

static ir_value relu(ir_graph *g, ir_value x) { return ir_max(g, x, ir_number_like(g, x, 0)); }

ir_value onnx_clamp(ir_graph *g, ir_value x, double low, double high) {
  return ir_min(g, ir_max(g, x, ir_number_like(g, x, low)), ir_number_like(g, x, high));
}

// max(x, 0) + log(1 + exp(-|x|)) neither overflows nor loses a small result.
ir_value onnx_softplus(ir_graph *g, ir_value x) {
  ir_value decay = ir_unary(g, IR_EXP, ir_unary(g, IR_NEG, ir_unary(g, IR_ABS, x)));
  return ir_add(g, relu(g, x), ir_unary(g, IR_LOG1P, decay));
}

ir_value onnx_gelu(ir_graph *g, ir_value x, bool approximate) {
  const double root_half = 0.70710678118654752440, root_two_over_pi = 0.79788456080286535588;
  if (!approximate)
    return ir_mul(g, times(g, x, 0.5), plus(g, ir_unary(g, IR_ERF, times(g, x, root_half)), 1));
  // (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel for negative u.
  ir_value slope = plus(g, times(g, ir_mul(g, x, x), 2 * root_two_over_pi * 0.044715), 2 * root_two_over_pi);
  return ir_mul(g, x, ir_unary(g, IR_SIGMOID, ir_mul(g, x, slope)));
}

static ir_value relu_of(onnx_node *node, ir_value x) { return relu(node->graph, x); }

static ir_value leaky_relu_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  return ir_select(g, is_negative(g, x), times(g, x, onnx_float(node, "alpha", 0.01f)), x);
}

static ir_value thresholded_relu_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  ir_value alpha = ir_number_like(g, x, onnx_float(node, "alpha", 1));
  return ir_select(g, ir_less(g, alpha, x), x, ir_number_like(g, x, 0));
}

static ir_value elu(ir_graph *g, ir_value x, double alpha) {
  return ir_select(g, is_negative(g, x), times(g, ir_unary(g, IR_EXPM1, x), alpha), x);
}

static ir_value elu_of(onnx_node *node, ir_value x) {
  return elu(node->graph, x, onnx_float(node, "alpha", 1));
}

static ir_value selu_of(onnx_node *node, ir_value x) {
  double alpha = onnx_float(node, "alpha", 1.67326319217681884765625);
  return times(node->graph, elu(node->graph, x, alpha), onnx_float(node, "gamma", 1.05070102214813232421875));
}

static ir_value celu_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  double alpha = onnx_float(node, "alpha", 1);
  ir_value curve = ir_unary(g, IR_EXPM1, ir_div(g, x, ir_number_like(g, x, alpha)));
  return ir_select(g, is_negative(g, x), times(g, curve, alpha), x);
}

static ir_value hard_sigmoid(ir_graph *g, ir_value x, double alpha, double beta) {
  return onnx_clamp(g, plus(g, times(g, x, alpha), beta), 0, 1);
}

static ir_value hard_sigmoid_of(onnx_node *node, ir_value x) {
  return hard_sigmoid(node->graph, x, onnx_float(node, "alpha", 0.2f), onnx_float(node, "beta", 0.5));
}

static ir_value hard_swish_of(onnx_node *node, ir_value x) {
  return ir_mul(node->graph, x, hard_sigmoid(node->graph, x, 1.0 / 6, 0.5));
}

static ir_value swish_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  return ir_mul(g, x, ir_unary(g, IR_SIGMOID, times(g, x, onnx_float(node, "alpha", 1))));
}

static ir_value softplus_of(onnx_node *node, ir_value x) { return onnx_softplus(node->graph, x); }

static ir_value softsign_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  return ir_div(g, x, plus(g, ir_unary(g, IR_ABS, x), 1));
}

static ir_value mish_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  return ir_mul(g, x, ir_unary(g, IR_TANH, onnx_softplus(g, x)));
}

static ir_value gelu_of(onnx_node *node, ir_value x) {
  return onnx_gelu(node->graph, x, onnx_choice(node, "approximate", "none tanh") == 1);
}

static ir_value shrink_of(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  double bias = onnx_float(node, "bias", 0), lambda = onnx_float(node, "lambd", 0.5);
  if (!type_is_float(ir_type(g, x))) x = ir_cast(g, x, TN_TYPE_F64);
  ir_value above = ir_less(g, ir_number_like(g, x, lambda), x);
  ir_value below = ir_less(g, x, ir_number_like(g, x, -lambda));
  return ir_select(g, below, plus(g, x, bias),
                   ir_select(g, above, plus(g, x, -bias), ir_number_like(g, x, 0)));
}

enum {
  RELU,
  LEAKY_RELU,
  THRESHOLDED_RELU,
  ELU,
  SELU,
  CELU,
  HARD_SIGMOID,
  HARD_SWISH,
  SWISH,
  SOFTPLUS,
  SOFTSIGN,
  MISH,
  GELU,
  SHRINK
};

static const struct {
  ir_value (*apply)(onnx_node *node, ir_value x);
  bool exact; // it rounds nothing, so 16-bit floats need no wider type on the way
} functions[] = {
    [RELU] = {relu_of, true},
    [LEAKY_RELU] = {leaky_relu_of},
    [THRESHOLDED_RELU] = {thresholded_relu_of},
    [ELU] = {elu_of},
    [SELU] = {selu_of},
    [CELU] = {celu_of},
    [HARD_SIGMOID] = {hard_sigmoid_of},
    [HARD_SWISH] = {hard_swish_of},
    [SWISH] = {swish_of},
    [SOFTPLUS] = {softplus_of},
    [SOFTSIGN] = {softsign_of},
    [MISH] = {mish_of},
    [GELU] = {gelu_of},
    [SHRINK] = {shrink_of},
};

static void lower_activation(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value wide = functions[node->variant].exact ? x : onnx_widen_half(g, x);
  onnx_output(node, 0, ir_cast(g, functions[node->variant].apply(node, wide), ir_type(g, x)));
}

static void lower_prelu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value slope = onnx_input(node, 1);
  ir_value y = ir_select(g, is_negative(g, x), ir_mul(g, x, slope), x);
  onnx_require_shape_kept(node, y, x, "slope");
  onnx_output(node, 0, y);
}

static ir_value clip_bound(onnx_node *node, ir_value x, int index, const char *attribute) {
  ir_graph *g = node->graph;
  if (onnx_has(node, attribute)) return ir_number_like(g, x, onnx_float(node, attribute, 0));
  return onnx_has_input(node, index) ? ir_reshape(g, onnx_input(node, index), SCALAR_SHAPE) : IR_NONE;
}

// Where the bounds cross, the upper one wins.
static void lower_clip(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value low = clip_bound(node, x, 1, "min"), high = clip_bound(node, x, 2, "max");
  if (low) x = ir_max(g, x, low);
  onnx_output(node, 0, high ? ir_min(g, x, high) : x);
}

static const onnx_operator operators[] = {
    {"Celu", lower_activation, 12, 1, "alpha", CELU},
    {"Clip", lower_clip, 6, 1, "max min", .last_opset = 10},
    {"Clip", lower_clip, 11, 3},
    {"Elu", lower_activation, 6, 1, "alpha", ELU},
    {"Gelu", lower_activation, 20, 1, "approximate", GELU},
    {"HardSigmoid", lower_activation, 6, 1, "alpha beta", HARD_SIGMOID},
    {"HardSwish", lower_activation, 14, 1, NULL, HARD_SWISH},
    {"LeakyRelu", lower_activation, 6, 1, "alpha", LEAKY_RELU},
    {"Mish", lower_activation, 18, 1, NULL, MISH},
    {"PRelu", lower_prelu, 7, 2},
    {"Relu", lower_activation, 6, 1, NULL, RELU},
    {"Selu", lower_activation, 6, 1, "alpha gamma", SELU},
    {"Shrink", lower_activation, 9, 1, "bias lambd", SHRINK},
    {"Softplus", lower_activation, 1, 1, NULL, SOFTPLUS},
    {"Softsign", lower_activation, 1, 1, NULL, SOFTSIGN},
    {"Swish", lower_activation, 24, 1, "alpha", SWISH},
    {"ThresholdedRelu", lower_activation, 10, 1, "alpha", THRESHOLDED_RELU},
};
ONNX_DEFINE_FAMILY(activation, operators);

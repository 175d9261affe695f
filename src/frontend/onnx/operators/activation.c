// Activation functions.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/terms.h"

#include <float.h>

ir_value onnx_clamp(ir_graph *g, ir_value x, double low, double high) {
  return ir_min(g, ir_max(g, x, ir_number_like(g, x, low)), ir_number_like(g, x, high));
}

// max(x, 0) + log(1 + exp(-|x|)) neither overflows nor loses a small result.
ir_value onnx_softplus(ir_graph *g, ir_value x) {
  // Unlike -abs(x), this has a slope at 0, which gives the gradient its half there.
  ir_value low = ir_select(g, ir_less(g, ir_number_like(g, x, 0), x), ir_unary(g, IR_NEG, x), x);
  ir_value decay = ir_unary(g, IR_EXP, low);
  return ir_add(g, with(g, IR_MAX, x, 0), ir_unary(g, IR_LOG1P, decay));
}

ir_value onnx_gelu(ir_graph *g, ir_value x, bool approximate) {
  const double root_half = 0.70710678118654752440, root_two_over_pi = 0.79788456080286535588;
  if (!approximate)
    return ir_mul(g, times(g, x, 0.5), plus(g, ir_unary(g, IR_ERF, times(g, x, root_half)), 1));
  // (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel for negative u.
  ir_value slope = plus(g, times(g, ir_mul(g, x, x), 2 * root_two_over_pi * 0.044715), 2 * root_two_over_pi);
  return ir_mul(g, x, ir_unary(g, IR_SIGMOID, ir_mul(g, x, slope)));
}

// A function of several steps rounds 16-bit floats only once.
static ir_value wide_input(onnx_node *node) { return onnx_widen_half(node->graph, onnx_input(node, 0)); }

static void output_like_input(onnx_node *node, ir_value y) {
  onnx_output(node, 0, ir_cast(node->graph, y, ir_type(node->graph, onnx_input(node, 0))));
}

static void lower_named(onnx_node *node) {
  onnx_activation f = onnx_activation_named(node, node->kind);
  f.alpha = onnx_float(node, "alpha", f.alpha);
  f.beta = onnx_float(node, "beta", onnx_float(node, "gamma", f.beta));
  output_like_input(node, onnx_activate(node->graph, &f, wide_input(node)));
}

static void lower_relu(onnx_node *node) {
  onnx_output(node, 0, with(node->graph, IR_MAX, onnx_input(node, 0), 0));
}

static void lower_celu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = wide_input(node);
  double alpha = onnx_float(node, "alpha", 1);
  ir_value curve = times(g, ir_unary(g, IR_EXPM1, over(g, x, alpha)), alpha);
  output_like_input(node, ir_select(g, with(g, IR_LESS, x, 0), curve, x));
}

static void lower_mish(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = wide_input(node);
  output_like_input(node, ir_mul(g, x, ir_unary(g, IR_TANH, onnx_softplus(g, x))));
}

static void lower_gelu(onnx_node *node) {
  bool approximate = onnx_choice(node, "approximate", "none tanh") == 1;
  output_like_input(node, onnx_gelu(node->graph, wide_input(node), approximate));
}

static void lower_shrink(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_as_real(g, onnx_input(node, 0));
  double bias = onnx_float(node, "bias", 0), lambda = onnx_float(node, "lambd", 0.5);
  ir_value above = kept_or(g, ir_less(g, ir_number_like(g, x, lambda), x), plus(g, x, -bias), 0);
  output_like_input(node, ir_select(g, with(g, IR_LESS, x, -lambda), plus(g, x, bias), above));
}

static void lower_prelu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value slope = onnx_input(node, 1);
  ir_value y = ir_select(g, with(g, IR_LESS, x, 0), ir_mul(g, x, slope), x);
  onnx_require_shape_kept(node, y, x, "slope");
  onnx_output(node, 0, y);
}

static void lower_clip_by_attributes(onnx_node *node) {
  double low = onnx_float(node, "min", -FLT_MAX), high = onnx_float(node, "max", FLT_MAX);
  onnx_output(node, 0, onnx_clamp(node->graph, onnx_input(node, 0), low, high));
}

// Where the bounds cross, the upper one wins.
static void lower_clip(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value low = onnx_scalar_input(node, 1, "min"), high = onnx_scalar_input(node, 2, "max");
  if (low) x = ir_max(g, x, low);
  onnx_output(node, 0, high ? ir_min(g, x, high) : x);
}

static const onnx_operator operators[] = {
    {"Affine", lower_named, 1, 1, "alpha beta"},
    {"Celu", lower_celu, 12, 1, "alpha"},
    {"Clip", lower_clip_by_attributes, 6, 1, "max min", .last_opset = 10},
    {"Clip", lower_clip, 11, 3},
    {"Elu", lower_named, 6, 1, "alpha"},
    {"Gelu", lower_gelu, 20, 1, "approximate"},
    {"HardSigmoid", lower_named, 6, 1, "alpha beta"},
    {"HardSwish", lower_named, 14, 1},
    {"LeakyRelu", lower_named, 6, 1, "alpha"},
    {"Mish", lower_mish, 18, 1},
    {"PRelu", lower_prelu, 7, 2},
    {"ParametricSoftplus", lower_named, 1, 1, "alpha beta"},
    {"Relu", lower_relu, 6, 1},
    {"ScaledTanh", lower_named, 1, 1, "alpha beta"},
    {"Selu", lower_named, 6, 1, "alpha gamma"},
    {"Shrink", lower_shrink, 9, 1, "bias lambd"},
    {"Softplus", lower_named, 1, 1},
    {"Softsign", lower_named, 1, 1},
    {"Swish", lower_named, 24, 1, "alpha"},
    {"ThresholdedRelu", lower_named, 1, 1, "alpha"},
};
ONNX_DEFINE_FAMILY(activation, operators);

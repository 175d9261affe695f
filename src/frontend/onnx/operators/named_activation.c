#include "frontend/onnx/operators/named_activation.h"

#include "frontend/onnx/operators/terms.h"

#include <math.h>

static ir_value relu(ir_graph *g, ir_value x, const onnx_activation *f) {
  (void)f;
  return with(g, IR_MAX, x, 0);
}

static ir_value sigmoid(ir_graph *g, ir_value x, const onnx_activation *f) {
  (void)f;
  return ir_unary(g, IR_SIGMOID, x);
}

static ir_value softplus(ir_graph *g, ir_value x, const onnx_activation *f) {
  return times(g, onnx_softplus(g, times(g, x, f->beta)), f->alpha);
}

static ir_value softsign(ir_graph *g, ir_value x, const onnx_activation *f) {
  (void)f;
  return ir_div(g, x, plus(g, ir_unary(g, IR_ABS, x), 1));
}

static ir_value scaled_tanh(ir_graph *g, ir_value x, const onnx_activation *f) {
  return times(g, ir_unary(g, IR_TANH, times(g, x, f->beta)), f->alpha);
}

static ir_value affine(ir_graph *g, ir_value x, const onnx_activation *f) {
  return plus(g, times(g, x, f->alpha), f->beta);
}

static ir_value leaky_relu(ir_graph *g, ir_value x, const onnx_activation *f) {
  return ir_select(g, with(g, IR_LESS, x, 0), times(g, x, f->alpha), x);
}

static ir_value thresholded_relu(ir_graph *g, ir_value x, const onnx_activation *f) {
  return kept_or(g, ir_less(g, ir_number_like(g, x, f->alpha), x), x, 0);
}

static ir_value scaled_elu(ir_graph *g, ir_value x, const onnx_activation *f) {
  return times(g, ir_select(g, with(g, IR_LESS, x, 0), times(g, ir_unary(g, IR_EXPM1, x), f->alpha), x),
               f->beta);
}

static ir_value hard_sigmoid(ir_graph *g, ir_value x, const onnx_activation *f) {
  return onnx_clamp(g, affine(g, x, f), 0, 1);
}

static ir_value hard_swish(ir_graph *g, ir_value x, const onnx_activation *f) {
  return ir_mul(g, x, hard_sigmoid(g, x, f));
}

static ir_value swish(ir_graph *g, ir_value x, const onnx_activation *f) {
  return ir_mul(g, x, ir_unary(g, IR_SIGMOID, times(g, x, f->alpha)));
}

static ir_value clip(ir_graph *g, ir_value x, const onnx_activation *f) {
  return onnx_clamp(g, x, f->alpha, f->beta);
}

static const onnx_activation activations[] = {
    {"Relu", relu},
    {"Affine", affine, 2, 1, 0},
    {"Clip", clip, 2, -INFINITY, INFINITY},
    {"Elu", scaled_elu, 1, 1, 1},
    {"HardSigmoid", hard_sigmoid, 2, 0.2f, 0.5, .is_bounded = true},
    {"HardSwish", hard_swish, 0, 1.0 / 6, 0.5},
    {"LeakyRelu", leaky_relu, 1, 0.01f},
    {"ParametricSoftplus", softplus, 2, 1, 1},
    {"ScaledTanh", scaled_tanh, 2, 1, 1},
    {"Selu", scaled_elu, 2, 1.67326319217681884765625, 1.05070102214813232421875},
    {"Sigmoid", sigmoid, .is_bounded = true},
    {"Softplus", softplus, 0, 1, 1},
    {"Softsign", softsign, .is_bounded = true},
    {"Swish", swish, 1, 1},
    {"Tanh", scaled_tanh, 0, 1, 1, .is_bounded = true},
    {"ThresholdedRelu", thresholded_relu, 1, 1},
};

// The names are all letters, so one bit tells the cases apart.
static bool same_name(const char *known, const char *name) {
  while (*known && (*known | 32) == (*name | 32)) known++, name++;
  return !*known && !*name;
}

onnx_activation onnx_activation_named(onnx_node *node, const char *name) {
  for (size_t i = 0; i < COUNT_OF(activations); i++)
    if (same_name(activations[i].name, name)) return activations[i];
  onnx_unsupported(node, "the activation \"%.60s\" is not supported", name);
  return activations[0];
}

ir_value onnx_activate_with(onnx_node *node, const char *name, ir_value x, double alpha) {
  onnx_activation f = onnx_activation_named(node, name);
  f.alpha = alpha;
  return onnx_activate(node->graph, &f, x);
}

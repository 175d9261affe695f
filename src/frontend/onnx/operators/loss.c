// The losses of a classifier.
#include "frontend/onnx/operators/terms.h"

enum { MEAN, SUM, NONE };

static ir_value total(ir_graph *g, ir_value x) {
  return ir_reshape(g, ir_reduce(g, x, IR_COMBINE_SUM, onnx_axes_from(0, ir_rank(g, x))), SCALAR_SHAPE);
}

static ir_value negative_log_likelihood(onnx_node *node, ir_value log_probabilities) {
  ir_graph *g = node->graph;
  ir_value labels = onnx_input(node, 1), class_weights = onnx_optional_input(node, 2);
  int reduction = onnx_choice(node, "reduction", "mean sum none");
  if (!onnx_require_least_rank(node, log_probabilities, 2, "the input")) return IR_NONE;
  tn_shape shape = *ir_shape(g, log_probabilities);
  onnx_require_shape(node, class_weights, SHAPE(shape.dims[1]), "weight");
  shape.rank--;
  for (int i = 1; i < shape.rank; i++) shape.dims[i] = shape.dims[i + 1];
  onnx_require_shape(node, labels, &shape, "the target");

  ir_value counted = ir_number(g, TN_TYPE_BOOL, 1);
  if (onnx_has(node, "ignore_index")) {
    ir_value ignored = ir_integer(g, TN_TYPE_I64, onnx_int(node, "ignore_index", 0));
    counted = ir_unary(g, IR_NOT, ir_equal(g, ir_cast(g, labels, TN_TYPE_I64), ignored));
    labels = kept_or(g, counted, labels, 0);
  }
  ir_value chosen = ir_squeeze(g, ir_gather(g, log_probabilities, ir_unsqueeze(g, labels, 1), 1), 1u << 1);
  ir_value weights = class_weights ? ir_take(g, onnx_widen_half(g, class_weights), labels, 0)
                                   : ir_full(g, ir_type(g, chosen), &shape, 1);
  ir_value losses = kept_or(g, counted, ir_mul(g, ir_unary(g, IR_NEG, chosen), weights), 0);
  if (reduction == NONE) return losses;
  ir_value sum = total(g, losses);
  return reduction == SUM ? sum : ir_div(g, sum, total(g, kept_or(g, counted, weights, 0)));
}

static void lower_negative_log_likelihood(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_output(node, 0, ir_cast(g, negative_log_likelihood(node, onnx_widen_half(g, x)), ir_type(g, x)));
}

static void lower_softmax_cross_entropy(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value scores = onnx_input(node, 0);
  ir_value log_probabilities = ir_softmax(g, onnx_widen_half(g, scores), 1, true);
  onnx_output(node, 0, ir_cast(g, negative_log_likelihood(node, log_probabilities), ir_type(g, scores)));
  onnx_output(node, 1, ir_cast(g, log_probabilities, ir_type(g, scores)));
}

static const onnx_operator operators[] = {
    {"NegativeLogLikelihoodLoss", lower_negative_log_likelihood, 12, 3, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_softmax_cross_entropy, 12, 3, "ignore_index reduction"},
};
ONNX_DEFINE_FAMILY(loss, operators);

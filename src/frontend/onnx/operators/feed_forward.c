// The gates and the experts of a transformer's feed-forward block.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/terms.h"

static void output_gated(onnx_node *node, ir_value gate) {
  ir_graph *g = node->graph;
  ir_value b = onnx_input(node, 1);
  onnx_require_shape(node, b, ir_shape(g, gate), "B");
  onnx_output(node, 0, ir_cast(g, ir_mul(g, gate, onnx_widen_half(g, b)), ir_type(g, b)));
}

static void lower_geglu(onnx_node *node) {
  ir_value a = onnx_widen_half(node->graph, onnx_input(node, 0));
  output_gated(node, onnx_gelu(node->graph, a, onnx_choice(node, "approximate", "none tanh") == 1));
}

static void lower_swiglu(onnx_node *node) {
  ir_value a = onnx_widen_half(node->graph, onnx_input(node, 0));
  output_gated(node, onnx_activate_with(node, "Swish", a, onnx_float(node, "alpha", 1)));
}

// A few tokens fetch their experts' weights. Many are multiplied by every expert, and then choose.
static ir_value expert_products(ir_graph *g, ir_value x, ir_value weights, ir_value experts) {
  if (ir_elements(g, experts) > ir_dim(g, weights, 0))
    return ir_gather(g, ir_swap_axes(g, ir_matmul(g, x, weights), 0, 1), ir_unsqueeze(g, experts, 2), 1);
  ir_value rows = ir_reshape(g, x, SHAPE(ir_dim(g, x, 0), 1, 1, ir_dim(g, x, 1)));
  return ir_squeeze(g, ir_matmul(g, rows, ir_take(g, weights, experts, 0)), 1u << 2);
}

static void lower_grouped_matmul(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), weights = onnx_input(node, 1), experts = onnx_input(node, 2);
  ir_value bias = onnx_optional_input(node, 3);
  onnx_require_rank(node, x, 2, "input");
  onnx_require_rank(node, weights, 3, "weights");
  if (onnx_flag(node, "transB", false)) weights = ir_swap_axes(g, weights, 1, 2);
  onnx_require_shape(node, experts, SHAPE(ir_dim(g, x, 0), ir_dim(g, experts, 1)), "group_indices");
  onnx_require_shape(node, bias, SHAPE(ir_dim(g, weights, 0), ir_dim(g, weights, 2)), "bias");
  experts = ir_binary(g, IR_CHECK, experts, at_least(g, experts, 0));
  ir_value y = expert_products(g, x, weights, experts);
  onnx_output(node, 0, bias ? ir_add(g, y, ir_take(g, bias, experts, 0)) : y);
}

static const onnx_operator operators[] = {
    {"GeGLU", lower_geglu, 29, 2, "approximate"},
    {"GroupedMatMul", lower_grouped_matmul, 29, 4, "transB"},
    {"SwiGLU", lower_swiglu, 28, 2, "alpha"},
};
ONNX_DEFINE_FAMILY(feed_forward, operators);

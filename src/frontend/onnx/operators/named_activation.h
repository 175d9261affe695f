// Activation functions that an attribute names, as in LSTM or FusedConv.
#pragma once

#include "frontend/onnx/node.h"

typedef struct onnx_activation {
  const char *name;
  ir_value (*apply)(ir_graph *g, ir_value x, const struct onnx_activation *f);
  int parameter_count; // how many of alpha and beta a model may set, in that order
  double alpha, beta;
  bool is_bounded; // by 1, whatever the parameters
} onnx_activation;

// With the default parameters. Case is ignored. An unknown name fails, and gives Relu.
onnx_activation onnx_activation_named(onnx_node *node, const char *name);

static inline ir_value onnx_activate(ir_graph *g, const onnx_activation *f, ir_value x) {
  return f->apply(g, x, f);
}
// For a function that has one parameter.
ir_value onnx_activate_with(onnx_node *node, const char *name, ir_value x, double alpha);

// Reverse-mode differentiation. A gradient is made of ordinary primitives, so it compiles as the rest does
// and can be differentiated again. These follow the rules of ir/build.h.
#pragma once

#include "ir/build.h"

typedef struct ir_gradient_request {
  // What is differentiated is the sum of each output times its seed, which has its type and shape.
  const ir_value *outputs, *seeds;
  size_t output_count;
  // The builder merges equal values and looks through views, so each source must be one that it leaves
  // alone: an input, a variable, a loop's parameter, or what ir_isolate gave.
  const ir_value *sources;
  size_t source_count;
  ir_layer_precision precision; // of the layers that are added
} ir_gradient_request;

// Fills in each source's gradient, or IR_NONE where nothing flows back to it. Fails the graph, naming the
// layer, if the way leads through a custom node, a loop without a bound, or the bits of a float.
void ir_gradients(ir_graph *g, const ir_gradient_request *request, ir_value *gradients);

// `gradient`, or zeros like `source` if that is IR_NONE.
ir_value ir_gradient_or_zeros(ir_graph *g, ir_value gradient, ir_value source);

// What a graph that trains needs of the passes.
#pragma once

#include "compiler/passes.h"

// On the device: gives a large product a copy of the weights that it takes from a variable or an input, in
// the type and the order that it reads best.
tn_status pass_copy_weights(compilation *c);

// The value behind a chain of reshapes, transposes, slices, pads and float casts.
ir_value value_behind_views(const ir_graph *g, ir_value v);

// True for a gradient that a loss scale keeps in fp16's range.
static inline bool value_is_scaled(const ir_graph *g, ir_value v) {
  return g->layers.items[ir_at(g, v)->layer].precision == IR_LAYER_SCALED;
}
bool graph_has_layer(const ir_graph *g, ir_layer_precision precision);
static inline bool graph_trains(const ir_graph *g) {
  return graph_has_layer(g, IR_LAYER_SCALED) || graph_has_layer(g, IR_LAYER_WIDE);
}

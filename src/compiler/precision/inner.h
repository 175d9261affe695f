// The values within a layer of 16-bit floats. The model rounds the layer's results, and not these.
#pragma once

#include "compiler/passes.h"
#include "plan/traits.h"

static inline bool node_is_arithmetic(const ir_node *node) {
  if (node->op != IR_MAP) return ir_is_anchor(node->op);
  return node->scalar != IR_BITCAST && node->scalar != IR_COPY;
}
static inline bool node_is_view(const ir_node *node) {
  return node->op >= IR_RESHAPE && node->op <= IR_GATHER;
}

// For each value: arithmetic of its own layer reads it, perhaps through views. It lasts for the pass.
bool *find_inner_values(compilation *c);
// Those of them that have the type fp16, and may be too large for it where the layer's inputs are not. NULL
// if there are none.
const bool *find_growing_halves(compilation *c);

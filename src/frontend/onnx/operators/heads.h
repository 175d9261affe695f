// What the attention operators share. Heads are laid out as [batch, heads, sequence, size].
#pragma once

#include "frontend/onnx/operators/terms.h"

// From [batch, sequence, heads * size]. A value of rank 4 is already split.
ir_value onnx_split_heads(onnx_node *node, ir_value x, int64_t heads, const char *name);
ir_value onnx_merge_heads(ir_graph *g, ir_value x);

typedef struct onnx_rotation {
  ir_value cosines, sines; // [batch, sequence, pairs]; the rest of a head is left as it is
  bool is_interleaved;
} onnx_rotation;
ir_value onnx_rotate(onnx_node *node, ir_value x, const onnx_rotation *turn);

// For each query and key, how far the key lies ahead: int64 [queries, keys]. `offset`, the place of the first
// query among the keys, broadcasts.
ir_value onnx_key_lead(ir_graph *g, int64_t queries, int64_t keys, ir_value offset);
// Adds a term to a bias that may be IR_NONE. A bool term gives 0 where it is true, and `masked` elsewhere.
ir_value onnx_add_bias(ir_graph *g, ir_value bias, ir_value term, tn_type type, double masked);
// Checks the shapes against each other, and repeats the heads of the keys and values for those of the
// queries.
bool onnx_match_heads(onnx_node *node, ir_value q, ir_value *k, ir_value *v, ir_value bias);

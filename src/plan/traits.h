// Facts about nodes on which the compiler and the device's units must agree.
#pragma once

#include "ir/graph.h"

// True for a convolution whose groups are too narrow to run as matrix products: a depthwise one, say.
static inline bool conv_is_direct(const ir_graph *g, const ir_node *conv) {
  int64_t groups = conv->conv.groups;
  return groups > 1 && ir_dim(g, conv->operands[1], 1) < 4;
}

static inline bool conv_is_depthwise(const ir_graph *g, const ir_node *conv) {
  return conv->conv.groups == conv->shape.dims[1] && ir_dim(g, conv->operands[1], 1) == 1;
}

static inline bool node_is_product(const ir_graph *g, const ir_node *node) {
  return node->op == IR_MATMUL || (node->op == IR_CONV && !conv_is_direct(g, node));
}

#define MOST_GATES 4

// True for a product whose store expression may combine neighbours along its gate_axis.
static inline bool node_may_have_gates(const ir_node *node) {
  return (node->op == IR_MATMUL || (node->op == IR_CONV && node->conv.groups == 1)) &&
         (node->type == TN_TYPE_F32 || node->type == TN_TYPE_F16);
}
static inline int gate_axis(const ir_node *node) {
  return node->op == IR_MATMUL && node->shape.rank > 1 ? node->shape.rank - 1 : 1;
}

// The operands of a matmul, a conv or an attention that are multiplied come first. 0 for any other node.
static inline int node_factor_count(const ir_node *node) {
  if (node->op == IR_ATTENTION) return 3;
  return node->op == IR_MATMUL || node->op == IR_CONV ? 2 : 0;
}

// True if each element of the result is one of an operand's.
static inline bool node_only_moves(const ir_node *node) {
  if (node->op == IR_STENCIL) return node->stencil.combine == IR_COMBINE_MAX;
  return node->op >= IR_RESHAPE && node->op <= IR_GATHER;
}

// Counts a multiply and an add as two.
uint64_t node_flops(const ir_graph *g, ir_value v);

// True for a product of floats with enough work for each element that it loads to repay splitting them.
bool product_repays_splitting(const ir_graph *g, const ir_node *node);

// True for an int32 value that only widens int8 values, moves them and pads them with zeros.
bool value_is_bytes(const ir_graph *g, ir_value v);

// A product of int8 factors with an int32 sum.
static inline bool node_is_byte_product(const ir_graph *g, const ir_node *node) {
  return node_is_product(g, node) && value_is_bytes(g, node->operands[0]) &&
         value_is_bytes(g, node->operands[1]);
}

// True for a constant, and for packed weights that a kernel unpacks.
bool value_is_weights(const ir_graph *g, ir_value v);
// True for a convolution of one group by constant weights with one tap.
bool node_is_pointwise(const ir_graph *g, const ir_node *node);
// True for a convolution that a kernel can take from patches of its image, each read once with its halo.
bool conv_has_halo(const ir_graph *g, const ir_node *node);

// The most rows that one workgroup of a kernel for few rows takes.
#define FEW_ROWS_AT_ONCE 4
// True for a product by weights, or an attention, whose time is that of reading its weights or its keys.
bool node_has_few_rows(const ir_graph *g, const ir_node *node);
// The axes of an attention's result along which the keys and the values stay the same, but for the last.
ir_axes attention_row_axes(const ir_graph *g, const ir_node *node);
// The floats that a part of the keys leaves for each row: its sums, its peak and its total.
static inline int64_t attention_part_floats(const ir_node *node) {
  return node->shape.dims[node->shape.rank - 1] + 2;
}
// True for keys or values whose last one is joined to the others, so that a kernel can take it apart.
static inline bool ends_in_fresh_key(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  return node->op == IR_CONCAT && node->operand_count == 2 && node->axis == node->shape.rank - 2 &&
         ir_dim(g, node->operands[1], -2) == 1;
}

// Facts about nodes on which the compiler and the device's units must agree.
#pragma once

#include "ir/graph.h"

// True for a convolution whose groups are too narrow to run as matrix products: a depthwise one, say.
static inline bool conv_is_direct(const ir_graph *g, const ir_node *conv) {
  int64_t groups = conv->conv.groups;
  return groups > 1 && ir_dim(g, conv->operands[1], 1) < 4;
}

static inline bool node_is_product(const ir_graph *g, const ir_node *node) {
  return node->op == IR_MATMUL || (node->op == IR_CONV && !conv_is_direct(g, node));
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

#include "ir/analysis/logits.h"

// A model's head is short, and this keeps a graph of many outputs linear.
#define MOST_STEPS 32

// The operand whose values a node moves, adds up, shifts or scales. IR_NONE if it does anything else.
static ir_value linear_source(const ir_graph *g, const ir_node *node) {
  ir_value first = node->operands[0], second = node->operands[1];
  if (node->op != IR_MAP) {
    bool is_view = node->op >= IR_RESHAPE && node->op <= IR_GATHER;
    return is_view || node->op == IR_REDUCE || node->op == IR_STENCIL ? first : IR_NONE;
  }
  switch (node->scalar) {
  case IR_COPY:
  case IR_DETACH:
  case IR_CAST:
  case IR_NEG: return first;
  case IR_ADD:
  case IR_SUB: return ir_at(g, first)->is_constant ? second : first;
  case IR_MUL: return ir_at(g, first)->is_constant ? second : ir_at(g, second)->is_constant ? first : IR_NONE;
  case IR_DIV: return ir_at(g, second)->is_constant ? first : IR_NONE;
  default: return IR_NONE;
  }
}

bool ir_is_linear_score(const ir_graph *g, ir_value v) {
  for (int step = 0; step < MOST_STEPS && v != IR_NONE; step++) {
    const ir_node *node = ir_at(g, v);
    if (node->op == IR_MATMUL || node->op == IR_CONV || node->op == IR_NORMALIZE) return true;
    v = linear_source(g, node);
  }
  return false;
}

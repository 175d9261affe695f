#include "plan/traits.h"

// Bounds the search, which may branch at each concatenation.
#define MOST_VIEWS 64

static bool is_bytes(const ir_graph *g, ir_value v, int *views_left) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_MAP) return node->scalar == IR_CAST && ir_type(g, node->operands[0]) == TN_TYPE_I8;
  if (node->op == IR_CONSTANT) return ir_elements(g, v) == 1 && *(const int32_t *)node->data == 0;
  if (node->op < IR_RESHAPE || node->op >= IR_GATHER || --*views_left < 0) return false;
  for (int i = 0; i < node->operand_count; i++)
    if (!is_bytes(g, node->operands[i], views_left)) return false;
  return true;
}

bool value_is_bytes(const ir_graph *g, ir_value v) {
  return ir_type(g, v) == TN_TYPE_I32 && is_bytes(g, v, &(int){MOST_VIEWS});
}

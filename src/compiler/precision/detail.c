#include "compiler/precision/detail.h"

#include "base/type.h"
#include "ir/constant.h"

static bool is_zero(ir_graph *g, ir_value v) {
  double number;
  return ir_uniform_number(g, v, &number) && number == 0;
}

bool magnifies_errors(ir_graph *g, const ir_node *node, int operand) {
  if (node->op == IR_SORT || node->op == IR_SUPPRESS) return true;
  if (node->op == IR_REDUCE) return node->reduce.combine >= IR_COMBINE_ARG_MIN;
  if (node->op != IR_MAP) return false;
  switch (node->scalar) {
  case IR_FLOOR:
  case IR_CEIL:
  case IR_ROUND:
  case IR_REM:
  case IR_SIN:
  case IR_COS:
  case IR_TAN:
  case IR_LOG: return true;
  case IR_CAST: return type_is_integer(node->type);
  case IR_DIV: return operand == 1;
  case IR_EQUAL:
  case IR_LESS:
  case IR_LESS_EQUAL: return !is_zero(g, node->operands[1 - operand]); // rounding keeps the sign
  default: return false;
  }
}

bool *find_magnified_values(ir_graph *g, arena *memory) {
  const uint32_t *uses = ir_count_uses(g, memory);
  bool *is_magnified = ARENA_NEW(memory, bool, g->nodes.count);
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (!uses[v] || node->is_constant) continue;
    bool passes_on = is_magnified[v] && !ir_is_anchor(node->op);
    for (int i = 0; i < node->operand_count; i++)
      is_magnified[node->operands[i]] |= passes_on || magnifies_errors(g, node, i);
  }
  return is_magnified;
}

// Softmax exponentiates an error, and a body's results may come round again.
static bool compounds_errors(const ir_node *node) {
  return node->op == IR_ATTENTION || node->op == IR_SOFTMAX || node->op == IR_BUNDLE;
}

bool *find_sensitive_values(ir_graph *g, arena *memory) {
  const uint32_t *uses = ir_count_uses(g, memory);
  bool *is_sensitive = ARENA_NEW(memory, bool, g->nodes.count);
  for (size_t i = 0; i < g->outputs.count; i++) is_sensitive[g->outputs.items[i].value] = g->is_partial;
  for (size_t i = 0; i < g->variables.count; i++)
    if (ir_is_assigned(g->variables.items[i])) is_sensitive[g->variables.items[i].value] = true;
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    for (int i = 0; uses[v] && !node->is_constant && i < node->operand_count; i++)
      is_sensitive[node->operands[i]] |=
          is_sensitive[v] || compounds_errors(node) || magnifies_errors(g, node, i);
  }
  return is_sensitive;
}

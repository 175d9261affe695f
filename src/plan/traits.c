#include "plan/traits.h"

#include "base/type.h"
#include "ir/shape.h"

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

bool product_repays_splitting(const ir_graph *g, const ir_node *node) {
  enum { SHORTEST_SIDE = 16, FEWEST_MULTIPLICATIONS = 1 << 20 };
  if (!node_is_product(g, node) || !type_is_float(node->type) || node->type == TN_TYPE_F64) return false;
  ir_value right = node->operands[1];
  bool is_conv = node->op == IR_CONV;
  int64_t columns = is_conv ? ir_dim(g, right, 0) / node->conv.groups : ir_dim(g, right, -1);
  int64_t depth = is_conv ? shape_span(ir_shape(g, right), 1, node->shape.rank) : ir_dim(g, right, -2);
  double multiplications = (double)shape_elements(&node->shape) * (double)depth;
  double rows = multiplications / (double)ir_elements(g, right);
  return rows >= SHORTEST_SIDE && columns >= SHORTEST_SIDE && depth >= SHORTEST_SIDE &&
         multiplications >= FEWEST_MULTIPLICATIONS;
}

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
  // Measured on an H200, where a split product of 64 deep is up to a third slower, and one of 256 never is.
  enum { SHORTEST_DEPTH = 128, FEWEST_ROWS = 4, FEWEST_RESULTS = 1024 };
  if (!node_is_product(g, node) || !type_is_float(node->type) || node->type == TN_TYPE_F64) return false;
  ir_value right = node->operands[1];
  bool is_conv = node->op == IR_CONV;
  int64_t depth = is_conv ? shape_span(ir_shape(g, right), 1, node->shape.rank) : ir_dim(g, right, -2);
  int64_t results = shape_elements(&node->shape);
  return depth >= SHORTEST_DEPTH && results >= FEWEST_RESULTS &&
         results / (ir_elements(g, right) / depth) >= FEWEST_ROWS;
}

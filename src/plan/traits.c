#include "plan/traits.h"

#include "base/number.h"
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

uint64_t node_flops(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  uint64_t elements = shape_elements(&node->shape);
  const ir_value *operands = node->operands;
  switch (node->op) {
  case IR_MAP: // an exponential counts as one operation, like a sum
    return node->scalar == IR_COPY || node->scalar == IR_CAST || node->scalar == IR_BITCAST ? 0 : elements;
  case IR_MATMUL: return saturating_mul(2 * elements, ir_dim(g, operands[0], -1));
  case IR_CONV:
    return saturating_mul(2 * elements, shape_span(ir_shape(g, operands[1]), 1, ir_rank(g, operands[1])));
  case IR_ATTENTION:
    return saturating_mul(
        saturating_mul(2 * shape_span(&node->shape, 0, node->shape.rank - 1), ir_dim(g, operands[1], -2)),
        ir_dim(g, operands[1], -1) + ir_dim(g, v, -1));
  case IR_STENCIL:
    for (int axis = 0; axis < node->shape.rank; axis++)
      elements = saturating_mul(elements, node->stencil.window[axis]);
    return elements;
  default: return ir_is_anchor(node->op) ? ir_elements(g, operands[0]) : 0;
  }
}

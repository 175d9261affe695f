#include "plan/traits.h"

#include "base/number.h"
#include "base/type.h"
#include "ir/analysis/packed.h"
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

bool node_is_pointwise(const ir_graph *g, const ir_node *node) {
  const ir_node *weights = ir_at(g, node->operands[1]);
  return node->op == IR_CONV && node->conv.groups == 1 && weights->is_constant &&
         shape_span(&weights->shape, 2, node->shape.rank) == 1;
}

bool conv_has_halo(const ir_graph *g, const ir_node *node) {
  if (node->op != IR_CONV || node->shape.rank != 4) return false;
  for (int i = 0; i < 2; i++)
    if (node->conv.stride[i] != 1 || node->conv.dilation[i] != 1) return false;
  const int64_t *window = ir_shape(g, node->operands[1])->dims;
  return window[2] * window[3] > 1 && window[2] <= 9 && window[3] <= 9;
}

bool value_is_weights(const ir_graph *g, ir_value v) {
  return ir_at(g, v)->is_constant || packed_weights_are_kept(g, v, &(packed_weights){0});
}

bool node_has_few_rows(const ir_graph *g, const ir_node *node) {
  // A group of heads may come as the queries of one.
  enum {
    FEWEST_WEIGHTS = 1 << 16,
    LARGEST_GROUP = 16,
    MOST_GROUPED_ROWS = 256,
    KEYS_FOR_A_QUERY = 4,
    WIDEST_HEAD = 256
  };
  if ((node->op != IR_MATMUL && node->op != IR_ATTENTION) || type_unhalved(node->type) != TN_TYPE_F32)
    return false;
  int last = node->shape.rank - 1;
  ir_value right = node->operands[1];
  int64_t rows = shape_span(&node->shape, 0, last), queries = node->shape.dims[last - 1];
  if (node->op == IR_MATMUL)
    return rows <= FEW_ROWS_AT_ONCE && shape_span(ir_shape(g, right), 0, last - 1) == 1 &&
           ir_elements(g, right) >= FEWEST_WEIGHTS && value_is_weights(g, right);
  return (queries <= FEW_ROWS_AT_ONCE || (queries <= LARGEST_GROUP && rows <= MOST_GROUPED_ROWS)) &&
         ir_dim(g, right, -2) >= KEYS_FOR_A_QUERY * queries &&
         max_i64(ir_dim(g, right, -1), node->shape.dims[last]) <= WIDEST_HEAD;
}

ir_axes attention_row_axes(const ir_graph *g, const ir_node *node) {
  int queries = node->shape.rank - 2;
  ir_axes axes = (ir_axes)1 << queries;
  for (int axis = 0; axis < queries; axis++)
    if (ir_dim(g, node->operands[1], axis) == 1 && ir_dim(g, node->operands[2], axis) == 1)
      axes |= (ir_axes)1 << axis;
  return axes;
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

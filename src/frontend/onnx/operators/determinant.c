// Det, by Gaussian elimination with partial pivoting, unrolled over the columns.
#include "frontend/onnx/operators/terms.h"

// Removes the first column and the pivot's row from [batch, n, n]. Gives the pivot, with the sign of the
// swap.
static ir_value eliminate(ir_graph *g, ir_value *matrix) {
  ir_value m = *matrix;
  int64_t rest = ir_dim(g, m, 1) - 1;
  ir_value place = ir_reduce(g, ir_unary(g, IR_ABS, ir_narrow(g, m, 2, 0, 1)), IR_COMBINE_ARG_MAX, 1u << 1);
  ir_value pivot_row = ir_gather(g, m, place, 1), pivot = ir_narrow(g, pivot_row, 2, 0, 1);
  ir_value swapped = ir_equal(g, plus(g, positions(g, rest, 1, 3), 1), place);
  ir_value rows = ir_select(g, swapped, ir_narrow(g, m, 1, 0, 1), ir_narrow(g, m, 1, 1, rest));
  ir_value divisor = ir_select(g, with(g, IR_EQUAL, pivot, 0), ir_number_like(g, pivot, 1), pivot);
  ir_value factors = ir_div(g, ir_narrow(g, rows, 2, 0, 1), divisor);
  m = ir_sub(g, ir_narrow(g, rows, 2, 1, rest), ir_mul(g, factors, ir_narrow(g, pivot_row, 2, 1, rest)));
  // The next column reads this matrix in six places: it must not be computed again for each.
  *matrix = ir_unary(g, IR_COPY, m);
  return ir_select(g, with(g, IR_EQUAL, place, 0), pivot, ir_unary(g, IR_NEG, pivot));
}

static void lower_det(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  tn_shape shape = *ir_shape(g, x);
  int64_t n = ir_dim(g, x, -1);
  onnx_require(node, shape.rank >= 2 && ir_dim(g, x, -2) == n, "the input %s doesn't hold square matrices",
               shape_describe(&shape).chars);
  if (!onnx_spend_steps(node, n)) return;
  shape.rank -= 2;
  ir_value matrix = ir_reshape(g, onnx_widen_half(g, x), SHAPE(shape_elements(&shape), n, n));
  ir_value product = ir_full(g, ir_type(g, matrix), SHAPE(shape_elements(&shape), 1, 1), 1);
  for (int64_t column = 1; column < n; column++) product = ir_mul(g, product, eliminate(g, &matrix));
  if (n > 0) product = ir_mul(g, product, matrix);
  onnx_output(node, 0, ir_cast(g, ir_reshape(g, product, &shape), ir_type(g, x)));
}

static const onnx_operator operators[] = {
    {"Det", lower_det, 11, 1},
};
ONNX_DEFINE_FAMILY(determinant, operators);

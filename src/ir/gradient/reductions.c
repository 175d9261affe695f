// The gradients of what combines the elements of a line.
#include "ir/gradient/rules.h"

// The factors of a product, in a form that can be divided by.
typedef struct factors {
  ir_value is_zero, zeros; // the second is 1 or 0, as an int32
  ir_value others;         // 1 in place of 0
} factors;

static factors factors_of(ir_graph *g, ir_value x) {
  ir_value is_zero = by_number(g, IR_EQUAL, x, 0);
  return (factors){is_zero, ir_cast(g, is_zero, TN_TYPE_I32),
                   ir_select(g, is_zero, ir_number_like(g, x, 1), x)};
}

// `zeros` counts those of the whole product, and `product` leaves them out.
static ir_value without_factor(ir_graph *g, const factors *own, ir_value zeros, ir_value product) {
  return only_where(g, ir_equal(g, zeros, own->zeros), ir_div(g, product, own->others));
}

ir_value other_factors(ir_graph *g, ir_value x, ir_axes axes) {
  factors f = factors_of(g, x);
  return without_factor(g, &f, sum_over(g, f.zeros, axes), ir_reduce(g, f.others, IR_COMBINE_PRODUCT, axes));
}

// By its place and not its value: a result that was rounded for storage would equal no element.
static ir_value is_first_extreme(ir_graph *g, ir_value x, ir_combine extreme, ir_axes axes) {
  const tn_shape *shape = ir_shape(g, x);
  tn_shape line = *shape, place = *shape;
  int order[TN_MAX_RANK], count = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    (axes >> axis & 1 ? &place : &line)->dims[axis] = 1;
    if (!(axes >> axis & 1)) order[count++] = axis;
  }
  for (int axis = 0; axis < shape->rank; axis++)
    if (axes >> axis & 1) order[count++] = axis;
  ir_value lines =
      ir_reshape(g, ir_transpose(g, x, order), SHAPE(shape_elements(&place), shape_elements(&line)));
  ir_value first =
      ir_reduce(g, lines, extreme == IR_COMBINE_MAX ? IR_COMBINE_ARG_MAX : IR_COMBINE_ARG_MIN, axis_set(1));
  return ir_equal(g, ir_reshape(g, first, &place), ir_reshape(g, ir_iota(g, shape_elements(&line)), &line));
}

ir_value reduce_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  ir_value x = node->operands[operand];
  if (node->reduce.combine == IR_COMBINE_SUM) return dy;
  if (node->reduce.combine == IR_COMBINE_PRODUCT)
    return ir_mul(g, dy, other_factors(g, x, node->reduce.axes));
  return only_where(g, is_first_extreme(g, x, node->reduce.combine, node->reduce.axes), dy);
}

ir_value softmax_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)operand;
  ir_axes axes = axis_set(ir_at(g, y)->softmax.axis);
  bool logarithm = ir_at(g, y)->softmax.logarithm;
  y = widened(g, y);
  dy = widened(g, dy);
  ir_value dx = logarithm ? ir_sub(g, dy, ir_mul(g, ir_unary(g, IR_EXP, y), sum_over(g, dy, axes)))
                          : ir_mul(g, y, ir_sub(g, dy, sum_over(g, ir_mul(g, dy, y), axes)));
  // A row that is all masked is NaN, and a select may have left it.
  return except_where(g, ir_binary(g, IR_AND, by_number(g, IR_EQUAL, dy, 0), ir_unary(g, IR_IS_NAN, y)), dx);
}

// The kernel keeps no statistics, so they are computed again. They belong to its own layer.
static ir_value deviation_of(ir_graph *g, const ir_node *node) {
  uint32_t layer = g->current_layer;
  g->current_layer = node->layer;
  ir_value x = widened(g, node->operands[0]);
  if (node->normalize.centre) x = ir_sub(g, x, ir_mean(g, x, node->normalize.axes));
  ir_value variance = ir_mean(g, ir_mul(g, x, x), node->normalize.axes);
  ir_value deviation = ir_unary(g, IR_SQRT, by_number(g, IR_ADD, variance, node->normalize.epsilon));
  g->current_layer = layer;
  return deviation;
}

ir_value normalize_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)operand;
  const ir_node *node = ir_at(g, y);
  y = widened(g, y);
  dy = widened(g, dy);
  ir_value dx = ir_sub(g, dy, ir_mul(g, y, ir_mean(g, ir_mul(g, dy, y), node->normalize.axes)));
  if (node->normalize.centre) dx = ir_sub(g, dx, ir_mean(g, dy, node->normalize.axes));
  return ir_div(g, dx, deviation_of(g, node));
}

static ir_value sums_from_end(ir_graph *g, ir_value x, int axis) {
  return ir_flip(g, ir_scan(g, ir_flip(g, x, axis), IR_COMBINE_SUM, axis), axis);
}

// Ahead of a line's first zero a factor can be divided out. That zero has the gradient that it would have as
// a 1, and the factors behind it have none.
static ir_value running_product_gradient(ir_graph *g, ir_value y, ir_value dy, int axis) {
  ir_value x = operand_of(g, y, 0);
  factors f = factors_of(g, x);
  ir_value zeros = ir_scan(g, f.zeros, IR_COMBINE_SUM, axis);
  ir_value is_first = ir_binary(g, IR_AND, f.is_zero, by_number(g, IR_EQUAL, zeros, 1));
  ir_value mended = ir_scan(g, ir_select(g, is_first, f.others, x), IR_COMBINE_PRODUCT, axis);
  ir_value ahead = ir_div(g, sums_from_end(g, ir_mul(g, dy, y), axis), f.others);
  return ir_select(g, is_first, sums_from_end(g, ir_mul(g, dy, mended), axis),
                   only_where(g, by_number(g, IR_EQUAL, zeros, 0), ahead));
}

ir_value scan_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)operand;
  int axis = ir_at(g, y)->scan.axis;
  if (ir_at(g, y)->scan.combine == IR_COMBINE_SUM) return sums_from_end(g, dy, axis);
  return running_product_gradient(g, y, dy, axis);
}

static ir_value scatter_alike(ir_graph *g, const ir_node *node, ir_value data, ir_value updates,
                              ir_combine how) {
  return ir_scatter(g, data, node->operands[1], updates, node->scatter.axis, how);
}

// A value of the result's shape, at the places of the data or of the updates.
static ir_value seen_by(ir_graph *g, const ir_node *node, int operand, ir_value x) {
  return operand == 0 ? x : ir_gather(g, x, node->operands[1], node->scatter.axis);
}

static ir_value scattered_factor_slope(ir_graph *g, const ir_node *node, int operand) {
  factors data = factors_of(g, node->operands[0]), updates = factors_of(g, node->operands[2]);
  ir_value zeros = scatter_alike(g, node, data.zeros, updates.zeros, IR_COMBINE_SUM);
  ir_value product = scatter_alike(g, node, data.others, updates.others, IR_COMBINE_PRODUCT);
  return without_factor(g, operand == 0 ? &data : &updates, seen_by(g, node, operand, zeros),
                        seen_by(g, node, operand, product));
}

// Values that tie share alike. They are compared with a result of their own, which no product has rounded.
static ir_value scattered_extreme_slope(ir_graph *g, const ir_node *node, int operand) {
  ir_value data = ir_unary(g, IR_COPY, node->operands[0]), updates = node->operands[2];
  ir_value extreme = scatter_alike(g, node, data, updates, node->scatter.combine);
  ir_value data_wins = ir_cast(g, ir_equal(g, data, extreme), node->type);
  ir_value update_wins = ir_cast(g, ir_equal(g, updates, seen_by(g, node, 2, extreme)), node->type);
  ir_value winners = scatter_alike(g, node, data_wins, update_wins, IR_COMBINE_SUM);
  return ir_div(g, operand == 0 ? data_wins : update_wins, seen_by(g, node, operand, winners));
}

ir_value scatter_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  ir_combine combine = node->scatter.combine;
  if (combine == IR_COMBINE_REPLACE && operand == 0)
    return ir_put(g, dy, node->operands[1], ir_gradient_or_zeros(g, IR_NONE, node->operands[2]),
                  node->scatter.axis);
  dy = seen_by(g, node, operand, dy);
  if (combine == IR_COMBINE_REPLACE || combine == IR_COMBINE_SUM) return dy;
  return ir_mul(
      g, dy,
      (combine == IR_COMBINE_PRODUCT ? scattered_factor_slope : scattered_extreme_slope)(g, node, operand));
}

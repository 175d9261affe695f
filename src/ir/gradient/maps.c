// The gradients of scalar operations. Where either would do, a slope is written in the result and not the
// operand, so that an activation stays in its product's kernel and only its result is stored.
#include "ir/constant.h"
#include "ir/gradient/rules.h"

#define TWO_OVER_ROOT_PI 1.12837916709551257390

static ir_value negated(ir_graph *g, ir_value x) { return ir_unary(g, IR_NEG, x); }
static ir_value one_plus(ir_graph *g, ir_value x) { return by_number(g, IR_ADD, x, 1); }
static ir_value one_minus(ir_graph *g, ir_value x) { return ir_sub(g, ir_number_like(g, x, 1), x); }
static ir_value one_plus_square(ir_graph *g, ir_value x) { return one_plus(g, ir_mul(g, x, x)); }
static ir_value one_minus_square(ir_graph *g, ir_value x) {
  return ir_mul(g, one_minus(g, x), one_plus(g, x));
}
static ir_value root(ir_graph *g, ir_value x) { return ir_unary(g, IR_SQRT, x); }

// A select computes both its sides, and the one that it leaves may have an infinite slope or none. That side
// has a gradient of 0, which must not become NaN.
static ir_value unless_idle(ir_graph *g, ir_value dy, ir_value term) {
  ir_value is_idle = ir_binary(g, IR_AND, by_number(g, IR_EQUAL, dy, 0), ir_unary(g, IR_IS_NAN, term));
  return except_where(g, is_idle, term);
}

// IR_NONE for an operation whose slope may be infinite.
static ir_value finite_slope(ir_graph *g, ir_scalar scalar, ir_value x, ir_value y) {
  switch (scalar) {
  case IR_ABS: return ir_unary(g, IR_SIGN, x);
  case IR_SIN: return ir_unary(g, IR_COS, x);
  case IR_COS: return negated(g, ir_unary(g, IR_SIN, x));
  case IR_TANH: return one_minus_square(g, y);
  case IR_SIGMOID: return ir_mul(g, y, one_minus(g, y));
  case IR_ERF:
    return by_number(g, IR_MUL, ir_unary(g, IR_EXP, negated(g, ir_mul(g, x, x))), TWO_OVER_ROOT_PI);
  default: return IR_NONE;
  }
}

static ir_value steep_gradient(ir_graph *g, ir_value y, ir_value dy) {
  const ir_node *node = ir_at(g, y);
  ir_value x = node->operands[0];
  switch (node->scalar) {
  case IR_SQRT: return ir_div(g, dy, ir_add(g, y, y));
  case IR_EXP: return ir_mul(g, dy, y);
  case IR_EXPM1: return ir_mul(g, dy, ir_unary(g, IR_EXP, x));
  case IR_LOG: return ir_div(g, dy, x);
  case IR_LOG1P: return ir_div(g, dy, one_plus(g, x));
  case IR_TAN: return ir_mul(g, dy, one_plus_square(g, y));
  case IR_ASIN: return ir_div(g, dy, root(g, one_minus_square(g, x)));
  case IR_ACOS: return ir_div(g, negated(g, dy), root(g, one_minus_square(g, x)));
  case IR_ATAN: return ir_div(g, dy, one_plus_square(g, x));
  case IR_SINH: return ir_mul(g, dy, ir_unary(g, IR_COSH, x));
  case IR_COSH: return ir_mul(g, dy, ir_unary(g, IR_SINH, x));
  case IR_ASINH: return ir_div(g, dy, root(g, one_plus_square(g, x)));
  case IR_ACOSH: return ir_div(g, dy, root(g, negated(g, one_minus_square(g, x))));
  case IR_ATANH: return ir_div(g, dy, one_minus_square(g, x));
  default: return gradient_refuse(g, y, ir_node_name(node), "Stop the gradient ahead of it.");
  }
}

static ir_value function_gradient(ir_graph *g, ir_value y, ir_value dy) {
  ir_value slope = finite_slope(g, ir_at(g, y)->scalar, operand_of(g, y, 0), y);
  return slope != IR_NONE ? ir_mul(g, dy, slope) : unless_idle(g, dy, steep_gradient(g, y, dy));
}

static ir_value quotient_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  ir_value divisor = operand_of(g, y, 1);
  ir_value term = ir_div(g, operand == 0 ? dy : negated(g, ir_mul(g, dy, y)), divisor);
  return ir_at(g, divisor)->is_constant ? term : unless_idle(g, dy, term);
}

static ir_value power_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  ir_value base = operand_of(g, y, 0), power = operand_of(g, y, 1);
  ir_value slope = operand == 0 ? ir_mul(g, power, ir_binary(g, IR_POW, base, by_number(g, IR_SUB, power, 1)))
                                : ir_mul(g, y, ir_unary(g, IR_LOG, base));
  // x^0 and 0^x are flat, though these slopes are 0 times an infinity.
  ir_value is_flat = operand == 0
                         ? by_number(g, IR_EQUAL, power, 0)
                         : ir_binary(g, IR_AND, by_number(g, IR_EQUAL, base, 0),
                                     ir_binary(g, IR_LESS_EQUAL, ir_number_like(g, power, 0), power));
  return unless_idle(g, dy, ir_mul(g, dy, except_where(g, is_flat, slope)));
}

// At a constant limit the gradient is 0, as ReLU's is. Two values that tie have half each.
static ir_value extreme_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  ir_value own = operand_of(g, y, operand), other = operand_of(g, y, 1 - operand);
  double limit;
  if (ir_uniform_number(g, other, &limit) && limit == 0) own = y; // no rounding moves a result off 0
  ir_value wins = ir_at(g, y)->scalar == IR_MAX ? ir_less(g, other, own) : ir_less(g, own, other);
  if (ir_at(g, other)->is_constant) return only_where(g, wins, dy);
  return ir_select(g, wins, dy, only_where(g, ir_equal(g, own, other), by_number(g, IR_MUL, dy, 0.5)));
}

static ir_value remainder_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  if (operand == 0) return dy;
  ir_value times = ir_div(g, ir_sub(g, y, operand_of(g, y, 0)), operand_of(g, y, 1));
  return ir_mul(g, dy, ir_unary(g, IR_ROUND, times));
}

ir_value map_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  switch (node->scalar) {
  case IR_COPY:
  case IR_CHECK:
  case IR_ADD: return dy;
  case IR_CAST: return ir_cast(g, dy, ir_type(g, node->operands[0]));
  case IR_SIGN:
  case IR_FLOOR:
  case IR_CEIL:
  case IR_ROUND: return IR_NONE;
  case IR_NEG: return negated(g, dy);
  case IR_SUB: return operand == 0 ? dy : negated(g, dy);
  case IR_MUL: return ir_mul(g, dy, node->operands[1 - operand]);
  case IR_DIV: return quotient_gradient(g, y, dy, operand);
  case IR_REM: return remainder_gradient(g, y, dy, operand);
  case IR_POW: return power_gradient(g, y, dy, operand);
  case IR_MIN:
  case IR_MAX: return extreme_gradient(g, y, dy, operand);
  case IR_SELECT: return (operand == 1 ? only_where : except_where)(g, node->operands[0], dy);
  default: return function_gradient(g, y, dy);
  }
}

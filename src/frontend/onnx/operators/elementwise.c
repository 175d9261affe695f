// Arithmetic, comparisons, logic and bitwise operators.
#include "frontend/onnx/operators/terms.h"

#include "base/type.h"

#include <math.h>

static void lower_unary(onnx_node *node) {
  onnx_output(node, 0, ir_unary(node->graph, (ir_scalar)node->variant, onnx_input(node, 0)));
}

static void lower_binary(onnx_node *node) {
  onnx_output(node, 0,
              ir_binary(node->graph, (ir_scalar)node->variant, onnx_input(node, 0), onnx_input(node, 1)));
}

static void lower_swapped(onnx_node *node) {
  onnx_output(node, 0,
              ir_binary(node->graph, (ir_scalar)node->variant, onnx_input(node, 1), onnx_input(node, 0)));
}

// On integers the primitives would work bit by bit.
static void lower_logic(onnx_node *node) {
  tn_type type = ir_type(node->graph, onnx_input(node, 0));
  onnx_require(node, type == TN_TYPE_BOOL, "it takes bool, not %s", tn_type_name(type));
  (node->variant == IR_NOT ? lower_unary : lower_binary)(node);
}

static void lower_erf(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value real = type_is_float(ir_type(g, x)) ? x : ir_cast(g, x, TN_TYPE_F32);
  onnx_output(node, 0, ir_cast(g, ir_unary(g, IR_ERF, real), ir_type(g, x)));
}

static void lower_reciprocal(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_output(node, 0, ir_div(g, ir_number_like(g, x, 1), x));
}

static void lower_is_inf(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  bool positive = onnx_flag(node, "detect_positive", true),
       negative = onnx_flag(node, "detect_negative", true);
  if (positive != negative) {
    onnx_output(node, 0, ir_equal(g, x, ir_number_like(g, x, positive ? INFINITY : -INFINITY)));
  } else {
    onnx_output(node, 0, positive ? ir_unary(g, IR_IS_INF, x) : ir_full(g, TN_TYPE_BOOL, ir_shape(g, x), 0));
  }
}

static void lower_variadic(onnx_node *node) {
  ir_value result = onnx_input(node, 0);
  for (int i = 1; i < node->input_count; i++) {
    result = ir_binary(node->graph, (ir_scalar)node->variant, result, onnx_input(node, i));
  }
  onnx_output(node, 0, result);
}

static void lower_mean(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value first = onnx_input(node, 0), sum = onnx_widen_half(g, first);
  for (int i = 1; i < node->input_count; i++) sum = ir_add(g, sum, onnx_widen_half(g, onnx_input(node, i)));
  onnx_output(node, 0,
              ir_cast(g, ir_div(g, sum, ir_number_like(g, sum, node->input_count)), ir_type(g, first)));
}

// The type in which to raise a base to a power of another type.
static tn_type power_type(ir_graph *g, ir_value base, ir_value power) {
  tn_type type = ir_type(g, base);
  if (type == ir_type(g, power) || type == TN_TYPE_F64) return type;
  if (type_is_float(type)) return TN_TYPE_F32;
  double number;
  bool whole =
      !type_is_float(ir_type(g, power)) || (ir_uniform_number(g, power, &number) && number == floor(number));
  return whole ? TN_TYPE_I64 : TN_TYPE_F64;
}

// An odd power that has more digits than fp32 was rounded to an even one, which lost the sign.
static ir_value with_sign_of_odd_power(ir_graph *g, ir_value result, ir_value base, ir_value power) {
  double number;
  bool is_exact = ir_uniform_number(g, power, &number) && fabs(number) <= 0x1p24;
  if (is_exact || !type_is_integer(ir_type(g, power)) || !type_is_float(ir_type(g, result))) return result;
  ir_value is_odd = ir_cast(g, with(g, IR_AND, power, 1), TN_TYPE_BOOL);
  ir_value has_no_sign = both(g, with(g, IR_LESS, base, 0), ir_less(g, ir_number_like(g, result, 0), result));
  return ir_select(g, both(g, is_odd, has_no_sign), ir_unary(g, IR_NEG, result), result);
}

static void lower_pow(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value base = onnx_input(node, 0), power = onnx_input(node, 1);
  tn_type type = power_type(g, base, power);
  ir_value result = ir_binary(g, IR_POW, ir_cast(g, base, type), ir_cast(g, power, type));
  onnx_output(node, 0, ir_cast(g, with_sign_of_odd_power(g, result, base, power), ir_type(g, base)));
}

// The remainder with the divisor's sign.
static ir_value floor_remainder(ir_graph *g, ir_value x, ir_value y) {
  ir_value rest = ir_binary(g, IR_REM, x, y), zero = ir_number_like(g, x, 0);
  if (!type_is_signed(ir_type(g, x))) return rest;
  ir_value y_negative = ir_less(g, y, zero);
  ir_value signs_differ = ir_binary(g, IR_XOR, ir_less(g, rest, zero), y_negative);
  ir_value signed_zero =
      type_is_float(ir_type(g, x)) ? ir_select(g, y_negative, ir_number_like(g, x, -0.0), zero) : zero;
  return ir_select(g, ir_equal(g, rest, zero), signed_zero,
                   ir_select(g, signs_differ, ir_add(g, rest, y), rest));
}

static void lower_mod(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), y = onnx_input(node, 1);
  onnx_output(node, 0,
              onnx_flag(node, "fmod", false) ? ir_binary(g, IR_REM, x, y) : floor_remainder(g, x, y));
}

static void lower_bit_shift(onnx_node *node) {
  onnx_require_attribute(node, "direction");
  ir_scalar shift = onnx_choice(node, "direction", "LEFT RIGHT") == 0 ? IR_SHIFT_LEFT : IR_SHIFT_RIGHT;
  onnx_output(node, 0, ir_binary(node->graph, shift, onnx_input(node, 0), onnx_input(node, 1)));
}

static void lower_where(onnx_node *node) {
  onnx_output(node, 0, ir_select(node->graph, onnx_input(node, 0), onnx_input(node, 1), onnx_input(node, 2)));
}

static const onnx_operator operators[] = {
    {"Abs", lower_unary, 6, 1, NULL, IR_ABS},
    {"Acos", lower_unary, 7, 1, NULL, IR_ACOS},
    {"Acosh", lower_unary, 9, 1, NULL, IR_ACOSH},
    {"Add", lower_binary, 7, 2, NULL, IR_ADD},
    {"And", lower_logic, 7, 2, NULL, IR_AND},
    {"Asin", lower_unary, 7, 1, NULL, IR_ASIN},
    {"Asinh", lower_unary, 9, 1, NULL, IR_ASINH},
    {"Atan", lower_unary, 7, 1, NULL, IR_ATAN},
    {"Atanh", lower_unary, 9, 1, NULL, IR_ATANH},
    {"BitShift", lower_bit_shift, 11, 2, "direction"},
    {"BitwiseAnd", lower_binary, 18, 2, NULL, IR_AND},
    {"BitwiseNot", lower_unary, 18, 1, NULL, IR_NOT},
    {"BitwiseOr", lower_binary, 18, 2, NULL, IR_OR},
    {"BitwiseXor", lower_binary, 18, 2, NULL, IR_XOR},
    {"Ceil", lower_unary, 6, 1, NULL, IR_CEIL},
    {"Cos", lower_unary, 7, 1, NULL, IR_COS},
    {"Cosh", lower_unary, 9, 1, NULL, IR_COSH},
    {"Div", lower_binary, 7, 2, NULL, IR_DIV},
    {"Equal", lower_binary, 7, 2, NULL, IR_EQUAL},
    {"Erf", lower_erf, 9, 1},
    {"Exp", lower_unary, 6, 1, NULL, IR_EXP},
    {"Expm1", lower_unary, 29, 1, NULL, IR_EXPM1},
    {"Floor", lower_unary, 6, 1, NULL, IR_FLOOR},
    {"Greater", lower_swapped, 7, 2, NULL, IR_LESS},
    {"GreaterOrEqual", lower_swapped, 12, 2, NULL, IR_LESS_EQUAL},
    {"IsInf", lower_is_inf, 10, 1, "detect_negative detect_positive"},
    {"IsNaN", lower_unary, 9, 1, NULL, IR_IS_NAN},
    {"Less", lower_binary, 7, 2, NULL, IR_LESS},
    {"LessOrEqual", lower_binary, 12, 2, NULL, IR_LESS_EQUAL},
    {"Log", lower_unary, 6, 1, NULL, IR_LOG},
    {"Log1p", lower_unary, 29, 1, NULL, IR_LOG1P},
    {"Max", lower_variadic, 6, ONNX_ANY_COUNT, NULL, IR_MAX},
    {"Mean", lower_mean, 6, ONNX_ANY_COUNT},
    {"Min", lower_variadic, 6, ONNX_ANY_COUNT, NULL, IR_MIN},
    {"Mod", lower_mod, 10, 2, "fmod"},
    {"Mul", lower_binary, 7, 2, NULL, IR_MUL},
    {"Neg", lower_unary, 6, 1, NULL, IR_NEG},
    {"Not", lower_logic, 1, 1, NULL, IR_NOT},
    {"Or", lower_logic, 7, 2, NULL, IR_OR},
    {"Pow", lower_pow, 7, 2},
    {"Reciprocal", lower_reciprocal, 6, 1},
    {"Round", lower_unary, 11, 1, NULL, IR_ROUND},
    {"Sigmoid", lower_unary, 6, 1, NULL, IR_SIGMOID},
    {"Sign", lower_unary, 9, 1, NULL, IR_SIGN},
    {"Sin", lower_unary, 7, 1, NULL, IR_SIN},
    {"Sinh", lower_unary, 9, 1, NULL, IR_SINH},
    {"Sqrt", lower_unary, 6, 1, NULL, IR_SQRT},
    {"Sub", lower_binary, 7, 2, NULL, IR_SUB},
    {"Sum", lower_variadic, 6, ONNX_ANY_COUNT, NULL, IR_ADD},
    {"Tan", lower_unary, 7, 1, NULL, IR_TAN},
    {"Tanh", lower_unary, 6, 1, NULL, IR_TANH},
    {"Where", lower_where, 9, 3},
    {"Xor", lower_logic, 7, 2, NULL, IR_XOR},
};
ONNX_DEFINE_FAMILY(elementwise, operators);

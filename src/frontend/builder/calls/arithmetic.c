// Elementwise arithmetic and reductions.
#include "base/type.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/trial.h"

#include <string.h>

// A call holds the operation's name, since its number may differ in the release that reads it from a file.
static ir_scalar scalar_of(const call_site *site) {
  const char *name = field_text(site->fields, "operation");
  ir_scalar scalar = 0;
  while (scalar < IR_SCALAR_COUNT && strcmp(ir_scalar_describe(scalar)->name, name) != 0) scalar++;
  return scalar;
}

static void lower_unary(call_site *site) {
  site->results[0] = ir_unary(site->graph, scalar_of(site), site->operands[0]);
}

static void lower_binary(call_site *site) {
  site->results[0] = ir_binary(site->graph, scalar_of(site), site->operands[0], site->operands[1]);
}

static tn_status agree_binary(call_ports *ports) {
  const tn_port *x = &ports->operands[0], *y = &ports->operands[1];
  if (x->type && y->type && x->type != y->type) return ports_mismatch(x, y, "the types differ. Use tn_cast.");
  return agree_by_broadcast(ports);
}

const call_kind unary_call = {"unary", lower_unary, .fields = "operation:text"};
const call_kind binary_call = {"binary", lower_binary, .agree = agree_binary, .fields = "operation:text"};

static tn_value map(tn_graph *g, const char *function, ir_scalar scalar, const tn_value *operands,
                    size_t count) {
  const call_kind *kind = count == 1 ? &unary_call : &binary_call;
  const tn_attribute name = TEXT_FIELD("operation", ir_scalar_describe(scalar)->name);
  return record_call(g, &(call_desc){kind, function, operands, count, {&name, 1}}, NULL);
}

#define UNARY(name, scalar) \
  tn_value tn_##name(tn_graph *g, tn_value x) { return map(g, __func__, scalar, CALL_OPERANDS(x)); }
#define BINARY(name, scalar, ...)                                \
  tn_value tn_##name(tn_graph *g, tn_value x, tn_value y) {      \
    return map(g, __func__, scalar, CALL_OPERANDS(__VA_ARGS__)); \
  }

UNARY(neg, IR_NEG)
UNARY(abs, IR_ABS)
UNARY(sign, IR_SIGN)
UNARY(not, IR_NOT)
UNARY(floor, IR_FLOOR)
UNARY(ceil, IR_CEIL)
UNARY(round, IR_ROUND)
UNARY(sqrt, IR_SQRT)
UNARY(exp, IR_EXP)
UNARY(expm1, IR_EXPM1)
UNARY(log, IR_LOG)
UNARY(log1p, IR_LOG1P)
UNARY(sin, IR_SIN)
UNARY(cos, IR_COS)
UNARY(tan, IR_TAN)
UNARY(asin, IR_ASIN)
UNARY(acos, IR_ACOS)
UNARY(atan, IR_ATAN)
UNARY(sinh, IR_SINH)
UNARY(cosh, IR_COSH)
UNARY(tanh, IR_TANH)
UNARY(asinh, IR_ASINH)
UNARY(acosh, IR_ACOSH)
UNARY(atanh, IR_ATANH)
UNARY(erf, IR_ERF)
UNARY(sigmoid, IR_SIGMOID)
UNARY(is_nan, IR_IS_NAN)
UNARY(is_inf, IR_IS_INF)
BINARY(add, IR_ADD, x, y)
BINARY(sub, IR_SUB, x, y)
BINARY(mul, IR_MUL, x, y)
BINARY(div, IR_DIV, x, y)
BINARY(rem, IR_REM, x, y)
BINARY(pow, IR_POW, x, y)
BINARY(minimum, IR_MIN, x, y)
BINARY(maximum, IR_MAX, x, y)
BINARY(and, IR_AND, x, y)
BINARY(or, IR_OR, x, y)
BINARY(xor, IR_XOR, x, y)
BINARY(shift_left, IR_SHIFT_LEFT, x, y)
BINARY(shift_right, IR_SHIFT_RIGHT, x, y)
BINARY(equal, IR_EQUAL, x, y)
BINARY(less, IR_LESS, x, y)
BINARY(less_equal, IR_LESS_EQUAL, x, y)
BINARY(greater, IR_LESS, y, x)
BINARY(greater_equal, IR_LESS_EQUAL, y, x)

tn_value tn_not_equal(tn_graph *g, tn_value x, tn_value y) {
  return tn_not(g, map(g, __func__, IR_EQUAL, CALL_OPERANDS(x, y)));
}

tn_value tn_relu(tn_graph *g, tn_value x) {
  return record_operator(g, __func__, TN_DESC(tn_operator_desc, .name = "Relu"), &x, 1, NULL);
}

tn_value tn_gelu(tn_graph *g, tn_value x) {
  return record_operator(g, __func__, TN_DESC(tn_operator_desc, .name = "Gelu"), &x, 1, NULL);
}

static void lower_select(call_site *site) {
  site->results[0] = ir_select(site->graph, site->operands[0], site->operands[1], site->operands[2]);
}

const call_kind select_call = {"select", lower_select, NULL, agree_by_broadcast};

tn_value tn_select(tn_graph *g, tn_value condition, tn_value x, tn_value y) {
  return RECORD(g, select, CALL_OPERANDS(condition, x, y));
}

static void lower_cast(call_site *site) {
  site->results[0] = ir_cast(site->graph, site->operands[0], (tn_type)field_int(site->fields, "type"));
}

const call_kind cast_call = {"cast", lower_cast, .fields = "type:int"};

tn_value tn_cast(tn_graph *g, tn_value x, tn_type type) {
  return RECORD(g, cast, CALL_OPERANDS(x), FIELDS(INT_FIELD("type", type)));
}

static tn_type type_to_reduce(tn_type type, int64_t reduction) {
  if (type_is_float(type) || reduction == TN_REDUCE_MIN || reduction == TN_REDUCE_MAX) return type;
  if (reduction == TN_REDUCE_MEAN) return TN_TYPE_F32;
  return type == TN_TYPE_BOOL || type_is_signed(type) ? TN_TYPE_I64 : TN_TYPE_U64;
}

static void lower_reduce(call_site *site) {
  ir_graph *g = site->graph;
  int64_t reduction = field_int(site->fields, "reduction");
  ir_value x = site->operands[0];
  if (field_int(site->fields, "widens")) x = ir_cast(g, x, type_to_reduce(ir_type(g, x), reduction));
  ir_axes axes = axes_from(site, ir_rank(g, x));
  ir_combine combine = combine_from(g, reduction, TN_REDUCE_PRODUCT);
  ir_value y = reduction == TN_REDUCE_MEAN ? ir_mean(g, x, axes) : ir_reduce(g, x, combine, axes);
  site->results[0] = field_int(site->fields, "keep_axes") ? y : ir_squeeze(g, y, axes);
}

const call_kind reduce_call = {"reduce", lower_reduce,
                               .fields = "reduction:int keep_axes:int axes:axes widens:int"};

tn_value tn_reduce(tn_graph *g, tn_value x, tn_reduction reduction, const int64_t *axes, size_t count,
                   bool keep_axes) {
  return RECORD(g, reduce, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("reduction", reduction), INT_FIELD("keep_axes", keep_axes),
                       axes_field(g, __func__, "axes", axes, count)));
}

tn_value tn_reduce_wide(tn_graph *g, tn_value x, tn_reduction reduction, const int64_t *axes, size_t count,
                        bool keep_axes) {
  return RECORD(g, reduce, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("reduction", reduction), INT_FIELD("keep_axes", keep_axes),
                       axes_field(g, __func__, "axes", axes, count), INT_FIELD("widens", 1)));
}

tn_value tn_sum(tn_graph *g, tn_value x) {
  return RECORD(g, reduce, CALL_OPERANDS(x), FIELDS(INT_FIELD("reduction", TN_REDUCE_SUM)));
}
tn_value tn_mean(tn_graph *g, tn_value x) {
  return RECORD(g, reduce, CALL_OPERANDS(x), FIELDS(INT_FIELD("reduction", TN_REDUCE_MEAN)));
}

static void lower_arg_extreme(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  ir_axes axis = (ir_axes)1 << axis_from(site, ir_rank(g, x));
  ir_combine combine =
      field_int(site->fields, "reduction") == TN_REDUCE_MAX ? IR_COMBINE_ARG_MAX : IR_COMBINE_ARG_MIN;
  site->results[0] = ir_squeeze(g, ir_reduce(g, x, combine, axis), axis);
}

const call_kind arg_extreme_call = {"arg_extreme", lower_arg_extreme, .fields = "axis:int reduction:int"};

tn_value tn_arg_min(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, arg_extreme, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("axis", axis), INT_FIELD("reduction", TN_REDUCE_MIN)));
}

tn_value tn_arg_max(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, arg_extreme, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("axis", axis), INT_FIELD("reduction", TN_REDUCE_MAX)));
}

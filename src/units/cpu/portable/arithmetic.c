#include "units/cpu/portable/arithmetic.h"

#include "units/cpu/portable/task.h"

#include <math.h>

// These read `count`, `out`, `xs` and `ys`; the expression sees the elements as `x` and `y`.
#define UNARY(out_type, in_type, expression)       \
  for (int64_t i = 0; i < count; i++) {            \
    in_type x = ((const in_type *)xs)[i];          \
    ((out_type *)out)[i] = (out_type)(expression); \
  }                                                \
  return
#define BINARY(out_type, in_type, expression)      \
  for (int64_t i = 0; i < count; i++) {            \
    in_type x = ((const in_type *)xs)[i];          \
    in_type y = ((const in_type *)ys)[i];          \
    ((out_type *)out)[i] = (out_type)(expression); \
  }                                                \
  return

// Without branches, so that loops of them vectorise.
#define FLOAT_MIN(x, y) ((((x) < (y)) | ((x) != (x))) ? (x) : (y))
#define FLOAT_MAX(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))

tn_type cpu_compute_type(tn_type type) {
  return type_is_float(type) && type != TN_TYPE_F64 ? TN_TYPE_F32 : cpu_wide_type(type);
}

static double sigmoid(double x) {
  double e = exp(-fabs(x));
  return (x < 0 ? e : 1) / (1 + e);
}

static float sigmoidf(float x) { return (float)sigmoid(x); }

typedef struct math_function {
  float (*of_float)(float);
  double (*of_double)(double);
} math_function;

static const math_function math_functions[IR_SCALAR_COUNT] = {
    [IR_FLOOR] = {floorf, floor}, [IR_CEIL] = {ceilf, ceil},
    [IR_ROUND] = {rintf, rint},   [IR_SQRT] = {sqrtf, sqrt},
    [IR_EXP] = {expf, exp},       [IR_EXPM1] = {expm1f, expm1},
    [IR_LOG] = {logf, log},       [IR_LOG1P] = {log1pf, log1p},
    [IR_SIN] = {sinf, sin},       [IR_COS] = {cosf, cos},
    [IR_TAN] = {tanf, tan},       [IR_ASIN] = {asinf, asin},
    [IR_ACOS] = {acosf, acos},    [IR_ATAN] = {atanf, atan},
    [IR_SINH] = {sinhf, sinh},    [IR_COSH] = {coshf, cosh},
    [IR_TANH] = {tanhf, tanh},    [IR_ASINH] = {asinhf, asinh},
    [IR_ACOSH] = {acoshf, acosh}, [IR_ATANH] = {atanhf, atanh},
    [IR_ERF] = {erff, erf},       [IR_SIGMOID] = {sigmoidf, sigmoid},
};

// `f` is the suffix of the type's functions in <math.h>.
#define DEFINE_FLOAT_APPLY(type, f)                                                                      \
  static void apply_##type(ir_scalar scalar, int64_t count, void *out, const void *xs, const void *ys) { \
    switch (scalar) {                                                                                    \
    case IR_NEG: UNARY(type, type, -x);                                                                  \
    case IR_ABS: UNARY(type, type, fabs##f(x));                                                          \
    case IR_SIGN: UNARY(type, type, isnan(x) ? x : (type)((x > 0) - (x < 0)));                           \
    case IR_IS_NAN: UNARY(uint8_t, type, isnan(x) != 0);                                                 \
    case IR_IS_INF: UNARY(uint8_t, type, isinf(x) != 0);                                                 \
    case IR_ADD: BINARY(type, type, x + y);                                                              \
    case IR_SUB: BINARY(type, type, x - y);                                                              \
    case IR_MUL: BINARY(type, type, (x * y));                                                            \
    case IR_DIV: BINARY(type, type, x / y);                                                              \
    case IR_REM: BINARY(type, type, fmod##f(x, y));                                                      \
    case IR_POW: BINARY(type, type, y == 2 ? x * x : pow##f(x, y));                                      \
    case IR_MIN: BINARY(type, type, FLOAT_MIN(x, y));                                                    \
    case IR_MAX: BINARY(type, type, FLOAT_MAX(x, y));                                                    \
    case IR_EQUAL: BINARY(uint8_t, type, x == y);                                                        \
    case IR_LESS: BINARY(uint8_t, type, x < y);                                                          \
    case IR_LESS_EQUAL: BINARY(uint8_t, type, x <= y);                                                   \
    default: UNARY(type, type, math_functions[scalar].of_##type(x));                                     \
    }                                                                                                    \
  }

DEFINE_FLOAT_APPLY(float, f)
DEFINE_FLOAT_APPLY(double, )

// Integers are widened, so arithmetic that wraps at 64 bits also wraps at their own width.

static uint64_t unsigned_power(uint64_t base, uint64_t power) {
  uint64_t result = 1;
  for (; power; power >>= 1, base *= base)
    if (power & 1) result *= base;
  return result;
}

static uint64_t signed_power(int64_t base, int64_t power) {
  if (power < 0 && base != 1 && base != -1) return 0;
  return unsigned_power((uint64_t)base, (uint64_t)power);
}

static uint64_t signed_quotient(int64_t x, int64_t y) {
  if (y == -1) return 0 - (uint64_t)x;
  return y ? (uint64_t)(x / y) : 0;
}

static int64_t signed_shift_right(int64_t x, int64_t y) {
  int64_t places = y < 0 || y > 63 ? 63 : y;
  return x < 0 ? ~(~x >> places) : x >> places;
}

static void apply_unsigned(ir_scalar scalar, int64_t count, void *out, const void *xs, const void *ys) {
  switch (scalar) {
  case IR_NEG: UNARY(uint64_t, uint64_t, 0 - x);
  case IR_ABS: UNARY(uint64_t, uint64_t, x);
  case IR_SIGN: UNARY(uint64_t, uint64_t, x != 0);
  case IR_NOT: UNARY(uint64_t, uint64_t, ~x);
  case IR_ADD: BINARY(uint64_t, uint64_t, x + y);
  case IR_SUB: BINARY(uint64_t, uint64_t, x - y);
  case IR_MUL: BINARY(uint64_t, uint64_t, (x * y));
  case IR_DIV: BINARY(uint64_t, uint64_t, y ? x / y : 0);
  case IR_REM: BINARY(uint64_t, uint64_t, y ? x % y : 0);
  case IR_POW: BINARY(uint64_t, uint64_t, unsigned_power(x, y));
  case IR_MIN: BINARY(uint64_t, uint64_t, x < y ? x : y);
  case IR_MAX: BINARY(uint64_t, uint64_t, x > y ? x : y);
  case IR_AND: BINARY(uint64_t, uint64_t, (x & y));
  case IR_OR: BINARY(uint64_t, uint64_t, x | y);
  case IR_XOR: BINARY(uint64_t, uint64_t, x ^ y);
  case IR_SHIFT_LEFT: BINARY(uint64_t, uint64_t, y < 64 ? x << y : 0);
  case IR_SHIFT_RIGHT: BINARY(uint64_t, uint64_t, y < 64 ? x >> y : 0);
  case IR_EQUAL: BINARY(uint8_t, uint64_t, x == y);
  case IR_LESS: BINARY(uint8_t, uint64_t, x < y);
  case IR_LESS_EQUAL: BINARY(uint8_t, uint64_t, x <= y);
  default: return;
  }
}

static void apply_signed(ir_scalar scalar, int64_t count, void *out, const void *xs, const void *ys) {
  switch (scalar) {
  case IR_ABS: UNARY(uint64_t, int64_t, x < 0 ? 0 - (uint64_t)x : (uint64_t)x);
  case IR_SIGN: UNARY(int64_t, int64_t, (x > 0) - (x < 0));
  case IR_DIV: BINARY(uint64_t, int64_t, signed_quotient(x, y));
  case IR_REM: BINARY(int64_t, int64_t, y == 0 || y == -1 ? 0 : x % y);
  case IR_POW: BINARY(uint64_t, int64_t, signed_power(x, y));
  case IR_MIN: BINARY(int64_t, int64_t, min_i64(x, y));
  case IR_MAX: BINARY(int64_t, int64_t, max_i64(x, y));
  case IR_SHIFT_RIGHT: BINARY(int64_t, int64_t, signed_shift_right(x, y));
  case IR_LESS: BINARY(uint8_t, int64_t, x < y);
  case IR_LESS_EQUAL: BINARY(uint8_t, int64_t, x <= y);
  default: apply_unsigned(scalar, count, out, xs, ys);
  }
}

static void apply_bool(ir_scalar scalar, int64_t count, void *out, const void *xs, const void *ys) {
  if (scalar == IR_NOT) {
    UNARY(uint64_t, uint64_t, !x);
  }
  apply_unsigned(scalar, count, out, xs, ys);
}

void cpu_apply(ir_scalar scalar, tn_type type, int64_t count, void *out, const void *x, const void *y) {
  if (type == TN_TYPE_F64)
    apply_double(scalar, count, out, x, y);
  else if (type_is_float(type))
    apply_float(scalar, count, out, x, y);
  else if (type_is_signed(type))
    apply_signed(scalar, count, out, x, y);
  else if (type == TN_TYPE_BOOL)
    apply_bool(scalar, count, out, x, y);
  else
    apply_unsigned(scalar, count, out, x, y);
}

// Expands `loop(type, expression)` for `combine` in `wide`, where `x` is the total and `y` the value.
#define FOR_COMBINE(loop)                                          \
  if (wide == TN_TYPE_F64) {                                       \
    if (combine == IR_COMBINE_SUM)                                 \
      loop(double, x + y);                                         \
    else if (combine == IR_COMBINE_PRODUCT)                        \
      loop(double, (x * y));                                       \
    else if (combine == IR_COMBINE_MIN)                            \
      loop(double, FLOAT_MIN(x, y));                               \
    else                                                           \
      loop(double, FLOAT_MAX(x, y));                               \
  } else if (combine == IR_COMBINE_SUM)                            \
    loop(uint64_t, x + y);                                         \
  else if (combine == IR_COMBINE_PRODUCT)                          \
    loop(uint64_t, (x * y));                                       \
  else if (wide == TN_TYPE_I64)                                    \
    loop(int64_t, (x < y) == (combine == IR_COMBINE_MIN) ? x : y); \
  else                                                             \
    loop(uint64_t, (x < y) == (combine == IR_COMBINE_MIN) ? x : y)

#define COMBINE_EACH(type, expression)           \
  do {                                           \
    for (int64_t i = 0; i < count; i++) {        \
      type x = ((type *)totals)[i];              \
      type y = ((const type *)values)[i * step]; \
      ((type *)totals)[i] = (expression);        \
    }                                            \
  } while (0)

#define COMBINE_ALL(type, expression)     \
  do {                                    \
    type x = *(type *)total;              \
    for (int64_t i = 0; i < count; i++) { \
      type y = ((const type *)values)[i]; \
      x = (expression);                   \
    }                                     \
    *(type *)total = x;                   \
  } while (0)

void cpu_combine_each(ir_combine combine, tn_type wide, int64_t count, void *totals, const void *values,
                      int64_t step) {
  FOR_COMBINE(COMBINE_EACH);
}

void cpu_combine_all(ir_combine combine, tn_type wide, int64_t count, void *total, const void *values) {
  FOR_COMBINE(COMBINE_ALL);
}

void cpu_softmax_line(double *line, int64_t length, bool logarithm) {
  double largest = -INFINITY;
  cpu_combine_all(IR_COMBINE_MAX, TN_TYPE_F64, length, &largest, line);
  // The largest term is 1. Keeping it out of the sum keeps the digits of a logarithm that is near 0.
  double others = 0;
  bool has_largest = false;
  for (int64_t i = 0; i < length; i++) {
    double shifted = line[i] - largest;
    double power = exp(shifted);
    line[i] = logarithm ? shifted : power;
    if (shifted != 0 || has_largest) others += power;
    has_largest |= shifted == 0;
  }
  if (logarithm) {
    double log_sum = log1p(others);
    for (int64_t i = 0; i < length; i++) line[i] -= log_sum;
  } else {
    for (int64_t i = 0; i < length; i++) line[i] /= 1 + others;
  }
}

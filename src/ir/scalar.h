// The operations that a map applies to each element.
#pragma once

#include <tenon/types.h>

// Operands have one type, and so has the result, unless a comment says otherwise. Floats follow IEEE 754
// and C's <math.h>. Integers wrap.
typedef enum ir_scalar {
  IR_COPY,    // stays in the graph: it gives a value a place of its own in memory
  IR_DETACH,  // gives x, and passes no gradient back; the simplify pass removes it
  IR_CAST,    // to the node's type, as type_convert does
  IR_BITCAST, // to the node's type, which has the same size
  IR_NEG,
  IR_ABS,
  IR_SIGN, // NaN stays NaN
  IR_NOT,  // logical for bool, bitwise for integers
  // Floats only.
  IR_FLOOR,
  IR_CEIL,
  IR_ROUND, // ties to even
  IR_SQRT,
  IR_EXP,
  IR_EXPM1,
  IR_LOG,
  IR_LOG1P,
  IR_SIN,
  IR_COS,
  IR_TAN,
  IR_ASIN,
  IR_ACOS,
  IR_ATAN,
  IR_SINH,
  IR_COSH,
  IR_TANH,
  IR_ASINH,
  IR_ACOSH,
  IR_ATANH,
  IR_ERF,
  IR_SIGMOID,
  IR_IS_NAN, // gives bool
  IR_IS_INF, // gives bool
  // Two operands.
  IR_ADD,
  IR_SUB,
  IR_MUL,
  IR_DIV, // integers: truncates; x / 0 is 0
  IR_REM, // has the dividend's sign; integers: x % 0 is 0
  IR_POW, // integers: a negative power gives 0, unless the base is 1 or -1
  IR_MIN, // NaN if either is
  IR_MAX,
  IR_AND, // these three: logical for bool, bitwise for integers
  IR_OR,
  IR_XOR,
  IR_SHIFT_LEFT,  // a count that is negative, or the type's width or more, shifts every bit out
  IR_SHIFT_RIGHT, // arithmetic for signed types
  IR_EQUAL,       // these three give bool
  IR_LESS,
  IR_LESS_EQUAL,
  IR_CHECK,  // (x, bool): gives x, and raises the run's fault where the bool is false
  IR_SELECT, // (bool, x, y)
  IR_SCALAR_COUNT
} ir_scalar;

typedef struct ir_scalar_info {
  const char *name;
  int arity;
  uint32_t types; // bit `1 << type` for each type that it takes
  bool gives_bool;
  bool commutes;
} ir_scalar_info;

const ir_scalar_info *ir_scalar_describe(ir_scalar scalar);

// Sets of types, as in ir_scalar_info.
#define IR_FLOATS (1u << TN_TYPE_F32 | 1u << TN_TYPE_F16 | 1u << TN_TYPE_BF16 | 1u << TN_TYPE_F64)
#define IR_INTEGERS                                                                                  \
  (1u << TN_TYPE_I8 | 1u << TN_TYPE_I16 | 1u << TN_TYPE_I32 | 1u << TN_TYPE_I64 | 1u << TN_TYPE_U8 | \
   1u << TN_TYPE_U16 | 1u << TN_TYPE_U32 | 1u << TN_TYPE_U64)
#define IR_NUMBERS (IR_FLOATS | IR_INTEGERS)
#define IR_BITS (IR_INTEGERS | 1u << TN_TYPE_BOOL)
#define IR_ANY_TYPE (IR_NUMBERS | 1u << TN_TYPE_BOOL)

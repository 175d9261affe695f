#include "frontend/onnx/element.h"

#include "base/type.h"

#include <math.h>

static const onnx_element_info elements[ONNX_ELEMENT_COUNT] = {
    [ONNX_UNDEFINED] = {"unknown"},
    [ONNX_FLOAT] = {"fp32", TN_TYPE_F32, 32},
    [ONNX_UINT8] = {"uint8", TN_TYPE_U8, 8},
    [ONNX_INT8] = {"int8", TN_TYPE_I8, 8},
    [ONNX_UINT16] = {"uint16", TN_TYPE_U16, 16},
    [ONNX_INT16] = {"int16", TN_TYPE_I16, 16},
    [ONNX_INT32] = {"int32", TN_TYPE_I32, 32},
    [ONNX_INT64] = {"int64", TN_TYPE_I64, 64},
    [ONNX_STRING] = {"string"},
    [ONNX_BOOL] = {"bool", TN_TYPE_BOOL, 8},
    [ONNX_FLOAT16] = {"fp16", TN_TYPE_F16, 16},
    [ONNX_DOUBLE] = {"fp64", TN_TYPE_F64, 64},
    [ONNX_UINT32] = {"uint32", TN_TYPE_U32, 32},
    [ONNX_UINT64] = {"uint64", TN_TYPE_U64, 64},
    [ONNX_COMPLEX64] = {"complex64"},
    [ONNX_COMPLEX128] = {"complex128"},
    [ONNX_BFLOAT16] = {"bf16", TN_TYPE_BF16, 16},
    [ONNX_FLOAT8E4M3FN] = {"float8e4m3fn", TN_TYPE_F32, 8, true},
    [ONNX_FLOAT8E4M3FNUZ] = {"float8e4m3fnuz", TN_TYPE_F32, 8, true},
    [ONNX_FLOAT8E5M2] = {"float8e5m2", TN_TYPE_F32, 8, true},
    [ONNX_FLOAT8E5M2FNUZ] = {"float8e5m2fnuz", TN_TYPE_F32, 8, true},
    [ONNX_UINT4] = {"uint4", TN_TYPE_U8, 4, true},
    [ONNX_INT4] = {"int4", TN_TYPE_I8, 4, true},
    [ONNX_FLOAT4E2M1] = {"float4e2m1", TN_TYPE_F32, 4, true},
    [ONNX_FLOAT8E8M0] = {"float8e8m0", TN_TYPE_F32, 8, true},
    [ONNX_UINT2] = {"uint2", TN_TYPE_U8, 2, true},
    [ONNX_INT2] = {"int2", TN_TYPE_I8, 2, true},
    [ONNX_FLOAT6E2M3] = {"float6e2m3", TN_TYPE_F32, 6, true},
    [ONNX_FLOAT6E3M2] = {"float6e3m2", TN_TYPE_F32, 6, true},
};

const onnx_element_info *onnx_element_describe(int64_t element) {
  return &elements[element >= 0 && element < ONNX_ELEMENT_COUNT ? element : ONNX_UNDEFINED];
}

onnx_element onnx_element_of(tn_type type) {
  for (int element = 0; element < ONNX_ELEMENT_COUNT; element++) {
    if (elements[element].type == type && !elements[element].widened) return (onnx_element)element;
  }
  return ONNX_UNDEFINED;
}

typedef enum special_codes { ALL_FINITE, NAN_IS_ALL_ONES, NAN_IS_MINUS_ZERO, AS_IN_IEEE } special_codes;

static const struct {
  int fraction_bits, bias;
  special_codes specials;
} small_floats[ONNX_ELEMENT_COUNT] = {
    [ONNX_FLOAT8E4M3FN] = {3, 7, NAN_IS_ALL_ONES}, [ONNX_FLOAT8E4M3FNUZ] = {3, 8, NAN_IS_MINUS_ZERO},
    [ONNX_FLOAT8E5M2] = {2, 15, AS_IN_IEEE},       [ONNX_FLOAT8E5M2FNUZ] = {2, 16, NAN_IS_MINUS_ZERO},
    [ONNX_FLOAT4E2M1] = {1, 1, ALL_FINITE},        [ONNX_FLOAT6E2M3] = {3, 1, ALL_FINITE},
    [ONNX_FLOAT6E3M2] = {2, 3, ALL_FINITE},
};

static float decode_float(onnx_element element, int code) {
  if (element == ONNX_FLOAT8E8M0) return code == 0xff ? NAN : ldexpf(1, code - 127);
  int sign_bit = 1 << (elements[element].bits - 1), magnitude = code & (sign_bit - 1);
  int fraction_bits = small_floats[element].fraction_bits, one = 1 << fraction_bits;
  int exponent = magnitude >> fraction_bits, fraction = magnitude & (one - 1);
  float sign = code & sign_bit ? -1.0f : 1.0f;
  special_codes specials = small_floats[element].specials;
  if (specials == NAN_IS_ALL_ONES && magnitude == sign_bit - 1) return NAN;
  if (specials == NAN_IS_MINUS_ZERO && code == sign_bit) return NAN;
  if (specials == AS_IN_IEEE && magnitude >= sign_bit - one) return fraction ? NAN : sign * INFINITY;
  int scale = (exponent ? exponent : 1) - small_floats[element].bias - fraction_bits;
  return sign * ldexpf((float)(exponent ? one + fraction : fraction), scale);
}

static int code_at(const uint8_t *packed, size_t index, int bits) {
  size_t bit = index * (size_t)bits;
  int shift = (int)(bit % 8), code = packed[bit / 8] >> shift;
  if (shift + bits > 8) code |= packed[bit / 8 + 1] << (8 - shift);
  return code & ((1 << bits) - 1);
}

void onnx_element_widen(onnx_element element, const uint8_t *packed, size_t count, void *wide) {
  const onnx_element_info *info = &elements[element];
  if (type_is_float(info->type)) {
    float values[256] = {0};
    for (int code = 0; code < 1 << info->bits; code++) values[code] = decode_float(element, code);
    for (size_t i = 0; i < count; i++) ((float *)wide)[i] = values[code_at(packed, i, info->bits)];
    return;
  }
  int sign_bit = type_is_signed(info->type) ? 1 << (info->bits - 1) : 0;
  for (size_t i = 0; i < count; i++) {
    ((int8_t *)wide)[i] = (int8_t)((code_at(packed, i, info->bits) ^ sign_bit) - sign_bit);
  }
}

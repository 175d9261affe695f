// Conversion between element types. Elements widen without loss to fp64 or int64, and narrow from there.
#include "base/number.h"
#include "base/simd.h"
#include "base/type.h"

#include <math.h>
#include <string.h>

#if SIMD_X86
#include <immintrin.h>
#endif

#define CHUNK 256

// Converts `count` elements from `from` to `to`; `x` names the element.
#define CONVERT(to_type, from_type, expression) \
  for (size_t i = 0; i < count; i++) {          \
    from_type x = ((const from_type *)from)[i]; \
    ((to_type *)to)[i] = (to_type)(expression); \
  }                                             \
  return

// Rounds inexact values to the odd neighbour, so that rounding again to 16 bits is as good as rounding once.
static float round_to_odd(double x) {
  float nearest = (float)x;
  if (!isfinite(nearest) || nearest == x) return nearest;
  uint32_t bits;
  memcpy(&bits, &nearest, sizeof bits);
  if (!(bits & 1)) bits = fabsf(nearest) > fabs(x) ? bits - 1 : bits + 1;
  memcpy(&nearest, &bits, sizeof bits);
  return nearest;
}

static float unsigned_to_odd(uint64_t x) {
  const uint64_t low_bits = 0x7FF; // those that a double may have no room for
  if (x >> 53 && (x & low_bits)) x = (x & ~low_bits) | (low_bits + 1);
  return round_to_odd((double)x);
}

static float signed_to_odd(int64_t x) {
  return x < 0 ? -unsigned_to_odd(0 - (uint64_t)x) : unsigned_to_odd((uint64_t)x);
}

static double clamp_or_zero(double x, double low, double high) {
  if (isnan(x)) return 0;
  if (x < low) return low;
  return x > high ? high : x;
}

static int32_t saturate_i32(double x) { return (int32_t)clamp_or_zero(x, INT32_MIN, INT32_MAX); }

static int64_t saturate_i64(double x) {
  return x >= 0x1p63 ? INT64_MAX : (int64_t)clamp_or_zero(x, -0x1p63, INFINITY);
}

static uint64_t saturate_u64(double x) {
  return x >= 0x1p64 ? UINT64_MAX : (uint64_t)clamp_or_zero(x, 0, INFINITY);
}

static void widen(void *to, tn_type type, const void *from, size_t count) {
  switch (type) {
  case TN_TYPE_F32: CONVERT(double, float, x);
  case TN_TYPE_F16: CONVERT(double, uint16_t, half_to_float(x));
  case TN_TYPE_BF16: CONVERT(double, uint16_t, bfloat_to_float(x));
  case TN_TYPE_BOOL: CONVERT(int64_t, uint8_t, x != 0);
  case TN_TYPE_I8: CONVERT(int64_t, int8_t, x);
  case TN_TYPE_I16: CONVERT(int64_t, int16_t, x);
  case TN_TYPE_I32: CONVERT(int64_t, int32_t, x);
  case TN_TYPE_U8: CONVERT(int64_t, uint8_t, x);
  case TN_TYPE_U16: CONVERT(int64_t, uint16_t, x);
  case TN_TYPE_U32: CONVERT(int64_t, uint32_t, x);
  default: memcpy(to, from, count * sizeof(int64_t));
  }
}

static void narrow_double(tn_type type, void *to, const void *from, size_t count) {
  switch (type) {
  case TN_TYPE_F32: CONVERT(float, double, x);
  case TN_TYPE_F16: CONVERT(uint16_t, double, float_to_half(round_to_odd(x)));
  case TN_TYPE_BF16: CONVERT(uint16_t, double, float_to_bfloat(round_to_odd(x)));
  case TN_TYPE_BOOL: CONVERT(uint8_t, double, x != 0);
  case TN_TYPE_I8:
  case TN_TYPE_U8: CONVERT(uint8_t, double, saturate_i32(x));
  case TN_TYPE_I16:
  case TN_TYPE_U16: CONVERT(uint16_t, double, saturate_i32(x));
  case TN_TYPE_I32: CONVERT(int32_t, double, saturate_i32(x));
  case TN_TYPE_U32: CONVERT(uint32_t, double, clamp_or_zero(x, 0, UINT32_MAX));
  case TN_TYPE_I64: CONVERT(int64_t, double, saturate_i64(x));
  case TN_TYPE_U64: CONVERT(uint64_t, double, saturate_u64(x));
  default: return;
  }
}

static void narrow_unsigned(tn_type type, void *to, const void *from, size_t count) {
  switch (type) {
  case TN_TYPE_F32: CONVERT(float, uint64_t, x);
  case TN_TYPE_F16: CONVERT(uint16_t, uint64_t, float_to_half((float)x));
  case TN_TYPE_BF16: CONVERT(uint16_t, uint64_t, float_to_bfloat(unsigned_to_odd(x)));
  case TN_TYPE_F64: CONVERT(double, uint64_t, x);
  case TN_TYPE_BOOL: CONVERT(uint8_t, uint64_t, x != 0);
  case TN_TYPE_I8:
  case TN_TYPE_U8: CONVERT(uint8_t, uint64_t, x);
  case TN_TYPE_I16:
  case TN_TYPE_U16: CONVERT(uint16_t, uint64_t, x);
  case TN_TYPE_I32:
  case TN_TYPE_U32: CONVERT(uint32_t, uint64_t, x);
  case TN_TYPE_I64:
  case TN_TYPE_U64: CONVERT(uint64_t, uint64_t, x);
  default: return;
  }
}

static void narrow_signed(tn_type type, void *to, const void *from, size_t count) {
  switch (type) {
  case TN_TYPE_F32: CONVERT(float, int64_t, x);
  case TN_TYPE_F16: CONVERT(uint16_t, int64_t, float_to_half((float)x));
  case TN_TYPE_BF16: CONVERT(uint16_t, int64_t, float_to_bfloat(signed_to_odd(x)));
  case TN_TYPE_F64: CONVERT(double, int64_t, x);
  default: narrow_unsigned(type, to, from, count);
  }
}

#if SIMD_X86
// These two return how many elements they converted.
WIDE_TARGET static size_t to_halves_wide(uint16_t *to, const float *from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8)
    _mm_storeu_si128((void *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  return i;
}

WIDE_TARGET static size_t from_halves_wide(float *to, const uint16_t *from, size_t count) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
  return i;
}
#endif

static void to_halves(uint16_t *to, const float *from, size_t count) {
  size_t i = 0;
#if SIMD_X86
  if (simd_is_wide()) i = to_halves_wide(to, from, count);
#endif
  for (; i < count; i++) to[i] = float_to_half(from[i]);
}

static void from_halves(float *to, const uint16_t *from, size_t count) {
  size_t i = 0;
#if SIMD_X86
  if (simd_is_wide()) i = from_halves_wide(to, from, count);
#endif
  for (; i < count; i++) to[i] = half_to_float(from[i]);
}

static tn_type wide_type(tn_type type) {
  if (type_is_float(type)) return TN_TYPE_F64;
  return type == TN_TYPE_U64 ? TN_TYPE_U64 : TN_TYPE_I64;
}

static void convert_in_chunks(tn_type to_type, char *to, tn_type from_type, const char *from, size_t count) {
  union {
    double floats[CHUNK];
    int64_t integers[CHUNK];
  } wide;
  for (size_t done = 0; done < count; done += CHUNK) {
    size_t part = count - done < CHUNK ? count - done : CHUNK;
    widen(&wide, from_type, from + done * tn_type_size(from_type), part);
    type_convert(to_type, to + done * tn_type_size(to_type), wide_type(from_type), &wide, part);
  }
}

void type_convert(tn_type to_type, void *to, tn_type from_type, const void *from, size_t count) {
  if (count == 0 || !tn_type_size(from_type)) return;
  if (to_type == from_type)
    memmove(to, from, count * tn_type_size(to_type));
  else if (to_type == TN_TYPE_F16 && from_type == TN_TYPE_F32)
    to_halves(to, from, count);
  else if (to_type == TN_TYPE_F32 && from_type == TN_TYPE_F16)
    from_halves(to, from, count);
  else if (from_type == TN_TYPE_F64)
    narrow_double(to_type, to, from, count);
  else if (from_type == TN_TYPE_I64)
    narrow_signed(to_type, to, from, count);
  else if (from_type == TN_TYPE_U64)
    narrow_unsigned(to_type, to, from, count);
  else if (to_type == wide_type(from_type))
    widen(to, from_type, from, count);
  else
    convert_in_chunks(to_type, to, from_type, from, count);
}

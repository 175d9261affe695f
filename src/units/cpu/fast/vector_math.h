// Functions of one vector, within a few units in the last place. The file that includes this defines
// VECTOR_BYTES and VECTOR_TARGET.
#pragma once

#include "base/simd.h"
#include "base/status.h"

#include <math.h>
#include <string.h>

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#define VECTOR_TARGET
#endif

#define LANES ((int64_t)VECTOR_BYTES / 4)
#define VECTOR_FUNCTION VECTOR_TARGET ALWAYS_INLINE
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes), aligned(sizeof(type)), may_alias))

typedef VECTOR_OF(float, VECTOR_BYTES) floats;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) ints; // also a comparison's result: all ones or all zeros
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) words;

VECTOR_FUNCTION floats splat(float x) { return x - (floats){0}; }

VECTOR_FUNCTION floats choose(ints mask, floats x, floats y) {
#if VECTOR_BYTES == 32
  return __builtin_ia32_blendvps256(y, x, (floats)mask);
#else
  return (floats)((mask & (ints)x) | (~mask & (ints)y));
#endif
}

VECTOR_FUNCTION ints choose_ints(ints mask, ints x, ints y) { return (mask & x) | (~mask & y); }
// NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
VECTOR_FUNCTION ints is_nan(floats x) { return x != x; }
VECTOR_FUNCTION floats absolute(floats x) { return (floats)((ints)x & INT32_MAX); }
// `size` is not negative.
VECTOR_FUNCTION floats with_sign(floats size, floats of) {
  return (floats)((ints)size | ((ints)of & INT32_MIN));
}
VECTOR_FUNCTION floats smaller(floats x, floats y) { return choose((x < y) | is_nan(x), x, y); }
VECTOR_FUNCTION floats larger(floats x, floats y) { return choose((x > y) | is_nan(x), x, y); }

// The highest power comes first.
VECTOR_FUNCTION floats polynomial(floats x, const float *terms, int count) {
  floats sum = splat(terms[0]);
  _Pragma("GCC unroll 8") for (int i = 1; i < count; i++) sum = sum * x + terms[i];
  return sum;
}
#define POLYNOMIAL(x, terms) polynomial((x), (terms), (int)COUNT_OF(terms))

// Adding 2^23 pushes the fraction out.
VECTOR_FUNCTION floats round_even(floats x) {
  floats size = absolute(x);
  return choose(size < 0x1p23f, with_sign((size + 0x1p23f) - 0x1p23f, x), x);
}

// As type_convert does it.
VECTOR_FUNCTION ints to_integers(floats x) {
  ints whole = __builtin_convertvector(choose(absolute(x) < 0x1p31f, x, splat(0)), ints);
  return whole | ((x >= 0x1p31f) & INT32_MAX) | ((x <= -0x1p31f) & INT32_MIN);
}

// exp(x) = fraction * 2^power, for |x| below 110.
VECTOR_FUNCTION floats exp_parts(floats x, ints *power) {
  static const float taylor[] = {1 / 5040.0f, 1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1, 1};
  const float shift = 0x1.8p23f;
  floats shifted = x * 1.44269504f + shift, whole = shifted - shift;
  *power = (ints)((words)shifted - (words)splat(shift));
  // The first part of log(2) has few bits, so its product is exact.
  return POLYNOMIAL((x - whole * 0.693359375f) + whole * 2.12194440e-4f, taylor);
}

VECTOR_FUNCTION floats power_of_two(ints power) { return (floats)(((words)power + 127) << 23); }

// For x up to 0, or NaN. What would be subnormal is 0, which a sum that holds a 1 can't tell.
VECTOR_FUNCTION floats exp_of_negative(floats x) {
  ints vanishes = x < -87.0f, power;
  floats fraction = exp_parts((floats)((ints)x & ~vanishes), &power);
  return (floats)((ints)(fraction * power_of_two(power)) & ~vanishes);
}

// The power is applied in halves, since the whole may lie outside the normal range.
VECTOR_FUNCTION floats exponential(floats x) {
  ints vanishes = x < -104.0f, power;
  floats fraction = exp_parts((floats)((ints)choose(x > 89.0f, splat(89), x) & ~vanishes), &power);
  return (floats)((ints)(fraction * power_of_two(power >> 1) * power_of_two(power - (power >> 1))) &
                  ~vanishes);
}

VECTOR_FUNCTION floats sigmoid(floats x) {
  floats e = exponential(-absolute(x));
  return choose(x < 0.0f, e, splat(1)) / (1 + e);
}

VECTOR_FUNCTION floats hyperbolic_tangent(floats x) {
  static const float taylor[] = {-1382 / 155925.0f, 62 / 2835.0f, -17 / 315.0f, 2 / 15.0f, -1 / 3.0f, 1};
  floats size = absolute(x), e = exp_of_negative(-2 * size);
  return with_sign(choose(size < 0.3f, size * POLYNOMIAL(size * size, taylor), (1 - e) / (1 + e)), x);
}

// Minimax fits, each within 2e-9: erf(x) / x in x^2 up to 1, and log(erfc(x)) in x - 1 up to 4.
VECTOR_FUNCTION floats error_function(floats x) {
  static const float near[] = {7.88911956e-05f, -0.000802084129f, 0.00518953534f, -0.0268544446f,
                               0.112836002f,    -0.376126271f,    1.12837917f};
  static const float far[] = {0.000185574893f, -0.00182616638f, 0.00989089588f, -0.0415006904f,
                              -0.843118336f,   -2.63896682f,    -1.84960552f};
  floats size = choose(absolute(x) > 4.0f, splat(4), absolute(x));
  ints power;
  floats rest = exp_parts(POLYNOMIAL(size - 1, far), &power);
  return with_sign(choose(size < 1.0f, size * POLYNOMIAL(size * size, near), 1 - rest * power_of_two(power)),
                   x);
}

// Integer helpers, checked arithmetic, and the 16-bit float formats.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
// Takes b > 0.
static inline int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }
// These two take a >= 0 and b > 0.
static inline int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
// The greatest. It is 0 only if both are.
static inline int64_t common_divisor(int64_t a, int64_t b) {
  return b ? common_divisor(b, a % b) : a < 0 ? -a : a;
}

// False on overflow.
static inline bool checked_add(int64_t a, int64_t b, int64_t *sum) {
  return !__builtin_add_overflow(a, b, sum);
}
static inline bool checked_mul(int64_t a, int64_t b, int64_t *product) {
  return !__builtin_mul_overflow(a, b, product);
}
// UINT64_MAX on overflow.
static inline uint64_t saturating_add(uint64_t a, uint64_t b) {
  return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}
static inline uint64_t saturating_mul(uint64_t a, uint64_t b) {
  uint64_t product;
  return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

// Reorders the samples, of which there is at least one.
double median_of(double *samples, size_t count);

#define HALF_MAX 65504.0
#define HALF_NORMAL_MIN 0x1p-14

// Narrowing rounds to nearest, ties to even.
float half_to_float(uint16_t half);
uint16_t float_to_half(float value);
float bfloat_to_float(uint16_t bfloat);
uint16_t float_to_bfloat(float value);

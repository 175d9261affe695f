#include "base/number.h"

#include <stdlib.h>
#include <string.h>

static int compare_doubles(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

double median_of(double *samples, size_t count) {
  qsort(samples, count, sizeof *samples, compare_doubles);
  return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

#define SIGN_BIT 0x80000000U
#define INFINITY_BITS 0x7F800000U
#define HALF_BIAS_BITS ((127U - 15U) << 23)

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Shifts right, to nearest with ties to even.
static uint32_t round_off(uint32_t bits, uint32_t count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

float half_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  uint32_t size = half & 0x7FFFU;
  if (size >= 0x7C00) return float_of(sign | INFINITY_BITS | size << 13);
  if (size < 0x400) return float_of(sign | bits_of((float)size * 0x1p-24F));
  return float_of(sign | ((size << 13) + HALF_BIAS_BITS));
}

static uint32_t half_magnitude(uint32_t size) {
  if (size > INFINITY_BITS) return 0x7E00 | ((size >> 13) & 0x3FF);
  if (size >= bits_of(65536.0F)) return 0x7C00;
  if (size >= bits_of(0x1p-14F)) return round_off(size - HALF_BIAS_BITS, 13);
  if (size < bits_of(0x1p-25F)) return 0;
  return round_off((size & 0x7FFFFF) | 0x800000, 126 - (size >> 23));
}

uint16_t float_to_half(float value) {
  uint32_t bits = bits_of(value);
  return (uint16_t)((bits & SIGN_BIT) >> 16 | half_magnitude(bits & ~SIGN_BIT));
}

float bfloat_to_float(uint16_t bfloat) { return float_of((uint32_t)bfloat << 16); }

uint16_t float_to_bfloat(float value) {
  uint32_t bits = bits_of(value);
  if ((bits & ~SIGN_BIT) > INFINITY_BITS) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)round_off(bits, 16);
}

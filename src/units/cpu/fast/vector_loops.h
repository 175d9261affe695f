// Defines VECTOR_TABLE, in vectors of VECTOR_BYTES. It is compiled once for each width.
#pragma once

#include "units/cpu/fast/vector_products.h"

// Sums in fp32 are added to a total in fp64 after this many elements.
#define SUM_BLOCK 512

typedef VECTOR_OF(double, VECTOR_BYTES) doubles;
typedef VECTOR_OF(float, VECTOR_BYTES / 2) half_as_many;
typedef VECTOR_OF(int8_t, VECTOR_BYTES / 4) signed_bytes;
typedef VECTOR_OF(uint8_t, VECTOR_BYTES / 4) unsigned_bytes;

// The lanes from `at`, with `fill` past `count`.
VECTOR_FUNCTION floats load(const void *from, int64_t at, int64_t count, float fill) {
  if (at + LANES <= count) return *(const floats *)((const float *)from + at);
  floats lanes = splat(fill);
  memcpy(&lanes, (const float *)from + at, (size_t)(count - at) * sizeof(float));
  return lanes;
}

VECTOR_FUNCTION void store(void *to, int64_t at, int64_t count, floats lanes) {
  if (at + LANES <= count) {
    *(floats *)((float *)to + at) = lanes;
    return;
  }
  floats last = lanes;
  memcpy((float *)to + at, &last, (size_t)(count - at) * sizeof(float));
}

// Runs the statement for each `at`: first with an `end` that lets the compiler drop the test for a tail.
#define EACH_VECTOR(count, ...)                  \
  do {                                           \
    int64_t at = 0;                              \
    for (; at + LANES <= (count); at += LANES) { \
      const int64_t end = at + LANES;            \
      __VA_ARGS__;                               \
    }                                            \
    if (at < (count)) {                          \
      const int64_t end = (count);               \
      __VA_ARGS__;                               \
    }                                            \
  } while (0)

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is one
#define LANE_LOOP(name, type, expression)                                                                    \
  VECTOR_TARGET static void name(int64_t count, void *out, const void *xs, const void *ys, const void *zs) { \
    (void)ys, (void)zs;                                                                                      \
    typedef type lanes;                                                                                      \
    EACH_VECTOR(count, store(out, at, end, (floats)(expression)));                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define X ((lanes)load(xs, at, end, 1))
#define Y ((lanes)load(ys, at, end, 1))
#define Z ((lanes)load(zs, at, end, 1))

LANE_LOOP(float_neg, floats, -X)
LANE_LOOP(float_abs, floats, absolute(X))
LANE_LOOP(float_round, floats, round_even(X))
LANE_LOOP(float_exp, floats, exponential(X))
LANE_LOOP(float_tanh, floats, hyperbolic_tangent(X))
LANE_LOOP(float_erf, floats, error_function(X))
LANE_LOOP(float_sigmoid, floats, sigmoid(X))
LANE_LOOP(float_add, floats, X + Y)
LANE_LOOP(float_sub, floats, X - Y)
LANE_LOOP(float_mul, floats, (X * Y))
LANE_LOOP(float_div, floats, X / Y)
LANE_LOOP(float_min, floats, smaller(X, Y))
LANE_LOOP(float_max, floats, larger(X, Y))
LANE_LOOP(float_equal, floats, -(X == Y))
LANE_LOOP(float_less, floats, -(X < Y))
LANE_LOOP(float_less_equal, floats, -(X <= Y))
LANE_LOOP(float_cast, floats, to_integers(X))
LANE_LOOP(integer_add, words, X + Y)
LANE_LOOP(integer_sub, words, X - Y)
LANE_LOOP(integer_mul, words, (X * Y))
LANE_LOOP(integer_min, ints, choose_ints(X < Y, X, Y))
LANE_LOOP(integer_max, ints, choose_ints(X > Y, X, Y))
LANE_LOOP(integer_cast, ints, __builtin_convertvector(X, floats))
LANE_LOOP(select_lanes, ints, choose_ints(X != 0, Y, Z))

#define CONVERT_LOOP(name, to_vector, to_type, from_vector, from_type)                                       \
  VECTOR_TARGET static void name(int64_t count, void *out, const void *xs, const void *ys, const void *zs) { \
    (void)ys, (void)zs;                                                                                      \
    int64_t at = 0;                                                                                          \
    for (; at + LANES <= count; at += LANES)                                                                 \
      *(to_vector *)((to_type *)out + at) =                                                                  \
          __builtin_convertvector(*(const from_vector *)((const from_type *)xs + at), to_vector);            \
    for (; at < count; at++) ((to_type *)out)[at] = (to_type)((const from_type *)xs)[at];                    \
  }

// NOLINTNEXTLINE(bugprone-signed-char-misuse): the bytes are numbers
CONVERT_LOOP(from_signed_bytes, ints, int32_t, signed_bytes, int8_t)
CONVERT_LOOP(from_unsigned_bytes, ints, int32_t, unsigned_bytes, uint8_t)
CONVERT_LOOP(to_bytes, unsigned_bytes, uint8_t, ints, int32_t)

// Writes the scores, and returns the largest that is not NaN.
VECTOR_FUNCTION float write_scores(int64_t count, float *out, const float *x, float scale,
                                   const float *bias) {
  if (scale != 1 || x != out) EACH_VECTOR(count, store(out, at, end, load(x, at, end, 0) * scale));
  if (bias) float_add(count, out, out, bias, NULL);
  floats tops = splat(-INFINITY);
  EACH_VECTOR(count, floats scores = load(out, at, end, -INFINITY);
              tops = choose(scores > tops, scores, tops));
  float top = -INFINITY;
  for (int lane = 0; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
  return top;
}

// Returns the sum of exp(score - top), and may leave the terms in the scores' place.
VECTOR_FUNCTION double sum_exponentials(int64_t count, float *scores, float top, bool keeps_terms) {
  floats sums = {0};
  EACH_VECTOR(count, floats terms = exp_of_negative(load(scores, at, end, -INFINITY) - top); sums += terms;
              if (keeps_terms) store(scores, at, end, terms));
  double total = 0;
  for (int lane = 0; lane < LANES; lane++) total += sums[lane];
  return total;
}

VECTOR_TARGET static bool softmax(int64_t count, float *out, const float *x, float scale, const float *bias,
                                  bool logarithm) {
  float top = write_scores(count, out, x, scale, bias);
  bool is_masked = top == -INFINITY;
  for (int64_t i = 0; i < count && is_masked; i++) is_masked = out[i] == -INFINITY;
  double total = 0;
  for (int64_t first = 0; first < count; first += SUM_BLOCK)
    total +=
        sum_exponentials(count - first < SUM_BLOCK ? count - first : SUM_BLOCK, out + first, top, !logarithm);
  float amount = (float)(logarithm ? log(total) : total);
  if (logarithm)
    EACH_VECTOR(count, store(out, at, end, (load(out, at, end, 0) - top) - amount));
  else
    EACH_VECTOR(count, store(out, at, end, load(out, at, end, 0) / amount));
  return !is_masked;
}

// The mean of (x - centre), or of its square.
VECTOR_FUNCTION double moment(int64_t count, const float *x, double centre, bool squares) {
  enum { WIDTH = VECTOR_BYTES / sizeof(double), SUMS = 4, STEP = WIDTH * SUMS };
  doubles sums[SUMS] = {0};
  int64_t at = 0;
  for (; at + STEP <= count; at += STEP) _Pragma("GCC unroll 4") for (int64_t k = 0; k < SUMS; k++) {
      doubles term = __builtin_convertvector(*(const half_as_many *)(x + at + k * WIDTH), doubles) - centre;
      if (squares) term *= term;
      sums[k] += term;
    }
  doubles lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double total = 0;
  for (int lane = 0; lane < WIDTH; lane++) total += lanes[lane];
  for (; at < count; at++) total += squares ? (x[at] - centre) * (x[at] - centre) : x[at] - centre;
  return total / (double)count;
}

VECTOR_TARGET static void normalize(int64_t count, float *out, const float *x, bool centre, double epsilon) {
  enum { WIDTH = VECTOR_BYTES / sizeof(double) };
  double mean = centre ? moment(count, x, 0, false) : 0;
  double factor = 1 / sqrt(moment(count, x, mean, true) + epsilon);
  int64_t at = 0;
  for (; at + WIDTH <= count; at += WIDTH) {
    doubles wide = __builtin_convertvector(*(const half_as_many *)(x + at), doubles);
    *(half_as_many *)(out + at) = __builtin_convertvector((wide - mean) * factor, half_as_many);
  }
  for (; at < count; at++) out[at] = (float)((x[at] - mean) * factor);
}

#ifdef VECTOR_TABLE
const vector_kernels VECTOR_TABLE = {
    .floats = {[IR_CAST] = float_cast,
               [IR_NEG] = float_neg,
               [IR_ABS] = float_abs,
               [IR_ROUND] = float_round,
               [IR_EXP] = float_exp,
               [IR_TANH] = float_tanh,
               [IR_ERF] = float_erf,
               [IR_SIGMOID] = float_sigmoid,
               [IR_ADD] = float_add,
               [IR_SUB] = float_sub,
               [IR_MUL] = float_mul,
               [IR_DIV] = float_div,
               [IR_MIN] = float_min,
               [IR_MAX] = float_max,
               [IR_EQUAL] = float_equal,
               [IR_LESS] = float_less,
               [IR_LESS_EQUAL] = float_less_equal,
               [IR_SELECT] = select_lanes},
    .integers = {[IR_CAST] = integer_cast,
                 [IR_ADD] = integer_add,
                 [IR_SUB] = integer_sub,
                 [IR_MUL] = integer_mul,
                 [IR_MIN] = integer_min,
                 [IR_MAX] = integer_max,
                 [IR_SELECT] = select_lanes},
    .from_signed_bytes = from_signed_bytes,
    .from_unsigned_bytes = from_unsigned_bytes,
    .to_bytes = to_bytes,
    .softmax = softmax,
    .normalize = normalize,
    .packed = packed,
    .dot_rows = dot_rows,
    .mix_rows = mix_rows,
};
#endif

// The vector loops of products with few rows, which read their other factor where it lies.
#pragma once

#include "units/cpu/fast/vector_math.h"
#include "units/cpu/fast/vectors.h"

#define TILE_ROWS 8
#define UNROLLED _Pragma("GCC unroll 8")

// A code is masked where it lies in its half of a word, and its scale is made smaller to match. One row has a
// sum for each place, so that none waits for the last.
VECTOR_FUNCTION void packed_tile(const packed_group *w, int64_t lane, const float *x, float *out,
                                 int64_t stride, const int rows, const int bits) {
  const int per_half = 16 / bits;
  const uint32_t *codes = w->codes + lane;
  floats sums[TILE_ROWS] = {0};
  for (int64_t k = 0, block = 0; k < w->depth; block++) {
    floats scale = *(const floats *)(w->scales + block * PACKED_GROUP + lane), scales[4];
    floats offset = -*(const floats *)(w->zeros + block * w->zero_stride + lane) * scale;
    UNROLLED for (int i = 0; i < per_half; i++) scales[i] = scale * (1.0F / (float)(1 << i * bits));
    for (int64_t end = k + w->block; k < end; k += 32 / bits, codes += PACKED_GROUP) {
      UNROLLED for (int half = 0; half < 2; half++) {
        ints word = (ints)(*(const words *)codes >> 16 * half);
        UNROLLED for (int i = 0; i < per_half; i++) {
          floats weight =
              __builtin_convertvector(word & (((1 << bits) - 1) << i * bits), floats) * scales[i] + offset;
          UNROLLED for (int row = 0; row < rows; row++) sums[rows == 1 ? i : row] +=
              weight * x[row * w->depth + k + (int64_t)half * per_half + i];
        }
      }
    }
  }
  if (rows == 1) sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (int row = 0; row < rows; row++) {
    floats sum = sums[row];
    memcpy(out + row * stride + lane, &sum,
           (size_t)(w->columns - lane < LANES ? w->columns - lane : LANES) * sizeof(float));
  }
}

VECTOR_FUNCTION void packed_rows(const packed_group *w, int64_t rows, const float *x, float *out,
                                 int64_t stride, const int bits) {
  for (int64_t lane = 0; lane < w->columns; lane += LANES) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
      packed_tile(w, lane, x + row * w->depth, out + row * stride, stride, TILE_ROWS, bits);
    for (; row + 4 <= rows; row += 4)
      packed_tile(w, lane, x + row * w->depth, out + row * stride, stride, 4, bits);
    for (; row < rows; row++) packed_tile(w, lane, x + row * w->depth, out + row * stride, stride, 1, bits);
  }
}

VECTOR_TARGET static void packed(const packed_group *w, int64_t rows, const float *x, float *out,
                                 int64_t stride) {
  if (w->bits == 4)
    packed_rows(w, rows, x, out, stride, 4);
  else
    packed_rows(w, rows, x, out, stride, 8);
}

VECTOR_TARGET static void dot_rows(int64_t count, float *out, const float *x, const float *rows,
                                   int64_t stride, int64_t depth) {
  for (int64_t row = 0; row < count; row++, rows += stride) {
    floats sums = {0};
    int64_t at = 0;
    for (; at + LANES <= depth; at += LANES) sums += *(const floats *)(x + at) * *(const floats *)(rows + at);
    float sum = 0;
    UNROLLED for (int lane = 0; lane < LANES / 2; lane++) sum += sums[lane] + sums[lane + LANES / 2];
    for (; at < depth; at++) sum += x[at] * rows[at];
    out[row] = sum;
  }
}

VECTOR_TARGET static void mix_rows(int64_t count, float *out, const float *weights, const float *rows,
                                   int64_t stride, int64_t width) {
  enum { STRIP = 4 };
  int64_t at = 0;
  for (; at + STRIP * LANES <= width; at += STRIP * LANES) {
    floats sums[STRIP] = {0};
    for (int64_t row = 0; row < count; row++) {
      UNROLLED for (int i = 0; i < STRIP; i++) sums[i] +=
          *(const floats *)(rows + row * stride + at + i * LANES) * weights[row];
    }
    memcpy(out + at, sums, sizeof sums);
  }
  for (int64_t rest = at; rest < width; rest++) out[rest] = 0;
  for (int64_t row = 0; row < count && at < width; row++)
    for (int64_t rest = at; rest < width; rest++) out[rest] += rows[row * stride + rest] * weights[row];
}

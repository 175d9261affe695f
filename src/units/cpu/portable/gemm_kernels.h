// The innermost loops of a matrix product, for each type in which products are computed.
#pragma once

#include <tenon/types.h>

// A tile of the result fills twelve of AVX2's sixteen registers.
#define TILE_ROWS 6
#define TILE_ROW_BYTES 64

typedef struct gemm_kernels {
  // c[r][i] += sum over k of a_rows[r][k] * panel[k][i], where the rows of `panel` are TILE_ROW_BYTES long.
  void (*tile)(int64_t depth, const void *const *a_rows, const void *panel, void *c, int64_t c_pitch);
  // c[i] += sum over k of a[k] * b[offsets[k] + i * step].
  void (*row)(int64_t depth, const void *a, const void *b, const int64_t *offsets, int64_t step, void *c,
              int64_t count);
} gemm_kernels;

// For fp32, fp64, and integers of 32 or 64 bits.
const gemm_kernels *gemm_kernels_for(tn_type type);

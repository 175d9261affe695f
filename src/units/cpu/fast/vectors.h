// Loops over arrays of 32-bit lanes, in the widest vectors that the processor has.
#pragma once

#include "ir/scalar.h"

// `out` may be one of the operands. Operands past the arity go unread. A bool is a lane of 0 or 1.
typedef void lane_loop(int64_t count, void *out, const void *x, const void *y, const void *z);

#define PACKED_GROUP 8

// Up to that many columns of packed weights. Each array has their words side by side.
typedef struct packed_group {
  const uint32_t *codes;
  const float *scales, *zeros; // for each block
  int64_t zero_stride, depth, block, columns;
  int bits; // 4 or 8
} packed_group;

typedef struct vector_kernels {
  // NULL where there is no vector form. The casts go to the other of fp32 and int32.
  lane_loop *floats[IR_SCALAR_COUNT], *integers[IR_SCALAR_COUNT];
  // Between lanes and elements of one byte. Narrowing wraps.
  lane_loop *from_signed_bytes, *from_unsigned_bytes, *to_bytes;

  // out = softmax(x * scale + bias), or its logarithm. `bias` may be NULL. Returns false, and leaves NaNs, if
  // every score is -infinity.
  bool (*softmax)(int64_t count, float *out, const float *x, float scale, const float *bias, bool logarithm);
  void (*normalize)(int64_t count, float *out, const float *x, bool centre, double epsilon);

  // `x` is dense, and the rows of `out` are `stride` apart.
  void (*packed)(const packed_group *weights, int64_t rows, const float *x, float *out, int64_t stride);
  // Over `count` dense rows that are `stride` apart: each one's product with x, and their sum by weights.
  void (*dot_rows)(int64_t count, float *out, const float *x, const float *rows, int64_t stride,
                   int64_t depth);
  void (*mix_rows)(int64_t count, float *out, const float *weights, const float *rows, int64_t stride,
                   int64_t width);
} vector_kernels;

extern const vector_kernels narrow_vectors, wide_vectors;

const vector_kernels *vector_kernels_get(void);

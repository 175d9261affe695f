// Loops over arrays of 32-bit lanes, in the widest vectors that the processor has.
#pragma once

#include "ir/scalar.h"

// `out` may be one of the operands. Operands past the arity go unread. A bool is a lane of 0 or 1.
typedef void lane_loop(int64_t count, void *out, const void *x, const void *y, const void *z);

typedef struct vector_kernels {
  // NULL where there is no vector form. The casts go to the other of fp32 and int32.
  lane_loop *floats[IR_SCALAR_COUNT], *integers[IR_SCALAR_COUNT];
  // Between lanes and elements of one byte. Narrowing wraps.
  lane_loop *from_signed_bytes, *from_unsigned_bytes, *to_bytes;

  // out = softmax(x * scale + bias), or its logarithm. `bias` may be NULL. Returns false, and leaves NaNs, if
  // every score is -infinity.
  bool (*softmax)(int64_t count, float *out, const float *x, float scale, const float *bias, bool logarithm);
  void (*normalize)(int64_t count, float *out, const float *x, bool centre, double epsilon);
} vector_kernels;

extern const vector_kernels narrow_vectors, wide_vectors;

const vector_kernels *vector_kernels_get(void);

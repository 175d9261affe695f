// The vector loops for any processor.
#include "base/simd.h"

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define VECTOR_TABLE narrow_vectors
#include "units/cpu/fast/vector_loops.h"

const vector_kernels *vector_kernels_get(void) { return simd_is_wide() ? &wide_vectors : &narrow_vectors; }

// The vector loops for processors with AVX2.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=fast")
#endif

#include "base/simd.h"

#define VECTOR_BYTES (SIMD_X86 ? 32 : 16)
#define VECTOR_TARGET WIDE_TARGET
#define VECTOR_TABLE wide_vectors
#include "units/cpu/fast/vector_loops.h"

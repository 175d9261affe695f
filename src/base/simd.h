// Second versions of hot loops, for processors with wider vectors than the build assumes.
#pragma once

#include <stdbool.h>

#if defined(__x86_64__) && defined(__GNUC__)
#define SIMD_X86 1
#define WIDE_TARGET __attribute__((target("avx2,fma,f16c")))
#else
#define SIMD_X86 0
#define WIDE_TARGET
#endif

// For a body that is compiled into both versions.
#define ALWAYS_INLINE static inline __attribute__((always_inline))

// Whether a WIDE_TARGET function may be called.
bool simd_is_wide(void);

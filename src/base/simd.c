#include "base/simd.h"

#if SIMD_X86
#include <cpuid.h>
#include <stdatomic.h>

static bool ask_processor(void) {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool simd_is_wide(void) {
  enum { UNKNOWN, NARROW, WIDE };
  static atomic_int answer; // asking is slow in a virtual machine
  if (answer == UNKNOWN) answer = ask_processor() ? WIDE : NARROW;
  return answer == WIDE;
}
#else
bool simd_is_wide(void) { return false; }
#endif

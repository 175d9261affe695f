// What compilers and systems spell differently.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <strings.h> // strcasecmp

#if defined(_WIN32)
#define SYSTEM_NAME "Windows"
#elif defined(__linux__)
#define SYSTEM_NAME "Linux"
#else
#define SYSTEM_NAME "other"
#endif

#if defined(_WIN32)
#define PATH_SEPARATORS "/\\:"
#define HAS_DRIVES true
#else
#define PATH_SEPARATORS "/"
#define HAS_DRIVES false
#endif

static inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
// The place of the lowest that is set, of which there must be one.
static inline int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }
// For integers of any types.
#define MULTIPLY_OVERFLOWS(a, b, product) __builtin_mul_overflow(a, b, product)

#if defined(__MINGW32__)
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(gnu_printf, format_at, arguments_at)))
#elif defined(__GNUC__)
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#else
#define PRINTF_LIKE(format_at, arguments_at)
#endif

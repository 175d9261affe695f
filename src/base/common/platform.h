// What compilers and systems spell differently.
#pragma once

#if defined(_WIN32)
#define SYSTEM_NAME "Windows"
#elif defined(__linux__)
#define SYSTEM_NAME "Linux"
#else
#define SYSTEM_NAME "other"
#endif

#if defined(__MINGW32__)
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(gnu_printf, format_at, arguments_at)))
#elif defined(__GNUC__)
#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))
#else
#define PRINTF_LIKE(format_at, arguments_at)
#endif

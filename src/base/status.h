// Failures: a status for the program, and this thread's message for a person.
#pragma once

#include "base/common/platform.h"

#include <tenon/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TRY(call)                               \
  do {                                          \
    tn_status try_status = (call);              \
    if (try_status != TN_OK) return try_status; \
  } while (0)

// Sets the message and returns `status`.
tn_status fail(tn_status status, const char *format, ...) PRINTF_LIKE(2, 3);
// Puts "<context>: " before the message and returns `status`. TN_OK passes through untouched.
tn_status fail_context(tn_status status, const char *format, ...) PRINTF_LIKE(2, 3);

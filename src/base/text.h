// Text that grows in an arena.
#pragma once

#include "base/arena.h"

// Start one as `(text){.memory = arena}`.
typedef struct text {
  arena *memory;
  char *chars;
  size_t length, capacity;
} text;

void text_add(text *out, const char *string);
void text_format(text *out, const char *format, ...) PRINTF_LIKE(2, 3);
// Never NULL. Valid until the text next grows.
const char *text_string(const text *in);

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The old characters stay valid, so a text may be added to itself.
static char *reserve(text *out, size_t more) {
  size_t needed = out->length + more + 1;
  if (needed > out->capacity) {
    size_t capacity = needed < 32 ? 64 : needed * 2;
    char *chars = arena_alloc(out->memory, capacity, 1);
    if (out->length) memcpy(chars, out->chars, out->length);
    out->chars = chars;
    out->capacity = capacity;
  }
  return out->chars + out->length;
}

void text_add(text *out, const char *string) {
  size_t length = strlen(string);
  memmove(reserve(out, length), string, length + 1);
  out->length += length;
}

void text_format(text *out, const char *format, ...) {
  // Formatting apart lets an argument point into the text.
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (length >= 0 && (size_t)length < sizeof line) {
    text_add(out, line);
    return;
  }
  size_t bytes = length < 0 ? SIZE_MAX : (size_t)length + 1;
  char *longer = arena_alloc(out->memory, bytes, 1);
  va_start(arguments, format);
  (void)vsnprintf(longer, bytes, format, arguments);
  va_end(arguments);
  text_add(out, longer);
}

const char *text_string(const text *in) { return in->length ? in->chars : ""; }

// Writes JSON.
#pragma once

#include "support/support.h"

// Start one as `(json){.stream = stream}`. `key` is NULL for the outermost value and for an item of a list.
typedef struct json {
  FILE *stream;
  int depth;
  bool after_value;
} json;

// One that writes all on one line, and leaves the line open.
json json_line(FILE *stream);

void json_object(json *out, const char *key);
void json_object_end(json *out);
void json_list(json *out, const char *key);
void json_list_end(json *out);

// NULL becomes null, and a byte that is not UTF-8 becomes U+FFFD.
void json_string(json *out, const char *key, const char *value);
// NaN and the infinities become null.
void json_number(json *out, const char *key, double value);
void json_integer(json *out, const char *key, int64_t value);
void json_bool(json *out, const char *key, bool value);
void json_strings(json *out, const char *key, const char *const *values, size_t count);
void json_shape(json *out, const char *key, const tn_shape *shape);
void json_units(json *out, const char *key, tn_units units);

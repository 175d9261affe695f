// Builds and prints reports, as jansson's values. Each function takes over the values that it is given.
#pragma once

#include "support/support.h"

#include <jansson.h>

typedef struct report_member {
  const char *key;
  json_t *value;
} report_member;

// These take pairs of a key and a value, as in OBJECT({"bytes", json_size(4)}), and return the object.
#define OBJECT(...) WITH(json_object(), __VA_ARGS__)
#define WITH(object, ...) json_with(object, (report_member[]){__VA_ARGS__, {0}})
json_t *json_with(json_t *object, const report_member *members);
void json_push(json_t *list, json_t *item);

// NULL becomes null, and a byte that is not UTF-8 becomes U+FFFD.
json_t *json_text(const char *value);
json_t *json_texts(const char *const *values, size_t count);
// NaN and the infinities become null.
json_t *json_figure(double value);
// A negative time is one that was not measured, and becomes null.
json_t *json_time(double value);
json_t *json_size(uint64_t value);
json_t *json_shape(const tn_shape *shape);
json_t *json_units(tn_units units);

// In a script element, no name from a model may end the element.
typedef enum json_layout { JSON_INDENTED, JSON_ONE_LINE, JSON_IN_SCRIPT } json_layout;
void json_print(FILE *stream, json_t *report, json_layout layout);

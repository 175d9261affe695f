// A dense, row-major tensor in host memory.
#pragma once

#include "support/support.h"

#include <tenon/run.h>

typedef struct array {
  tn_type type;
  tn_shape shape;
  void *data;
} array;

// False if a dimension is negative or the size overflows, or would but for a dimension of 0.
bool shape_bytes(const tn_shape *shape, size_t element_bytes, size_t *bytes);
bool same_shape(const tn_shape *a, const tn_shape *b);
// With a first axis of 1. The rank must leave room for it.
tn_shape as_one_item(const tn_shape *shape);
bool is_float(tn_type type);

// Zeroed.
array array_create(tn_type type, const tn_shape *shape);
// Floats between 0 and 1, and bytes from 1 to 127. Wider integers are 1, which suits an index, a mask or a
// size.
array array_random(tn_type type, const tn_shape *shape, uint64_t seed);
array array_copy(const tn_host_tensor *tensor);
// For reading only, and not to be freed.
array array_view(const tn_host_tensor *tensor);
void array_free(array *values);
// Frees each, and then the list.
void arrays_free(array *list, size_t count);
size_t array_count(const array *values);
size_t array_bytes(const array *values);

double array_get(const array *values, size_t index);
// Rounds to nearest in a float type. For any other, the value must be whole and in range.
void array_set(array *values, size_t index, double value);
// An integer is spelled exactly.
const char *array_text(const array *values, size_t index);

// Quits, naming `subject`, if a number would change. One may round to a float type, but not overflow.
void array_convert(array *values, tn_type type, const char *subject);
// Converts only if no number changes at all. Returns the place of the first that would, or else the count.
size_t array_convert_exactly(array *values, tn_type type);

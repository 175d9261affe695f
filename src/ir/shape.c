#include "ir/shape.h"

#include "base/number.h"

#include <inttypes.h>
#include <stdio.h>

int64_t shape_elements(const tn_shape *shape) { return shape_span(shape, 0, shape->rank); }

int64_t shape_span(const tn_shape *shape, int first, int end) {
  int64_t product = 1;
  for (int axis = first; axis < end; axis++) product *= shape->dims[axis];
  return product;
}

uint64_t shape_widest_span(const tn_shape *shape) {
  uint64_t span = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    span = saturating_mul(span, (uint64_t)max_i64(shape->dims[axis], 1));
  return span;
}

void shape_strides(const tn_shape *shape, int64_t strides[TN_MAX_RANK]) {
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= shape->dims[axis];
  }
}

bool shape_equal(const tn_shape *a, const tn_shape *b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->dims[axis] != b->dims[axis]) return false;
  return true;
}

shape_text shape_describe(const tn_shape *shape) {
  shape_text result = {"["};
  size_t length = 1;
  for (int axis = 0; axis < shape->rank && axis < TN_MAX_RANK; axis++)
    length += (size_t)snprintf(result.chars + length, sizeof result.chars - length, "%s%" PRId64,
                               axis ? ", " : "", shape->dims[axis]);
  result.chars[length] = ']';
  return result;
}

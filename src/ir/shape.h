// Arithmetic on shapes.
#pragma once

#include <tenon/types.h>

#define SHAPE(...) (&(tn_shape){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE (&(tn_shape){0})

// The builder has checked that a node's shape can't overflow these.
int64_t shape_elements(const tn_shape *shape);
// The product of the dimensions in [first, end).
int64_t shape_span(const tn_shape *shape, int first, int end);
// For any shape, checked or not: the most that a span of its axes could be. An empty or open axis counts
// as 1.
uint64_t shape_widest_span(const tn_shape *shape);
// Row-major, in elements.
void shape_strides(const tn_shape *shape, int64_t strides[TN_MAX_RANK]);
bool shape_equal(const tn_shape *a, const tn_shape *b);

// "[1, 3, 224, 224]", for messages: pass `shape_describe(shape).chars`.
typedef struct shape_text {
  char chars[TN_MAX_RANK * 22 + 3];
} shape_text;
shape_text shape_describe(const tn_shape *shape);

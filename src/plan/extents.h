// How much of each value a plan for a range of sizes must compute: see ir/ranges/family.h. An extent is a
// length that follows from the numbers of a size's table. Extent 0 stands for a whole axis.
#pragma once

#include "ir/graph.h"

typedef enum extent_kind {
  EXTENT_NUMBER, // the table's number `a`
  EXTENT_SCALED, // (extent `a` * factor + offset) / divisor, rounded up, and kept within [1, limit]
  EXTENT_LARGER, // of the extents `a` and `b`
} extent_kind;

typedef struct plan_extent {
  extent_kind kind;
  uint32_t a, b; // extents come before those that use them
  int64_t factor, offset, divisor, limit;
  int64_t most, multiple; // its largest value, and what divides every one
} plan_extent;

typedef struct plan_extents {
  ARRAY(plan_extent) all;
  ir_extents *needed; // for each value; of a binding, that is its real shape
  uint32_t *of_number;
} plan_extents;

// `values` has those of the earlier extents.
int64_t plan_extent_value(const plan_extent *extent, const int32_t *numbers, const int32_t *values);

// Finds the loads or stores that can be one wide access.
#pragma once

#include "units/vulkan/kernels/shader.h"

// An element's place in raw words.
typedef struct access {
  expr *words; // an EXPR_WORDS; its guard holds wherever the guard of any of its elements does
  int lane;    // -1 for a channel of a texel that only a run can tell
} access;

typedef struct access_plan {
  hash_table by_load;
  ARRAY(expr *) words; // each wide or single access
} access_plan;

// Groups every EXPR_LOAD below the roots.
access_plan access_group_loads(shader *s, expr *const *roots, int count);
// Groups stores, given as the loads that would read them back. A group has no gaps.
access_plan access_group_stores(shader *s, expr *const *stores, int count);
const access *access_of(const access_plan *accesses, const expr *load);

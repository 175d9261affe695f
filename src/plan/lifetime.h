// When the tensors in the heap hold their values. Time is counted in intervals, which barriers separate:
// the steps of one interval may run in any order, or all at once.
#pragma once

#include "plan/plan.h"

typedef struct plan_lifetime {
  plan_tensor *tensor;
  uint32_t first,
      last; // the intervals in which it is written, and last read; a loop that reads it lasts them all
} plan_lifetime;

typedef struct plan_lifetimes {
  plan_lifetime *items; // of each home in the heap, in the order in which they start
  size_t count;
  uint32_t intervals;
  plan_lifetime **by_last; // the same items, in the order in which they end
} plan_lifetimes;

plan_lifetimes plan_find_lifetimes(const plan *p, arena *memory);

// What a tensor takes of the heap.
static inline uint64_t plan_heap_span(const plan_tensor *tensor) {
  return (tensor->bytes + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
}

// The most that the tensors of one interval take together: no heap can be smaller.
uint64_t plan_largest_live_set(const plan_lifetimes *lives);

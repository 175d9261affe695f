#include "runtime/objects/overlap.h"

#include <stdlib.h>

static int compare_ranges(const void *a, const void *b) {
  const bound_range *x = a, *y = b;
  if (x->address != y->address) return x->address < y->address ? -1 : 1;
  return (x->binding > y->binding) - (x->binding < y->binding);
}

static uint64_t end_of(const bound_range *range) { return range->address + range->bytes; }

// Until two clash, only ranges that are read can meet. So the one that reaches furthest stands for them all.
bool find_overlap(bound_range *ranges, size_t count, size_t bindings[2]) {
  qsort(ranges, count, sizeof *ranges, compare_ranges);
  const bound_range *furthest = NULL;
  for (const bound_range *next = ranges; next < ranges + count; next++) {
    if (!next->bytes) continue;
    if (furthest && next->address < end_of(furthest) && (next->is_written || furthest->is_written)) {
      bool is_lower = next->binding < furthest->binding;
      bindings[!is_lower] = next->binding;
      bindings[is_lower] = furthest->binding;
      return true;
    }
    if (!furthest || end_of(next) > end_of(furthest)) furthest = next;
  }
  return false;
}

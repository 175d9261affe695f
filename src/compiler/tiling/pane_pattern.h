// Tables that repeat along an axis, but for their ends: the weights and indices of a resize, or the counts of
// a padded average.
#pragma once

#include "ir/graph.h"

typedef struct pane_pattern {
  int64_t period; // 0 if there is none
  int64_t head, tail;
} pane_pattern;

// Both need an arena guard.
pane_pattern pattern_of_value(ir_graph *g, ir_value v, int axis);
// Here it is the steps from one index to the next that repeat.
pane_pattern pattern_of_indices(arena *memory, const int64_t *indices, int64_t count);

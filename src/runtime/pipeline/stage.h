// Cuts a lowered graph down to one stage of a run: it takes what earlier stages have computed, and keeps what
// later ones need.
#pragma once

#include "ir/graph.h"

typedef ARRAY(size_t) kept_places;

// The values that a stage leaves for the next are a list: those that it passes on, and then its own outputs
// after the question.
typedef struct stage_links {
  kept_places taken;     // in the list before: its inputs after the model's
  kept_places passed_on; // likewise, in rising order
  ARRAY(hash128) keys;   // of the list that it leaves
  hash128 key;           // of those keys
  const bool *is_unread; // for each input; NULL if the run has only this stage
} stage_links;

// `kept` has the keys of the list before. The graph's only output is its question, if it is partial.
// `types` has a bit for each type that may be kept. Needs an arena guard.
stage_links stage_cut(ir_graph *g, const hash128 *kept, size_t kept_count, uint32_t types);

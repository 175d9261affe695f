// What lies behind tn_tiling.
#pragma once

#include "compiler/tiling/panes.h"
#include "runtime/pipeline/pipeline.h"

#include <tenon/tiling.h>

// The windows along one axis.
typedef struct pane_row {
  int64_t pixels, alignment, smallest;
  int64_t window, step, count;
} pane_row;

typedef struct cut_binding {
  tn_shape whole;
  tn_type type;
  pane_reach reaches[MOST_CUTS];
} cut_binding;

struct tn_tiling {
  object base;
  tn_graph *graph;
  arena memory;
  tn_tiling_info info;
  pane_row rows[MOST_CUTS];
  int row_count;
  cut_binding *bindings; // the inputs, then the outputs
  size_t input_count, binding_count;
};

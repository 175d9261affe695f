// The steps of a specialisation in one form, whichever units run them, and their times.
#pragma once

#include "runtime/execute/runner.h"

#include <tenon/explain.h>

typedef struct listed_step {
  tn_step shown;
  uint32_t *layers;      // the indices of those that it names
  uint32_t anchor_layer; // UINT32_MAX if it has no anchor
} listed_step;

// Start one as `(step_list){.memory = arena}`.
typedef struct step_list {
  arena *memory;
  bool shows_all_copies; // else only those of a plan that is split
  bool counts_registers;
  ARRAY(listed_step) steps;
  hash_table weights;  // of the stages so far, by key
  tn_plan_info totals; // its times are 0 until `has_gpu_ms` and `has_encode_us`
  bool has_gpu_ms, has_encode_us;
} step_list;

// The runner has just run the specialisation with this pass.
typedef struct step_timing {
  tn_pipeline *pipeline;
  runner *runner;
  const host_pass *pass;
  uint32_t warmup_runs, timed_runs;
  bool time_steps;
} step_timing;

// `timing` may be NULL. Needs an arena guard.
tn_status steps_add(step_list *list, specialisation *s, const step_timing *timing);

typedef struct layer_place {
  tn_unit unit; // 0 if no step names it
  size_t step;  // the one that has its anchor, or else the last
  double ms;    // its share of all its steps; negative if they were not timed
} layer_place;

// For each of the placement's layers, among the steps from `first` on.
layer_place *steps_find_layers(const step_list *list, size_t first, const struct placement *p, arena *memory);

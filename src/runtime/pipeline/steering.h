// What the caller asks of placement.
#pragma once

#include "ir/graph.h"

#include <tenon/pipeline.h>

// The cpu, gpu, matrix and npu units, by the place of their bit.
enum { AT_CPU, AT_GPU, AT_MATRIX, AT_NPU, UNIT_COUNT };

static inline int unit_index(tn_unit unit) { return lowest_bit(unit); }
static inline tn_unit unit_at(int index) { return (tn_unit)(1U << index); }

typedef struct steering {
  tn_units allowed, present;
  tn_placement mode;
  tn_data_home home;
  double budget_ms;
  tn_pin *pins;
  size_t pin_count;
  tn_plugin *plugin;
  bool matrix_is_slow; // so it gets only what is pinned to it
  // What this machine has measured over what the cost model gave, for each unit; 0 until it is read.
  double calibration[UNIT_COUNT];
} steering;

// Fills in the pipeline's steering, and its target's units. Needs an arena guard.
tn_status steering_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc);
// Sets the pin of each layer that has one. Fails for a pin that matches none of the live layers.
tn_status steering_match_pins(const steering *asked, const ir_graph *g, const bool *is_live,
                              const tn_pin **pins);
// "cpu,gpu".
const char *units_name(tn_units units, arena *memory);

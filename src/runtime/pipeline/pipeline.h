// The profiles and the cache of specialisations behind tn_pipeline.
#pragma once

#include "compiler/compile.h"
#include "runtime/objects/plugin.h"
#include "runtime/pipeline/batch_check.h"
#include "runtime/pipeline/fault.h"
#include "runtime/pipeline/specialisation.h"
#include "runtime/pipeline/steering.h"
#include "runtime/pipeline/widenings.h"

// Makes a specialisation. The caller holds the pipeline's compile lock, or has the only handle. `ahead` is as
// in compile_job.
typedef tn_status specialiser(tn_pipeline *pipeline, const specialisation_request *request,
                              const tn_compile_desc *ahead, specialisation **result);

struct tn_pipeline {
  object base;
  tn_graph *graph;
  weight_store *store;
  arena memory;
  onnx_request lowering;
  compile_options options;
  vulkan_caps caps;  // the device's, unless it `is_described`
  bool is_described; // by a package: its plans follow from the options and those caps, and nothing else
  bool just_in_time, tune;
  bool runs_samples; // for another pipeline's compile
  int64_t loop_bound;
  steering steering;
  struct size_ranges *ranges; // NULL if it has none
  specialiser *specialise;    // placement's, which lies above this layer because it runs what it compares

  tn_pipeline_info info;
  tn_binding *bindings;
  // A repair changes these.
  _Atomic(specialisation *) *profiles;
  _Atomic(uint64_t) heap_bytes;
  atomic_uint repairs;
  widenings widenings;

  mutex *compile_lock; // guards these three, and lets one shape compile at a time
  size_history history;
  fault_codes faults;
  hash_table constant_magnitudes;

  mutex *cache_lock; // guards the rest, and is never held for long
  specialisation **cache;
  size_t cache_count, cache_capacity;
  uint64_t clock;
  struct runner *idle_runners;
  batch_verdicts batch_verdicts;
};

static inline bool pipeline_takes_one_shape(const tn_pipeline *pipeline) {
  return !pipeline->just_in_time && !pipeline->ranges && pipeline->info.profile_count == 1 &&
         !pipeline->info.needs_host;
}

// The unit that stands for one side's units, and what it is told of a graph.
const unit_calls *unit_of_side(tn_units side);
unit_view pipeline_view(const tn_pipeline *pipeline, tn_units side, const ir_graph *g);

// Finds a specialisation, or compiles it if the pipeline may. The caller gets a reference.
tn_status pipeline_specialise(tn_pipeline *pipeline, const specialisation_request *request,
                              specialisation **result);
// The same for a profile, with all that the pipeline has learnt since it was compiled. Needs an arena guard.
tn_status pipeline_renew_profile(tn_pipeline *pipeline, size_t index, arena *scratch,
                                 specialisation **result);
void pipeline_clear_cache(tn_pipeline *pipeline);

// Visits each program of each profile that runs on the Vulkan device.
void pipeline_visit_programs(const tn_pipeline *pipeline,
                             void (*visit)(void *context, const vulkan_program *program), void *context);

// Fails, naming the layer, unless `code` is 0.
tn_status pipeline_report_fault(tn_pipeline *pipeline, uint32_t code);

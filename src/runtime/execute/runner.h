// Runs a specialisation from host memory to host memory, keeping the memory and the recorded commands for the
// next time. A pipeline has a runner for each thread that has run it at once.
#pragma once

#include "runtime/pipeline/pipeline.h"

typedef struct runner runner;

typedef struct host_pass {
  const void *const *inputs;
  void *const *outputs;
  uint32_t seed;
  uint64_t timeout_ns;
  void *heap;    // in host memory, for a plan that is not on the device; NULL means the runner's own
  bool is_trial; // part of a compile, whose lock may be held
  tn_waiting_fn while_waiting;
  void *user;
  double *step_seconds; // as in unit_arguments
} host_pass;

tn_status runner_take(tn_pipeline *pipeline, runner **result);
void runner_return(tn_pipeline *pipeline, runner *r); // takes NULL
void runners_clear(tn_pipeline *pipeline);

// After a failure the runner can only be returned.
tn_status runner_run(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass);
// The same on one of the pipeline's idle runners. Needs no arena guard.
tn_status runner_run_once(tn_pipeline *pipeline, specialisation *s, const host_pass *pass);
// Of its last run on the device, whose inputs are still in place.
const vulkan_pass *runner_last_pass(const runner *r);
// The heap that a pass on the host has used.
void *runner_host_heap(const runner *r, const host_pass *pass);
// The one for a segment of a split plan. It belongs to `r`.
tn_status runner_of_segment(runner *r, size_t index, runner **result);

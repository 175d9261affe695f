// Runs a specialisation from host memory to host memory, keeping the memory and the recorded commands for the
// next time. A pipeline has a runner for each thread that has run it at once.
#pragma once

#include "runtime/execute/kept.h"
#include "runtime/execute/round_trip.h"

typedef struct runner runner;

tn_status runner_take(tn_pipeline *pipeline, runner **result);
void runner_return(tn_pipeline *pipeline, runner *r); // takes NULL
void runners_clear(tn_pipeline *pipeline);

tn_status runner_run(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass);
// The same on one of the pipeline's idle runners. Needs no arena guard.
tn_status runner_run_once(tn_pipeline *pipeline, specialisation *s, const host_pass *pass);
// Its memory for a run in stages, with nothing lent. That holds until a pass fails.
tn_status runner_kept_memory(runner *r, kept_memory **kept);
// Of its last run on the device, whose inputs are still in place.
const vulkan_pass *runner_last_pass(const runner *r);
// For a segment of a split plan: its runner, which belongs to `r`, and its pass within the whole's. The
// inputs of that stay in place until the next run.
tn_status runner_enter_segment(runner *r, const specialisation *s, size_t index, const host_pass *whole,
                               runner **own, host_pass *pass);

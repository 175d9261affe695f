// tn_run, for callers that want to see each of its stages.
#pragma once

#include "runtime/execute/runner.h"

#include <tenon/run.h>

struct tn_result {
  object base;
  arena memory;
  tn_host_tensor *tensors;
  size_t count;
  tn_units units;
  bool sizes_came_from_data;
};

// One with no tensors. NULL, with the message set, when memory runs out.
tn_result *result_create(void);
// The data of each of its tensors, for a pass to write. Needs an arena guard.
void **result_rooms(const tn_result *result, arena *memory);

// The two halves of a run's checks, for callers that run it their own way. Both need an arena guard.
// Gives each input's data and shape, in the model's order.
tn_status run_read_inputs(const tn_pipeline *pipeline, const tn_run_desc *desc, arena *scratch,
                          const void ***data, tn_shape **shapes);
// Checks the room for the outputs, and fills in an empty result's tensors, allocating those without room.
tn_status run_prepare_result(const specialisation *s, const tn_run_desc *desc, const void *const *inputs,
                             tn_result *result);

// Called after each plan has run, under an arena guard; and with NULLs when a repair starts the run again.
typedef tn_status (*stage_observer)(void *context, specialisation *s, runner *r, const host_pass *pass);

// `observe` and `result` may be NULL.
tn_status run_observed(tn_pipeline *pipeline, const tn_run_desc *desc, stage_observer observe, void *context,
                       tn_result **result);
// As tn_run, but it compiles a shape that no profile has, even if the pipeline is not just in time.
tn_status run_in_any_shape(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);

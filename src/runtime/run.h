// tn_run, for callers that want to see each of its stages.
#pragma once

#include "runtime/specialisation.h"

#include <tenon/run.h>

struct tn_result {
  object base;
  arena memory;
  tn_host_tensor *tensors;
  size_t count;
  tn_units units;
};

// One with no tensors. NULL, with the message set, when memory runs out.
tn_result *result_create(void);

// Called after each plan has run. `pass` is NULL on the cpu unit. It is under an arena guard.
typedef tn_status (*stage_observer)(void *context, const specialisation *s, const vulkan_pass *pass);

// `observe` and `result` may be NULL.
tn_status run_observed(tn_pipeline *pipeline, const tn_run_desc *desc, stage_observer observe, void *context,
                       tn_result **result);

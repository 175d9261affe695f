// tn_run, for callers that want to see each of its stages.
#pragma once

#include "runtime/specialisation.h"

#include <tenon/run.h>

// Called after each plan has run. `pass` is NULL on the cpu unit. It is under an arena guard.
typedef tn_status (*stage_observer)(void *context, const specialisation *s, const vulkan_pass *pass);

// `observe` and `result` may be NULL.
tn_status run_observed(tn_pipeline *pipeline, const tn_run_desc *desc, stage_observer observe, void *context,
                       tn_result **result);

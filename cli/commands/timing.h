// Times a pipeline once the device is warm.
#pragma once

#include "support/support.h"

#include <tenon/tenon.h>

// With `runs` 0, these time as many as fit in half a second.

// The report of a timed run. The caller releases it.
tn_plan *time_on_device(tn_pipeline *pipeline, const tn_run_desc *run, int64_t runs, bool time_steps);
// The median time from host memory to host memory. `first` is the result of an earlier run.
double time_on_host(tn_pipeline *pipeline, const tn_run_desc *run, const tn_result *first, int64_t runs);

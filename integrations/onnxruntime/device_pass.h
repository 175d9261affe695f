// A pass on values that are in the device's memory.
#pragma once

#include "task.h"

#include <tenon/queue.h>

typedef struct device_pass {
  tn_device *device;
  tn_pipeline *pipeline;
  const tn_run_desc *run;
  tn_arguments *arguments; // the caller releases it
} device_pass;

// Binds the inputs. False after a failure, or if only tn_run can compute them, as where a size depends on
// data.
bool device_pass_prepare(task *t, device_pass *pass);
// Returns when the outputs are in their rooms. With `spares_rooms`, those are written only after the pass, so
// they may overlap its inputs. `heap` is made or grown as needed. If the result is not TN_OK and the task has
// not failed, tn_run can tell more or do better.
tn_status device_pass_run(task *t, const device_pass *pass, const tn_host_buffer *rooms, size_t count,
                          bool spares_rooms, tn_heap **heap);

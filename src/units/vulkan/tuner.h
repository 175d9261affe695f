// Chooses among the ways to run each step, by timing them.
#pragma once

#include "base/jobs.h"
#include "units/vulkan/program.h"

// Sets `variants` to the fastest on this device, for each step that has a choice. Winners are kept in the
// disk cache. TENON_TUNE_LOG names a file that gains a line for each candidate: variant, kernel,
// microseconds.
tn_status vulkan_tune(vulkan_device *device, const plan *p, thread_pool *threads, progress *meter,
                      int *variants);

// For tests: gives each step the variant `number`, modulo how many it has unless it is negative.
tn_status vulkan_force_variant(vulkan_device *device, const plan *p, int number, int *variants);

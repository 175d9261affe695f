// Chooses among the ways to run each step, by timing them.
#pragma once

#include "base/jobs.h"
#include "units/vulkan/program.h"

// Sets `variants` to the fastest on this device, for each step that has a choice. Winners are kept in the
// disk cache. TENON_TUNE_LOG names a file that gains a line for each candidate: variant, kernel,
// microseconds.
tn_status vulkan_tune(const unit_job *job, int *variants);

// For tests and bench/tiles.py: gives each step the variant `number`, modulo how many it has unless it is
// negative. The log gains a line for each step with a ranked tile: variant, kernel, and the kernel's
// `demand`.
tn_status vulkan_force_variant(const unit_job *job, int number, int *variants);

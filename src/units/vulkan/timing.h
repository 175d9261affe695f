// Timing a program by the device's timestamps.
#pragma once

#include "units/vulkan/program.h"

typedef struct vulkan_timing {
  uint32_t warmup_runs, timed_runs; // at least one is timed
  // Medians. Those of the device are 0 if it has no timestamps.
  double gpu_ms, encode_us;
  double *step_ms; // for each of the plan's steps; NULL means that steps are not timed
} vulkan_timing;

// Runs the pass again and again on Tenon's queue, and waits for each run.
tn_status vulkan_program_time(const vulkan_program *program, const vulkan_pass *pass, vulkan_timing *timing);

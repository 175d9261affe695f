// A loop whose state fits one workgroup, as one shader that makes many trips.
#pragma once

#include "units/vulkan/kernels/kernel.h"

// A loop's push constants differ from a step's. `step` is the number of trips to make, from 1 to
// `most_trips`, and `sizes` is the address of a fault code for each step after the loop's first marker.
enum {
  LOOP_HEAP,  // tensors[] holds the heap's address,
  LOOP_AGAIN, // that of a uint32 that takes the last trip's `again`, unless the loop is only counted,
  LOOP_READS, // and those of the `reads`
};

// It runs `do { the steps } while (again && ++made < step)`, and leaves the carried values at their homes.
typedef struct loop_kernel {
  kernel kernel;
  int32_t most_trips;                              // a dispatch can't be cancelled, so it must be short
  ir_value reads[PLAN_MAX_READS + 1 - LOOP_READS]; // the homes that have no fixed offset in the heap
  int read_count;
} loop_kernel;

// False if the loop does not fit, or would be faster as dispatches. Needs an arena guard.
bool kernel_generate_loop(const vulkan_caps *caps, const plan *p, const plan_block *block, arena *memory,
                          loop_kernel *result);

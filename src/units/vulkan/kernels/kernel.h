// Writes the GLSL for a plan's steps. Nothing in this folder calls Vulkan.
#pragma once

#include "plan/plan.h"
#include "plan/target.h"
#include "units/vulkan/caps.h"

// Every kernel has these 128 bytes of push constants.
typedef struct kernel_arguments {
  // The address of a uint32 that takes `step` when an index is bad or a check fails. For a step with watches,
  // that of their marks.
  uint64_t fault;
  uint64_t sizes; // the address of the kernel's sizes as int32s; read only for those that are not literals
  uint32_t step;  // a code for the step's layers
  uint32_t seed;
  uint64_t tensors[PLAN_MAX_READS + 1]; // the addresses of the step's root, then of its reads
} kernel_arguments;

// In a plan for a range of sizes, a kernel's arguments end in extents: two in each entry of `tensors` that it
// does not use, from the last one back. It reads any more from `sizes`, which then has all the plan's.
#define MAX_PASSED_EXTENTS (2 * PLAN_MAX_READS)
#define MAX_GRID_AXES 4

// How many tiles cover some extents. Each is rounded up to a unit, and their product is taken `scale` times.
typedef struct tile_count {
  ir_extents extents;
  int64_t units[TN_MAX_RANK];
  int64_t scale, tile;
} tile_count;

// What a dispatch takes from a size in the range. It has `groups` workgroups for each tile of all its axes.
typedef struct kernel_sizing {
  uint32_t passed[MAX_PASSED_EXTENTS];
  int passed_count, axis_count;
  bool reads_extents;
  tile_count axes[MAX_GRID_AXES];
  int64_t groups;
} kernel_sizing;

// One dispatch. Its source names sizes but does not hold them, so steps that differ only in their sizes have
// the same `outline`, and one shader can serve them all: see kernel_source.
typedef struct kernel {
  const char *name; // the template and its tile, for people
  const char *outline;
  const int32_t *sizes;
  size_t size_count;
  uint32_t groups[3];
  bool full_subgroups;         // it needs full subgroups of the caps' `subgroup_size`
  const kernel_sizing *sizing; // NULL unless its plan is for a range of sizes
  // What its tile was ranked by, if it has one: see matrix/cost.h.
  const double *demand;
  size_t demand_count;
} kernel;

#define MAX_STEP_KERNELS 2

// A barrier goes between the kernels of one step.
typedef struct step_kernels {
  kernel kernels[MAX_STEP_KERNELS];
  int count;
  int variants; // how many ways there are to run the step; at least 1
} step_kernels;

// Fills in the target's `gpu_types` and `gpu_attention_width`.
void kernel_describe_target(const vulkan_caps *caps, plan_target *target);

// These need an arena guard. Threads may generate from one plan at once, each in its own arena.
// Variant 0 is the one that is expected to be fastest. The others use other tiles, for tuning; one that is
// past the last gives variant 0. Each step below 0 takes a fifth off the registers that it plans on.
tn_status kernel_generate(const vulkan_caps *caps, const plan *p, const plan_step *step, int variant,
                          arena *memory, step_kernels *result);
// A whole compute shader for Vulkan 1.2. Size i is read from memory if `varies` is not NULL and varies[i]
// is set, and is a literal otherwise.
const char *kernel_source(const kernel *k, const bool *varies, arena *memory);

// Runs a small shader that finds out what Vulkan does not say of the matrix unit.
#pragma once

#include "units/vulkan/queue.h"

// Its shader has SUBGROUP, MATRIX_M, MATRIX_N and MATRIX_K defined, and takes the address of `results` and
// then a number as push constants. It is no kernel of a model's, so it stays out of the device's counts of
// those.
typedef struct probe {
  vulkan_device *device;
  const char *name;
  hash128 key; // of the SPIR-V, in a cache
  blob spirv;  // all zeros if there is no shader compiler, and no package lends it
  vulkan_object pipeline;
  vulkan_range results; // mapped, and zeros at first
  vulkan_commands *commands;
} probe;

// Close the probe even if this fails. `settings` are lines that go ahead of `glsl`.
tn_status probe_compile(probe *p, const char *settings, const char *glsl);
tn_status probe_start(probe *p, size_t result_bytes);
// Returns when the results are there.
tn_status probe_run(probe *p, uint32_t groups, uint32_t number);
void probe_close(probe *p);

// For tests that run a graph's plan on a unit, with no runtime around it.
#pragma once

#include "ir/block.h"
#include "units/vulkan/program.h"

#include "graphs.h"

typedef enum test_side {
  PLANNED_ONLY, // for a device with everything; it can't be run
  ON_CPU,
  ON_GPU,
  ON_GPU_IN_STEPS, // no loop is one shader
  ON_GPU_INDIRECT, // nor that, and without conditional rendering
} test_side;

#define MOST_TEST_BINDINGS 8

typedef struct test_data {
  const void *inputs[MOST_TEST_BINDINGS];
  void *outputs[MOST_TEST_BINDINGS];
  void *variables[MOST_TEST_BINDINGS]; // by id
  uint64_t timeout_ns;                 // 0 means none
} test_data;

typedef struct test_plan {
  plan *plan;
  test_side side;
  vulkan_program program;
  vulkan_pass pass;
  vulkan_range *ranges; // for each of the plan's tensors
  vulkan_range heap, fault;
  uint64_t *bases;
} test_plan;

test_plan *test_plan_create(ir_graph *g, test_side side, tn_precision precision);
// The heap starts as NaNs. A fault gives TN_ERROR_ARGUMENT.
tn_status test_plan_run(test_plan *t, const test_data *data);
void test_plan_destroy(test_plan *t);
// A group's tear-down.
int release_test_devices(void **state);

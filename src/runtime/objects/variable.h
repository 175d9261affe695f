// The memory of variables. Each device has one copy of each, in a tensor.
#pragma once

#include "runtime/objects/graph.h"
#include "runtime/objects/tensor.h"
#include "units/unit.h"

typedef struct variable {
  uint64_t id; // its place among the graph's variables
  tn_port port;
  uint64_t bytes;
  const void *data; // to start with; if NULL, every element is `fill`
  double fill;
  bool is_frozen;
  uint32_t value;               // in the graph that declared it
  mutex *lock;                  // the record's
  struct variable_copy *copies; // one for each device; guarded by the lock
} graph_variable;

// The copy is made when it is first asked for, and lives as long as the variable. None of these needs a
// guard.
tn_status variable_tensor(graph_variable *v, tn_device *device, tn_tensor **tensor);
void variable_release_copies(graph_variable *v);

// For a plan on the Vulkan device: sets `addresses[tensor->value]` for each of its variables.
tn_status variables_link(const tn_graph *graph, tn_device *device, const plan *p, uint64_t *addresses);
// Runs a program with its plan's variables. Beside a Vulkan device, they are copied from it and back.
tn_status variables_run_on_host(const tn_graph *graph, tn_device *device, const unit_program *program,
                                const unit_arguments *arguments);

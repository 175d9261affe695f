// The memory of variables. Each device has one copy of each, in a tensor.
#pragma once

#include "runtime/objects/graph.h"
#include "units/cpu/portable/cpu.h"

#include <tenon/tensor.h>

// The copy is made when it is first asked for, and lives as long as the variable. None of these needs a
// guard.
tn_status variable_tensor(struct variable *v, tn_device *device, tn_tensor **tensor);
void variable_release_copies(struct variable *v);

// For a plan on the Vulkan device: sets `addresses[tensor->value]` for each of its variables.
tn_status variables_link(const tn_graph *graph, tn_device *device, const plan *p, uint64_t *addresses);
// cpu_run, with the plan's variables. Beside a Vulkan device, they are copied from it and back.
tn_status variables_cpu_run(const tn_graph *graph, tn_device *device, const plan *p,
                            const cpu_arguments *arguments);

// What keeps a value off the Vulkan device.
#pragma once

#include "ir/graph.h"
#include "plan/target.h"

// All zeros is none. The cause follows a layer's name, and the fix is a command in lower case.
typedef struct obstacle {
  const char *cause, *fix;
} obstacle;

// For holding the value.
obstacle device_tensor_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory);
// For computing it.
obstacle device_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory);

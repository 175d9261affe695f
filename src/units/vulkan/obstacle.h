// What keeps a value off the Vulkan device.
#pragma once

#include "units/unit.h"

// For holding the value.
obstacle device_tensor_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory);
// For computing it.
obstacle device_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory);

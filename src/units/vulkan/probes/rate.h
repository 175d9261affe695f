// Some drivers offer cooperative matrices without the hardware, and run them far more slowly than plain
// arithmetic.
#pragma once

#include "units/vulkan/device.h"

// The first call for a device and driver times two shaders, and the cache folder remembers the answer. With
// no shader compiler, only a package can say so.
tn_status vulkan_matrix_is_slow(vulkan_device *device, bool *is_slow);

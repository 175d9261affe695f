// Measures which elements of a cooperative matrix each lane holds.
#pragma once

#include "units/vulkan/device.h"

// The device's caps with their `lane_layout`. The first call for a device and driver runs a shader, and the
// cache folder remembers the answer. With no shader compiler, the layout stays unknown until a package lends
// that shader.
tn_status vulkan_measure_caps(vulkan_device *device, vulkan_caps *caps);
// That shader, and its key in a cache. `spirv` is the caller's to free, and is all zeros if it can't be had.
tn_status vulkan_lane_probe(vulkan_device *device, hash128 *key, blob *spirv);

// What lies behind tn_compile.
#pragma once

#include "units/vulkan/caps.h"

#include <tenon/pipeline.h>

// If `described` is not NULL, the kernels are written for it, and the device must have all that it names.
// They are then the same on every machine, since nothing is timed or taken from the cache folder.
tn_status pipeline_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                           const vulkan_caps *described, tn_pipeline **pipeline);

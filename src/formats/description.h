// A GPU's description, as JSON: all that its kernels' source depends on.
#pragma once

#include "units/vulkan/device.h"

#include <tenon/package.h>

typedef struct description_text {
  char chars[TN_DESCRIPTION_BYTES];
} description_text;

tn_status description_write(const vulkan_physical *physical, description_text *out);
// Of a device that is present.
tn_status description_measure(vulkan_device *device, description_text *out);
// Fills in the name, the driver, the kind and the caps. What the text leaves out is the least that Vulkan
// allows.
tn_status description_read(const char *json, vulkan_physical *physical);

// NULL if kernels for `wanted` run on a device that has `present`. Else the capability in which it falls
// short.
const char *description_shortfall(const vulkan_caps *wanted, const vulkan_caps *present);
// Of two that fit a device, the one with the higher rank suits it better.
int description_rank(const vulkan_caps *wanted, const vulkan_caps *present);

// Lends `gpu_device` with a test's own functions in place of some of the driver's. The validation layer stays
// underneath them.
#pragma once

#include "api.h"

typedef struct hook {
  const char *name;
  PFN_vkVoidFunction function;
} hook;

#define HOOK(name) {"vk" #name, (PFN_vkVoidFunction)(name)}
#define REAL(name)                                                                                        \
  ((PFN_vk##name)gpu_device->vulkan->instance.vk.GetInstanceProcAddr(gpu_device->vulkan->instance.handle, \
                                                                     "vk" #name))

// The list ends with all zeros, and holds until the next call.
tn_vulkan_desc lend_with_hooks(const hook *hooks);
// Puts a new Vulkan device in the description, with just the features that Tenon asks for.
tn_vulkan_features *create_vulkan_device(tn_vulkan_desc *desc);
void destroy_vulkan_device(const tn_vulkan_desc *desc, tn_vulkan_features *features);

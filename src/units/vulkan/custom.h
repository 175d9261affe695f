// The user's own compute shaders: alone, or as a plan's custom nodes.
#pragma once

#include "units/vulkan/descriptors.h"
#include "units/vulkan/reflect.h"

// Made once on a device for each module.
typedef struct vulkan_kernel {
  shared sharing;
  shader_facts facts;
  vulkan_layout layout;
  vulkan_object pipeline;
} vulkan_kernel;

// Takes a module that shader_prepare has been over. Fails if the device can't run it.
tn_status vulkan_kernel_create(vulkan_device *device, const uint32_t *words, size_t word_count,
                               vulkan_kernel **kernel);
void vulkan_kernel_release(vulkan_device *device, vulkan_kernel *kernel); // takes NULL

// Fails if the device allows fewer.
tn_status vulkan_check_groups(const vulkan_device *device, const uint32_t groups[3]);

// One dispatch. It is also the payload of an ir_custom, whose operands and then results are the bindings.
typedef struct kernel_call {
  const uint32_t *words; // only in a payload
  size_t word_count;
  uint32_t groups[3];
  const void *push; // as many bytes as the facts say
} kernel_call;

typedef struct kernel_span {
  uint64_t address, bytes;
} kernel_span;

// Replaces the bound pipeline, descriptors and push constants. With a null `buffer` it only checks, and after
// that the same call can't fail. If `indirect` has a buffer, the counts of workgroups are read from there.
tn_status vulkan_kernel_encode(vulkan_device *device, const vulkan_kernel *kernel, VkCommandBuffer buffer,
                               const kernel_call *call, const kernel_span *bindings,
                               VkDescriptorBufferInfo indirect);

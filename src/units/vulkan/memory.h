// Ranges of Vulkan memory, cut from a few large buffers because drivers allow few allocations.
#pragma once

#include "units/vulkan/device.h"

typedef struct vulkan_range {
  VkBuffer buffer;
  uint64_t offset, bytes;
  uint64_t address;
  uint8_t *mapped;           // of MEMORY_HOST
  struct vulkan_span *owner; // NULL in the application's buffer
} vulkan_range;

#define VULKAN_BUFFER_USAGE                                                \
  (VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | \
   VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)

// Its offset is a multiple of 256. `bytes` may be 0.
tn_status vulkan_range_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range);
// Takes all zeros, and leaves them.
void vulkan_range_destroy(vulkan_device *device, vulkan_range *range);
// Checks the range against the buffer's size.
tn_status vulkan_range_wrap(vulkan_device *device, VkBuffer buffer, uint64_t offset, uint64_t bytes,
                            vulkan_range *range);

void vulkan_memory_free(vulkan_device *device);

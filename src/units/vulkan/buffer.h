// Tenon's buffers, and the memory behind them, which is the driver's or the application's allocator's.
#pragma once

#include "units/vulkan/device.h"

// All zeros is none. It must not move.
typedef struct vulkan_buffer {
  vulkan_object object;
  uint64_t address;
  uint8_t *mapped;
  struct vulkan_allocation *allocations; // several if it is sparse
  size_t allocation_count;
} vulkan_buffer;

// The most bytes that one buffer of the kind may have.
uint64_t vulkan_largest_buffer(const vulkan_device *device, vulkan_memory_kind kind);
// One that is larger than an allocation is sparse: it is never mapped, and making it waits for the queue.
// Destroy it even if this fails.
tn_status vulkan_buffer_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                               vulkan_buffer *buffer);
// May be called again.
void vulkan_buffer_destroy(vulkan_device *device, vulkan_buffer *buffer);
uint64_t vulkan_buffer_address(vulkan_device *device, VkBuffer buffer);

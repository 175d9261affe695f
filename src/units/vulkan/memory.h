// Ranges of Vulkan memory, cut from a few large buffers because drivers allow few allocations.
#pragma once

#include "units/vulkan/buffer.h"

#define RANGE_ALIGNMENT 256

// A spread range lies in several pieces. Its `bytes` count them all, and its other fields are the first
// one's.
typedef struct vulkan_range {
  VkBuffer buffer;
  uint64_t offset, bytes;
  uint64_t address;
  uint8_t *mapped;            // in MEMORY_DEVICE only where memory is shared, and it is not sparse
  struct vulkan_span *owner;  // NULL in the application's buffer
  struct vulkan_guest *guest; // NULL in Tenon's
  VkBufferUsageFlags usage;   // 0 if the application did not say
  struct vulkan_range *rest;  // what follows the first piece, or NULL
} vulkan_range;

// Tenon's buffers have these, and conditional rendering where the caps do.
#define VULKAN_BUFFER_USAGE                                                       \
  (VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |        \
   VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | \
   VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT)

// In one piece, whose offset is a multiple of RANGE_ALIGNMENT. `bytes` may be 0.
tn_status vulkan_range_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range);
// Cut at each multiple of vulkan_largest_buffer.
tn_status vulkan_range_spread(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range);
// Keeps the range if it is large enough, and else replaces it by a spread one, with room to grow.
tn_status vulkan_range_reserve(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                               vulkan_range *range);
// Takes all zeros, and leaves them.
void vulkan_range_destroy(vulkan_device *device, vulkan_range *range);
// Checks the range against the buffer's size. Destroy it like any other.
tn_status vulkan_range_wrap(vulkan_device *device, VkBuffer buffer, VkBufferUsageFlags usage, uint64_t offset,
                            uint64_t bytes, vulkan_range *range);

// A view from `offset` to the end of the piece that has it.
vulkan_range vulkan_range_at(const vulkan_range *range, uint64_t offset);
// Fails if one piece of the kind can't have that many.
tn_status vulkan_check_piece(const vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes);

// Where an address lies, for commands that take a buffer.
typedef struct vulkan_location {
  VkBuffer buffer; // null if no range of the device has the address
  uint64_t offset;
  VkBufferUsageFlags usage; // 0 if the application did not say
} vulkan_location;

// Allocates nothing.
vulkan_location vulkan_locate(vulkan_device *device, uint64_t address);

// Gives all memory back. Ranges can then only be destroyed.
void vulkan_memory_close(vulkan_device *device);
void vulkan_memory_free(vulkan_device *device);

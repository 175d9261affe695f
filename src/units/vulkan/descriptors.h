// Descriptors, for the shaders that can't do with addresses: those that read images, and the user's own.
#pragma once

#include "units/vulkan/device.h"

// What every device with push descriptors allows.
#define MAX_DESCRIPTORS 32

// Set 0, whose binding i is one descriptor of types[i], and push constants. It must not move.
typedef struct vulkan_layout {
  vulkan_object set, pipeline;
  VkDescriptorType types[MAX_DESCRIPTORS];
  uint32_t count;
} vulkan_layout;

// Destroy the layout even if this fails.
tn_status vulkan_layout_create(vulkan_device *device, const VkDescriptorType *types, uint32_t count,
                               uint32_t push_bytes, vulkan_layout *layout);
// Takes all zeros.
void vulkan_layout_destroy(vulkan_device *device, vulkan_layout *layout);

// The half that its type doesn't use is all zeros. One that is all zeros is left unwritten.
typedef struct vulkan_descriptor {
  VkDescriptorBufferInfo buffer;
  VkDescriptorImageInfo image;
} vulkan_descriptor;

// Binds one descriptor for each of the layout's, for compute. With push descriptors it allocates nothing and
// can't fail. Otherwise it makes a set the first time that it sees these, and keeps it until the layout or
// one of them has gone. With a null `buffer` it does only that, so that binding the same later can't fail.
tn_status vulkan_bind_descriptors(vulkan_device *device, VkCommandBuffer buffer, const vulkan_layout *layout,
                                  const vulkan_descriptor *descriptors);

// Call these when no command buffer that uses the view or the bytes will run again.
void vulkan_forget_view(vulkan_device *device, VkImageView view);
void vulkan_forget_buffer(vulkan_device *device, VkBuffer buffer, uint64_t offset, uint64_t bytes);

void vulkan_sets_free(vulkan_device *device);

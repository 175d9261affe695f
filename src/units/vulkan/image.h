// An application's image, as kernels reach it. Each has a descriptor set of its own, made when it is wrapped,
// so a dispatch only binds sets: the first of its images to set 0, the next to set 1, and so on.
#pragma once

#include "plan/plan.h"
#include "units/vulkan/device.h"
#include "units/vulkan/kernels/kernel.h"

#include <tenon/vulkan.h>

// It must not move. All zeros can be destroyed.
typedef struct vulkan_image {
  tn_vulkan_image_desc desc; // with its defaults filled in
  VkImageAspectFlags aspect;
  int channels;
  bool is_srgb;
  tn_type integers; // what a shader sees of plain integers: int32 or uint32; TN_TYPE_NONE for other formats
  uint32_t spare_bits;                        // those of that type that the format lacks
  const char *read_obstacle, *write_obstacle; // why it can't be an input, or an output; NULL if it can
  vulkan_object sampled, storage, pool;
  VkDescriptorSet set;
} vulkan_image;

// Makes the layout of every generated kernel.
tn_status vulkan_kernel_layout_create(vulkan_device *device);

// Destroy the image even if this fails.
tn_status vulkan_image_create(vulkan_device *device, const tn_vulkan_image_desc *desc, vulkan_image *image);
void vulkan_image_destroy(vulkan_device *device, vulkan_image *image);
bool vulkan_images_overlap(const vulkan_image *a, const vulkan_image *b);

// What stands for the image among a pass's bases. It is odd, which no binding's address is.
static inline uint64_t vulkan_image_base(const vulkan_image *image) { return (uintptr_t)image | 1; }
// Binds a step's images, and puts their origins in the place of their bases. Returns false if one is a buffer
// instead, as it is where steps are only timed: the dispatch must then be left out.
bool vulkan_images_bind(const vulkan_device *device, VkCommandBuffer buffer, const plan *p, size_t step_index,
                        kernel_arguments *arguments);

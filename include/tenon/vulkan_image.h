// An application's VkImage as a tn_image: see <tenon/image.h>.
#ifndef TENON_VULKAN_IMAGE_H
#define TENON_VULKAN_IMAGE_H

#include <tenon/image.h>
#include <tenon/vulkan.h>

#ifdef __cplusplus
extern "C" {
#endif

// A 2D image with one sample and optimal tiling, whose memory is bound.
typedef struct tn_vulkan_image_desc {
  size_t struct_size;
  VkImage image;

  // These are those of its VkImageCreateInfo, which Vulkan can't tell.
  VkFormat format; // of floats or normalised integers; a depth format gives its depth
  VkExtent2D extent;
  uint32_t array_layers;    // 0 means 1
  VkImageUsageFlags usage;  // an input needs SAMPLED, and an output STORAGE
  VkImageCreateFlags flags; // an _SRGB output needs MUTABLE_FORMAT, because shaders write it as _UNORM

  VkRect2D region; // within the mip level; a width or height of 0 means up to its edge
  uint32_t mip_level;
  uint32_t first_layer, layer_count; // 0 means 1
  // The layout that it is in while it is read as an input; 0 means GENERAL. An output is in GENERAL.
  VkImageLayout read_layout;
} tn_vulkan_image_desc;

// The image stays the application's, and must outlive the handle. So do its barriers and layout changes: a
// pass reads and writes it in the compute stage. Keep the handle until the passes that use it have finished.
TN_API tn_status tn_vulkan_wrap_image(tn_device *device, const tn_vulkan_image_desc *desc, tn_image **image);

#ifdef __cplusplus
}
#endif

#endif

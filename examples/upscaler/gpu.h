// What any Vulkan program already has: a device, images and command buffers. A failure ends the process.
#pragma once

#include <tenon/vulkan.h>

#define CHECK(call) check_vulkan(call, #call)
void check_vulkan(VkResult result, const char *call);
void check(tn_status status);
_Noreturn void stop(const char *message, const char *detail);

typedef struct gpu {
  VkInstance instance;
  VkSurfaceKHR surface; // null without a window
  VkPhysicalDevice physical;
  VkDevice device;
  uint32_t family;
  VkQueue queue;
  VkCommandPool pool;
  tn_device *tenon; // the same device, lent to Tenon
} gpu;

void gpu_create_instance(gpu *g, const char *const *extensions, uint32_t extension_count);
// Takes the first device that can draw, compute, and present to the surface if there is one.
void gpu_create_device(gpu *g);
void gpu_destroy(gpu *g);

typedef struct image {
  VkImageCreateInfo info;
  VkImage handle;
  VkDeviceMemory memory;
  VkImageView view;
} image;

#define COLOUR_FORMAT VK_FORMAT_R8G8B8A8_UNORM
#define DEPTH_FORMAT VK_FORMAT_D16_UNORM

image image_create(const gpu *g, VkExtent2D size, VkFormat format, VkSampleCountFlagBits samples,
                   VkImageUsageFlags usage);
VkImageView image_view(const gpu *g, VkImage handle, VkFormat format);
void image_destroy(const gpu *g, image *i);

// One side of a barrier.
typedef struct image_use {
  VkPipelineStageFlags stage;
  VkAccessFlags access;
  VkImageLayout layout;
} image_use;

void image_barrier(VkCommandBuffer commands, const image *i, image_use before, image_use after);

VkCommandBuffer commands_create(const gpu *g);
void commands_begin(VkCommandBuffer commands);
// For set-up and for saving pictures, never for a frame: submits, waits, and frees the commands.
void commands_finish(const gpu *g, VkCommandBuffer commands);

// Four bytes a pixel, which the caller frees. It leaves the image in another layout.
uint8_t *image_read(const gpu *g, const image *i, VkImageLayout layout);

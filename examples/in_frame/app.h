// What any Vulkan program already has. Nothing here knows of Tenon.
#pragma once

#include <vulkan/vulkan_core.h>

enum { WIDTH = 64, HEIGHT = 24, BUFFER_BYTES = WIDTH * HEIGHT * 4 };
enum { IMAGE, EDGES, SCREEN, BUFFER_COUNT };
enum { DRAW, SHADE, PASS_COUNT };

typedef struct application {
  VkInstance instance;
  VkPhysicalDevice physical;
  VkDevice device;
  uint32_t family;
  VkQueue queue;

  VkBuffer buffers[BUFFER_COUNT];
  VkDeviceMemory memories[BUFFER_COUNT];
  const uint32_t *screen; // mapped

  VkDescriptorSetLayout set_layout;
  VkDescriptorPool set_pool;
  VkDescriptorSet set;
  VkPipelineLayout layout;
  VkPipeline passes[PASS_COUNT];
  VkCommandPool command_pool;
  VkCommandBuffer commands;
} application;

void app_create_instance(application *app);
// Also makes the buffers and the passes.
void app_create_device(application *app, const VkPhysicalDeviceFeatures2 *features,
                       const char *const *extensions, uint32_t extension_count);
void app_destroy(application *app);

void app_begin_frame(const application *app);
void app_record_pass(const application *app, int pass);
// Makes what compute shaders have written visible to a later access.
void app_record_barrier(const application *app, VkPipelineStageFlags stage, VkAccessFlags access);
// Submits, and waits.
void app_end_frame(const application *app);

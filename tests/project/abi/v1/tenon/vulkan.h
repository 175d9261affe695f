// The first release's <tenon/vulkan.h>, without comments. Don't change it.
#pragma once

#include <tenon/tenon.h>
#include <vulkan/vulkan_core.h>
typedef struct tn_vulkan_desc {
  size_t struct_size;
  VkInstance instance;
  VkPhysicalDevice physical_device;
  VkDevice device;
  uint32_t queue_family;
  VkQueue queue;
  const VkPhysicalDeviceFeatures2 *features;
  PFN_vkGetInstanceProcAddr get_instance_proc_addr;
  void (*lock_queue)(void *user);
  void (*unlock_queue)(void *user);
  void *user;
  const tn_device_desc *options;
  uint32_t transfer_family;
  VkQueue transfer_queue;
} tn_vulkan_desc;
TN_API tn_status tn_device_import_vulkan(const tn_vulkan_desc *desc, tn_device **device);
TN_API tn_status tn_vulkan_device_objects(const tn_device *device, tn_vulkan_desc *desc);
typedef struct tn_vulkan_feature {
  const char *name;
  VkStructureType structure;
  size_t offset;
  const char *extension;
  bool required;
  const char *purpose;
} tn_vulkan_feature;
TN_API size_t tn_vulkan_feature_count(void);
TN_API const tn_vulkan_feature *tn_vulkan_feature_at(size_t index);
typedef struct tn_vulkan_features {
  VkPhysicalDeviceFeatures2 *features;
  const char *const *extensions;
  uint32_t extension_count;
} tn_vulkan_features;
TN_API tn_status tn_vulkan_features_create(const tn_vulkan_desc *desc, tn_vulkan_features **features);
TN_API void tn_vulkan_features_release(tn_vulkan_features *features);
typedef struct tn_vulkan_buffer_desc {
  size_t struct_size;
  VkBuffer buffer;
  VkBufferUsageFlags usage;
  uint64_t offset;
  uint64_t bytes;
} tn_vulkan_buffer_desc;
TN_API tn_status tn_vulkan_wrap_tensor(tn_device *device, const tn_tensor_desc *desc,
                                       const tn_vulkan_buffer_desc *buffer, tn_tensor **tensor);
TN_API tn_status tn_vulkan_wrap_heap(tn_device *device, const tn_vulkan_buffer_desc *buffer, tn_heap **heap);
typedef struct tn_vulkan_image_desc {
  size_t struct_size;
  VkImage image;
  VkFormat format;
  VkExtent2D extent;
  uint32_t array_layers;
  VkImageUsageFlags usage;
  VkImageCreateFlags flags;
  VkRect2D region;
  uint32_t mip_level;
  uint32_t first_layer, layer_count;
  VkImageLayout read_layout;
} tn_vulkan_image_desc;
TN_API tn_status tn_vulkan_wrap_image(tn_device *device, const tn_vulkan_image_desc *desc, tn_image **image);
TN_API tn_status tn_vulkan_tensor_buffer(const tn_tensor *tensor, tn_vulkan_buffer_desc *buffer);
TN_API tn_status tn_vulkan_event_semaphore(const tn_event *event, VkSemaphore *semaphore);
TN_API tn_status tn_vulkan_encode(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                  tn_arguments *arguments, tn_heap *heap);
TN_API tn_status tn_vulkan_encode_part(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                       tn_arguments *arguments, tn_heap *heap, uint32_t part,
                                       uint32_t part_count);
TN_API tn_status tn_vulkan_encode_sequence(VkCommandBuffer command_buffer, tn_sequence *sequence);

#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((call) >= VK_SUCCESS, #call)
#define MOST_IMAGES 512

struct rig {
  VkInstance instance;
  VkDebugUtilsMessengerEXT messenger;
  VkPhysicalDevice physical;
  VkDevice device;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer commands;
  VkQueryPool stamps;
  tn_device *tenon;
  int messages, image_count;
  VkImage images[MOST_IMAGES];
  VkDeviceMemory memories[MOST_IMAGES];
};

static void check(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "rig: %s failed (%s)\n", what, tn_last_error());
  exit(EXIT_FAILURE);
}

static VkBool32 take_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                             VkDebugUtilsMessageTypeFlagsEXT type,
                             const VkDebugUtilsMessengerCallbackDataEXT *data, void *user) {
  (void)severity, (void)type;
  fprintf(stderr, "%s\n", data->pMessage);
  ((rig *)user)->messages++;
  return VK_FALSE;
}

static void create_instance(rig *r, bool validate) {
  const char *layer = "VK_LAYER_KHRONOS_validation", *extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  VkValidationFeaturesEXT features = {
      VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, NULL, 1,
      &(VkValidationFeatureEnableEXT){VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT}};
  VkApplicationInfo about = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               validate ? &features : NULL,
                               0,
                               &about,
                               validate,
                               &layer,
                               validate,
                               &extension};
  CHECK(vkCreateInstance(&info, NULL, &r->instance));
  if (!validate) return;
  VkDebugUtilsMessengerCreateInfoEXT messenger = {
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity =
          VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT, .pfnUserCallback = take_message,
      .pUserData = r};
  CHECK(((PFN_vkCreateDebugUtilsMessengerEXT)vkGetInstanceProcAddr(
      r->instance, "vkCreateDebugUtilsMessengerEXT"))(r->instance, &messenger, NULL, &r->messenger));
}

// The loader lists real GPUs first. Family 0 has graphics, which a copy to a depth image needs.
static void create_device(rig *r, uint32_t hide) {
  uint32_t count = 1;
  CHECK(vkEnumeratePhysicalDevices(r->instance, &count, &r->physical));
  tn_vulkan_desc desc = {sizeof desc, r->instance, r->physical,
                         .options = TN_DESC(tn_device_desc, .hide = hide)};
  tn_vulkan_features *wanted;
  check(tn_vulkan_features_create(&desc, &wanted) == TN_OK, "listing the features");
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             wanted->features,
                             0,
                             1,
                             &queue,
                             .enabledExtensionCount = wanted->extension_count,
                             .ppEnabledExtensionNames = wanted->extensions};
  CHECK(vkCreateDevice(r->physical, &info, NULL, &r->device));
  vkGetDeviceQueue(r->device, 0, 0, &r->queue);
  desc.device = r->device;
  desc.queue = r->queue;
  desc.features = wanted->features;
  check(tn_device_import_vulkan(&desc, &r->tenon) == TN_OK, "importing the device");
  tn_vulkan_features_release(wanted);
}

rig *rig_create(bool validate, uint32_t hide) {
  rig *r = calloc(1, sizeof *r);
  check(r, "allocating");
  create_instance(r, validate);
  create_device(r, hide);
  CHECK(vkCreateCommandPool(r->device, &(VkCommandPoolCreateInfo){VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO},
                            NULL, &r->pool));
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = r->pool, .commandBufferCount = 1};
  CHECK(vkAllocateCommandBuffers(r->device, &commands, &r->commands));
  VkQueryPoolCreateInfo stamps = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
  CHECK(vkCreateQueryPool(r->device, &stamps, NULL, &r->stamps));
  return r;
}

void rig_destroy(rig *r) {
  tn_device_release(r->tenon);
  for (int i = 0; i < r->image_count; i++) {
    vkDestroyImage(r->device, r->images[i], NULL);
    vkFreeMemory(r->device, r->memories[i], NULL);
  }
  vkDestroyQueryPool(r->device, r->stamps, NULL);
  vkDestroyCommandPool(r->device, r->pool, NULL);
  int before = r->messages;
  vkDestroyDevice(r->device, NULL);
  check(r->messages == before, "destroying every object");
  if (r->messenger)
    ((PFN_vkDestroyDebugUtilsMessengerEXT)vkGetInstanceProcAddr(
        r->instance, "vkDestroyDebugUtilsMessengerEXT"))(r->instance, r->messenger, NULL);
  vkDestroyInstance(r->instance, NULL);
  free(r);
}

tn_device *rig_device(const rig *r) { return r->tenon; }
int rig_messages(const rig *r) { return r->messages; }

static void barrier(const rig *r) {
  VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                         VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vkCmdPipelineBarrier(r->commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0,
                       1, &all, 0, NULL, 0, NULL);
}

static void begin(const rig *r) {
  CHECK(vkResetCommandPool(r->device, r->pool, 0));
  CHECK(vkBeginCommandBuffer(r->commands,
                             &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
  barrier(r);
}

static void finish(const rig *r) {
  barrier(r);
  CHECK(vkEndCommandBuffer(r->commands));
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &r->commands};
  CHECK(vkQueueSubmit(r->queue, 1, &submit, VK_NULL_HANDLE));
  CHECK(vkQueueWaitIdle(r->queue));
}

static VkImageAspectFlags aspect_of(VkFormat format) {
  bool is_depth = format == VK_FORMAT_D16_UNORM || format == VK_FORMAT_D32_SFLOAT;
  return is_depth ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT;
}

static VkDeviceMemory allocate_for(const rig *r, VkImage image) {
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties has;
  vkGetImageMemoryRequirements(r->device, image, &needs);
  vkGetPhysicalDeviceMemoryProperties(r->physical, &has);
  uint32_t type = 0;
  while (!(needs.memoryTypeBits >> type & 1) ||
         !(has.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
    type++;
  VkDeviceMemory memory;
  CHECK(vkAllocateMemory(
      r->device, &(VkMemoryAllocateInfo){VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type},
      NULL, &memory));
  CHECK(vkBindImageMemory(r->device, image, memory, 0));
  return memory;
}

void rig_image_create(rig *r, tn_vulkan_image_desc *desc) {
  check(r->image_count < MOST_IMAGES, "finding room for an image");
  VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                            .flags = desc->flags,
                            .imageType = VK_IMAGE_TYPE_2D,
                            .format = desc->format,
                            .extent = {desc->extent.width, desc->extent.height, 1},
                            .mipLevels = desc->mip_level + 1,
                            .arrayLayers = desc->array_layers ? desc->array_layers : 1,
                            .samples = VK_SAMPLE_COUNT_1_BIT,
                            .usage = desc->usage | VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                     VK_IMAGE_USAGE_TRANSFER_DST_BIT};
  CHECK(vkCreateImage(r->device, &info, NULL, &desc->image));
  r->images[r->image_count] = desc->image;
  r->memories[r->image_count++] = allocate_for(r, desc->image);
  VkImageMemoryBarrier layout = {
      VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER, .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = desc->image,
      .subresourceRange = {aspect_of(desc->format), 0, info.mipLevels, 0, info.arrayLayers}};
  begin(r);
  vkCmdPipelineBarrier(r->commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0,
                       0, NULL, 0, NULL, 1, &layout);
  finish(r);
}

void rig_image_copy(rig *r, const tn_vulkan_image_desc *desc, void *data, size_t bytes, bool is_upload) {
  tn_tensor *staging;
  tn_vulkan_buffer_desc range = {sizeof range};
  tn_tensor_desc content = {sizeof content, TN_TYPE_U8, {1, {(int64_t)bytes}}, is_upload ? data : NULL};
  check(tn_tensor_create(r->tenon, &content, &staging) == TN_OK &&
            tn_vulkan_tensor_buffer(staging, &range) == TN_OK,
        "staging");
  bool is_planar = desc->format >= VK_FORMAT_G8_B8_R8_3PLANE_420_UNORM; // the tests' are all 4:2:0
  uint32_t halvings = desc->mip_level + (desc->plane > 0);
  VkBufferImageCopy copy = {
      range.offset,
      .imageSubresource = {is_planar ? (VkImageAspectFlags)VK_IMAGE_ASPECT_PLANE_0_BIT << desc->plane
                                     : aspect_of(desc->format),
                           desc->mip_level, 0, desc->array_layers ? desc->array_layers : 1},
      .imageExtent = {desc->extent.width >> halvings, desc->extent.height >> halvings, 1}};
  begin(r);
  if (is_upload)
    vkCmdCopyBufferToImage(r->commands, range.buffer, desc->image, VK_IMAGE_LAYOUT_GENERAL, 1, &copy);
  else
    vkCmdCopyImageToBuffer(r->commands, desc->image, VK_IMAGE_LAYOUT_GENERAL, range.buffer, 1, &copy);
  finish(r);
  check(is_upload || tn_tensor_read(staging, NULL, data, bytes) == TN_OK, "reading back");
  tn_tensor_release(staging);
}

tn_status rig_run(rig *r, tn_pipeline *pipeline, tn_arguments *arguments, tn_heap *heap, int repeats,
                  double *ms) {
  tn_status status = TN_OK;
  begin(r);
  vkCmdResetQueryPool(r->commands, r->stamps, 0, 2);
  vkCmdWriteTimestamp(r->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->stamps, 0);
  for (int i = 0; i < repeats && status == TN_OK; i++) {
    status = tn_vulkan_encode(r->commands, pipeline, arguments, heap);
    barrier(r);
  }
  vkCmdWriteTimestamp(r->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, r->stamps, 1);
  finish(r);
  uint64_t ticks[2];
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(r->physical, &properties);
  CHECK(vkGetQueryPoolResults(r->device, r->stamps, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
  *ms = (double)(ticks[1] - ticks[0]) * properties.limits.timestampPeriod * 1e-6 / repeats;
  return status == TN_OK ? tn_arguments_check_fault(arguments) : status;
}

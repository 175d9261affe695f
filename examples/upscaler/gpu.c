#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST = 32 };

void stop(const char *message, const char *detail) {
  fprintf(stderr, "upscaler: %s%s\n", message, detail);
  exit(EXIT_FAILURE);
}

void check_vulkan(VkResult result, const char *call) {
  if (result < VK_SUCCESS) stop("Vulkan failed in ", call);
}

void check(tn_status status) {
  if (status != TN_OK) stop(tn_last_error(), "");
}

void gpu_create_instance(gpu *g, const char *const *extensions, uint32_t extension_count) {
  VkApplicationInfo about = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &about,
                               .enabledExtensionCount = extension_count,
                               .ppEnabledExtensionNames = extensions};
  CHECK(vkCreateInstance(&info, NULL, &g->instance));
}

static bool find_family(gpu *g) {
  const VkQueueFlags wanted = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT;
  VkQueueFamilyProperties families[MOST];
  uint32_t count = MOST;
  vkGetPhysicalDeviceQueueFamilyProperties(g->physical, &count, families);
  for (g->family = 0; g->family < count; g->family++) {
    VkBool32 presents = VK_TRUE;
    if (g->surface)
      CHECK(vkGetPhysicalDeviceSurfaceSupportKHR(g->physical, g->family, g->surface, &presents));
    if (presents && (families[g->family].queueFlags & wanted) == wanted) return true;
  }
  return false;
}

static void find_physical(gpu *g) {
  VkPhysicalDevice devices[MOST];
  uint32_t count = MOST;
  CHECK(vkEnumeratePhysicalDevices(g->instance, &count, devices));
  for (uint32_t i = 0; i < count; i++) {
    g->physical = devices[i];
    if (find_family(g)) return;
  }
  stop("no Vulkan device can draw", g->surface ? " in this window" : "");
}

// The device is created with the features that Tenon asks for, and then lent to it.
void gpu_create_device(gpu *g) {
  find_physical(g);
  tn_vulkan_desc desc = {sizeof desc, g->instance, g->physical,
                         .get_instance_proc_addr = vkGetInstanceProcAddr};
  tn_vulkan_features *wanted;
  check(tn_vulkan_features_create(&desc, &wanted));
  const char *extensions[MOST];
  uint32_t count = 0;
  for (; count < wanted->extension_count; count++) extensions[count] = wanted->extensions[count];
  if (g->surface) extensions[count++] = VK_KHR_SWAPCHAIN_EXTENSION_NAME;
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = g->family,
                                   .queueCount = 1, .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, wanted->features, 0, 1, &queue, .enabledExtensionCount = count,
      .ppEnabledExtensionNames = extensions};
  CHECK(vkCreateDevice(g->physical, &info, NULL, &g->device));
  vkGetDeviceQueue(g->device, g->family, 0, &g->queue);

  desc.device = g->device;
  desc.queue_family = g->family;
  desc.queue = g->queue;
  desc.features = wanted->features;
  check(tn_device_import_vulkan(&desc, &g->tenon));
  tn_vulkan_features_release(wanted);

  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, g->family};
  CHECK(vkCreateCommandPool(g->device, &pool, NULL, &g->pool));
}

void gpu_destroy(gpu *g) {
  tn_device_release(g->tenon); // before the Vulkan device goes
  vkDestroyCommandPool(g->device, g->pool, NULL);
  vkDestroyDevice(g->device, NULL);
  if (g->surface) vkDestroySurfaceKHR(g->instance, g->surface, NULL);
  vkDestroyInstance(g->instance, NULL);
}

static VkDeviceMemory allocate_for(const gpu *g, VkImage handle) {
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties has;
  vkGetImageMemoryRequirements(g->device, handle, &needs);
  vkGetPhysicalDeviceMemoryProperties(g->physical, &has);
  uint32_t type = 0; // Vulkan promises that there is one
  while (!(needs.memoryTypeBits >> type & 1) ||
         !(has.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
    type++;
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type};
  VkDeviceMemory memory;
  CHECK(vkAllocateMemory(g->device, &info, NULL, &memory));
  return memory;
}

VkImageView image_view(const gpu *g, VkImage handle, VkFormat format) {
  VkImageAspectFlags aspect = format == DEPTH_FORMAT ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT;
  VkImageViewCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO, .image = handle,
                                .viewType = VK_IMAGE_VIEW_TYPE_2D, .format = format,
                                .subresourceRange = {aspect, 0, 1, 0, 1}};
  VkImageView view;
  CHECK(vkCreateImageView(g->device, &info, NULL, &view));
  return view;
}

image image_create(const gpu *g, VkExtent2D size, VkFormat format, VkSampleCountFlagBits samples,
                   VkImageUsageFlags usage) {
  image i = {{VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D, .format = format,
              .extent = {size.width, size.height, 1}, .mipLevels = 1, .arrayLayers = 1, .samples = samples,
              .usage = usage}};
  CHECK(vkCreateImage(g->device, &i.info, NULL, &i.handle));
  i.memory = allocate_for(g, i.handle);
  CHECK(vkBindImageMemory(g->device, i.handle, i.memory, 0));
  i.view = image_view(g, i.handle, format);
  return i;
}

void image_destroy(const gpu *g, image *i) {
  vkDestroyImageView(g->device, i->view, NULL);
  vkDestroyImage(g->device, i->handle, NULL);
  vkFreeMemory(g->device, i->memory, NULL);
}

void image_barrier(VkCommandBuffer commands, const image *i, image_use before, image_use after) {
  VkImageMemoryBarrier barrier = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                  .srcAccessMask = before.access,
                                  .dstAccessMask = after.access,
                                  .oldLayout = before.layout,
                                  .newLayout = after.layout,
                                  .image = i->handle,
                                  .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
  vkCmdPipelineBarrier(commands, before.stage, after.stage, 0, 0, NULL, 0, NULL, 1, &barrier);
}

VkCommandBuffer commands_create(const gpu *g) {
  VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = g->pool,
                                      .commandBufferCount = 1};
  VkCommandBuffer commands;
  CHECK(vkAllocateCommandBuffers(g->device, &info, &commands));
  return commands;
}

void commands_begin(VkCommandBuffer commands) {
  VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                   .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  CHECK(vkBeginCommandBuffer(commands, &info));
}

void commands_finish(const gpu *g, VkCommandBuffer commands) {
  CHECK(vkEndCommandBuffer(commands));
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &commands};
  CHECK(vkQueueSubmit(g->queue, 1, &submit, VK_NULL_HANDLE));
  CHECK(vkQueueWaitIdle(g->queue));
  vkFreeCommandBuffers(g->device, g->pool, 1, &commands);
}

// Through a tensor, which spares this example a staging buffer of its own.
uint8_t *image_read(const gpu *g, const image *i, VkImageLayout layout) {
  size_t bytes = (size_t)i->info.extent.width * i->info.extent.height * 4;
  tn_tensor *tensor;
  tn_vulkan_buffer_desc range = {sizeof range};
  check(tn_tensor_create(
      g->tenon, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {1, {(int64_t)bytes}}), &tensor));
  check(tn_vulkan_tensor_buffer(tensor, &range));
  VkCommandBuffer commands = commands_create(g);
  commands_begin(commands);
  image_use source = {VK_PIPELINE_STAGE_TRANSFER_BIT, VK_ACCESS_TRANSFER_READ_BIT,
                      VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL};
  image_barrier(commands, i,
                (image_use){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_ACCESS_MEMORY_WRITE_BIT, layout}, source);
  VkBufferImageCopy copy = {range.offset, .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                            .imageExtent = i->info.extent};
  vkCmdCopyImageToBuffer(commands, i->handle, source.layout, range.buffer, 1, &copy);
  commands_finish(g, commands);
  uint8_t *pixels = malloc(bytes);
  if (!pixels) stop("no memory is left", "");
  check(tn_tensor_read(tensor, NULL, pixels, bytes));
  tn_tensor_release(tensor);
  return pixels;
}

#include "app.h"

#include <stdio.h>
#include <stdlib.h>

#include <draw_spirv.h>
#include <shade_spirv.h>

#define CHECK(call) check(call, #call)

static void check(VkResult result, const char *call) {
  if (result >= VK_SUCCESS) return;
  fprintf(stderr, "in_frame: VkResult %d from %s\n", result, call);
  exit(EXIT_FAILURE);
}

void app_create_instance(application *app) {
  VkApplicationInfo about = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &about};
  CHECK(vkCreateInstance(&info, NULL, &app->instance));
  uint32_t count = 1;
  CHECK(vkEnumeratePhysicalDevices(app->instance, &count, &app->physical));
  check(count ? VK_SUCCESS : VK_ERROR_INCOMPATIBLE_DRIVER, "the search for a device");
  VkQueueFamilyProperties families[16];
  count = 16;
  vkGetPhysicalDeviceQueueFamilyProperties(app->physical, &count, families);
  while (app->family + 1 < count && !(families[app->family].queueFlags & VK_QUEUE_COMPUTE_BIT)) app->family++;
}

static void create_buffer(application *app, int index, VkMemoryPropertyFlags wanted) {
  VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = BUFFER_BYTES,
                             .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                      VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  CHECK(vkCreateBuffer(app->device, &info, NULL, &app->buffers[index]));
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties has;
  vkGetBufferMemoryRequirements(app->device, app->buffers[index], &needs);
  vkGetPhysicalDeviceMemoryProperties(app->physical, &has);
  uint32_t type = 0; // Vulkan promises that there is one
  while (!(needs.memoryTypeBits >> type & 1) || (has.memoryTypes[type].propertyFlags & wanted) != wanted)
    type++;
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
  CHECK(vkAllocateMemory(app->device, &memory, NULL, &app->memories[index]));
  CHECK(vkBindBufferMemory(app->device, app->buffers[index], app->memories[index], 0));
}

static void create_descriptors(application *app) {
  VkDescriptorType type = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  VkDescriptorSetLayoutBinding bindings[BUFFER_COUNT];
  VkDescriptorBufferInfo buffers[BUFFER_COUNT];
  for (uint32_t i = 0; i < BUFFER_COUNT; i++) {
    bindings[i] = (VkDescriptorSetLayoutBinding){i, type, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    buffers[i] = (VkDescriptorBufferInfo){app->buffers[i], 0, BUFFER_BYTES};
  }
  VkDescriptorSetLayoutCreateInfo set_layout = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                .bindingCount = BUFFER_COUNT, .pBindings = bindings};
  CHECK(vkCreateDescriptorSetLayout(app->device, &set_layout, NULL, &app->set_layout));
  VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1,
                                     .poolSizeCount = 1,
                                     .pPoolSizes = &(VkDescriptorPoolSize){type, BUFFER_COUNT}};
  CHECK(vkCreateDescriptorPool(app->device, &pool, NULL, &app->set_pool));
  VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, app->set_pool, 1,
                                     &app->set_layout};
  CHECK(vkAllocateDescriptorSets(app->device, &set, &app->set));
  VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = app->set,
                                .descriptorCount = BUFFER_COUNT, .descriptorType = type,
                                .pBufferInfo = buffers};
  vkUpdateDescriptorSets(app->device, 1, &write, 0, NULL);
  VkPushConstantRange size = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 2 * sizeof(int32_t)};
  VkPipelineLayoutCreateInfo layout = {
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, NULL, 0, 1, &app->set_layout, 1, &size};
  CHECK(vkCreatePipelineLayout(app->device, &layout, NULL, &app->layout));
}

static void create_pass(application *app, int pass, const uint32_t *spirv, size_t bytes) {
  VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes,
                                   .pCode = spirv};
  VkShaderModule module;
  CHECK(vkCreateShaderModule(app->device, &code, NULL, &module));
  VkPipelineShaderStageCreateInfo stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                           .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module,
                                           .pName = "main"};
  VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .stage = stage,
                                      .layout = app->layout};
  CHECK(vkCreateComputePipelines(app->device, VK_NULL_HANDLE, 1, &info, NULL, &app->passes[pass]));
  vkDestroyShaderModule(app->device, module, NULL);
}

void app_create_device(application *app, const VkPhysicalDeviceFeatures2 *features,
                       const char *const *extensions, uint32_t extension_count) {
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = app->family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             features,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = extension_count,
                             .ppEnabledExtensionNames = extensions};
  CHECK(vkCreateDevice(app->physical, &info, NULL, &app->device));
  vkGetDeviceQueue(app->device, app->family, 0, &app->queue);

  create_buffer(app, IMAGE, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  create_buffer(app, EDGES, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  create_buffer(app, SCREEN, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
  void *screen;
  CHECK(vkMapMemory(app->device, app->memories[SCREEN], 0, BUFFER_BYTES, 0, &screen));
  app->screen = screen;

  create_descriptors(app);
  create_pass(app, DRAW, draw_spirv, sizeof draw_spirv);
  create_pass(app, SHADE, shade_spirv, sizeof shade_spirv);

  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .queueFamilyIndex = app->family};
  CHECK(vkCreateCommandPool(app->device, &pool, NULL, &app->command_pool));
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = app->command_pool, .commandBufferCount = 1};
  CHECK(vkAllocateCommandBuffers(app->device, &commands, &app->commands));
}

void app_destroy(application *app) {
  vkDestroyCommandPool(app->device, app->command_pool, NULL);
  for (int i = 0; i < PASS_COUNT; i++) vkDestroyPipeline(app->device, app->passes[i], NULL);
  vkDestroyPipelineLayout(app->device, app->layout, NULL);
  vkDestroyDescriptorPool(app->device, app->set_pool, NULL);
  vkDestroyDescriptorSetLayout(app->device, app->set_layout, NULL);
  for (int i = 0; i < BUFFER_COUNT; i++) {
    vkDestroyBuffer(app->device, app->buffers[i], NULL);
    vkFreeMemory(app->device, app->memories[i], NULL);
  }
  vkDestroyDevice(app->device, NULL);
  vkDestroyInstance(app->instance, NULL);
}

void app_begin_frame(const application *app) {
  CHECK(vkResetCommandPool(app->device, app->command_pool, 0));
  CHECK(vkBeginCommandBuffer(app->commands,
                             &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
}

void app_record_pass(const application *app, int pass) {
  int32_t size[] = {WIDTH, HEIGHT};
  vkCmdBindPipeline(app->commands, VK_PIPELINE_BIND_POINT_COMPUTE, app->passes[pass]);
  vkCmdBindDescriptorSets(app->commands, VK_PIPELINE_BIND_POINT_COMPUTE, app->layout, 0, 1, &app->set, 0,
                          NULL);
  vkCmdPushConstants(app->commands, app->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof size, size);
  vkCmdDispatch(app->commands, WIDTH / 8, HEIGHT / 8, 1);
}

void app_record_barrier(const application *app, VkPipelineStageFlags stage, VkAccessFlags access) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT, access};
  vkCmdPipelineBarrier(app->commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stage, 0, 1, &barrier, 0, NULL, 0,
                       NULL);
}

void app_end_frame(const application *app) {
  CHECK(vkEndCommandBuffer(app->commands));
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &app->commands};
  CHECK(vkQueueSubmit(app->queue, 1, &submit, VK_NULL_HANDLE));
  CHECK(vkQueueWaitIdle(app->queue));
}

// Runs a compute or fragment shader on a Vulkan device of its own, and prints its median time in
// milliseconds.
//
//   run_shader comp|frag SOURCE WEIGHTS INPUT OUTPUT OUTPUT_BYTES X Y SUBGROUP REPEATS
//
// The weights are at binding 0, the input at 1 and the output at 2. X and Y count
// workgroups, or the pixels of an RGBA32F attachment that is copied to the output. A SUBGROUP above 0 asks
// for full subgroups of that size.
#include "base/file.h"
#include "units/vulkan/spirv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/vulkan.h>

#define CHECK(call) check((call) == 0, #call)
#define TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define FORMAT VK_FORMAT_R32G32B32A32_SFLOAT

enum { WEIGHTS, INPUT, OUTPUT, STAGING, BUFFER_COUNT };

static VkPhysicalDevice physical;
static VkPhysicalDeviceProperties properties;
static VkDevice device;
static uint32_t family;
static VkBuffer buffers[BUFFER_COUNT];
static VkPipelineLayout layout;
static VkDescriptorSet set;
static VkCommandBuffer commands;

static void check(bool worked, const char *call) {
  if (worked) return;
  fprintf(stderr, "run_shader: %s failed. %s\n", call, tn_last_error());
  exit(EXIT_FAILURE);
}

static void create_device(void) {
  VkInstance instance;
  VkApplicationInfo about = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_2};
  CHECK(vkCreateInstance(&(VkInstanceCreateInfo){TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &about},
                         NULL, &instance));
  check(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical) >= 0 && physical, "finding a device");
  vkGetPhysicalDeviceProperties(physical, &properties);
  VkQueueFamilyProperties families[16];
  uint32_t count = COUNT_OF(families);
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  while (family + 1 < count && !(families[family].queueFlags & VK_QUEUE_GRAPHICS_BIT)) family++;
  tn_vulkan_features *wanted;
  CHECK(tn_vulkan_features_create(TN_DESC(tn_vulkan_desc, .instance = instance, .physical_device = physical),
                                  &wanted));
  VkDeviceQueueCreateInfo queue = {TYPE(DEVICE_QUEUE_CREATE_INFO), .queueFamilyIndex = family,
                                   .queueCount = 1, .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {TYPE(DEVICE_CREATE_INFO),
                             wanted->features,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = wanted->extension_count,
                             .ppEnabledExtensionNames = wanted->extensions};
  CHECK(vkCreateDevice(physical, &info, NULL, &device));
  tn_vulkan_features_release(wanted);
  VkCommandPool pool;
  CHECK(vkCreateCommandPool(
      device, &(VkCommandPoolCreateInfo){TYPE(COMMAND_POOL_CREATE_INFO), .queueFamilyIndex = family}, NULL,
      &pool));
  CHECK(vkAllocateCommandBuffers(device,
                                 &(VkCommandBufferAllocateInfo){TYPE(COMMAND_BUFFER_ALLOCATE_INFO),
                                                                .commandPool = pool, .commandBufferCount = 1},
                                 &commands));
  CHECK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){TYPE(COMMAND_BUFFER_BEGIN_INFO)}));
}

static VkDeviceMemory allocate(VkMemoryRequirements needs, VkMemoryPropertyFlags wanted) {
  VkPhysicalDeviceMemoryProperties has;
  vkGetPhysicalDeviceMemoryProperties(physical, &has);
  uint32_t type = 0; // Vulkan promises that there is one
  while (!(needs.memoryTypeBits >> type & 1) || (has.memoryTypes[type].propertyFlags & wanted) != wanted)
    type++;
  VkDeviceMemory memory;
  CHECK(vkAllocateMemory(device, &(VkMemoryAllocateInfo){TYPE(MEMORY_ALLOCATE_INFO), NULL, needs.size, type},
                         NULL, &memory));
  return memory;
}

// Only the staging buffer is mapped.
static void *create_buffer(int index, size_t bytes) {
  VkBufferCreateInfo info = {TYPE(BUFFER_CREATE_INFO), .size = bytes,
                             .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                      VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  CHECK(vkCreateBuffer(device, &info, NULL, &buffers[index]));
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device, buffers[index], &needs);
  VkDeviceMemory memory = allocate(needs, index == STAGING ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                                                 VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                                                           : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  CHECK(vkBindBufferMemory(device, buffers[index], memory, 0));
  void *mapped = NULL;
  if (index == STAGING) CHECK(vkMapMemory(device, memory, 0, bytes, 0, &mapped));
  return mapped;
}

static void create_descriptors(void) {
  VkDescriptorSetLayoutBinding bindings[STAGING];
  VkDescriptorPoolSize sizes[STAGING];
  for (uint32_t i = 0; i < STAGING; i++) {
    sizes[i] = (VkDescriptorPoolSize){VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    bindings[i] = (VkDescriptorSetLayoutBinding){i, sizes[i].type, 1, VK_SHADER_STAGE_ALL};
  }
  VkDescriptorSetLayout set_layout;
  VkDescriptorPool pool;
  CHECK(vkCreateDescriptorSetLayout(
      device,
      &(VkDescriptorSetLayoutCreateInfo){TYPE(DESCRIPTOR_SET_LAYOUT_CREATE_INFO), .bindingCount = STAGING,
                                         .pBindings = bindings},
      NULL, &set_layout));
  CHECK(vkCreateDescriptorPool(device,
                               &(VkDescriptorPoolCreateInfo){TYPE(DESCRIPTOR_POOL_CREATE_INFO), .maxSets = 1,
                                                             .poolSizeCount = STAGING, .pPoolSizes = sizes},
                               NULL, &pool));
  CHECK(vkAllocateDescriptorSets(
      device, &(VkDescriptorSetAllocateInfo){TYPE(DESCRIPTOR_SET_ALLOCATE_INFO), NULL, pool, 1, &set_layout},
      &set));
  CHECK(vkCreatePipelineLayout(
      device, &(VkPipelineLayoutCreateInfo){TYPE(PIPELINE_LAYOUT_CREATE_INFO), NULL, 0, 1, &set_layout}, NULL,
      &layout));
  for (uint32_t i = 0; i < STAGING; i++) {
    VkDescriptorBufferInfo range = {buffers[i], 0, VK_WHOLE_SIZE};
    VkWriteDescriptorSet write = {
        TYPE(WRITE_DESCRIPTOR_SET),      .dstSet = set,        .dstBinding = i, .descriptorCount = 1,
        .descriptorType = sizes[i].type, .pBufferInfo = &range};
    vkUpdateDescriptorSets(device, 1, &write, 0, NULL);
  }
}

static VkPipelineShaderStageCreateInfo compile(const char *source, spirv_stage stage) {
  static const VkShaderStageFlagBits bits[] = {[SPIRV_COMPUTE] = VK_SHADER_STAGE_COMPUTE_BIT,
                                               [SPIRV_VERTEX] = VK_SHADER_STAGE_VERTEX_BIT,
                                               [SPIRV_FRAGMENT] = VK_SHADER_STAGE_FRAGMENT_BIT};
  blob spirv;
  CHECK(spirv_compile_stage(source, stage, &spirv));
  VkPipelineShaderStageCreateInfo info = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO), .stage = bits[stage],
                                          .pName = "main"};
  CHECK(vkCreateShaderModule(device,
                             &(VkShaderModuleCreateInfo){TYPE(SHADER_MODULE_CREATE_INFO),
                                                         .codeSize = spirv.bytes, .pCode = spirv.data},
                             NULL, &info.module));
  free(spirv.data);
  return info;
}

static void bind_compute(const char *source, uint32_t subgroup) {
  VkComputePipelineCreateInfo info = {TYPE(COMPUTE_PIPELINE_CREATE_INFO),
                                      .stage = compile(source, SPIRV_COMPUTE), .layout = layout};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
      TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT), .requiredSubgroupSize = subgroup};
  if (subgroup) {
    info.stage.pNext = &size;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  VkPipeline pipeline;
  CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
}

static VkRenderPassBeginInfo create_target(VkExtent2D size, VkImage *image) {
  VkImageCreateInfo info = {TYPE(IMAGE_CREATE_INFO),
                            .imageType = VK_IMAGE_TYPE_2D,
                            FORMAT,
                            {size.width, size.height, 1},
                            1,
                            1,
                            VK_SAMPLE_COUNT_1_BIT,
                            .usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT};
  CHECK(vkCreateImage(device, &info, NULL, image));
  VkMemoryRequirements needs;
  vkGetImageMemoryRequirements(device, *image, &needs);
  CHECK(vkBindImageMemory(device, *image, allocate(needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT), 0));
  VkImageView view;
  VkImageViewCreateInfo whole = {TYPE(IMAGE_VIEW_CREATE_INFO), .image = *image, VK_IMAGE_VIEW_TYPE_2D, FORMAT,
                                 .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
  CHECK(vkCreateImageView(device, &whole, NULL, &view));
  VkAttachmentDescription colour = {0, FORMAT, VK_SAMPLE_COUNT_1_BIT, VK_ATTACHMENT_LOAD_OP_DONT_CARE,
                                    .finalLayout = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL};
  VkSubpassDescription subpass = {.colorAttachmentCount = 1,
                                  .pColorAttachments =
                                      &(VkAttachmentReference){0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL}};
  VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                       output = VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT;
  VkSubpassDependency waits[] = {
      {VK_SUBPASS_EXTERNAL, 0, all, output, VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT},
      {0, VK_SUBPASS_EXTERNAL, output, all, VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT, VK_ACCESS_MEMORY_READ_BIT}};
  VkRenderPassBeginInfo target = {TYPE(RENDER_PASS_BEGIN_INFO), .renderArea.extent = size};
  CHECK(vkCreateRenderPass(
      device,
      &(VkRenderPassCreateInfo){TYPE(RENDER_PASS_CREATE_INFO), NULL, 0, 1, &colour, 1, &subpass, 2, waits},
      NULL, &target.renderPass));
  CHECK(
      vkCreateFramebuffer(device,
                          &(VkFramebufferCreateInfo){TYPE(FRAMEBUFFER_CREATE_INFO), NULL, 0,
                                                     target.renderPass, 1, &view, size.width, size.height, 1},
                          NULL, &target.framebuffer));
  return target;
}

static void bind_graphics(const char *source, const VkRenderPassBeginInfo *target) {
  static const char triangle[] =
      "#version 460\n"
      "void main() { gl_Position = vec4(gl_VertexIndex % 2 * 4 - 1, gl_VertexIndex / 2 * 4 - 1, 0, 1); }\n";
  VkPipelineShaderStageCreateInfo stages[] = {compile(triangle, SPIRV_VERTEX),
                                              compile(source, SPIRV_FRAGMENT)};
  VkViewport viewport = {
      0, 0, (float)target->renderArea.extent.width, (float)target->renderArea.extent.height, 0, 1};
  VkGraphicsPipelineCreateInfo info = {
      TYPE(GRAPHICS_PIPELINE_CREATE_INFO),
      .stageCount = 2,
      .pStages = stages,
      .pVertexInputState =
          &(VkPipelineVertexInputStateCreateInfo){TYPE(PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO)},
      .pInputAssemblyState =
          &(VkPipelineInputAssemblyStateCreateInfo){TYPE(PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO),
                                                    .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST},
      .pViewportState = &(VkPipelineViewportStateCreateInfo){TYPE(PIPELINE_VIEWPORT_STATE_CREATE_INFO), NULL,
                                                             0, 1, &viewport, 1, &target->renderArea},
      .pRasterizationState =
          &(VkPipelineRasterizationStateCreateInfo){TYPE(PIPELINE_RASTERIZATION_STATE_CREATE_INFO),
                                                    .lineWidth = 1},
      .pMultisampleState =
          &(VkPipelineMultisampleStateCreateInfo){TYPE(PIPELINE_MULTISAMPLE_STATE_CREATE_INFO),
                                                  .rasterizationSamples = VK_SAMPLE_COUNT_1_BIT},
      .pColorBlendState =
          &(VkPipelineColorBlendStateCreateInfo){
              TYPE(PIPELINE_COLOR_BLEND_STATE_CREATE_INFO), .attachmentCount = 1,
              .pAttachments = &(VkPipelineColorBlendAttachmentState){.colorWriteMask = 15}},
      .layout = layout,
      .renderPass = target->renderPass};
  VkPipeline pipeline;
  CHECK(vkCreateGraphicsPipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline);
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, layout, 0, 1, &set, 0, NULL);
}

static void barrier(void) {
  VkMemoryBarrier memory = {TYPE(MEMORY_BARRIER), NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                       VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0,
                       NULL, 0, NULL);
}

static VkQueryPool record_repeats(const VkRenderPassBeginInfo *target, VkExtent2D size, uint32_t repeats) {
  VkQueryPool stamps;
  CHECK(vkCreateQueryPool(device,
                          &(VkQueryPoolCreateInfo){TYPE(QUERY_POOL_CREATE_INFO),
                                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                                   .queryCount = repeats + 1},
                          NULL, &stamps));
  vkCmdResetQueryPool(commands, stamps, 0, repeats + 1);
  for (uint32_t i = 0;; i++) {
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps, i);
    barrier();
    if (i == repeats) return stamps;
    if (!target->renderPass) {
      vkCmdDispatch(commands, size.width, size.height, 1);
      continue;
    }
    vkCmdBeginRenderPass(commands, target, VK_SUBPASS_CONTENTS_INLINE);
    vkCmdDraw(commands, 3, 1, 0, 0);
    vkCmdEndRenderPass(commands);
  }
}

static int compare_ticks(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double run_and_time(VkQueryPool stamps, uint32_t repeats) {
  VkQueue queue;
  vkGetDeviceQueue(device, family, 0, &queue);
  barrier();
  CHECK(vkEndCommandBuffer(commands));
  CHECK(vkQueueSubmit(
      queue, 1, &(VkSubmitInfo){TYPE(SUBMIT_INFO), .commandBufferCount = 1, .pCommandBuffers = &commands},
      VK_NULL_HANDLE));
  CHECK(vkQueueWaitIdle(queue));
  uint64_t *ticks = calloc(repeats + 1, sizeof *ticks);
  check(ticks, "calloc");
  CHECK(vkGetQueryPoolResults(device, stamps, 0, repeats + 1, (repeats + 1) * sizeof *ticks, ticks,
                              sizeof *ticks, VK_QUERY_RESULT_64_BIT));
  for (uint32_t i = 0; i < repeats; i++) ticks[i] = ticks[i + 1] - ticks[i];
  qsort(ticks, repeats, sizeof *ticks, compare_ticks);
  uint64_t middle = ticks[repeats / 2];
  free(ticks);
  return (double)middle * properties.limits.timestampPeriod * 1e-6;
}

static uint32_t number(const char *digits) { return (uint32_t)strtoul(digits, NULL, 10); }

// With a zero after it.
static byte_span read_whole(const char *path) {
  readable_file file;
  CHECK(file_open(path, &file));
  uint8_t *data = calloc(file.version.bytes + 1, 1);
  check(data, "calloc");
  CHECK(file_read_into(&file, 0, file.version.bytes, data));
  file_close(&file);
  return (byte_span){data, file.version.bytes};
}

int main(int argc, char **argv) {
  check(argc == 11, "reading the arguments");
  byte_span code = read_whole(argv[2]),
            files[OUTPUT] = {[WEIGHTS] = read_whole(argv[3]), [INPUT] = read_whole(argv[4])};
  const char *source = (const char *)code.data;
  size_t output_bytes = number(argv[6]), used = output_bytes;
  VkExtent2D size = {number(argv[7]), number(argv[8])};
  uint32_t repeats = number(argv[10]);

  create_device();
  uint8_t *staging = create_buffer(STAGING, output_bytes + files[WEIGHTS].bytes + files[INPUT].bytes);
  for (int i = 0; i < OUTPUT; used += files[i++].bytes) {
    create_buffer(i, files[i].bytes);
    memcpy(staging + used, files[i].data, files[i].bytes);
    vkCmdCopyBuffer(commands, buffers[STAGING], buffers[i], 1, &(VkBufferCopy){used, 0, files[i].bytes});
    free((void *)files[i].data);
  }
  create_buffer(OUTPUT, output_bytes);
  vkCmdFillBuffer(commands, buffers[OUTPUT], 0, VK_WHOLE_SIZE, UINT32_MAX); // NaN
  create_descriptors();

  VkImage image = VK_NULL_HANDLE;
  VkRenderPassBeginInfo target = {0};
  if (strcmp(argv[1], "frag") == 0) {
    target = create_target(size, &image);
    bind_graphics(source, &target);
  } else {
    bind_compute(source, number(argv[9]));
  }
  free((void *)code.data);
  VkQueryPool stamps = record_repeats(&target, size, repeats);
  VkBufferImageCopy pixels = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                              .imageExtent = {size.width, size.height, 1}};
  if (image)
    vkCmdCopyImageToBuffer(commands, image, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, buffers[STAGING], 1,
                           &pixels);
  else
    vkCmdCopyBuffer(commands, buffers[OUTPUT], buffers[STAGING], 1, &(VkBufferCopy){0, 0, output_bytes});
  printf("%.4f\n", run_and_time(stamps, repeats));
  CHECK(file_write(argv[5], staging, output_bytes));
  return 0;
}

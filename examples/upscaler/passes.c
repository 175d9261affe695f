#include "passes.h"

#include <overlay_frag.h>
#include <overlay_vert.h>
#include <scene_frag.h>
#include <scene_vert.h>

#define SAMPLES VK_SAMPLE_COUNT_4_BIT
#define SHADERS (VK_SHADER_STAGE_VERTEX_BIT | VK_SHADER_STAGE_FRAGMENT_BIT)
#define CODE(words) {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, NULL, 0, sizeof(words), words}

enum { BOXES = 40, BOX_VERTICES = 36, CONSTANTS = 2 };

static void create_pipeline(const gpu *g, pass *p, const VkShaderModuleCreateInfo code[2],
                            VkSampleCountFlagBits samples) {
  VkPushConstantRange constants = {SHADERS, 0, CONSTANTS * sizeof(float)};
  VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       NULL,
                                       0,
                                       p->set_layout ? 1 : 0,
                                       &p->set_layout,
                                       1,
                                       &constants};
  CHECK(vkCreatePipelineLayout(g->device, &layout, NULL, &p->layout));
  VkPipelineShaderStageCreateInfo stages[2];
  for (int i = 0; i < 2; i++) {
    stages[i] = (VkPipelineShaderStageCreateInfo){
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage = i ? VK_SHADER_STAGE_FRAGMENT_BIT : VK_SHADER_STAGE_VERTEX_BIT, .pName = "main"};
    CHECK(vkCreateShaderModule(g->device, &code[i], NULL, &stages[i].module));
  }
  VkPipelineVertexInputStateCreateInfo vertices = {VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO};
  VkPipelineInputAssemblyStateCreateInfo triangles = {
      VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO,
      .topology = VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST};
  VkPipelineViewportStateCreateInfo viewport = {VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO,
                                                .viewportCount = 1, .scissorCount = 1};
  VkPipelineRasterizationStateCreateInfo raster = {VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO,
                                                   .lineWidth = 1};
  VkPipelineMultisampleStateCreateInfo sampling = {VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO,
                                                   .rasterizationSamples = samples};
  VkPipelineDepthStencilStateCreateInfo depth = {VK_STRUCTURE_TYPE_PIPELINE_DEPTH_STENCIL_STATE_CREATE_INFO,
                                                 .depthTestEnable = VK_TRUE, .depthWriteEnable = VK_TRUE,
                                                 .depthCompareOp = VK_COMPARE_OP_LESS};
  VkPipelineColorBlendStateCreateInfo blend = {
      VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO, .attachmentCount = 1,
      .pAttachments = &(VkPipelineColorBlendAttachmentState){.colorWriteMask = 0xF}};
  VkPipelineDynamicStateCreateInfo dynamic = {
      VK_STRUCTURE_TYPE_PIPELINE_DYNAMIC_STATE_CREATE_INFO, NULL, 0, 2,
      (VkDynamicState[]){VK_DYNAMIC_STATE_VIEWPORT, VK_DYNAMIC_STATE_SCISSOR}};
  VkGraphicsPipelineCreateInfo info = {VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO,
                                       .stageCount = 2,
                                       .pStages = stages,
                                       .pVertexInputState = &vertices,
                                       .pInputAssemblyState = &triangles,
                                       .pViewportState = &viewport,
                                       .pRasterizationState = &raster,
                                       .pMultisampleState = &sampling,
                                       .pDepthStencilState = &depth,
                                       .pColorBlendState = &blend,
                                       .pDynamicState = &dynamic,
                                       .layout = p->layout,
                                       .renderPass = p->render_pass};
  CHECK(vkCreateGraphicsPipelines(g->device, VK_NULL_HANDLE, 1, &info, NULL, &p->pipeline));
  for (int i = 0; i < 2; i++) vkDestroyShaderModule(g->device, stages[i].module, NULL);
}

void pass_destroy(const gpu *g, pass *p) {
  vkDestroyPipeline(g->device, p->pipeline, NULL);
  vkDestroyPipelineLayout(g->device, p->layout, NULL);
  vkDestroyDescriptorPool(g->device, p->pool, NULL);
  vkDestroyDescriptorSetLayout(g->device, p->set_layout, NULL);
  vkDestroySampler(g->device, p->sampler, NULL);
  vkDestroyRenderPass(g->device, p->render_pass, NULL);
}

VkFramebuffer framebuffer_create(const gpu *g, const pass *p, VkExtent2D size, const VkImageView *views,
                                 uint32_t count) {
  VkFramebufferCreateInfo info = {VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO,
                                  NULL,
                                  0,
                                  p->render_pass,
                                  count,
                                  views,
                                  size.width,
                                  size.height,
                                  1};
  VkFramebuffer framebuffer;
  CHECK(vkCreateFramebuffer(g->device, &info, NULL, &framebuffer));
  return framebuffer;
}

static void begin_pass(VkCommandBuffer commands, const pass *p, VkFramebuffer target, VkExtent2D size,
                       const float constants[CONSTANTS]) {
  VkClearValue clear[] = {{.color = {{0.10F, 0.13F, 0.20F, 1}}}, {.depthStencil = {1}}};
  VkRenderPassBeginInfo info = {
      VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, NULL, p->render_pass, target, {.extent = size}, 2, clear};
  vkCmdBeginRenderPass(commands, &info, VK_SUBPASS_CONTENTS_INLINE);
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, p->pipeline);
  vkCmdSetViewport(commands, 0, 1, &(VkViewport){0, 0, (float)size.width, (float)size.height, 0, 1});
  vkCmdSetScissor(commands, 0, 1, &info.renderArea);
  vkCmdPushConstants(commands, p->layout, SHADERS, 0, CONSTANTS * sizeof(float), constants);
}

static VkAttachmentDescription attachment(VkFormat format, VkSampleCountFlagBits samples,
                                          VkImageLayout final_layout) {
  bool is_result = samples == VK_SAMPLE_COUNT_1_BIT;
  return (VkAttachmentDescription){
      .format = format,
      .samples = samples,
      .loadOp = is_result ? VK_ATTACHMENT_LOAD_OP_DONT_CARE : VK_ATTACHMENT_LOAD_OP_CLEAR,
      .storeOp = is_result ? VK_ATTACHMENT_STORE_OP_STORE : VK_ATTACHMENT_STORE_OP_DONT_CARE,
      .stencilLoadOp = VK_ATTACHMENT_LOAD_OP_DONT_CARE,
      .stencilStoreOp = VK_ATTACHMENT_STORE_OP_DONT_CARE,
      .finalLayout = final_layout};
}

pass scene_create(const gpu *g) {
  VkAttachmentReference samples = {0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL},
                        depth = {1, VK_IMAGE_LAYOUT_DEPTH_STENCIL_ATTACHMENT_OPTIMAL},
                        colour = {2, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
  VkAttachmentDescription attachments[] = {attachment(COLOUR_FORMAT, SAMPLES, samples.layout),
                                           attachment(DEPTH_FORMAT, SAMPLES, depth.layout),
                                           attachment(COLOUR_FORMAT, VK_SAMPLE_COUNT_1_BIT, SCENE_LAYOUT)};
  VkSubpassDescription subpass = {.colorAttachmentCount = 1,
                                  .pColorAttachments = &samples,
                                  .pResolveAttachments = &colour,
                                  .pDepthStencilAttachment = &depth};
  // This is the barrier ahead of the network, which reads the result in the compute stage.
  VkSubpassDependency to_readers = {0,
                                    VK_SUBPASS_EXTERNAL,
                                    VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                                    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT |
                                        VK_PIPELINE_STAGE_FRAGMENT_SHADER_BIT,
                                    VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT,
                                    VK_ACCESS_SHADER_READ_BIT};
  VkRenderPassCreateInfo info = {
      VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO, NULL, 0, 3, attachments, 1, &subpass, 1, &to_readers};
  pass p = {0};
  CHECK(vkCreateRenderPass(g->device, &info, NULL, &p.render_pass));
  create_pipeline(g, &p, (VkShaderModuleCreateInfo[]){CODE(scene_vert), CODE(scene_frag)}, SAMPLES);
  return p;
}

scene_target scene_target_create(const gpu *g, const pass *scene, VkExtent2D size) {
  scene_target target = {
      size, image_create(g, size, COLOUR_FORMAT, SAMPLES, VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT),
      image_create(g, size, DEPTH_FORMAT, SAMPLES, VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT),
      image_create(g, size, COLOUR_FORMAT, VK_SAMPLE_COUNT_1_BIT,
                   VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_SAMPLED_BIT |
                       VK_IMAGE_USAGE_TRANSFER_SRC_BIT)};
  VkImageView views[] = {target.samples.view, target.depth.view, target.colour.view};
  target.framebuffer = framebuffer_create(g, scene, size, views, 3);
  return target;
}

void scene_target_destroy(const gpu *g, scene_target *target) {
  vkDestroyFramebuffer(g->device, target->framebuffer, NULL);
  image_destroy(g, &target->samples);
  image_destroy(g, &target->depth);
  image_destroy(g, &target->colour);
}

void scene_draw(VkCommandBuffer commands, const pass *scene, const scene_target *target, float time,
                int seed) {
  begin_pass(commands, scene, target->framebuffer, target->size, (float[CONSTANTS]){time, (float)seed});
  vkCmdDraw(commands, BOX_VERTICES, 1 + BOXES, 0, 0);
  vkCmdEndRenderPass(commands);
}

uint8_t *scene_snapshot(const gpu *g, const pass *scene, VkExtent2D size, float time, int seed) {
  scene_target target = scene_target_create(g, scene, size);
  VkCommandBuffer commands = commands_create(g);
  commands_begin(commands);
  scene_draw(commands, scene, &target, time, seed);
  commands_finish(g, commands);
  uint8_t *pixels = image_read(g, &target.colour, SCENE_LAYOUT);
  scene_target_destroy(g, &target);
  return pixels;
}

static void create_descriptors(const gpu *g, pass *p, uint32_t set_count) {
  const VkDescriptorType type = VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
  VkSamplerCreateInfo sampler = {VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO, .magFilter = VK_FILTER_LINEAR,
                                 .minFilter = VK_FILTER_LINEAR,
                                 .addressModeU = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
                                 .addressModeV = VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE};
  CHECK(vkCreateSampler(g->device, &sampler, NULL, &p->sampler));
  VkDescriptorSetLayoutBinding bindings[] = {{0, type, 1, VK_SHADER_STAGE_FRAGMENT_BIT, &p->sampler},
                                             {1, type, 1, VK_SHADER_STAGE_FRAGMENT_BIT, &p->sampler}};
  VkDescriptorSetLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, NULL, 0, 2,
                                            bindings};
  CHECK(vkCreateDescriptorSetLayout(g->device, &layout, NULL, &p->set_layout));
  VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, NULL, 0, set_count, 1,
                                     &(VkDescriptorPoolSize){type, 2 * set_count}};
  CHECK(vkCreateDescriptorPool(g->device, &pool, NULL, &p->pool));
}

pass overlay_create(const gpu *g, VkFormat format, VkImageLayout final_layout, uint32_t set_count) {
  VkAttachmentDescription target = attachment(format, VK_SAMPLE_COUNT_1_BIT, final_layout);
  VkSubpassDescription subpass = {.colorAttachmentCount = 1,
                                  .pColorAttachments =
                                      &(VkAttachmentReference){0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL}};
  // After the window has handed the target over, or the frame before has drawn on it.
  VkSubpassDependency after_last_use = {VK_SUBPASS_EXTERNAL,
                                        0,
                                        VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                                        VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                                        VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT,
                                        VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT};
  VkRenderPassCreateInfo info = {
      VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO, NULL, 0, 1, &target, 1, &subpass, 1, &after_last_use};
  pass p = {0};
  CHECK(vkCreateRenderPass(g->device, &info, NULL, &p.render_pass));
  create_descriptors(g, &p, set_count);
  create_pipeline(g, &p, (VkShaderModuleCreateInfo[]){CODE(overlay_vert), CODE(overlay_frag)},
                  VK_SAMPLE_COUNT_1_BIT);
  return p;
}

VkDescriptorSet overlay_images(const gpu *g, const pass *overlay, const image *small, const image *upscaled) {
  VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, overlay->pool, 1,
                                      &overlay->set_layout};
  VkDescriptorSet set;
  CHECK(vkAllocateDescriptorSets(g->device, &info, &set));
  VkDescriptorImageInfo images[] = {{VK_NULL_HANDLE, small->view, SCENE_LAYOUT},
                                    {VK_NULL_HANDLE, upscaled->view, VK_IMAGE_LAYOUT_GENERAL}};
  VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 2,
                                .descriptorType = VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER,
                                .pImageInfo = images};
  vkUpdateDescriptorSets(g->device, 1, &write, 0, NULL);
  return set;
}

void overlay_draw(VkCommandBuffer commands, const pass *overlay, VkFramebuffer target, VkExtent2D size,
                  VkDescriptorSet images, float divider) {
  begin_pass(commands, overlay, target, size, (float[CONSTANTS]){divider});
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_GRAPHICS, overlay->layout, 0, 1, &images, 0, NULL);
  vkCmdDraw(commands, 3, 1, 0, 0);
  vkCmdEndRenderPass(commands);
}

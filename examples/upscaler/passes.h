// The two graphics passes: the scene, and the overlay. Nothing here knows of Tenon.
#pragma once

#include "gpu.h"

#define SMALL ((VkExtent2D){320, 180})
#define LARGE ((VkExtent2D){640, 360})

typedef struct pass {
  VkRenderPass render_pass;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout layout;
  VkPipeline pipeline;
  VkSampler sampler;
  VkDescriptorPool pool;
} pass;

void pass_destroy(const gpu *g, pass *p);
VkFramebuffer framebuffer_create(const gpu *g, const pass *p, VkExtent2D size, const VkImageView *views,
                                 uint32_t count);

// Where the scene is drawn, with four samples a pixel.
typedef struct scene_target {
  VkExtent2D size;
  image samples, depth, colour;
  VkFramebuffer framebuffer;
} scene_target;

#define SCENE_LAYOUT VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL

pass scene_create(const gpu *g);
scene_target scene_target_create(const gpu *g, const pass *scene, VkExtent2D size);
void scene_target_destroy(const gpu *g, scene_target *target);
// The seed picks the boxes. Leaves `colour` in SCENE_LAYOUT, ready for compute and fragment shaders.
void scene_draw(VkCommandBuffer commands, const pass *scene, const scene_target *target, float time,
                int seed);
// Draws, waits and reads back. The caller frees the pixels.
uint8_t *scene_snapshot(const gpu *g, const pass *scene, VkExtent2D size, float time, int seed);

// It has room for `set_count` pairs of images, and leaves its target in `final_layout`.
pass overlay_create(const gpu *g, VkFormat format, VkImageLayout final_layout, uint32_t set_count);
VkDescriptorSet overlay_images(const gpu *g, const pass *overlay, const image *small, const image *upscaled);
void overlay_draw(VkCommandBuffer commands, const pass *overlay, VkFramebuffer target, VkExtent2D size,
                  VkDescriptorSet images, float divider);

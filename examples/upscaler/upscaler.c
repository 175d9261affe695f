// A renderer with a network in its frame. It draws a scene at 320x180, Tenon upscales that image to image,
// and an overlay is drawn on the result: one command buffer and one submit, with two frames in flight.
//
//   build/examples/upscaler [--frames N] [--png FILE] [--parts FOLDER] [--weights FILE]
//
// It opens a window, unless there is no display or --png is given: then it saves its last frame. --parts also
// saves that frame's scene, its upscaling, and the scene drawn large, to compare.
#include "network.h"
#include "screen.h"

#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FRAMES_IN_FLIGHT = 2, FRAMES_WITHOUT_WINDOW = 4, SCENE_SEED = 0 };

// Frames in flight share nothing that they write.
typedef struct frame {
  VkCommandBuffer commands;
  VkFence finished;
  VkSemaphore acquired;
  scene_target scene;
  image upscaled;
  VkDescriptorSet overlay_images;
  tn_arguments *arguments;
  tn_heap *heap;
  float time;
} frame;

typedef struct renderer {
  gpu gpu;
  screen screen;
  pass scene, overlay;
  tn_pipeline *network;
  frame frames[FRAMES_IN_FLIGHT];
} renderer;

static tn_pipeline *compile_network(tn_device *device, const char *path) {
  static float weights[WEIGHT_COUNT];
  FILE *file = fopen(path, "rb");
  if (!file || fread(weights, sizeof weights, 1, file) != 1 || fgetc(file) != EOF)
    stop("can't read weights from ", path);
  fclose(file);

  tn_graph *g;
  tn_value tensors[TENSORS];
  check(tn_graph_create(&g));
  const float *next = weights;
  for (int i = 0; i < TENSORS; next += network_count(i++)) {
    tn_shape shape = network_shape(i);
    tensors[i] = tn_constant(g, TN_TYPE_F32, &shape, next);
  }
  tn_value small = tn_input(g, "small", TN_TYPE_F32, TN_SHAPE(1, 3, SMALL.height, SMALL.width));
  tn_output(g, "upscaled", network_apply(g, small, tensors));

  tn_image_binding images[] = {{"small"}, {"upscaled"}};
  tn_pipeline *pipeline;
  check(tn_compile(
      device, g, TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP16, .images = images, .image_count = 2),
      &pipeline));
  tn_graph_release(g);
  return pipeline;
}

static void bind_image(tn_device *device, tn_arguments *arguments, const char *name, const image *i,
                       VkImageLayout read_layout) {
  tn_vulkan_image_desc desc = {sizeof desc,
                               i->handle,
                               i->info.format,
                               {i->info.extent.width, i->info.extent.height},
                               .usage = i->info.usage,
                               .read_layout = read_layout};
  tn_image *wrapped;
  check(tn_vulkan_wrap_image(device, &desc, &wrapped));
  check(tn_arguments_set_image(arguments, name, wrapped));
  tn_image_release(wrapped); // the table keeps it
}

static void frame_create(const renderer *r, frame *f) {
  const gpu *g = &r->gpu;
  f->commands = commands_create(g);
  VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, NULL, VK_FENCE_CREATE_SIGNALED_BIT};
  CHECK(vkCreateFence(g->device, &fence, NULL, &f->finished));
  CHECK(vkCreateSemaphore(g->device, &(VkSemaphoreCreateInfo){VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO}, NULL,
                          &f->acquired));
  f->scene = scene_target_create(g, &r->scene, SMALL);
  f->upscaled =
      image_create(g, LARGE, COLOUR_FORMAT, VK_SAMPLE_COUNT_1_BIT,
                   VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
  f->overlay_images = overlay_images(g, &r->overlay, &f->scene.colour, &f->upscaled);

  check(tn_heap_create(g->tenon, tn_pipeline_heap_size(r->network), &f->heap));
  check(tn_arguments_create(r->network, &f->arguments));
  bind_image(g->tenon, f->arguments, "small", &f->scene.colour, SCENE_LAYOUT);
  bind_image(g->tenon, f->arguments, "upscaled", &f->upscaled, VK_IMAGE_LAYOUT_GENERAL);
}

static void frame_destroy(const gpu *g, frame *f) {
  tn_arguments_release(f->arguments); // with its views of the images
  tn_heap_release(f->heap);
  image_destroy(g, &f->upscaled);
  scene_target_destroy(g, &f->scene);
  vkDestroySemaphore(g->device, f->acquired, NULL);
  vkDestroyFence(g->device, f->finished, NULL);
}

// Tenon's pass is like any other compute pass: the barriers around it are the application's.
static void record(const renderer *r, const frame *f) {
  image_use unused = {VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, 0, VK_IMAGE_LAYOUT_UNDEFINED};
  image_use written = {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                       VK_IMAGE_LAYOUT_GENERAL};
  image_use sampled = {VK_PIPELINE_STAGE_FRAGMENT_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT,
                       VK_IMAGE_LAYOUT_GENERAL};
  commands_begin(f->commands);
  scene_draw(f->commands, &r->scene, &f->scene, f->time, SCENE_SEED);
  image_barrier(f->commands, &f->upscaled, unused, written);
  check(tn_vulkan_encode(f->commands, r->network, f->arguments, f->heap));
  image_barrier(f->commands, &f->upscaled, written, sampled);
  overlay_draw(f->commands, &r->overlay, r->screen.targets[r->screen.current], r->screen.size,
               f->overlay_images, 0.5F + 0.25F * sinf(f->time / 2));
  CHECK(vkEndCommandBuffer(f->commands));
}

// False once the window is closed.
static bool render(renderer *r, long number) {
  const gpu *g = &r->gpu;
  frame *f = &r->frames[number % FRAMES_IN_FLIGHT];
  CHECK(vkWaitForFences(g->device, 1, &f->finished, VK_TRUE, UINT64_MAX)); // for the frame before last
  if (!screen_acquire(&r->screen, g, &r->overlay, f->acquired)) return false;
  CHECK(vkResetFences(g->device, 1, &f->finished));
  f->time = screen_time(&r->screen, number);
  record(r, f);
  uint32_t semaphores = r->screen.window ? 1 : 0;
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .waitSemaphoreCount = semaphores,
                         .pWaitSemaphores = &f->acquired,
                         .pWaitDstStageMask =
                             &(VkPipelineStageFlags){VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT},
                         .commandBufferCount = 1,
                         .pCommandBuffers = &f->commands,
                         .signalSemaphoreCount = semaphores,
                         .pSignalSemaphores = &r->screen.drawn[r->screen.current]};
  CHECK(vkQueueSubmit(g->queue, 1, &submit, f->finished));
  screen_present(&r->screen, g);
  return true;
}

// Frees the pixels.
static void save(const char *folder, const char *name, VkExtent2D size, uint8_t *pixels) {
  char path[FILENAME_MAX];
  snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name);
  png_image file = {
      .version = PNG_IMAGE_VERSION, .width = size.width, .height = size.height, .format = PNG_FORMAT_RGBA};
  if (!png_image_write_to_file(&file, path, 0, pixels, 0, NULL)) stop("can't write ", path);
  printf("Wrote %s\n", path);
  free(pixels);
}

static void save_parts(const renderer *r, const frame *f, const char *folder) {
  save(folder, "small.png", SMALL, image_read(&r->gpu, &f->scene.colour, SCENE_LAYOUT));
  save(folder, "upscaled.png", LARGE, image_read(&r->gpu, &f->upscaled, VK_IMAGE_LAYOUT_GENERAL));
  save(folder, "large.png", LARGE, scene_snapshot(&r->gpu, &r->scene, LARGE, f->time, SCENE_SEED));
}

typedef struct flags {
  const char *png, *parts, *weights;
  long frames; // 0 means until the window is closed
} flags;

static flags read_flags(char **words) {
  flags given = {.weights = WEIGHTS};
  for (; words[0] && words[1]; words += 2) {
    if (strcmp(words[0], "--png") == 0)
      given.png = words[1];
    else if (strcmp(words[0], "--parts") == 0)
      given.parts = words[1];
    else if (strcmp(words[0], "--weights") == 0)
      given.weights = words[1];
    else if (strcmp(words[0], "--frames") == 0 && strtol(words[1], NULL, 10) > 0)
      given.frames = strtol(words[1], NULL, 10);
    else
      break;
  }
  if (words[0]) stop("usage: upscaler [--frames N] [--png FILE] [--parts FOLDER] [--weights FILE]", "");
  return given;
}

int main(int argc, char **argv) {
  flags given = read_flags(argv + (argc > 0));
  renderer r = {0};
  screen_open(&r.screen, &r.gpu, !given.png);
  r.scene = scene_create(&r.gpu);
  r.overlay = overlay_create(&r.gpu, r.screen.format.format, r.screen.final_layout, FRAMES_IN_FLIGHT);
  screen_create_targets(&r.screen, &r.gpu, &r.overlay);
  r.network = compile_network(r.gpu.tenon, given.weights);
  for (int i = 0; i < FRAMES_IN_FLIGHT; i++) frame_create(&r, &r.frames[i]);

  if (!r.screen.window && !given.frames) given.frames = FRAMES_WITHOUT_WINDOW;
  long count = 0;
  while ((!given.frames || count < given.frames) && render(&r, count)) count++;
  CHECK(vkDeviceWaitIdle(r.gpu.device));

  if (!r.screen.window)
    save("", given.png ? given.png : "upscaler.png", LARGE,
         image_read(&r.gpu, &r.screen.offscreen, r.screen.final_layout));
  if (given.parts && count) save_parts(&r, &r.frames[(count - 1) % FRAMES_IN_FLIGHT], given.parts);
  for (int i = 0; i < FRAMES_IN_FLIGHT; i++) frame_destroy(&r.gpu, &r.frames[i]);
  tn_pipeline_release(r.network);
  screen_destroy_targets(&r.screen, &r.gpu);
  pass_destroy(&r.gpu, &r.overlay);
  pass_destroy(&r.gpu, &r.scene);
  gpu_destroy(&r.gpu);
  screen_close(&r.screen);
  return EXIT_SUCCESS;
}

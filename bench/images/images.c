// Times what images and preprocessing add to a pass, in fp16, and checks each against the plain pass.
//
//   build/bench/images io MODEL           RGBA8 and RGBA16F images in and out, against fp32 buffers
//   build/bench/images io WIDTHxHEIGHT    the same for the upscaler example's small network
//   build/bench/images nv12 MODEL         dynamic preprocessing of a 1080p NV12 frame, against none
#include "network.h"
#include "rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/preprocess.h>

enum { MOST_PASSES = 3, ROUNDS = 31, SOFTWARE_ROUNDS = 1, FRAME_WIDTH = 1920, FRAME_HEIGHT = 1080 };
#define ROUND_MS 5.0

typedef struct pass {
  const char *name;
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;
  tn_tensor *output; // NULL if it is an image
  double ms;
} pass;

static rig *app;

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "images: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(tn_status status) { require(status == TN_OK, tn_last_error()); }

static void *allocate(size_t bytes) {
  void *memory = calloc(bytes, 1);
  require(memory, "no memory is left");
  return memory;
}

static uint8_t random_byte(void) {
  static uint32_t state = 1;
  state = state * 1664525U + 1013904223U;
  return (uint8_t)(state >> 24);
}

static pass compile(const char *name, tn_graph *graph, bool has_images) {
  pass p = {name};
  tn_image_binding images[] = {{tn_graph_input(graph, 0)->name}, {tn_graph_output(graph, 0)->name}};
  check(tn_compile(rig_device(app), graph,
                   TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP16, .images = images,
                           .image_count = has_images ? 2 : 0),
                   &p.pipeline));
  check(tn_arguments_create(p.pipeline, &p.arguments));
  check(tn_heap_create(rig_device(app), tn_pipeline_heap_size(p.pipeline), &p.heap));
  return p;
}

// The table keeps the tensor alive.
static tn_tensor *bind_tensor(const pass *p, size_t index, const void *data) {
  const tn_binding *binding = tn_pipeline_binding(p->pipeline, index);
  tn_tensor *tensor;
  check(tn_tensor_create(rig_device(app),
                         &(tn_tensor_desc){sizeof(tn_tensor_desc), binding->type, binding->shape, data},
                         &tensor));
  check(tn_arguments_set_at(p->arguments, index, tensor));
  tn_tensor_release(tensor);
  return tensor;
}

static float *read_output(const pass *p, size_t *count) {
  size_t bytes = tn_tensor_get_info(p->output)->bytes;
  float *values = allocate(bytes);
  check(tn_tensor_read(p->output, NULL, values, bytes));
  *count = bytes / sizeof *values;
  return values;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The passes take turns, so that a change of clocks reaches them all. The first rounds only warm up.
static void time_passes(pass *passes, int count) {
  bool is_software = tn_device_get_info(rig_device(app))->kind == TN_DEVICE_SOFTWARE;
  int rounds = is_software ? SOFTWARE_ROUNDS : ROUNDS;
  double samples[MOST_PASSES][ROUNDS], ms = ROUND_MS;
  for (int round = -rounds / 2; round < rounds; round++) {
    int repeats = (int)fmin(ceil(ROUND_MS / ms), 100);
    for (int i = 0; i < count; i++) {
      check(rig_run(app, passes[i].pipeline, passes[i].arguments, passes[i].heap, repeats, &ms));
      if (round >= 0) samples[i][round] = ms;
    }
  }
  for (int i = 0; i < count; i++) {
    qsort(samples[i], (size_t)rounds, sizeof ms, ascending);
    passes[i].ms = samples[i][rounds / 2];
  }
}

static void report_and_release(pass *passes, int count) {
  for (const pass *p = passes; p < passes + count; p++) {
    tn_plan *plan;
    check(tn_explain(p->pipeline, NULL, &plan));
    printf("%-24s %9.4f ms %+8.1f us %+6.1f%% %4zu dispatches\n", p->name, p->ms, 1e3 * (p->ms - passes->ms),
           100 * (p->ms / passes->ms - 1), tn_plan_get_info(plan)->dispatches);
    tn_plan_release(plan);
    tn_arguments_release(p->arguments);
    tn_heap_release(p->heap);
    tn_pipeline_release(p->pipeline);
  }
}

static tn_vulkan_image_desc bind_image(const pass *p, size_t index, VkFormat format) {
  const tn_binding *binding = tn_pipeline_binding(p->pipeline, index);
  tn_vulkan_image_desc desc = {sizeof desc, .format = format,
                               .extent = {(uint32_t)binding->shape.dims[3], (uint32_t)binding->shape.dims[2]},
                               .usage = binding->is_output ? VK_IMAGE_USAGE_STORAGE_BIT
                                                           : VK_IMAGE_USAGE_SAMPLED_BIT};
  tn_image *image;
  rig_image_create(app, &desc);
  check(tn_vulkan_wrap_image(rig_device(app), &desc, &image));
  check(tn_arguments_set_image(p->arguments, binding->name, image));
  tn_image_release(image);
  return desc;
}

// Between an image and three planes of floats.
static void copy_planes(const tn_vulkan_image_desc *image, float *planes, bool is_upload) {
  bool is_half = image->format == VK_FORMAT_R16G16B16A16_SFLOAT;
  tn_type type = is_half ? TN_TYPE_F16 : TN_TYPE_U8;
  size_t pixels = (size_t)image->extent.width * image->extent.height, bytes = 4 * pixels * tn_type_size(type);
  float *texels = allocate(4 * pixels * sizeof(float));
  void *stored = allocate(bytes);
  for (size_t i = 0; is_upload && i < 3 * pixels; i++)
    texels[i % pixels * 4 + i / pixels] = is_half ? planes[i] : rintf(planes[i] * 255);
  check(tn_convert(type, stored, TN_TYPE_F32, texels, 4 * pixels));
  rig_image_copy(app, image, stored, bytes, is_upload);
  check(tn_convert(TN_TYPE_F32, texels, type, stored, 4 * pixels));
  for (size_t i = 0; !is_upload && i < 3 * pixels; i++)
    planes[i] = texels[i % pixels * 4 + i / pixels] / (is_half ? 1.0F : 255.0F);
  free(stored);
  free(texels);
}

static void compare_images(tn_graph *graph) {
  pass passes[] = {compile("fp32 buffers", graph, false), compile("RGBA8 images", graph, true),
                   compile("RGBA16F images", graph, true)};
  for (size_t i = 0; i < 2; i++) {
    const tn_binding *binding = tn_pipeline_binding(passes->pipeline, i);
    require(binding->is_output == i && binding->type == TN_TYPE_F32 && binding->shape.rank == 4 &&
                binding->shape.dims[0] == 1 && binding->shape.dims[1] == 3,
            "the model must take and give fp32 [1, 3, H, W]");
  }
  size_t bytes = tn_pipeline_binding(passes->pipeline, 0)->bytes, count;
  float *input = allocate(bytes);
  for (size_t i = 0; i < bytes / sizeof *input; i++) input[i] = (float)random_byte() / 255;
  bind_tensor(passes, 0, input);
  passes->output = bind_tensor(passes, 1, NULL);
  tn_vulkan_image_desc outputs[MOST_PASSES];
  for (int i = 1; i < MOST_PASSES; i++) {
    VkFormat format = i == 1 ? VK_FORMAT_R8G8B8A8_UNORM : VK_FORMAT_R16G16B16A16_SFLOAT;
    tn_vulkan_image_desc image = bind_image(&passes[i], 0, format);
    copy_planes(&image, input, true);
    outputs[i] = bind_image(&passes[i], 1, format);
  }
  time_passes(passes, MOST_PASSES);
  float *expected = read_output(passes, &count), *found = allocate(count * sizeof *found);
  for (int i = 1; i < MOST_PASSES; i++) {
    copy_planes(&outputs[i], found, false);
    for (size_t at = 0; at < count; at++)
      require(fabsf(found[at] - (i == 1 ? fminf(fmaxf(expected[at], 0), 1) : expected[at])) < 2.0F / 255,
              "an image differs from the buffer");
  }
  report_and_release(passes, MOST_PASSES);
  free(found);
  free(expected);
  free(input);
}

static tn_graph *small_network(int64_t width, int64_t height) {
  static float weights[WEIGHT_COUNT];
  tn_graph *g;
  tn_value tensors[TENSORS];
  check(tn_graph_create(&g));
  for (int i = 0; i < TENSORS; i++) {
    tn_shape shape = network_shape(i);
    for (size_t at = 0; at < network_count(i); at++) weights[at] = ((float)random_byte() - 127.5F) / 1500;
    tensors[i] = tn_constant(g, TN_TYPE_F32, &shape, weights);
  }
  tn_output(g, "y", network_apply(g, tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1, 3, height, width)), tensors));
  return g;
}

// Bilinear, among samples that lie `step` bytes apart in their rows.
static double sample_at(const uint8_t *plane, int step, double x, double y) {
  double sum = 0;
  for (int tap = 0; tap < 4; tap++) {
    int tap_x = (int)x + tap % 2, tap_y = (int)y + tap / 2;
    sum += (1 - fabs(x - tap_x)) * (1 - fabs(y - tap_y)) * plane[tap_y * FRAME_WIDTH + tap_x * step];
  }
  return sum;
}

// BT.709 with Y from 16 to 235, by its published coefficients. Chroma is sited on even columns, between rows.
static double colour_at(const uint8_t *frame, double x, double y, int channel) {
  static const double of_u[] = {0, -0.21325, 2.11240}, of_v[] = {1.79274, -0.53291, 0};
  const uint8_t *chroma = frame + (size_t)FRAME_HEIGHT * FRAME_WIDTH;
  double u = sample_at(chroma, 2, x / 2, (y - 0.5) / 2), v = sample_at(chroma + 1, 2, x / 2, (y - 0.5) / 2);
  double luma = 1.16438 * (sample_at(frame, 1, x, y) - 16);
  return fmin(fmax(luma + of_u[channel] * (u - 128) + of_v[channel] * (v - 128), 0), 255);
}

// The crop is larger than the result, so no tap lies outside it.
static float *preprocess_on_host(const uint8_t *frame, const tn_frame_desc *how, tn_extent size) {
  float *planes = allocate(3 * sizeof(float) * size.width * size.height), *next = planes;
  for (int channel = 0; channel < 3; channel++) {
    for (int at = 0; at < size.width * size.height; at++) {
      int row = at / size.width;
      double x = how->crop.x + (at % size.width + 0.5) * how->crop.width / size.width - 0.5;
      double y = how->crop.y + (row + 0.5) * how->crop.height / size.height - 0.5;
      *next++ = (float)((colour_at(frame, x, y, channel) - how->mean[channel]) * how->scale[channel]);
    }
  }
  return planes;
}

static pass compile_preprocessed(const char *name, tn_graph *model, tn_preprocess_desc desc,
                                 const tn_frame_desc *how, const uint8_t *frame) {
  tn_graph *graph;
  tn_preprocess_params params;
  check(tn_graph_preprocess(model, NULL, &desc, &graph));
  pass p = compile(name, graph, false);
  tn_graph_release(graph);
  check(tn_preprocess_resolve(&desc, how, &params));
  bind_tensor(&p, 0, frame);
  bind_tensor(&p, 1, &params);
  p.output = bind_tensor(&p, 2, NULL);
  return p;
}

static void compare_preprocessing(tn_graph *model) {
  pass passes[MOST_PASSES] = {compile("an fp32 input", model, false)};
  const int64_t *dims = tn_pipeline_binding(passes->pipeline, 0)->shape.dims;
  tn_frame_desc how = {sizeof how, .yuv = TN_YUV_BT709, .crop = {2, 2, FRAME_WIDTH - 4, FRAME_HEIGHT - 4},
                       .mean = {124, 116, 104}, .scale = {1 / 58.4F, 1 / 57.1F, 1 / 57.4F}};
  require(dims[0] == 1 && dims[1] == 3 && dims[2] < how.crop.height && dims[3] < how.crop.width,
          "the model must take [1, 3, H, W], smaller than the frame");
  tn_preprocess_desc desc = {sizeof desc,
                             TN_PIXELS_NV12,
                             {FRAME_WIDTH, FRAME_HEIGHT},
                             {(int32_t)dims[3], (int32_t)dims[2]},
                             .dynamic = true};
  static uint8_t frame[FRAME_WIDTH * FRAME_HEIGHT * 3 / 2];
  for (size_t i = 0; i < sizeof frame; i++) frame[i] = random_byte();
  float *input = preprocess_on_host(frame, &how, desc.result);
  bind_tensor(passes, 0, input);
  passes->output = bind_tensor(passes, 1, NULL);
  passes[1] = compile_preprocessed("NV12, dynamic", model, desc, &how, frame);
  desc.antialias = true;
  passes[2] = compile_preprocessed("the same, antialiased", model, desc, &how, frame);
  time_passes(passes, MOST_PASSES);

  size_t count;
  float *expected = read_output(&passes[0], &count), *found = read_output(&passes[1], &count), largest = 0;
  for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(expected[i]));
  for (size_t i = 0; i < count; i++)
    require(fabsf(found[i] - expected[i]) < 0.01F * largest,
            "the outputs differ from those of the host's preprocessing");
  report_and_release(passes, MOST_PASSES);
  free(found);
  free(expected);
  free(input);
}

int main(int argc, char **argv) {
  bool is_io = argc == 3 && strcmp(argv[1], "io") == 0;
  require(is_io || (argc == 3 && strcmp(argv[1], "nv12") == 0),
          "usage: images io MODEL|WIDTHxHEIGHT, or images nv12 MODEL");
  char *rest;
  int64_t width = strtoll(argv[2], &rest, 10);
  tn_graph *graph = width > 0 && *rest == 'x' ? small_network(width, strtoll(rest + 1, NULL, 10)) : NULL;
  if (!graph) check(tn_graph_load(argv[2], &graph));
  app = rig_create(false, 0);
  printf("%s, on %s\n", argv[2], tn_device_get_info(rig_device(app))->name);
  (is_io ? compare_images : compare_preprocessing)(graph);
  tn_graph_release(graph);
  rig_destroy(app);
  return EXIT_SUCCESS;
}

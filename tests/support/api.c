#include "api.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

tn_device *cpu_device, *gpu_device;
static int validation_messages;

void expect_status(tn_status got, tn_status wanted, const char *words, const char *file, int line) {
  if (got == wanted && (got == TN_OK || strstr(tn_last_error(), words))) return;
  print_error("status %d, \"%s\"; wanted %d, \"%s\"\n", got, got ? tn_last_error() : "", wanted, words);
  _fail(file, line);
}

static void take_message(void *user, const char *message) {
  (void)user;
  print_error("%s\n", message);
  validation_messages++;
}

int create_devices(void **state) {
  (void)state;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &cpu_device));
  OK(tn_device_create(TN_DESC(tn_device_desc, .validate = true, .on_message = take_message, .cache_dir = ""),
                      &gpu_device));
  return 0;
}

// A failure here would not change cmocka's exit status.
int release_devices(void **state) {
  (void)state;
  uint64_t leaked = tn_device_counter(gpu_device, TN_COUNTER_MEMORY_BYTES);
  tn_device_release(cpu_device);
  tn_device_release(gpu_device);
  if (!validation_messages && !leaked) return 0;
  print_error("%d validation messages; %d bytes of Vulkan memory were not released\n", validation_messages,
              (int)leaked);
  exit(EXIT_FAILURE);
}

tn_vulkan_desc lend_gpu_device(void) {
  static vulkan_feature_chain enabled;
  const vulkan_device *vulkan = gpu_device->vulkan;
  vulkan_features_to_chain(vulkan->physical.features, &enabled);
  static const tn_device_desc options = {sizeof options, .cache_dir = ""};
  return (tn_vulkan_desc){
      sizeof(tn_vulkan_desc),        vulkan->instance.handle, vulkan->physical.handle, vulkan->handle,
      vulkan->physical.queue_family, vulkan->queue,           &enabled.core,           .options = &options};
}

tn_graph *load_edges(void) {
  tn_graph *graph;
  OK(tn_graph_load(EXAMPLES "/in_frame/edges.onnx", &graph));
  return graph;
}

tn_pipeline *compile_edges(tn_device *device) {
  tn_graph *graph = load_edges();
  tn_input_shape shape = {"image", {4, {1, 1, SIDE, SIDE}}};
  tn_units units = device->vulkan ? TN_UNIT_GPU : TN_UNIT_CPU;
  tn_pipeline *pipeline;
  OK(tn_compile(device, graph, TN_DESC(tn_compile_desc, .units = units, .shapes = &shape, .shape_count = 1),
                &pipeline));
  tn_graph_release(graph);
  return pipeline;
}

void fill_ramp(float pixels[PIXELS], float slope) {
  for (int i = 0; i < PIXELS; i++) pixels[i] = slope * (float)(i % SIDE);
}

void expect_edges(const float pixels[PIXELS], float slope) {
  for (int y = 2; y < SIDE - 2; y++)
    for (int x = 2; x < SIDE - 2; x++) assert_true(fabsf(pixels[y * SIDE + x] - 2 * slope) < 1e-5F * slope);
}

tn_tensor *create_image(tn_device *device, int64_t side, const float *pixels) {
  tn_tensor *tensor;
  OK(tn_tensor_create(
      device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {4, {1, 1, side, side}}, .data = pixels),
      &tensor));
  return tensor;
}

edge_pass create_edge_pass(tn_device *device, tn_pipeline *pipeline, float slope) {
  float ramp[PIXELS], zeros[PIXELS] = {0};
  fill_ramp(ramp, slope);
  edge_pass pass = {pipeline, create_image(device, SIDE, ramp), create_image(device, SIDE, zeros)};
  OK(tn_heap_create(device, tn_pipeline_heap_size(pipeline), &pass.heap));
  OK(tn_arguments_create(pipeline, &pass.arguments));
  OK(tn_arguments_set(pass.arguments, "image", pass.image));
  OK(tn_arguments_set_at(pass.arguments, 1, pass.edges));
  return pass;
}

void release_edge_pass(edge_pass *pass) {
  tn_arguments_release(pass->arguments);
  tn_heap_release(pass->heap);
  tn_tensor_release(pass->edges);
  tn_tensor_release(pass->image);
  tn_pipeline_release(pass->pipeline);
}

void expect_pass_output(const edge_pass *pass, float slope) {
  float pixels[PIXELS];
  OK(tn_tensor_read(pass->edges, NULL, pixels, sizeof pixels));
  expect_edges(pixels, slope);
}

tn_kernel *create_adder(tn_device *device) {
  static const char source[] = "#version 450\n"
                               "layout(local_size_x = 1) in;\n"
                               "layout(binding = 0) buffer From { float from[]; };\n"
                               "layout(binding = 1) buffer To { float to[]; };\n"
                               "void main() { to[gl_WorkGroupID.x] += from[gl_WorkGroupID.x]; }\n";
  tn_kernel *kernel;
  OK(tn_kernel_create(device, TN_DESC(tn_kernel_desc, .glsl = source), &kernel));
  return kernel;
}

VkDeviceMemory create_vulkan_image(tn_vulkan_image_desc *picture) {
  const vulkan_device *vulkan = gpu_device->vulkan;
  VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                            .imageType = VK_IMAGE_TYPE_2D,
                            .format = picture->format,
                            .extent = {picture->extent.width, picture->extent.height, 1},
                            .mipLevels = 1,
                            .arrayLayers = 1,
                            .samples = VK_SAMPLE_COUNT_1_BIT,
                            .usage = picture->usage};
  assert_int_equal(VK(CreateImage)(vulkan->handle, &info, NULL, &picture->image), VK_SUCCESS);
  VkMemoryRequirements needs;
  VK(GetImageMemoryRequirements)(vulkan->handle, picture->image, &needs);
  VkMemoryAllocateInfo room = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                               __builtin_ctz(needs.memoryTypeBits)};
  VkDeviceMemory backing;
  assert_int_equal(VK(AllocateMemory)(vulkan->handle, &room, NULL, &backing), VK_SUCCESS);
  assert_int_equal(VK(BindImageMemory)(vulkan->handle, picture->image, backing, 0), VK_SUCCESS);
  return backing;
}

void destroy_vulkan_image(const tn_vulkan_image_desc *picture, VkDeviceMemory backing) {
  const vulkan_device *vulkan = gpu_device->vulkan;
  VK(DestroyImage)(vulkan->handle, picture->image, NULL);
  VK(FreeMemory)(vulkan->handle, backing, NULL);
}

tn_status load_counting_decoder(tn_graph **graph) {
  static const char model[] =
      "\10\10:\200\2\12 \12\1w\12\11input_ids\22\6logits\42\6Gather:\0\12.\12\4past\12\6logits\22\7p"
      "resent\42\6Concat*\13\12\4axis\30\1\240\1\2:\0\22\1g*/\10\3\10\3\20\1\42$\0\0\0\0\0\0\200\77\0"
      "\0\0\0\0\0\0\0\0\0\0\0\0\0\200\77\0\0\200\77\0\0\0\0\0\0\0\0B\1wZ\34\12\11input_ids\22\17\12\15"
      "\10\7\22\11\12\2\10\1\12\3\22\1nZ\33\12\4past\22\23\12\21\10\1\22\15\12\2\10\1\12\3\22\1p\12\2"
      "\10\3b\35\12\6logits\22\23\12\21\10\1\22\15\12\2\10\1\12\3\22\1n\12\2\10\3b\36\12\7present\22"
      "\23\12\21\10\1\22\15\12\2\10\1\12\3\22\1t\12\2\10\3B\4\12\0\20\21";
  return tn_graph_load_memory(model, sizeof model - 1, graph);
}

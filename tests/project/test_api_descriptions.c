// Every call that takes a description is given those of an earlier and of a later release.
#define _DEFAULT_SOURCE
#include "api.h"

#include <string.h>
#include <sys/mman.h>
#include <tenon/vulkan.h>
#include <unistd.h>

typedef enum form { WHOLE, SIZELESS, LATER, LATER_AND_SET, CUT, CUT_TO_ZEROS } form;

static struct {
  form form;
  size_t bytes, cut;
  uint8_t *end; // of the memory that can be read
} trial;

static void *made; // by the call that is tried
#define MADE ((void *)&made)

// A copy in the trial's form, past whose end nothing can be read.
static void *reshaped(const void *desc, size_t bytes) {
  bool is_later = trial.form == LATER || trial.form == LATER_AND_SET;
  size_t size = trial.form == CUT ? trial.cut : is_later ? bytes + 16 : bytes;
  uint8_t *copy = trial.end - size;
  memset(copy, 0, size);
  memcpy(copy, desc, trial.form >= CUT ? trial.cut : bytes);
  memcpy(copy, trial.form == SIZELESS ? &(size_t){0} : &size, sizeof size);
  if (trial.form == LATER_AND_SET) copy[size - 1] = 1;
  trial.bytes = bytes;
  return copy;
}

#define TRIED(type, ...) ((type *)reshaped(TN_DESC(type, __VA_ARGS__), sizeof(type)))

static tn_status finish(tn_status status) {
  object_release(made);
  made = NULL;
  return status;
}

#define IN_FORM(wanted, call) (trial.form = (wanted), finish(call))

// The call has one TRIED. Cut short anywhere, that must do as it does with zeros from there on.
#define TRY_FORMS(call)                                                                      \
  do {                                                                                       \
    OK(IN_FORM(WHOLE, call));                                                                \
    OK(IN_FORM(LATER, call));                                                                \
    FAILS(IN_FORM(LATER_AND_SET, call), TN_ERROR_UNSUPPORTED, "Update the library");         \
    REFUSED(IN_FORM(SIZELESS, call), "struct_size");                                         \
    for (trial.cut = sizeof(size_t); trial.cut < trial.bytes; trial.cut += sizeof(size_t)) { \
      tn_status with_zeros = IN_FORM(CUT_TO_ZEROS, call);                                    \
      FAILS(IN_FORM(CUT, call), with_zeros, "");                                             \
    }                                                                                        \
  } while (0)

#define BUILT(call) ((void)(call), tn_graph_clear_error(g))
#define RECORDED(call) ((void)tn_sequence_clear(s), tn_sequence_check(call))

static const tn_input_shape edges_shape = {"image", {4, {1, 1, SIDE, SIDE}}};
static const float pixels[PIXELS];
static const tn_host_tensor image = {NULL, TN_TYPE_F32, {4, {1, 1, SIDE, SIDE}}, pixels};
#define SHAPED .shapes = &edges_shape, .shape_count = 1
#define RUN TRIED(tn_run_desc, .inputs = &image, .input_count = 1)

static tn_status open_device(const tn_device_desc *own, const tn_vulkan_desc *lent) {
  tn_device *device;
  tn_status status = lent ? tn_device_import_vulkan(lent, &device) : tn_device_create(own, &device);
  tn_device_release(device);
  return status;
}

static tn_status list_features(const tn_vulkan_desc *desc) {
  tn_vulkan_features *features;
  tn_status status = tn_vulkan_features_create(desc, &features);
  tn_vulkan_features_release(features);
  return status;
}

static void devices(void **state) {
  (void)state;
  TRY_FORMS(open_device(TRIED(tn_device_desc, .units = TN_UNIT_CPU), NULL));
  tn_vulkan_desc lent = lend_gpu_device();
  TRY_FORMS(list_features(TRIED(tn_vulkan_desc, lent.instance, lent.physical_device)));
  TRY_FORMS(open_device(NULL, reshaped(&lent, sizeof lent)));
  TRY_FORMS((lent.options = TRIED(tn_device_desc, .cache_dir = ""), open_device(NULL, &lent)));
  TRY_FORMS(tn_plugin_load(TRIED(tn_plugin_desc, PLUGIN), MADE));
  OK(tn_plugin_load(TN_DESC(tn_plugin_desc, PLUGIN), MADE));
  assert_string_equal(tn_plugin_get_info(made)->device, "an interpreter");
  OK(finish(TN_OK));
}

// The ONNX model y = MatMul(x [1, 1], [[1]]).
static const uint8_t product[] = {
    8,  8,   58,  81, 10, 17, 10, 1, 120, 10, 1,  119, 18, 1,   121, 34, 6,  77, 97,  116, 77, 117, 108,
    18, 1,   103, 42, 15, 8,  1,  8, 1,   16, 1,  66,  1,  119, 74,  4,  0,  0,  128, 63,  90, 19,  10,
    1,  120, 18,  14, 10, 12, 8,  1, 18,  8,  10, 2,   8,  1,   10,  2,  8,  1,  98,  19,  10, 1,   121,
    18, 14,  10,  12, 8,  1,  18, 8, 10,  2,  8,  1,   10, 2,   8,   1,  66, 4,  10,  0,   16, 17};

static tn_status give_sample(void *user, size_t index, tn_host_tensor *inputs) {
  (void)user, (void)index;
  *inputs = (tn_host_tensor){NULL, TN_TYPE_F32, {2, {1, 1}}, pixels};
  return TN_OK;
}

static void models(void **state) {
  (void)state;
  static const char path[] = EXAMPLES "/in_frame/edges.onnx";
  tn_graph *edges = load_edges();
  tn_package *package;
  OK(tn_package_create(NULL, edges, TN_DESC(tn_compile_desc, SHAPED), &package));
  const tn_package_info *info = tn_package_get_info(package);
  OK(tn_package_save(package, "edges.tenon"));
  TRY_FORMS(tn_graph_create_with_limits(TRIED(tn_limits, .nodes = 99), MADE));
  TRY_FORMS(tn_graph_load_with_limits(path, TRIED(tn_limits, .nodes = 99), MADE));
  TRY_FORMS(tn_graph_load_memory_with_limits(info->data, info->bytes, TRIED(tn_limits, .nodes = 99), MADE));
  TRY_FORMS(tn_package_load_with_limits("edges.tenon", 0, TRIED(tn_limits, .nodes = 99), MADE));
  TRY_FORMS(
      tn_package_load_memory_with_limits(info->data, info->bytes, 0, TRIED(tn_limits, .nodes = 99), MADE));
  TRY_FORMS(tn_limits_check(TRIED(tn_limits, .nodes = 99), "nodes", 99));
  TRY_FORMS(tn_compile(cpu_device, edges, TRIED(tn_compile_desc, SHAPED), MADE));
  TRY_FORMS(tn_package_create(NULL, edges, TRIED(tn_compile_desc, SHAPED), MADE));
  TRY_FORMS(tn_package_assemble(edges, TRIED(tn_package_desc, TN_DESC(tn_compile_desc, SHAPED)), MADE));
  TRY_FORMS(tn_package_assemble(edges, TN_DESC(tn_package_desc, TRIED(tn_compile_desc, SHAPED)), MADE));
  TRY_FORMS(tn_package_compile(cpu_device, package, TRIED(tn_compile_desc, SHAPED), MADE));
  TRY_FORMS(tn_glsl_create(edges, TRIED(tn_glsl_desc, SHAPED), MADE));
  TRY_FORMS(tn_graph_preprocess(edges, NULL, TRIED(tn_preprocess_desc, .result = {SIDE, SIDE}), MADE));
  TRY_FORMS(tn_graph_preprocess(
      edges, NULL,
      TN_DESC(tn_preprocess_desc, .result = {SIDE, SIDE}, .frame = TRIED(tn_frame_desc, .mean = {1})), MADE));
  TRY_FORMS(tn_tiling_create(cpu_device, edges,
                             TRIED(tn_tiling_desc, TN_DESC(tn_compile_desc, SHAPED), 1 << 20), MADE));
  TRY_FORMS(tn_tiling_create(cpu_device, edges,
                             TN_DESC(tn_tiling_desc, TRIED(tn_compile_desc, SHAPED), 1 << 20), MADE));
  tn_graph *dense;
  OK(tn_graph_load_memory(product, sizeof product, &dense));
  TRY_FORMS(tn_quantize(cpu_device, dense, TRIED(tn_quantize_desc, give_sample, 1), MADE));
  tn_graph_release(dense);
  tn_package_release(package);
  tn_graph_release(edges);
}

static void runs(void **state) {
  (void)state;
  tn_graph *edges = load_edges();
  edge_pass pass = create_edge_pass(cpu_device, compile_edges(cpu_device), 1);
  tn_tiling *tiling;
  tn_stream *stream;
  OK(tn_tiling_create(cpu_device, edges, TN_DESC(tn_tiling_desc, TN_DESC(tn_compile_desc, SHAPED), 1 << 20),
                      &tiling));
  OK(tn_stream_create(cpu_device, &stream));
  TRY_FORMS(tn_run(pass.pipeline, RUN, MADE));
  TRY_FORMS(tn_run_batches(pass.pipeline, RUN, MADE));
  TRY_FORMS(tn_tiling_run(tiling, RUN, MADE));
  TRY_FORMS(tn_run_blended(tn_tiling_get_info(tiling)->pipeline, RUN, 0, MADE));
  TRY_FORMS(tn_stream_run(stream, pass.pipeline, RUN, NULL));
  TRY_FORMS(tn_stream_run(stream, pass.pipeline, EDGES_RUN(pixels, SIDE), TRIED(tn_async_desc, NULL)));
  OK(tn_stream_wait(stream, TN_FOREVER));
  TRY_FORMS(tn_explain(pass.pipeline, TRIED(tn_explain_desc, 0), MADE));
  TRY_FORMS(tn_explain(pass.pipeline, TN_DESC(tn_explain_desc, .run = RUN), MADE));
  TRY_FORMS(tn_submit(cpu_device, TRIED(tn_submit_desc, pass.pipeline, pass.arguments, pass.heap)));
  float room[PIXELS];
  TRY_FORMS(tn_tensor_create(cpu_device, TRIED(tn_tensor_desc, TN_TYPE_F32, {1, {4}}), MADE));
  TRY_FORMS(tn_tensor_read(pass.image, TRIED(tn_slice_desc, NULL), room, sizeof room));
  TRY_FORMS(tn_tensor_write(pass.image, TRIED(tn_slice_desc, NULL), room, sizeof room));
  const tn_operator_desc *negation = TN_DESC(tn_operator_desc, "Neg");
  TRY_FORMS(tn_operator_run(cpu_device, TRIED(tn_operator_run_desc, negation, &image, NULL, 1), MADE));
  TRY_FORMS(
      tn_operator_run_tensors(cpu_device, TRIED(tn_operator_run_desc, negation, NULL, &pass.image, 1), MADE));
  TRY_FORMS(tn_operator_run(
      cpu_device, TN_DESC(tn_operator_run_desc, TRIED(tn_operator_desc, "Neg"), &image, NULL, 1), MADE));
  tn_graph *counting;
  tn_generator *generator;
  tn_generation *words;
  OK(load_counting_decoder(&counting));
  OK(tn_generator_create(cpu_device, TN_DESC(tn_generator_desc, .decoder = counting), &generator));
  OK(tn_generation_create(generator, &words));
  TRY_FORMS(tn_generator_create(cpu_device, TRIED(tn_generator_desc, .decoder = counting), MADE));
  TRY_FORMS(tn_generate(words, TRIED(tn_generate_desc, &(int32_t){1}, 1, 1)));
  tn_generation_release(words);
  tn_generator_release(generator);
  tn_graph_release(counting);
  tn_stream_release(stream);
  tn_tiling_release(tiling);
  release_edge_pass(&pass);
  tn_graph_release(edges);
}

static tn_status extend(tn_graph *model, const tn_call_desc *desc) {
  OK(tn_graph_create(MADE));
  tn_call(made, model, desc, NULL);
  return tn_graph_check(made);
}

static void graphs(void **state) {
  (void)state;
  tn_graph *g, *edges = load_edges();
  OK(tn_graph_create(&g));
  tn_value x = tn_variable(g, "x", TN_TYPE_F32, &image.shape, NULL);
  tn_value bytes = tn_full(g, TN_TYPE_U8, TN_SHAPE(1, 4, 4, 3), 0);
  TRY_FORMS(BUILT(tn_conv(g, x, x, TRIED(tn_conv_desc, .groups = 1))));
  TRY_FORMS(BUILT(tn_conv_transpose(g, x, x, TRIED(tn_conv_desc, .groups = 1))));
  TRY_FORMS(BUILT(tn_stencil(g, x, x, TRIED(tn_stencil_desc, TN_REDUCE_MAX))));
  TRY_FORMS(BUILT(tn_batch_norm(g, x, TRIED(tn_batch_norm_desc, .training = true))));
  TRY_FORMS(BUILT(tn_attention(g, x, x, x, TRIED(tn_attention_desc, .causal = true))));
  TRY_FORMS(BUILT(tn_operator(g, TRIED(tn_operator_desc, "Neg"), &x, 1, NULL)));
  TRY_FORMS(extend(edges, TRIED(tn_call_desc, .all_variables = true)));
  TRY_FORMS(BUILT(tn_minimize(g, tn_sum(g, x), TRIED(tn_minimize_desc, .optimizer = TN_OPTIMIZER_SGD))));
  TRY_FORMS(BUILT(tn_preprocess(g, bytes, TN_NO_VALUE, TRIED(tn_preprocess_desc, .result = {2, 2}))));
  tn_value luma = tn_full(g, TN_TYPE_U8, TN_SHAPE(1, 1, 2, 2), 0);
  TRY_FORMS(BUILT(tn_from_yuv(g, luma, TN_NO_VALUE, TRIED(tn_yuv_desc, .bits = 8))));
  TRY_FORMS(tn_evaluate(cpu_device, g, TRIED(tn_evaluate_desc, .targets = &x, .target_count = 1), MADE));
  TRY_FORMS(tn_graph_extract(g, TRIED(tn_extract_desc, .targets = &x, .target_count = 1), MADE));
  tn_preprocess_params params;
  TRY_FORMS(
      tn_preprocess_resolve(TRIED(tn_preprocess_desc, .source = {4, 4}, .result = {2, 2}), NULL, &params));
  TRY_FORMS(tn_preprocess_resolve(TN_DESC(tn_preprocess_desc, .source = {4, 4}, .result = {2, 2}),
                                  TRIED(tn_frame_desc, .mean = {1}), &params));
  tn_graph_release(edges);
  tn_graph_release(g);
}

static void kernels(void **state) {
  (void)state;
  static const char source[] = "#version 450\n"
                               "layout(binding = 0) readonly buffer From { float from; };\n"
                               "layout(binding = 1) buffer To { float to; };\n"
                               "void main() { to = from; }\n";
  tn_kernel *kernel;
  tn_sequence *s;
  tn_stream *stream;
  tn_graph *g;
  tn_tensor *from = create_image(gpu_device, SIDE, pixels), *to = create_image(gpu_device, SIDE, pixels);
  OK(tn_kernel_create(gpu_device, TN_DESC(tn_kernel_desc, source), &kernel));
  OK(tn_sequence_create(gpu_device, &s));
  OK(tn_stream_create(gpu_device, &stream));
  OK(tn_graph_create(&g));
  TRY_FORMS(tn_stream_evaluate(stream, s, TRIED(tn_async_desc, NULL)));
  OK(tn_stream_wait(stream, TN_FOREVER));
  TRY_FORMS(tn_kernel_create(gpu_device, TRIED(tn_kernel_desc, source), MADE));
  TRY_FORMS(tn_dispatch(TRIED(tn_dispatch_desc, kernel, TN_TENSORS(from, to), .groups = {1})));
  TRY_FORMS(RECORDED(tn_sequence_dispatch(s, TRIED(tn_dispatch_desc, kernel, TN_TENSORS(from, to)))));
  TRY_FORMS(RECORDED(tn_sequence_add(s, TRIED(tn_sequence_step_desc, &from, 1))));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1));
  TRY_FORMS(BUILT(tn_kernel_node(g, TRIED(tn_node_desc, kernel), &x, 1, NULL)));
  TRY_FORMS(tn_graph_define_operator(made = load_edges(), "Conv", TRIED(tn_node_desc, kernel)));
  tn_stream_release(stream);
  void *handles[] = {g, s, kernel, from, to};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) object_release(handles[i]);
}

static void wrapped_objects(void **state) {
  (void)state;
  tn_tensor *own = create_image(gpu_device, SIDE, pixels);
  tn_vulkan_buffer_desc at = {sizeof at};
  OK(tn_vulkan_tensor_buffer(own, &at));
  const tn_tensor_desc *scalar = TN_DESC(tn_tensor_desc, TN_TYPE_F32);
  TRY_FORMS(tn_vulkan_wrap_tensor(gpu_device, TRIED(tn_tensor_desc, TN_TYPE_F32), &at, MADE));
  TRY_FORMS(tn_vulkan_wrap_tensor(gpu_device, scalar, TRIED(tn_vulkan_buffer_desc, at.buffer), MADE));
  TRY_FORMS(tn_vulkan_wrap_heap(gpu_device, reshaped(&at, sizeof at), MADE));
  tn_vulkan_image_desc picture = {sizeof picture, .format = VK_FORMAT_R8G8B8A8_UNORM, .extent = {4, 4},
                                  .usage = VK_IMAGE_USAGE_SAMPLED_BIT};
  VkDeviceMemory backing = create_vulkan_image(&picture);
  TRY_FORMS(tn_vulkan_wrap_image(
      gpu_device,
      TRIED(tn_vulkan_image_desc, picture.image, picture.format, picture.extent, .usage = picture.usage),
      MADE));
  destroy_vulkan_image(&picture, backing);
  tn_tensor_release(own);
}

// Each either fits in the size that it is given, or refuses it, and leaves a later release's fields alone.
static void calls_that_fill_one_in(void **state) {
  (void)state;
  tn_tensor *own = create_image(gpu_device, SIDE, pixels);
  trial.form = CUT;
  for (trial.cut = sizeof(size_t); trial.cut < sizeof(tn_vulkan_desc); trial.cut += sizeof(size_t)) {
    bool fits = trial.cut > offsetof(tn_vulkan_desc, get_instance_proc_addr);
    FAILS(tn_vulkan_device_objects(gpu_device, TRIED(tn_vulkan_desc, NULL)), fits ? TN_OK : TN_ERROR_ARGUMENT,
          "struct_size");
  }
  trial.cut = offsetof(tn_vulkan_buffer_desc, bytes);
  REFUSED(tn_vulkan_tensor_buffer(own, TRIED(tn_vulkan_buffer_desc, 0)), "struct_size");
  trial.cut = offsetof(tn_limits, nodes);
  tn_limits *limits = TRIED(tn_limits, 0);
  OK(tn_limits_set(limits, "fields", 7));
  REFUSED(tn_limits_set(limits, "nodes", 7), "struct_size");
  assert_int_equal(tn_limits_get(limits, "fields"), 7);
  assert_int_equal(tn_limits_get(limits, "nodes"), tn_limits_get(NULL, "nodes"));
  trial.form = LATER_AND_SET;
  OK(tn_vulkan_device_objects(gpu_device, TRIED(tn_vulkan_desc, NULL)));
  assert_int_equal(trial.end[-1], 1);
  OK(tn_vulkan_tensor_buffer(own, TRIED(tn_vulkan_buffer_desc, 0)));
  assert_int_equal(trial.end[-1], 1);
  tn_tensor_release(own);
}

int main(void) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  uint8_t *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0) return 1;
  trial.end = pages + page;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(devices),
      cmocka_unit_test(models),
      cmocka_unit_test(runs),
      cmocka_unit_test(graphs),
      cmocka_unit_test(kernels),
      cmocka_unit_test(wrapped_objects),
      cmocka_unit_test(calls_that_fill_one_in),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

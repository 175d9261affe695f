// What the sweep plays. Each scene is small, since it is played once for each call that it makes.
#include "failures.h"

#include "base/system.h"

#include <stdio.h>
#include <string.h>
#include <tenon/batch.h>
#include <tenon/build.h>
#include <tenon/explain.h>
#include <tenon/generate.h>
#include <tenon/glsl.h>
#include <tenon/package.h>
#include <tenon/preprocess.h>
#include <tenon/tiling.h>
#include <tenon/train.h>
#include <tenon/vulkan.h>

#define EDGES EXAMPLES "/in_frame/edges.onnx"
#define COMPILE(...) TN_DESC(tn_compile_desc, .units = s->units, __VA_ARGS__)
#define FLOATS(...) (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__})
#define RUN_OF(type, data, ...) \
  TN_DESC(tn_run_desc, &(tn_host_tensor){NULL, type, *TN_SHAPE(__VA_ARGS__), data}, 1)
#define TENSOR(elements) TN_DESC(tn_tensor_desc, TN_TYPE_F32, {4, {1, 1, 2, 2}}, elements)

static const tn_input_shape small = {"image", {4, {1, 1, SIDE, SIDE}}};
static const float counting[] = {1, 2, 3, 4};
static float ramp[PIXELS];

static void expect_floats(const void *got, const float *wanted, size_t bytes) {
  assert_memory_equal(got, wanted, bytes);
}

static const void *first_output(const tn_result *result) { return tn_result_output(result, 0)->data; }

// A graph remembers its failure, so it is made again as a whole.
static tn_status build(void (*add)(tn_graph *g, void *with), void *with, tn_graph **g) {
  TRY(tn_graph_create(g));
  add(*g, with);
  tn_status status = tn_graph_check(*g);
  if (status != TN_OK) tn_graph_release(*g);
  return status;
}

static void add_square(tn_graph *g, void *with) {
  (void)with;
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1, 1, 2, 2));
  tn_output(g, "y", tn_mul(g, x, x));
}

static tn_status play_devices(scene *s) {
  MAKE(device_list, list, tn_device_list_create(&list));
  assert_true(tn_device_list_count(list) > 1);
  STEP(tn_device_create(TN_DESC(tn_device_desc, .threads = 2, .cache_dir = ""), &s->device));
  assert_string_equal(tn_device_get_info(s->device)->name, tn_device_get_info(gpu_device)->name);
  return TN_OK;
}

static tn_status play_model(scene *s) {
  MAKE(graph, graph, tn_graph_load(EDGES, &graph));
  MAKE(pipeline, pipeline, tn_compile(s->device, graph, COMPILE(.just_in_time = true), &pipeline));
  MAKE(result, result, tn_run_batches(pipeline, EDGES_RUN(ramp, SIDE), &result));
  expect_edges(first_output(result), 3);
  const tn_run_desc *run = EDGES_RUN(ramp, SIDE);
  MAKE(
      plan, plan,
      tn_explain(pipeline, TN_DESC(tn_explain_desc, .timed_runs = 1, .time_steps = true, .run = run), &plan));
  assert_true(tn_plan_get_info(plan)->step_count > 0);
  return TN_OK;
}

static tn_status play_queue(scene *s) {
  MAKE(graph, g, build(add_square, NULL, &g));
  MAKE(pipeline, pipeline, tn_compile(s->device, g, COMPILE(), &pipeline));
  MAKE(tensor, x, tn_tensor_create(s->device, TENSOR(counting), &x));
  MAKE(tensor, y, tn_tensor_create(s->device, TENSOR(NULL), &y));
  MAKE(tensor, view, tn_tensor_view(y, 0, TN_SHAPE(4), &view));
  MAKE(heap, heap, tn_heap_create(s->device, tn_pipeline_heap_size(pipeline), &heap));
  MAKE(event, event, tn_event_create(s->device, &event));
  MAKE(arguments, table, tn_arguments_create(pipeline, &table));
  STEP(tn_arguments_set(table, "x", x));
  STEP(tn_arguments_set(table, "y", y));
  STEP(tn_event_signal(event, 1));
  STEP(tn_submit(s->device, TN_DESC(tn_submit_desc, pipeline, table, heap, event, 1, event, 2)));
  STEP(tn_event_wait(event, 2, TN_FOREVER));
  STEP(tn_arguments_check_fault(table));
  float squares[4];
  STEP(tn_tensor_read(view, NULL, squares, sizeof squares));
  expect_floats(squares, FLOATS(1, 4, 9, 16));
  // This one is in flight at the release.
  STEP(tn_submit(s->device, TN_DESC(tn_submit_desc, pipeline, table, heap)));
  return TN_OK;
}

// Doubles until it is past 10, in a loop that the host watches, and keeps the result's negative.
static void add_loop(tn_graph *g, void *with) {
  (void)with;
  tn_value x = tn_input(g, "x", TN_TYPE_F32, NULL), limit = tn_scalar(g, TN_TYPE_F32, 10);
  tn_value kept = tn_variable(g, "kept", TN_TYPE_F32, NULL, NULL);
  tn_do(g, 0, &x, 1);
  x = tn_add(g, x, x);
  tn_end_loop(g, tn_less(g, x, limit), &x, 1);
  tn_if(g, tn_less(g, x, limit));
  tn_else(g, &x, 1);
  x = tn_neg(g, x);
  tn_end_if(g, &x, 1);
  tn_output(g, "y", tn_assign(g, kept, x));
}

static tn_status play_loop(scene *s) {
  MAKE(graph, g, build(add_loop, NULL, &g));
  tn_feed feed = {tn_find(g, "x"), .data = &(float){3}};
  MAKE(result, result,
       tn_evaluate(s->device, g,
                   TN_DESC(tn_evaluate_desc, &feed, 1, TN_VALUES(tn_find(g, "y")), .units = s->units),
                   &result));
  expect_floats(first_output(result), FLOATS(-12));
  return TN_OK;
}

// The gradient of the mean square of two weights is the weights themselves, so a step halves them.
static void add_training(tn_graph *g, void *with) {
  tn_value w = tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(2), (float[]){8, -24});
  *(tn_value *)with =
      tn_minimize(g, tn_squared_error(g, w, tn_full_like(g, w, 0)),
                  TN_DESC(tn_minimize_desc, .optimizer = TN_OPTIMIZER_SGD, .learning_rate = 0.5));
}

static tn_status train_from_checkpoint(scene *s, tn_graph *g, tn_pipeline *pipeline) {
  TRY(tn_variables_load(s->device, g, "variables.safetensors", 0));
  return tn_run(pipeline, NULL, NULL);
}

static tn_status play_training(scene *s) {
  tn_value step;
  MAKE(graph, g, build(add_training, &step, &g));
  STEP(tn_variables_save(s->device, g, "variables.safetensors"));
  MAKE(graph, part,
       tn_graph_extract(g, TN_DESC(tn_extract_desc, .operations = &step, .operation_count = 1), &part));
  MAKE(pipeline, pipeline, tn_compile(s->device, part, COMPILE(), &pipeline));
  STEP(train_from_checkpoint(s, g, pipeline));
  MAKE(tensor, w, tn_variable_tensor(s->device, g, tn_find(g, "w"), &w));
  float weights[2];
  STEP(tn_tensor_read(w, NULL, weights, sizeof weights));
  expect_floats(weights, FLOATS(4, -12));
  return TN_OK;
}

// The size of its output depends on data.
static tn_status play_operator(scene *s) {
  tn_host_tensor x = {NULL, TN_TYPE_F32, {1, {3}}, (float[]){5, 0, 7}};
  const tn_operator_desc *op = TN_DESC(tn_operator_desc, "NonZero");
  MAKE(result, result, tn_operator_run(s->device, TN_DESC(tn_operator_run_desc, op, &x, NULL, 1), &result));
  assert_memory_equal(first_output(result), ((int64_t[]){0, 2}), 2 * sizeof(int64_t));
  return TN_OK;
}

static void add_node(tn_graph *g, void *kernel) {
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1, 1, 2, 2));
  tn_output(g, "y", tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel), TN_VALUES(x), NULL));
}

static tn_status play_kernel(scene *s) {
  static const char doubler[] = "#version 450\n"
                                "layout(binding = 0) readonly buffer X { float x[]; };\n"
                                "layout(binding = 1) buffer Y { float y[]; };\n"
                                "void main() { y[gl_WorkGroupID.x] = 2 * x[gl_WorkGroupID.x]; }\n";
  MAKE(kernel, kernel, tn_kernel_create(s->device, TN_DESC(tn_kernel_desc, .glsl = doubler), &kernel));
  MAKE(tensor, x, tn_tensor_create(s->device, TENSOR(counting), &x));
  MAKE(tensor, y, tn_tensor_create(s->device, TENSOR(NULL), &y));
  STEP(tn_dispatch(TN_DESC(tn_dispatch_desc, .kernel = kernel, TN_TENSORS(x, y))));
  float doubled[4];
  STEP(tn_tensor_read(y, NULL, doubled, sizeof doubled));
  MAKE(graph, g, build(add_node, kernel, &g));
  MAKE(pipeline, pipeline, tn_compile(s->device, g, COMPILE(), &pipeline));
  MAKE(result, result, tn_run(pipeline, EDGES_RUN(doubled, 2), &result));
  expect_floats(first_output(result), FLOATS(4, 8, 12, 16));
  return TN_OK;
}

static void remove_entry(void *context, const folder_entry *entry) {
  char path[256];
  snprintf(path, sizeof path, "%s/%s", (const char *)context, entry->name);
  (void)remove(path);
}

// The other scenes find their shaders in the cache folder.
static tn_status play_first_compile(scene *s) {
  static const char source[] =
      "#version 450\nlayout(binding = 0) buffer X { float x; }; void main() { x *= x; }";
  char *folder = memcpy(s->device->vulkan->disk.folder, "empty", sizeof "empty");
  folder_visit(folder, remove_entry, folder);
  MAKE(kernel, kernel, tn_kernel_create(s->device, TN_DESC(tn_kernel_desc, .glsl = source), &kernel));
  assert_true(tn_device_counter(s->device, TN_COUNTER_SHADERS_COMPILED) > 0);
  MAKE(tensor, x, tn_tensor_create(s->device, TENSOR(counting), &x));
  return TN_OK;
}

typedef struct chain {
  tn_pipeline *pipeline;
  tn_sequence *sequence;
  tn_stream *stream;
  tn_event *done;
  uint64_t signalled;
  float squares[4], fourths[4];
} chain;

// A sequence squares, and a run squares again. What the event says must be true of the run.
static tn_status run_chain(chain *c) {
  tn_run_desc *run = EDGES_RUN(c->squares, 2);
  run->outputs = &(tn_host_buffer){c->fourths, sizeof c->fourths};
  run->output_count = 1;
  c->fourths[0] = -1;
  tn_status status = tn_stream_evaluate(c->stream, c->sequence, NULL);
  if (status == TN_OK)
    status = tn_stream_run(c->stream, c->pipeline, run,
                           TN_DESC(tn_async_desc, .signal = c->done, .signal_value = ++c->signalled));
  if (status == TN_OK) status = tn_event_wait(c->done, c->signalled, TN_FOREVER);
  assert_true(status != TN_OK || c->fourths[0] >= 0);
  tn_status waited = tn_stream_wait(c->stream, TN_FOREVER);
  return waited == TN_OK ? status : waited;
}

static tn_status record_square(chain *c, tn_arguments *table, tn_tensor *x, tn_tensor *y) {
  tn_sequence_upload(tn_sequence_clear(c->sequence), y, counting, sizeof counting);
  tn_sequence_pass(tn_sequence_copy(c->sequence, x, y), c->pipeline, table, NULL);
  return tn_sequence_check(tn_sequence_download(c->sequence, c->squares, y, sizeof c->squares));
}

static tn_status play_stream(scene *s) {
  MAKE(graph, g, build(add_square, NULL, &g));
  MAKE(pipeline, pipeline, tn_compile(s->device, g, COMPILE(), &pipeline));
  MAKE(tensor, x, tn_tensor_create(s->device, TENSOR(NULL), &x));
  MAKE(tensor, y, tn_tensor_create(s->device, TENSOR(NULL), &y));
  MAKE(arguments, table, tn_arguments_create(pipeline, &table));
  STEP(tn_arguments_set(table, "x", x));
  STEP(tn_arguments_set(table, "y", y));
  MAKE(sequence, sequence, tn_sequence_create(s->device, &sequence));
  MAKE(event, done, tn_event_create(s->device, &done));
  MAKE(stream, stream, tn_stream_create(s->device, &stream));
  chain c = {pipeline, sequence, stream, done};
  STEP(record_square(&c, table, x, y));
  STEP(run_chain(&c));
  expect_floats(c.fourths, FLOATS(1, 16, 81, 256));
  return TN_OK;
}

static tn_vulkan_image_desc picture = {sizeof picture, .format = VK_FORMAT_R32_SFLOAT, .extent = {2, 2},
                                       .usage = VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
static VkDeviceMemory picture_memory;

static tn_status play_image(scene *s) {
  MAKE(graph, g, build(add_square, NULL, &g));
  MAKE(pipeline, pipeline,
       tn_compile(s->device, g, COMPILE(.images = &(tn_image_binding){"x"}, .image_count = 1), &pipeline));
  MAKE(image, image, tn_vulkan_wrap_image(s->device, &picture, &image));
  MAKE(tensor, y, tn_tensor_create(s->device, TENSOR(NULL), &y));
  MAKE(arguments, table, tn_arguments_create(pipeline, &table));
  STEP(tn_arguments_set_image(table, "x", image));
  STEP(tn_arguments_set(table, "y", y));
  STEP(tn_submit(s->device, TN_DESC(tn_submit_desc, pipeline, table)));
  float squares[4];
  STEP(tn_tensor_read(y, NULL, squares, sizeof squares));
  expect_floats(squares, FLOATS(9, 9, 9, 9));
  return TN_OK;
}

static tn_status play_preprocessing(scene *s) {
  uint8_t grey[PIXELS];
  for (int i = 0; i < PIXELS; i++) grey[i] = (uint8_t)ramp[i];
  tn_preprocess_desc desc = {sizeof desc, TN_PIXELS_GRAY, {SIDE, SIDE}, {SIDE, SIDE}, 1};
  MAKE(graph, model, tn_graph_load(EDGES, &model));
  MAKE(graph, graph, tn_graph_preprocess(model, NULL, &desc, &graph));
  MAKE(pipeline, pipeline, tn_compile(s->device, graph, COMPILE(.just_in_time = true), &pipeline));
  MAKE(result, result, tn_run(pipeline, RUN_OF(TN_TYPE_U8, grey, 1, SIDE, SIDE, 1), &result));
  expect_edges(first_output(result), 3);
  return TN_OK;
}

static tn_status pack(scene *s, tn_graph *graph, const tn_compile_desc *desc, tn_result **result) {
  MAKE(package, made, tn_package_create(s->device, graph, desc, &made));
  STEP(tn_package_save(made, "model.tenon"));
  MAKE(package, loaded, tn_package_load("model.tenon", TN_PACKAGE_TRUSTED, &loaded));
  MAKE(pipeline, pipeline, tn_package_compile(s->device, loaded, NULL, &pipeline));
  STEP(tn_run(pipeline, EDGES_RUN(ramp, desc->shape_count ? SIDE : 2), result));
  HOLD(result, *result);
  return TN_OK;
}

static tn_status play_package(scene *s) {
  tn_result *result;
  MAKE(graph, graph, tn_graph_load(EDGES, &graph));
  TRY(pack(s, graph, COMPILE(.shapes = &small, .shape_count = 1), &result));
  expect_edges(first_output(result), 3);
  return TN_OK;
}

static tn_status play_built_package(scene *s) {
  tn_result *result;
  MAKE(graph, g, build(add_square, NULL, &g));
  TRY(pack(s, g, COMPILE(), &result));
  expect_floats(first_output(result), FLOATS(0, 9, 36, 81));
  return TN_OK;
}

static tn_status play_split(scene *s) {
  const tn_pin pins[] = {{"*", TN_UNIT_CPU}, {"op:Conv", TN_UNIT_GPU}};
  tn_compile_desc desc = {sizeof desc,      TN_UNIT_CPU | TN_UNIT_GPU,
                          .shapes = &small, .shape_count = 1,
                          .pins = pins,     .pin_count = 2};
  MAKE(graph, graph, tn_graph_load(EDGES, &graph));
  MAKE(pipeline, pipeline, tn_compile(s->device, graph, &desc, &pipeline));
  MAKE(result, result, tn_run(pipeline, EDGES_RUN(ramp, SIDE), &result));
  expect_edges(first_output(result), 3);
  assert_int_equal(tn_result_units(result), desc.units);
  return TN_OK;
}

// With no cache folder, so that each trial measures.
static tn_status play_measuring(scene *s) {
  tn_compile_desc desc = {sizeof desc, TN_UNIT_CPU | TN_UNIT_GPU, .placement = TN_PLACEMENT_MEASURE};
  MAKE(graph, g, build(add_square, NULL, &g));
  s->device->vulkan->disk.folder[0] = '\0';
  MAKE(pipeline, pipeline, tn_compile(s->device, g, &desc, &pipeline));
  MAKE(result, result, tn_run(pipeline, EDGES_RUN(counting, 2), &result));
  expect_floats(first_output(result), FLOATS(1, 4, 9, 16));
  return TN_OK;
}

static tn_status play_plugin(scene *s) {
  MAKE(plugin, plugin, tn_plugin_load(TN_DESC(tn_plugin_desc, PLUGIN), &plugin));
  MAKE(graph, g, build(add_square, NULL, &g));
  tn_compile_desc desc = {sizeof desc,       TN_UNIT_CPU | TN_UNIT_NPU,
                          TN_PRECISION_FP16, .pins = &(tn_pin){"*", TN_UNIT_NPU},
                          .pin_count = 1,    .plugin = plugin};
  MAKE(pipeline, pipeline, tn_compile(s->device, g, &desc, &pipeline));
  MAKE(result, result, tn_run(pipeline, EDGES_RUN(counting, 2), &result));
  expect_floats(first_output(result), FLOATS(1, 4, 9, 16));
  assert_true(tn_result_units(result) & TN_UNIT_NPU);
  return TN_OK;
}

static void add_doubling(tn_graph *g, void *with) {
  tn_value x = tn_input(g, "x", TN_TYPE_F32, with);
  tn_output(g, "y", tn_add(g, x, x));
}

static tn_status count_on(tn_generation *words) {
  OK(tn_generation_truncate(words, 0));
  return tn_generate(words, TN_DESC(tn_generate_desc, (int32_t[]){2, 0}, 2, 2));
}

static tn_status play_generation(scene *s) {
  MAKE(graph, decoder, load_counting_decoder(&decoder));
  MAKE(generator, generator,
       tn_generator_create(
           s->device, TN_DESC(tn_generator_desc, .decoder = decoder, .capacity = 8, .compile = COMPILE()),
           &generator));
  MAKE(generation, words, tn_generation_create(generator, &words));
  STEP(count_on(words));
  assert_memory_equal(tn_generation_get_info(words)->ids, ((int32_t[]){2, 0, 1, 2}), 4 * sizeof(int32_t));
  MAKE(graph, stateful, tn_graph_with_state(decoder, NULL, 0, &stateful));
  return TN_OK;
}

static tn_status play_tiling(scene *s) {
  static const float ones[32 * 32] = {[0] = 1, [32 * 32 - 1] = 2};
  MAKE(graph, g, build(add_doubling, TN_SHAPE(1, 1, 32, 32), &g));
  MAKE(tiling, tiling, tn_tiling_create(s->device, g, TN_DESC(tn_tiling_desc, COMPILE(), 6000), &tiling));
  assert_true(tn_tiling_get_info(tiling)->tile_count > 1);
  MAKE(result, result, tn_tiling_run(tiling, EDGES_RUN(ones, 32), &result));
  expect_floats(first_output(result), (float[32 * 32]){[0] = 2, [32 * 32 - 1] = 4}, sizeof ones);
  return TN_OK;
}

static tn_status play_glsl(scene *s) {
  MAKE(graph, g, build(add_doubling, TN_SHAPE(1, 4), &g));
  MAKE(glsl, glsl, tn_glsl_create(g, NULL, &glsl));
  assert_non_null(strstr(tn_glsl_get_info(glsl)->source, "void network("));
  return TN_OK;
}

const scene_entry scenes[] = {
    {"devices", play_devices, ON_ITS_OWN},
    {"model", play_model, ON_BOTH},
    {"queue", play_queue, ON_BOTH},
    {"loop", play_loop, ON_BOTH},
    {"training", play_training, ON_BOTH},
    {"operator", play_operator, ON_CPU},
    {"kernel", play_kernel, ON_GPU},
    {"first_compile", play_first_compile, ON_GPU},
    {"stream", play_stream, ON_BOTH},
    {"image", play_image, ON_GPU},
    {"preprocessing", play_preprocessing, ON_CPU},
    {"package", play_package, ON_CPU},
    {"built_package", play_built_package, ON_GPU},
    {"split", play_split, ON_GPU},
    {"measuring", play_measuring, ON_GPU, .is_long = true},
    {"plugin", play_plugin, ON_CPU},
    {"generation", play_generation, ON_BOTH},
    {"tiling", play_tiling, ON_CPU},
    {"glsl", play_glsl, ON_CPU},
    {0},
};

// The picture is all threes.
void scenes_prepare(void) {
  fill_ramp(ramp, 3);
  vulkan_device *vulkan = gpu_device->vulkan;
  picture_memory = create_vulkan_image(&picture);
  vulkan_commands *commands;
  OK(vulkan_commands_take(vulkan, &commands));
  OK(vulkan_commands_begin(vulkan, commands));
  VkImageMemoryBarrier barrier = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                  .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                  .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = picture.image,
                                  .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
  VK(CmdPipelineBarrier)(commands->buffer, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT,
                         0, 0, NULL, 0, NULL, 1, &barrier);
  VK(CmdClearColorImage)(commands->buffer, picture.image, barrier.newLayout, &(VkClearColorValue){{3}}, 1,
                         &barrier.subresourceRange);
  OK(vulkan_commands_finish(vulkan, commands));
  vulkan_commands_return(vulkan, commands);
}

void scenes_release(void) { destroy_vulkan_image(&picture, picture_memory); }

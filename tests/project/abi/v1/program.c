// A program as it was written for the first release. It must work with every later library, so don't change
// it.
//
//   v1_program MODEL PLUGIN
#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const float inputs[ROWS][2] = {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}, {5, 1}};
static const tn_host_tensor input = {"x", TN_TYPE_F32, {2, {ROWS, 2}}, inputs};
static const tn_run_desc run = {sizeof run, &input, 1};
static const tn_input_shape all_rows = {"x", {2, {ROWS, 2}}};

void check(bool holds, const char *what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s failed. %s\n", line, what, tn_last_error());
  exit(EXIT_FAILURE);
}

void check_products(const void *outputs, int rows) {
  const float *y = outputs;
  for (int i = 0; i < rows; i++) CHECK(y[2 * i] == (float)(i + 2) && y[2 * i + 1] == (float)(-3 * i - 4));
}

static void check_result(tn_result *result) {
  const tn_host_tensor *y = tn_result_find(result, "y");
  CHECK(tn_result_count(result) == 1 && y->type == TN_TYPE_F32 && y->shape.dims[0] == ROWS);
  check_products(y->data, ROWS);
  tn_result_release(result);
}

static void run_and_release(tn_pipeline *pipeline, tn_units units) {
  tn_result *result;
  OK(tn_run(pipeline, &run, &result));
  CHECK(tn_result_units(result) == units);
  check_result(result);
  tn_pipeline_release(pipeline);
}

tn_pipeline *compile_rows(tn_device *device, tn_graph *model, tn_compile_desc desc) {
  tn_pipeline *pipeline;
  desc.struct_size = sizeof desc;
  desc.shapes = &all_rows;
  desc.shape_count = 1;
  OK(tn_compile(device, model, &desc, &pipeline));
  return pipeline;
}

tn_tensor *create_rows(tn_device *device, const void *data) {
  tn_tensor *tensor;
  OK(tn_tensor_create(device, TN_DESC(tn_tensor_desc, TN_TYPE_F32, input.shape, data), &tensor));
  return tensor;
}

static void reflect(tn_device *device, tn_graph *model) {
  CHECK(tn_graph_get_info(model)->output_count == 1 &&
        strcmp(tn_graph_input(model, 0)->dim_names[0], "n") == 0);
  CHECK(tn_graph_operator(model, 0)->supported && tn_device_get_info(device)->units & TN_UNIT_GPU);
  tn_pipeline *pipeline = compile_rows(device, model, (tn_compile_desc){.units = TN_UNIT_GPU});
  const tn_binding *y = tn_pipeline_find_binding(pipeline, "y");
  CHECK(y->index == 1 && y->is_output && y->layout == TN_LAYOUT_DENSE && y->bytes == sizeof inputs);
  tn_plan *plan;
  OK(tn_explain(pipeline, TN_DESC(tn_explain_desc, .run = &run), &plan));
  CHECK(tn_plan_get_info(plan)->flops == 8 * ROWS && tn_plan_step(plan, 0)->unit == TN_UNIT_GPU);
  CHECK(strcmp(tn_plan_layer(plan, 0)->kind, "MatMul") == 0);
  tn_plan_release(plan);
  run_and_release(pipeline, TN_UNIT_GPU);
}

static void refuse(tn_device *device, tn_graph *model, const char *path) {
  tn_graph *graph;
  tn_pipeline *pipeline;
  CHECK(tn_graph_load("missing.onnx", &graph) == TN_ERROR_FILE && !graph);
  CHECK(tn_graph_load_memory("text", 4, &graph) == TN_ERROR_MODEL);
  CHECK(tn_graph_load_with_limits(path, TN_DESC(tn_limits, .file_bytes = 8), &graph) == TN_ERROR_LIMIT);
  CHECK(tn_compile(device, model, NULL, &pipeline) == TN_ERROR_ARGUMENT && strstr(tn_last_error(), "\"n\""));
}

static void submit_and_stream(tn_device *device, tn_graph *model) {
  tn_pipeline *pipeline = compile_rows(device, model, (tn_compile_desc){.data_home = TN_DATA_DEVICE});
  tn_tensor *x = create_rows(device, inputs), *y = create_rows(device, NULL);
  tn_arguments *arguments;
  tn_heap *heap;
  tn_event *done;
  tn_stream *stream;
  OK(tn_arguments_create(pipeline, &arguments));
  OK(tn_arguments_set(arguments, "x", x));
  OK(tn_arguments_set_at(arguments, 1, y));
  OK(tn_heap_create(device, tn_pipeline_heap_size(pipeline), &heap));
  OK(tn_event_create(device, &done));
  CHECK(tn_event_wait(done, 1, 0) == TN_ERROR_TIMEOUT);
  OK(tn_submit(device, TN_DESC(tn_submit_desc, pipeline, arguments, heap, .signal = done, 1)));
  OK(tn_event_wait(done, 1, TN_FOREVER));
  float first[2][2], streamed[ROWS][2];
  OK(tn_tensor_read(y, TN_DESC(tn_slice_desc, .extent = (int64_t[]){2, 2}), first, sizeof first));
  check_products(first, 2);
  OK(tn_stream_create(device, &stream));
  OK(tn_stream_run(stream, pipeline,
                   TN_DESC(tn_run_desc, &input, 1, &(tn_host_buffer){streamed, sizeof streamed}, 1),
                   TN_DESC(tn_async_desc, .signal = done, 2)));
  OK(tn_event_wait(done, 2, TN_FOREVER));
  check_products(streamed, ROWS);
  tn_stream_release(stream);
  tn_event_release(done);
  tn_heap_release(heap);
  tn_arguments_release(arguments);
  tn_tensor_release(y);
  tn_tensor_release(x);
  tn_pipeline_release(pipeline);
}

static void package_batch_and_tile(tn_device *device, tn_graph *model) {
  tn_package *package;
  tn_pipeline *pipeline;
  tn_result *result;
  tn_dim sizes = {"n", TN_INTS(1, 4)};
  OK(tn_package_create(device, model, TN_DESC(tn_compile_desc, TN_UNIT_GPU, .dims = &sizes, 1), &package));
  OK(tn_package_save(package, "rows.tenon"));
  tn_package_release(package);
  OK(tn_package_load("rows.tenon", TN_PACKAGE_UNTRUSTED, &package));
  tn_compile_desc options = *tn_package_get_info(package)->options;
  options.struct_size = sizeof options;
  options.units = TN_UNIT_CPU;
  OK(tn_package_compile(device, package, &options, &pipeline));
  CHECK(tn_pipeline_get_info(pipeline)->profile_count == 2);
  OK(tn_run_batches(pipeline, &run, &result));
  check_result(result);
  tn_pipeline_release(pipeline);
  tn_package_release(package);

  tn_tiling *tiling;
  const tn_compile_desc *whole = TN_DESC(tn_compile_desc, TN_UNIT_CPU, .shapes = &all_rows, 1);
  OK(tn_tiling_create(device, model, TN_DESC(tn_tiling_desc, whole, 1 << 20), &tiling));
  OK(tn_tiling_run(tiling, &run, &result));
  check_result(result);
  tn_tiling_release(tiling);
}

static void use_plugin(tn_device *device, tn_graph *model, const char *path) {
  tn_plugin *plugin;
  OK(tn_plugin_load(TN_DESC(tn_plugin_desc, path), &plugin));
  CHECK(strcmp(tn_plugin_get_info(plugin)->device, "an abacus") == 0);
  run_and_release(compile_rows(device, model, (tn_compile_desc){.units = TN_UNIT_NPU, .plugin = plugin}),
                  TN_UNIT_NPU);
  tn_plugin_release(plugin);
}

static void use_kernel(tn_device *device) {
  static const char source[] = "#version 450\n"
                               "layout(constant_id = 0) const float bias = 0;\n"
                               "layout(push_constant) uniform P { float scale; };\n"
                               "layout(binding = 0) buffer X { float x[]; };\n"
                               "void main() { uint i = gl_WorkGroupID.x; x[i] = x[i] * scale + bias; }\n";
  tn_kernel *kernel;
  tn_sequence *s;
  tn_tensor *x = create_rows(device, NULL);
  float scale = 3, outputs[ROWS][2];
  OK(tn_kernel_create(device, TN_DESC(tn_kernel_desc, source, .constants = &(tn_kernel_constant){0, 10}, 1),
                      &kernel));
  OK(tn_sequence_create(device, &s));
  tn_sequence_upload(s, x, inputs, sizeof inputs);
  tn_sequence_dispatch(s, TN_DESC(tn_dispatch_desc, kernel, TN_TENSORS(x), TN_PUSH(scale)));
  OK(tn_sequence_evaluate(tn_sequence_download(s, outputs, x, sizeof outputs)));
  CHECK(outputs[5][0] == 25 && outputs[5][1] == 13);
  tn_sequence_release(s);
  tn_kernel_release(kernel);
  tn_tensor_release(x);
}

static float evaluate(tn_device *device, tn_graph *g, tn_value target) {
  tn_result *result;
  OK(tn_evaluate(device, g, TN_DESC(tn_evaluate_desc, .targets = &target, 1, .units = TN_UNIT_CPU), &result));
  float first = *(const float *)tn_result_output(result, 0)->data;
  tn_result_release(result);
  return first;
}

static void build(tn_device *device, tn_graph *model) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_constant(g, TN_TYPE_F32, &input.shape, inputs);
  tn_value y = tn_call(g, model, TN_DESC(tn_call_desc, &x, 1), NULL);
  CHECK(evaluate(device, g, tn_reduce(g, y, TN_REDUCE_MAX, TN_INTS(0), false)) == 7);

  tn_attribute alpha = TN_FLOAT_ATTRIBUTE("alpha", 0.5);
  y = tn_operator(g, TN_DESC(tn_operator_desc, "LeakyRelu", .attributes = &alpha, 1), &y, 1, NULL);
  CHECK(evaluate(device, g, tn_sum(g, y)) == 27 - 69 / 2.0F);

  tn_value ones = tn_full(g, TN_TYPE_F32, TN_SHAPE(1, 1, 3, 3), 1);
  CHECK(evaluate(device, g, tn_conv(g, ones, ones, TN_DESC(tn_conv_desc, .window.same = true))) == 4);

  tn_value power = tn_scalar(g, TN_TYPE_F32, 1);
  tn_do(g, 100, &power, 1);
  power = tn_add(g, power, power);
  tn_end_loop(g, tn_less(g, power, tn_scalar_like(g, power, 100)), &power, 1);
  CHECK(evaluate(device, g, power) == 128);

  // The gradient of (w - 4)^2 at 0 is -8.
  tn_value w = tn_variable(g, "w", TN_TYPE_F32, NULL, NULL);
  tn_value step =
      tn_minimize(g, tn_squared_error(g, w, tn_scalar_like(g, w, 4)),
                  TN_DESC(tn_minimize_desc, .optimizer = TN_OPTIMIZER_SGD, .learning_rate = 0.25));
  CHECK(evaluate(device, g, tn_after(g, w, &step, 1)) == 2);
  OK(tn_variables_save(device, g, "w.safetensors"));
  OK(tn_variables_load(device, g, "w.safetensors", TN_VARIABLES_PARTIAL));

  tn_value pixel = tn_constant(g, TN_TYPE_U8, TN_SHAPE(1, 1, 1, 3), (uint8_t[]){10, 20, 30});
  const tn_frame_desc *frame = TN_DESC(tn_frame_desc, .mean = {2}, .scale = {0.5F});
  pixel = tn_preprocess(g, pixel, TN_NO_VALUE,
                        TN_DESC(tn_preprocess_desc, TN_PIXELS_BGR, .result = {1, 1}, .frame = frame));
  CHECK(evaluate(device, g, pixel) == 14);
  tn_graph_release(g);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  tn_device *device;
  tn_graph *model;
  OK(tn_device_create(NULL, &device));
  OK(tn_graph_load(argv[1], &model));
  reflect(device, model);
  refuse(device, model, argv[1]);
  submit_and_stream(device, model);
  package_batch_and_tile(device, model);
  use_plugin(device, model, argv[2]);
  use_kernel(device);
  build(device, model);
  run_in_own_command_buffer(device, model);
  CHECK(tn_device_counter(device, TN_COUNTER_MESSAGES) == 0);
  tn_graph_release(model);
  tn_device_release(device);
  puts("all is as it was");
  return EXIT_SUCCESS;
}

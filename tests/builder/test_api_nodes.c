// A kernel as a node of a graph that is written in code.
#include "api.h"

#include <tenon/build.h>

static const char reversal[] = "#version 450\n"
                               "layout(local_size_x = 2) in;\n"
                               "layout(push_constant) uniform Push { float gain; };\n"
                               "layout(binding = 0) buffer X { float x[]; };\n"
                               "layout(binding = 1) buffer Y { float y[]; };\n"
                               "void main() {\n"
                               "  uint i = gl_GlobalInvocationID.x;\n"
                               "  if (i < y.length()) y[i] = gain * x[x.length() - 1 - i];\n"
                               "}\n";

static const char *drop_one(void *user, tn_node *node) {
  node->outputs[0].shape.dims[0]--;
  *(float *)node->push = *(const float *)user;
  return NULL;
}

static void nodes_follow_open_sizes(void **state) {
  (void)state;
  tn_kernel *kernel;
  tn_graph *g;
  tn_pipeline *pipeline;
  float ten = 10, two = 2;
  OK(tn_kernel_create(gpu_device, TN_DESC(tn_kernel_desc, .glsl = reversal), &kernel));
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(TN_OPEN));
  tn_value reversed = tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel, TN_PUSH(ten)),
                                     TN_VALUES(tn_mul(g, x, x)), NULL);
  tn_output(g, "y",
            tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel, .adapt = drop_one, .user = &two),
                           TN_VALUES(tn_add(g, reversed, x)), NULL));
  tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel, TN_PUSH(ten)), TN_VALUES(x, x), NULL);
  REFUSED(tn_graph_check(g), "2 bindings, and the node has 2 inputs");
  tn_graph_clear_error(g);
  tn_kernel_release(kernel);
  OK(tn_compile(gpu_device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU, .just_in_time = true),
                &pipeline));
  tn_graph_release(g);
  static const float expected[][3] = {{26, 84}, {28, 86, 184}};
  for (int64_t count = 3; count <= 4; count++) {
    tn_host_tensor input = {NULL, TN_TYPE_F32, {1, {count}}, (float[]){1, 2, 3, 4}};
    tn_result *result;
    OK(tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1), &result));
    assert_int_equal(tn_result_output(result, 0)->shape.dims[0], count - 1);
    assert_memory_equal(tn_result_output(result, 0)->data, expected[count - 3], (count - 1) * sizeof(float));
    tn_result_release(result);
  }
  tn_pipeline_release(pipeline);
}

// Reverses and doubles its input until the sum is 100 or more.
static tn_pipeline *compile_loop(tn_device *device, int64_t bound) {
  tn_kernel *kernel;
  tn_graph *g;
  tn_pipeline *pipeline;
  float two = 2;
  OK(tn_kernel_create(device, TN_DESC(tn_kernel_desc, .glsl = reversal), &kernel));
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1, 1, 2, 2));
  tn_do(g, bound, &x, 1);
  x = tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel, TN_PUSH(two)), &x, 1, NULL);
  tn_end_loop(g, tn_less(g, tn_sum(g, x), tn_scalar_like(g, x, 100)), &x, 1);
  tn_output(g, "y", x);
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU), &pipeline));
  tn_graph_release(g);
  tn_kernel_release(kernel);
  return pipeline;
}

static void run_loop(tn_device *device, int64_t bound) {
  static const float input[] = {1, 2, 4, 8}, expected[] = {64, 32, 16, 8};
  float outputs[2][4];
  edge_pass pass = {compile_loop(device, bound), create_image(device, 2, input),
                    create_image(device, 2, NULL)};
  tn_sequence *s;
  tn_stream *stream;
  OK(tn_heap_create(device, tn_pipeline_heap_size(pass.pipeline), &pass.heap));
  OK(tn_arguments_create(pass.pipeline, &pass.arguments));
  OK(tn_arguments_set(pass.arguments, "x", pass.image));
  OK(tn_arguments_set(pass.arguments, "y", pass.edges));
  OK(tn_sequence_create(device, &s));
  OK(tn_stream_create(device, &stream));
  tn_sequence_download(tn_sequence_pass(s, pass.pipeline, pass.arguments, pass.heap), outputs[0], pass.edges,
                       sizeof outputs[0]);
  tn_run_desc run = *EDGES_RUN(input, 2);
  run.outputs = &(tn_host_buffer){outputs[1], sizeof outputs[1]};
  run.output_count = 1;
  OK(tn_stream_run(stream, pass.pipeline, &run, NULL));
  bool is_cut_short = bound == 2;
  FAILS(tn_sequence_evaluate(s), is_cut_short ? TN_ERROR_ARGUMENT : TN_OK, "its bound of 2 trips");
  FAILS(tn_stream_wait(stream, TN_FOREVER), is_cut_short ? TN_ERROR_ARGUMENT : TN_OK, "its bound of 2 trips");
  for (int i = 0; i < 2 && !is_cut_short; i++) assert_memory_equal(outputs[i], expected, sizeof expected);
  tn_stream_release(stream);
  tn_sequence_release(s);
  release_edge_pass(&pass);
}

static void a_node_in_a_loop_runs_in_sequences_and_streams(void **state) {
  (void)state;
  tn_vulkan_desc lent = lend_gpu_device();
  lent.options =
      TN_DESC(tn_device_desc, .hide = TN_HIDE_CONDITIONAL | TN_HIDE_PUSH_DESCRIPTORS, .cache_dir = "");
  tn_device *plain;
  OK(tn_device_import_vulkan(&lent, &plain));
  for (int64_t bound = 0; bound <= 6; bound += 2) {
    run_loop(gpu_device, bound);
    run_loop(plain, bound);
  }
  tn_device_release(plain);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nodes_follow_open_sizes),
      cmocka_unit_test(a_node_in_a_loop_runs_in_sequences_and_streams),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

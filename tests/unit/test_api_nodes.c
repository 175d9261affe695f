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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(nodes_follow_open_sizes)};
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

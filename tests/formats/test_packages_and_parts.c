// What only the C API reaches of packages, tiles and parts.
#include "api.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>
#include <tenon/glsl.h>
#include <tenon/kernel.h>
#include <tenon/package.h>
#include <tenon/tiling.h>
#include <tenon/vulkan.h>

// y = relu(x w), where the columns of w are (1, 2) and (-3, -4).
static tn_graph *build_layer(void) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(TN_OPEN, 2));
  tn_value w = tn_constant(g, TN_TYPE_F32, TN_SHAPE(2, 2), (float[]){1, -3, 2, -4});
  tn_output(g, "y", tn_relu(g, tn_matmul(g, x, w)));
  return g;
}

static void a_built_graph_runs_from_borrowed_memory(void **state) {
  tn_device *device = device_of(state);
  tn_graph *g = build_layer();
  tn_input_shape one = {"x", {2, {1, 2}}}, three = {"x", {2, {3, 2}}};
  tn_profile profiles[] = {{&one, 1}, {&three, 1}};
  tn_package *made, *loaded;
  OK(tn_package_create(device, g,
                       TN_DESC(tn_compile_desc, .units = device->vulkan ? TN_UNIT_GPU : 0,
                               .profiles = profiles, .profile_count = 2),
                       &made));
  tn_graph_release(g);
  const tn_package_info *info = tn_package_get_info(made);
  assert_int_equal(info->shader_count > 0, device->vulkan != NULL);
  size_t bytes = info->bytes;
  char *copy = aligned_alloc(TN_PACKAGE_ALIGNMENT, (bytes / TN_PACKAGE_ALIGNMENT + 2) * TN_PACKAGE_ALIGNMENT);
  memcpy(copy, info->data, bytes);
  tn_package_release(made);
  REFUSED(tn_package_load_memory(copy + 1, bytes, TN_PACKAGE_BORROW, &loaded), "aligned");
  OK(tn_package_load_memory(copy, bytes, TN_PACKAGE_BORROW, &loaded));
  assert_ptr_equal(tn_package_get_info(loaded)->data, copy);
  tn_pipeline *pipeline;
  OK(tn_package_compile(device, loaded, NULL, &pipeline));
  tn_package_release(loaded);
  assert_int_equal(tn_pipeline_get_info(pipeline)->profile_count, 2);
  float y[2];
  tn_host_tensor x = {NULL, TN_TYPE_F32, one.shape, (float[]){5, 6}};
  OK(tn_run(pipeline,
            TN_DESC(tn_run_desc, .inputs = &x, .input_count = 1, .outputs = &(tn_host_buffer){y, sizeof y},
                    .output_count = 1),
            NULL));
  assert_true(y[0] == 17 && y[1] == 0);
  tn_pipeline_release(pipeline);
  free(copy);
}

static void a_graphs_own_kernel_needs_trust(void **state) {
  (void)state;
  static const char source[] = "#version 460\n"
                               "#extension GL_GOOGLE_include_directive : require\n"
                               "layout(local_size_x = 16) in;\n"
                               "layout(binding = 0) readonly buffer X { float x[]; };\n"
                               "layout(binding = 1) writeonly buffer Y { float y[]; };\n"
                               "#define TN_MATMUL square\n"
                               "#define TN_TILE_ROWS 16\n"
                               "#define TN_TILE_COLUMNS 16\n"
                               "#define TN_LEFT(row, k) x[row * 2 + k]\n"
                               "#define TN_RIGHT(k, column) x[k * 2 + column]\n"
                               "#define TN_STORE(row, column, sum) y[row * 2 + column] = sum\n"
                               "#include <tenon/matmul.glsl>\n"
                               "void main() { square(uvec2(0), 2, 2, 2); }\n";
  tn_kernel *kernel;
  tn_graph *g;
  tn_package *made, *loaded;
  OK(tn_kernel_create(gpu_device, TN_DESC(tn_kernel_desc, .glsl = source), &kernel));
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(2, 2));
  tn_output(g, "y", tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel, .groups = {1}), &x, 1, NULL));
  OK(tn_package_create(NULL, g, NULL, &made));
  tn_graph_release(g);
  tn_kernel_release(kernel);
  const tn_package_info *info = tn_package_get_info(made);
  const uint32_t distrusting[] = {0, TN_PACKAGE_BORROW, TN_PACKAGE_TRUSTED | TN_PACKAGE_UNTRUSTED};
  for (size_t i = 0; i < COUNT_OF(distrusting); i++)
    FAILS(tn_package_load_memory(info->data, info->bytes, distrusting[i], &loaded), TN_ERROR_UNSUPPORTED,
          "TN_PACKAGE_TRUSTED");
  OK(tn_package_save(made, "kernel.tenon"));
  FAILS(tn_package_load("kernel.tenon", 0, &loaded), TN_ERROR_UNSUPPORTED, "TN_PACKAGE_TRUSTED");
  OK(tn_package_load("kernel.tenon", TN_PACKAGE_TRUSTED, &loaded));
  FAILS(tn_graph_load_memory(info->data, info->bytes, &g), TN_ERROR_UNSUPPORTED, "trusted");
  tn_pipeline *pipeline;
  OK(tn_package_compile(gpu_device, loaded, NULL, &pipeline));
  tn_package_release(loaded);
  tn_package_release(made);
  float y[4];
  tn_host_tensor input = {NULL, TN_TYPE_F32, {2, {2, 2}}, (float[]){1, 2, 3, 4}};
  OK(tn_run(pipeline,
            TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1,
                    .outputs = &(tn_host_buffer){y, sizeof y}, .output_count = 1),
            NULL));
  assert_memory_equal(y, ((float[]){7, 10, 15, 22}), sizeof y);
  tn_pipeline_release(pipeline);
}

static void a_built_graph_becomes_a_function(void **state) {
  (void)state;
  tn_graph *g = build_layer();
  tn_glsl *glsl;
  OK(tn_glsl_create(g, NULL, &glsl));
  tn_graph_release(g);
  const tn_glsl_info *info = tn_glsl_get_info(glsl);
  assert_non_null(strstr(info->source, "void network(in float x0[2], out float y0[2])"));
  assert_memory_equal(info->weights, ((float[]){1, -3, 0, 0, 2, -4, 0, 0}), 32);
  tn_glsl_release(glsl);
}

static void the_boxes_of_an_output_cover_it_once(void **state) {
  (void)state;
  enum { HEIGHT = 37, WIDTH = 53 };
  tn_graph *graph = load_edges();
  tn_input_shape shape = {"image", {4, {1, 1, HEIGHT, WIDTH}}};
  tn_tiling *tiling;
  REFUSED(tn_tiling_create(cpu_device, graph, NULL, &tiling), "memory_budget");
  OK(tn_tiling_create(cpu_device, graph,
                      TN_DESC(tn_tiling_desc,
                              .compile = TN_DESC(tn_compile_desc, .shapes = &shape, .shape_count = 1),
                              .memory_budget = 8000),
                      &tiling));
  tn_graph_release(graph);
  size_t count = tn_tiling_get_info(tiling)->tile_count;
  assert_true(count > 4);
  int covers[HEIGHT][WIDTH] = {0};
  tn_tile_box box;
  for (size_t tile = 0; tile < count; tile++) {
    OK(tn_tiling_box(tiling, tile, 1, &box));
    for (int64_t i = 0; i < box.extent[2] * box.extent[3]; i++)
      covers[box.whole_origin[2] + i / box.extent[3]][box.whole_origin[3] + i % box.extent[3]]++;
  }
  for (int i = 0; i < HEIGHT * WIDTH; i++) assert_int_equal(covers[i / WIDTH][i % WIDTH], 1);
  REFUSED(tn_tiling_box(tiling, count, 0, &box), "no tile");
  REFUSED(tn_tiling_run(tiling, NULL, NULL), "1 inputs");
  tn_tiling_release(tiling);
}

static void submit_part(const edge_pass *pass, uint32_t part, uint32_t count) {
  vulkan_commands *commands;
  OK(vulkan_commands_take(gpu_device->vulkan, &commands));
  OK(vulkan_commands_begin(gpu_device->vulkan, commands));
  REFUSED(tn_vulkan_encode_part(commands->buffer, pass->pipeline, pass->arguments, pass->heap, count, count),
          "no part");
  OK(tn_vulkan_encode_part(commands->buffer, pass->pipeline, pass->arguments, pass->heap, part, count));
  OK(vulkan_commands_finish(gpu_device->vulkan, commands));
  vulkan_commands_return(gpu_device->vulkan, commands);
}

static void a_pass_in_parts_is_the_whole_pass(void **state) {
  (void)state;
  for (uint32_t count = 1; count <= 7; count += count) {
    edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 3);
    for (uint32_t part = 0; part < count; part++) {
      submit_part(&pass, part, count);
      if (part == 0 && count > 1) {
        float pixels[PIXELS], zeros[PIXELS] = {0};
        OK(tn_tensor_read(pass.edges, NULL, pixels, sizeof pixels));
        assert_memory_equal(pixels, zeros, sizeof pixels);
      }
    }
    expect_pass_output(&pass, 3);
    release_edge_pass(&pass);
  }
}

// Rotates each row by one place five times, three of them in a loop.
static tn_pipeline *compile_loop(bool is_random) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "image", TN_TYPE_F32, TN_SHAPE(1, 1, SIDE, SIDE));
  float next[SIDE][SIDE] = {0};
  for (int i = 0; i < SIDE; i++) next[i][(i + 1) % SIDE] = 1;
  tn_value turn = tn_constant(g, TN_TYPE_F32, TN_SHAPE(SIDE, SIDE), next);
  x = tn_matmul(g, is_random ? tn_random_uniform(g, x, 0, 1) : x, turn);
  tn_for(g, tn_constant(g, TN_TYPE_I64, &(tn_shape){0}, &(int64_t){3}), 0, &x, 1);
  x = tn_matmul(g, x, turn);
  tn_end_loop(g, TN_NO_VALUE, &x, 1);
  tn_output(g, "turned", tn_matmul(g, x, turn));
  tn_pipeline *pipeline;
  OK(tn_compile(gpu_device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU), &pipeline));
  tn_graph_release(g);
  return pipeline;
}

static void a_loop_stays_in_one_part(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_loop(false), 1);
  for (uint32_t part = 0; part < 9; part++) submit_part(&pass, part, 9);
  float pixels[PIXELS];
  OK(tn_tensor_read(pass.edges, NULL, pixels, sizeof pixels));
  for (int i = 0; i < PIXELS; i++) assert_true(pixels[i] == (float)((i + SIDE - 5) % SIDE));
  release_edge_pass(&pass);
}

static void random_parts_need_a_seed(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_loop(true), 1);
  vulkan_commands *commands;
  OK(vulkan_commands_take(gpu_device->vulkan, &commands));
  REFUSED(tn_vulkan_encode_part(commands->buffer, pass.pipeline, pass.arguments, pass.heap, 0, 2), "seed");
  vulkan_commands_return(gpu_device->vulkan, commands);
  release_edge_pass(&pass);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH_DEVICES(a_built_graph_runs_from_borrowed_memory),
      cmocka_unit_test(a_graphs_own_kernel_needs_trust),
      cmocka_unit_test(a_built_graph_becomes_a_function),
      cmocka_unit_test(the_boxes_of_an_output_cover_it_once),
      cmocka_unit_test(a_pass_in_parts_is_the_whole_pass),
      cmocka_unit_test(a_loop_stays_in_one_part),
      cmocka_unit_test(random_parts_need_a_seed),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

// The shaders for devices that the tests can't run on: they must exist, compile, and load in wide words.
#include "graphs.h"

#include "units/vulkan/kernels/kernel.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/spirv.h"

#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

// Tools from before cooperative matrices can compile only the gpu unit's shaders.
#ifdef VK_KHR_cooperative_matrix
#define UNITS (TN_UNIT_GPU | TN_UNIT_MATRIX)
#else
#define UNITS TN_UNIT_GPU
#endif

static vulkan_caps device_with(uint32_t subgroup, uint32_t matrix_m, uint32_t shared_bytes) {
  return (vulkan_caps){.int64 = true,
                       .storage8 = true,
                       .storage16 = true,
                       .float16 = true,
                       .subgroup_size = subgroup,
                       .matrix_m = matrix_m,
                       .matrix_n = 16,
                       .matrix_k = 16,
                       .shared_bytes = shared_bytes,
                       .core_shared_bytes = shared_bytes,
                       .max_invocations = 1024,
                       .max_groups = {65535, 65535, 65535},
                       .cores = 40};
}

static plan *compile_for(ir_graph *g, const vulkan_caps *caps) {
  compile_options options = {.target = {.units = UNITS}, .precision = TN_PRECISION_FP16};
  kernel_describe_target(caps, &options.target);
  return compile_with(g, &options);
}

static ir_value conv3x3(ir_graph *g, ir_value x, int64_t channels, int64_t stride) {
  ir_conv_attributes attributes = {1, {stride, stride, 1}, {1, 1, 1}, {1, 1}, {1, 1}};
  return ir_conv(g, x, float_weights(g, SHAPE(channels, ir_dim(g, x, 1), 3, 3)), &attributes);
}

static void add_layers(ir_graph *g) {
  ir_value image = conv3x3(g, float_input(g, SHAPE(1, 3, 250, 250)), 64, 2);
  ir_output(g, "image", conv3x3(g, conv3x3(g, image, 64, 1), 24, 2));
  ir_output(g, "dense",
            dense_layer(g, ir_normalize(g, float_input(g, SHAPE(197, 384)), 2, true, 1e-5), 1000));
  for (int64_t width = 20; width <= 128; width += 108) {
    ir_value x = float_input(g, SHAPE(4, 77, width));
    ir_output(g, width == 20 ? "narrow" : "wide",
              ir_attention(g, x, x, x, float_input(g, SHAPE(1, 1, 77)), 0.1, 0));
  }
}

static void assert_shaders_compile(ir_graph *g, vulkan_caps caps) {
  add_layers(g);
  const plan *p = compile_for(g, &caps);
  for (size_t i = 0; i < p->steps.count; i++) {
    step_kernels made = {.variants = 1};
    for (int variant = 0; variant < made.variants; variant += 13) {
      assert_int_equal(kernel_generate(&caps, p, &p->steps.items[i], variant, g->memory, &made), TN_OK);
      blob spirv = {0};
      if (spirv_compile(kernel_source(&made.kernels[0], NULL, g->memory), &spirv) != TN_OK)
        fail_msg("%s: %s", made.kernels[0].name, tn_last_error());
      free(spirv.data);
    }
  }
}

static void for_subgroups_of_32(ir_graph *g) { assert_shaders_compile(g, device_with(32, 16, 49152)); }
static void for_subgroups_of_64(ir_graph *g) { assert_shaders_compile(g, device_with(64, 16, 65536)); }
static void for_matrices_of_8_rows(ir_graph *g) { assert_shaders_compile(g, device_with(16, 8, 32768)); }

static void for_lanes_that_are_known(ir_graph *g) {
  vulkan_caps caps = device_with(32, 16, 49152);
  caps.lane_layout = LANE_LAYOUTS - 1;
  assert_shaders_compile(g, caps);
}

static long setting_of(const kernel *k, const char *line) {
  const char *found = strstr(k->outline, line);
  assert_non_null(found);
  return strtol(found + strlen(line), NULL, 10);
}

// With however few, there is still a tile.
static void a_tiles_sums_fit_the_registers(ir_graph *g) {
  ir_output(g, "y", conv3x3(g, float_input(g, SHAPE(1, 64, 540, 960)), 64, 1));
  vulkan_caps caps = device_with(16, 8, 65536);
  const plan *p = compile_for(g, &caps);
  const plan_step *step = &p->steps.items[p->steps.count - 1];
  if (step->unit != TN_UNIT_MATRIX) skip();
  static const struct {
    int registers, variant, least, most;
  } cases[] = {{0, 0, 64, 255}, {96, 0, 8, 48}, {0, -4, 8, 48}, {1, -6, 8, 8}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    caps.registers = cases[i].registers;
    step_kernels made;
    assert_int_equal(kernel_generate(&caps, p, step, cases[i].variant, g->memory, &made), TN_OK);
    long fragments =
        setting_of(made.kernels, "#define FRAGMENTS_M ") * setting_of(made.kernels, "#define FRAGMENTS_N ");
    long sums = fragments * caps.matrix_m * caps.matrix_n / caps.subgroup_size;
    assert_true(sums >= cases[i].least && sums <= cases[i].most);
  }
}

static void an_upsampled_and_joined_image_is_read_in_whole_words(ir_graph *g) {
  ir_value large = conv3x3(g, float_input(g, SHAPE(1, 8, 40, 40)), 16, 1), small = conv3x3(g, large, 24, 2);
  ir_value joined = ir_concat(g, (ir_value[]){ir_repeat(g, ir_repeat(g, small, 2, 2), 3, 2), large}, 2, 1);
  ir_output(g, "y", conv3x3(g, joined, 16, 1));
  vulkan_caps caps = device_with(32, 16, 49152);
  const plan *p = compile_for(g, &caps);
  assert_int_equal(p->steps.count, 3);
  step_kernels made;
  assert_int_equal(kernel_generate(&caps, p, &p->steps.items[2], 0, g->memory, &made), TN_OK);
  assert_null(strstr(made.kernels[0].outline, "Read2(args"));
  assert_null(strstr(made.kernels[0].outline, "Read4(args"));
}

int main(void) {
  const struct CMUnitTest tests[] = {GRAPH_TEST(for_subgroups_of_32),
                                     GRAPH_TEST(for_subgroups_of_64),
                                     GRAPH_TEST(for_matrices_of_8_rows),
                                     GRAPH_TEST(for_lanes_that_are_known),
                                     GRAPH_TEST(a_tiles_sums_fit_the_registers),
                                     GRAPH_TEST(an_upsampled_and_joined_image_is_read_in_whole_words)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

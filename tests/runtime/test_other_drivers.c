// What Vulkan allows of a driver, and the usual ones never do. Each test changes the real driver's answers,
// and then makes and imports a device as an application would, with the validation layer underneath.
#include "hooks.h"

#include "base/system.h"
#include "units/vulkan/shader.h"
#include "units/vulkan/spirv/module.h"

#include <string.h>
#include <tenon/build.h>
#include <tenon/explain.h>

#define STORES_ANY_FORMAT VK_FORMAT_FEATURE_2_STORAGE_WRITE_WITHOUT_FORMAT_BIT_KHR

// All zeros is the real driver.
typedef struct disguise {
  void (*change_property)(void *structure, VkStructureType type);
  void (*change_features)(VkPhysicalDeviceVulkan12Features *features);
  const char *added_extension, *hidden_extension;
  VkFormatFeatureFlags2KHR hidden_format_features;
  uint32_t matrix_shapes[4][3];
  double trip_seconds[2]; // of the probes that time the shader cores and the matrix unit
} disguise;

static disguise driver;
static struct {
  int barriers, barriers_for_uniforms;
  uint64_t waited_for;
  int shaders;
  uint32_t trips;
} seen;

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer,
                                                   uint32_t *count, VkExtensionProperties *all) {
  VkResult result = REAL(EnumerateDeviceExtensionProperties)(physical, layer, count, all);
  for (uint32_t i = 0; all && driver.hidden_extension && i < *count; i++)
    if (strcmp(all[i].extensionName, driver.hidden_extension) == 0) all[i].extensionName[0] = '\0';
  if (!driver.added_extension) return result;
  if (all) memcpy(all[*count].extensionName, driver.added_extension, strlen(driver.added_extension) + 1);
  ++*count;
  return result;
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *properties) {
  REAL(GetPhysicalDeviceProperties2)(physical, properties);
  VkBaseOutStructure link;
  for (void *at = properties; at && driver.change_property; at = link.pNext) {
    memcpy(&link, at, sizeof link);
    driver.change_property(at, link.sType);
  }
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *features) {
  REAL(GetPhysicalDeviceFeatures2)(physical, features);
  if (driver.change_features) driver.change_features(&((vulkan_feature_chain *)features)->core12);
}

static void GetPhysicalDeviceFormatProperties2(VkPhysicalDevice physical, VkFormat format,
                                               VkFormatProperties2 *properties) {
  REAL(GetPhysicalDeviceFormatProperties2)(physical, format, properties);
  VkFormatProperties3KHR *more = properties->pNext;
  if (more) more->optimalTilingFeatures &= ~driver.hidden_format_features;
}

#ifdef VK_KHR_cooperative_matrix
static VkResult GetPhysicalDeviceCooperativeMatrixPropertiesKHR(VkPhysicalDevice physical, uint32_t *count,
                                                                VkCooperativeMatrixPropertiesKHR *all) {
  if (!driver.matrix_shapes[0][0])
    return REAL(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)(physical, count, all);
  for (*count = 0; driver.matrix_shapes[*count][0]; ++*count) {
    const uint32_t *shape = driver.matrix_shapes[*count];
    all[*count] = (VkCooperativeMatrixPropertiesKHR){all->sType,
                                                     NULL,
                                                     shape[0],
                                                     shape[1],
                                                     shape[2],
                                                     VK_COMPONENT_TYPE_FLOAT16_KHR,
                                                     VK_COMPONENT_TYPE_FLOAT16_KHR,
                                                     VK_COMPONENT_TYPE_FLOAT32_KHR,
                                                     VK_COMPONENT_TYPE_FLOAT32_KHR,
                                                     VK_FALSE,
                                                     VK_SCOPE_SUBGROUP_KHR};
  }
  return VK_SUCCESS;
}
#endif

static void CmdPipelineBarrier(VkCommandBuffer buffer, VkPipelineStageFlags from, VkPipelineStageFlags to,
                               VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *memory,
                               uint32_t buffer_count, const VkBufferMemoryBarrier *buffers,
                               uint32_t image_count, const VkImageMemoryBarrier *images) {
  seen.barriers += (memory->dstAccessMask & VK_ACCESS_SHADER_READ_BIT) != 0;
  seen.barriers_for_uniforms += (memory->dstAccessMask & VK_ACCESS_UNIFORM_READ_BIT) != 0;
  REAL(CmdPipelineBarrier)(buffer, from, to, flags, count, memory, buffer_count, buffers, image_count,
                           images);
}

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *module) {
  seen.shaders++;
  return REAL(CreateShaderModule)(device, info, allocator, module);
}

// A probe makes one trip, and its submit sleeps for the others.
static void CmdPushConstants(VkCommandBuffer buffer, VkPipelineLayout layout, VkShaderStageFlags stages,
                             uint32_t offset, uint32_t bytes, const void *values) {
  uint32_t words[32];
  memcpy(words, values, bytes);
  if (driver.trip_seconds[0] > 0) seen.trips = words[2], words[2] = 1;
  REAL(CmdPushConstants)(buffer, layout, stages, offset, bytes, words);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
  const VkTimelineSemaphoreSubmitInfo *values = submits->pNext;
  if (seen.trips) sleep_seconds(seen.trips * driver.trip_seconds[seen.shaders % 2 == 0]);
  if (values->waitSemaphoreValueCount) seen.waited_for = values->pWaitSemaphoreValues[0];
  return REAL(QueueSubmit)(queue, count, submits, fence);
}

static tn_vulkan_desc describe(disguise wanted) {
  static const hook hooks[] = {HOOK(CmdPipelineBarrier),
                               HOOK(CmdPushConstants),
                               HOOK(CreateShaderModule),
                               HOOK(EnumerateDeviceExtensionProperties),
                               HOOK(GetPhysicalDeviceFeatures2),
                               HOOK(GetPhysicalDeviceFormatProperties2),
                               HOOK(GetPhysicalDeviceProperties2),
                               HOOK(QueueSubmit),
#ifdef VK_KHR_cooperative_matrix
                               HOOK(GetPhysicalDeviceCooperativeMatrixPropertiesKHR),
#endif
                               {0}};
  driver = wanted;
  memset(&seen, 0, sizeof seen);
  return lend_with_hooks(hooks);
}

// On `gpu_device`'s own Vulkan device.
static tn_device *import(disguise wanted) {
  tn_vulkan_desc desc = describe(wanted);
  tn_device *device;
  OK(tn_device_import_vulkan(&desc, &device));
  return device;
}

// Releases the graph.
static void expect_run(tn_device *device, tn_graph *g, tn_host_tensor input, const void *expected,
                       size_t bytes) {
  tn_pipeline *pipeline;
  tn_result *result;
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU), &pipeline));
  OK(tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1), &result));
  assert_memory_equal(tn_result_output(result, 0)->data, expected, bytes);
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
}

static void an_application_is_told_to_enable_the_portability_subset(void **state) {
  (void)state;
  static const char subset[] = "VK_KHR_portability_subset";
  tn_vulkan_desc desc = describe((disguise){.added_extension = subset});
  tn_vulkan_features *features;
  OK(tn_vulkan_features_create(&desc, &features));
  int count = 0;
  for (uint32_t i = 0; i < features->extension_count; i++)
    count += strcmp(features->extensions[i], subset) == 0;
  assert_int_equal(count, 1);
  tn_vulkan_features_release(features);
}

static void shorten_timelines(void *structure, VkStructureType type) {
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
    ((VkPhysicalDeviceVulkan12Properties *)structure)->maxTimelineSemaphoreValueDifference = INT32_MAX;
}

static void an_event_rises_by_steps_that_the_device_allows(void **state) {
  (void)state;
  const uint64_t step = INT32_MAX;
  tn_device *device = import((disguise){shorten_timelines});
  edge_pass pass = create_edge_pass(device, compile_edges(device), 2);
  tn_event *event;
  OK(tn_event_create(device, &event));
  REFUSED(tn_event_signal(event, step + 1), "steps of 2147483647");
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .signal = event, .signal_value = step + 1)),
          "too far");
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = event, .wait_value = step + 1)),
          "too far");
  OK(tn_event_signal(event, step));
  OK(tn_event_signal(event, 2 * step));
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = event, .wait_value = 1)));
  assert_true(seen.waited_for >= step && seen.waited_for <= 2 * step);
  expect_pass_output(&pass, 2);
  tn_event_release(event);
  release_edge_pass(&pass);
  tn_device_release(device);
}

static tn_status wrap_output(disguise wanted, VkFormat format) {
  tn_device *device = import(wanted);
  tn_vulkan_image_desc picture = {sizeof picture, .format = format, .extent = {4, 4},
                                  .usage = VK_IMAGE_USAGE_STORAGE_BIT};
  VkDeviceMemory backing = create_vulkan_image(&picture);
  tn_image *image;
  tn_status status = tn_vulkan_wrap_image(device, &picture, &image);
  tn_image_release(image);
  destroy_vulkan_image(&picture, backing);
  tn_device_release(device);
  return status;
}

static void a_format_that_glsl_lacks_is_stored_only_if_the_device_says_so(void **state) {
  (void)state;
  disguise silent = {.hidden_extension = VK_KHR_FORMAT_FEATURE_FLAGS_2_EXTENSION_NAME};
  OK(wrap_output((disguise){0}, VK_FORMAT_B8G8R8A8_UNORM));
  REFUSED(wrap_output((disguise){.hidden_format_features = STORES_ANY_FORMAT}, VK_FORMAT_B8G8R8A8_UNORM),
          "can't store its format");
  REFUSED(wrap_output(silent, VK_FORMAT_B8G8R8A8_UNORM), "can't store its format");
  OK(wrap_output(silent, VK_FORMAT_R8G8B8A8_UNORM));
}

static void allow_one_subgroup(void *structure, VkStructureType type) {
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes = structure;
  if (type != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT) return;
  *sizes = (VkPhysicalDeviceSubgroupSizeControlPropertiesEXT){
      type, sizes->pNext, 4, 128, 1, VK_SHADER_STAGE_COMPUTE_BIT};
}

static void subgroups_are_large_enough_to_fill_the_least_workgroup(void **state) {
  (void)state;
  tn_device *device = import((disguise){allow_one_subgroup});
  assert_int_equal(tn_device_get_info(device)->subgroup_size, 128);
  tn_device_release(device);
}

static void vary_subgroups(void *structure, VkStructureType type) {
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes = structure;
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT)
    *sizes = (VkPhysicalDeviceSubgroupSizeControlPropertiesEXT){type, sizes->pNext, 4, 32, 256, 0};
}

static void act_as_moltenvk_on_apple(void *structure, VkStructureType type) {
  vary_subgroups(structure, type);
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2)
    ((VkPhysicalDeviceProperties2 *)structure)->properties.vendorID = 0x106B;
}

static void subgroups_that_cannot_be_pinned_are_used_only_on_apples_gpus(void **state) {
  (void)state;
  for (int is_apple = 0; is_apple < 2; is_apple++) {
    tn_device *device = import((disguise){is_apple ? act_as_moltenvk_on_apple : vary_subgroups});
    assert_int_equal(tn_device_get_info(device)->subgroup_size, is_apple ? 32 : 0);
    assert_false(device->vulkan->physical.pins_subgroup_size);
    tn_device_release(device);
  }
}

static void matrix_shapes_that_the_kernels_cannot_tile_are_passed_over(void **state) {
  (void)state;
  tn_device *device = import((disguise){.matrix_shapes = {{4, 16, 16}, {64, 64, 16}, {8, 24, 8}}});
  assert_false(tn_device_get_info(device)->units & TN_UNIT_MATRIX);
  tn_device_release(device);
  device = import((disguise){.matrix_shapes = {{4, 32, 32}, {8, 8, 16}, {64, 64, 16}}});
  bool has_unit = tn_device_get_info(gpu_device)->units & TN_UNIT_MATRIX;
  assert_memory_equal(tn_device_get_info(device)->matrix_shape,
                      has_unit ? ((uint32_t[]){8, 8, 16}) : (uint32_t[3]){0}, 3 * sizeof(uint32_t));
  tn_device_release(device);
}

static void keep_matrices_to_fragments(void *structure, VkStructureType type) {
#ifdef VK_KHR_cooperative_matrix
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR)
    ((VkPhysicalDeviceCooperativeMatrixPropertiesKHR *)structure)->cooperativeMatrixSupportedStages =
        VK_SHADER_STAGE_FRAGMENT_BIT;
#else
  (void)structure, (void)type;
#endif
}

static void matrices_that_compute_shaders_lack_are_passed_over(void **state) {
  (void)state;
  tn_device *device = import((disguise){keep_matrices_to_fragments});
  assert_false(tn_device_get_info(device)->units & TN_UNIT_MATRIX);
  tn_device_release(device);
}

static void act_as_hardware(void *structure, VkStructureType type) {
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2)
    ((VkPhysicalDeviceProperties2 *)structure)->properties.deviceType =
        VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
}

// Gives the product's unit, and counts the submits of its compile.
static tn_unit place_product(tn_device *device, tn_compile_desc *desc, uint64_t *submits) {
  tn_graph *g;
  tn_pipeline *pipeline;
  tn_plan *plan;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F16, TN_SHAPE(32, 32));
  tn_output(g, "y", tn_matmul(g, x, x));
  uint64_t before = tn_device_counter(device, TN_COUNTER_SUBMITS);
  OK(tn_compile(device, g, desc, &pipeline));
  *submits = tn_device_counter(device, TN_COUNTER_SUBMITS) - before;
  OK(tn_explain(pipeline, NULL, &plan));
  tn_unit unit = tn_plan_step(plan, 0)->unit;
  tn_plan_release(plan);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  return unit;
}

static void a_matrix_unit_is_timed_once_and_left_if_it_is_slow(void **state) {
  (void)state;
  if (!(tn_device_get_info(gpu_device)->units & TN_UNIT_MATRIX)) skip();
  for (int is_slow = 0; is_slow < 2; is_slow++) {
    tn_vulkan_desc desc =
        describe((disguise){act_as_hardware, .trip_seconds = {2e-6, is_slow ? 3e-3 : 2e-6}});
    desc.options = TN_DESC(tn_device_desc, .cache_dir = "", .hide = TN_HIDE_LANES);
    tn_device *device;
    uint64_t submits;
    OK(tn_device_import_vulkan(&desc, &device));
    assert_int_equal(
        place_product(device, TN_DESC(tn_compile_desc, .placement = TN_PLACEMENT_ESTIMATE), &submits),
        TN_UNIT_MATRIX);
    assert_int_equal(submits, 0);
    seen.shaders = 0;
    for (int is_known = 0; is_known < 2; is_known++) {
      assert_int_equal(place_product(device, NULL, &submits), is_slow ? TN_UNIT_GPU : TN_UNIT_MATRIX);
      assert_int_equal(submits == 0, is_known);
    }
    tn_compile_desc *pinned =
        TN_DESC(tn_compile_desc, .pins = &(tn_pin){"*", TN_UNIT_MATRIX}, .pin_count = 1);
    assert_int_equal(place_product(device, pinned, &submits), TN_UNIT_MATRIX);
    tn_device_release(device);
  }
}

// Some GPUs have a cache for uniforms alone. The kernel need not be the first dispatch after its barrier.
static void every_barrier_covers_the_uniforms_of_a_kernel(void **state) {
  (void)state;
  static const char source[] = "#version 450\n"
                               "layout(local_size_x = 4) in;\n"
                               "layout(binding = 0) uniform X { vec4 x; };\n"
                               "layout(binding = 1) buffer Y { vec4 y; };\n"
                               "void main() { if (gl_LocalInvocationIndex == 0) y = x.wzyx; }\n";
  tn_device *device = import((disguise){0});
  tn_kernel *kernel;
  tn_graph *g;
  OK(tn_kernel_create(device, TN_DESC(tn_kernel_desc, .glsl = source), &kernel));
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(4));
  x = tn_mul(g, x, x);
  tn_value total = tn_sum(g, x),
           reversed = tn_kernel_node(g, TN_DESC(tn_node_desc, .kernel = kernel), &x, 1, NULL);
  tn_output(g, "y", tn_add(g, total, reversed));
  expect_run(device, g, (tn_host_tensor){NULL, TN_TYPE_F32, {1, {4}}, (float[]){1, 2, 3, 4}},
             (float[]){46, 39, 34, 31}, 4 * sizeof(float));
  assert_true(seen.barriers >= 2);
  assert_int_equal(seen.barriers_for_uniforms, seen.barriers);
  tn_kernel_release(kernel);
  tn_device_release(device);
}

static void drop_device_scope(VkPhysicalDeviceVulkan12Features *features) {
  features->vulkanMemoryModelDeviceScope = VK_FALSE;
}

// Only the layer can object, so this takes a Vulkan device on which the feature is really off.
static void shaders_do_without_the_scope_of_the_device(void **state) {
  (void)state;
  tn_vulkan_desc desc = describe((disguise){.change_features = drop_device_scope});
  tn_vulkan_features *features = create_vulkan_device(&desc);
  tn_device *device;
  tn_graph *g;
  OK(tn_device_import_vulkan(&desc, &device));
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_U8, TN_SHAPE(3));
  tn_do(g, 8, &x, 1);
  x = tn_add(g, x, x);
  tn_end_loop(g, tn_less(g, tn_sum(g, x), tn_scalar_like(g, x, 40)), &x, 1);
  tn_output(g, "y", x);
  expect_run(device, g, (tn_host_tensor){NULL, TN_TYPE_U8, {1, {3}}, (uint8_t[]){1, 2, 3}},
             (uint8_t[]){8, 16, 24}, 3);
  tn_device_release(device);
  destroy_vulkan_device(&desc, features);
  assert_int_equal(tn_device_counter(gpu_device, TN_COUNTER_MESSAGES), 0);
}

static void tie_float_modes(void *structure, VkStructureType type) {
  if (type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)
    ((VkPhysicalDeviceVulkan12Properties *)structure)->roundingModeIndependence =
        VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
}

static bool declares_rounding(const vulkan_shader *shader) {
  enum { ROUNDING_MODE_RTE = 4462 };
  const uint32_t *words = shader->spirv.data;
  for (size_t at = MODULE_HEADER_WORDS; at < shader->spirv.bytes / sizeof *words; at += words[at] >> 16)
    if ((words[at] & 0xFFFF) == OP_EXECUTION_MODE && words[at + 2] == ROUNDING_MODE_RTE)
      return words[at + 3] == 16;
  return false;
}

// A driver may otherwise round towards zero.
static void halves_round_to_nearest_by_the_mode_or_by_hand(void **state) {
  (void)state;
  for (int is_tied = 0; is_tied < 2; is_tied++) {
    tn_device *device = import((disguise){is_tied ? tie_float_modes : NULL});
    tn_graph *g;
    OK(tn_graph_create(&g));
    tn_value x = tn_input(g, "x", TN_TYPE_F16, TN_SHAPE(4));
    tn_output(g, "y", tn_mul(g, x, x));
    // 1.5 + 2^-10 squares to 2.25 + 1.5 * 2^-9 + 2^-20, and 256 to 65536.
    expect_run(device, g,
               (tn_host_tensor){NULL, TN_TYPE_F16, {1, {4}}, (uint16_t[]){0x3E01, 0xBE01, 0x5C00, 0x3C00}},
               (uint16_t[]){0x4082, 0x4082, 0x7C00, 0x3C00}, 4 * sizeof(uint16_t));
    assert_int_equal(declares_rounding(device->vulkan->recent_shaders[0]),
                     !is_tied && gpu_device->vulkan->physical.caps.rounds_halves_to_even);
    tn_device_release(device);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_application_is_told_to_enable_the_portability_subset),
      cmocka_unit_test(an_event_rises_by_steps_that_the_device_allows),
      cmocka_unit_test(a_format_that_glsl_lacks_is_stored_only_if_the_device_says_so),
      cmocka_unit_test(subgroups_are_large_enough_to_fill_the_least_workgroup),
      cmocka_unit_test(subgroups_that_cannot_be_pinned_are_used_only_on_apples_gpus),
      cmocka_unit_test(matrix_shapes_that_the_kernels_cannot_tile_are_passed_over),
      cmocka_unit_test(matrices_that_compute_shaders_lack_are_passed_over),
      cmocka_unit_test(a_matrix_unit_is_timed_once_and_left_if_it_is_slow),
      cmocka_unit_test(every_barrier_covers_the_uniforms_of_a_kernel),
      cmocka_unit_test(shaders_do_without_the_scope_of_the_device),
      cmocka_unit_test(halves_round_to_nearest_by_the_mode_or_by_hand),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

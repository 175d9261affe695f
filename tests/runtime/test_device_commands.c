// What a driver and a debugger see of Tenon's work: its submits, labels and names. And what it reads of them.
#include "hooks.h"
#include "shifter.h"

#include "runtime/pipeline/pipeline.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <tenon/build.h>

#define ROWS 2000

static struct {
  int slices, row_slices, open_labels, unlabelled, submits;
  int failing_submit, failing_begin; // each counts down, and fails at 0
  char labels[1 << 14], pipelines[1 << 12], buffers[1 << 10];
} seen;

static void note(char *list, size_t size, const char *name) {
  size_t length = strlen(list);
  if (!strstr(list, name)) snprintf(list + length, size - length, "\n%s", name);
}

static void CmdBeginDebugUtilsLabelEXT(VkCommandBuffer buffer, const VkDebugUtilsLabelEXT *label) {
  note(seen.labels, sizeof seen.labels, label->pLabelName);
  seen.open_labels++;
  REAL(CmdBeginDebugUtilsLabelEXT)(buffer, label);
}

static void CmdEndDebugUtilsLabelEXT(VkCommandBuffer buffer) {
  seen.open_labels--;
  REAL(CmdEndDebugUtilsLabelEXT)(buffer);
}

static VkResult SetDebugUtilsObjectNameEXT(VkDevice device, const VkDebugUtilsObjectNameInfoEXT *info) {
  if (info->objectType == VK_OBJECT_TYPE_PIPELINE)
    note(seen.pipelines, sizeof seen.pipelines, info->pObjectName);
  if (info->objectType == VK_OBJECT_TYPE_BUFFER) note(seen.buffers, sizeof seen.buffers, info->pObjectName);
  return REAL(SetDebugUtilsObjectNameEXT)(device, info);
}

static void CmdDispatch(VkCommandBuffer buffer, uint32_t x, uint32_t y, uint32_t z) {
  seen.unlabelled += !seen.open_labels;
  REAL(CmdDispatch)(buffer, x, y, z);
}

static void CmdDispatchBase(VkCommandBuffer buffer, uint32_t first_x, uint32_t first_y, uint32_t first_z,
                            uint32_t x, uint32_t y, uint32_t z) {
  seen.slices += first_x > 0;
  seen.row_slices += first_y > 0;
  REAL(CmdDispatchBase)(buffer, first_x, first_y, first_z, x, y, z);
}

static VkResult BeginCommandBuffer(VkCommandBuffer buffer, const VkCommandBufferBeginInfo *info) {
  assert_int_equal(seen.open_labels, 0);
  return --seen.failing_begin ? REAL(BeginCommandBuffer)(buffer, info) : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
  if (!--seen.failing_submit) return VK_ERROR_OUT_OF_HOST_MEMORY;
  seen.submits++;
  return REAL(QueueSubmit)(queue, count, submits, fence);
}

// With one thread, so that the hooks need no lock.
static tn_device *import(uint32_t hide) {
  static const hook hooks[] = {HOOK(BeginCommandBuffer),
                               HOOK(CmdBeginDebugUtilsLabelEXT),
                               HOOK(CmdDispatch),
                               HOOK(CmdDispatchBase),
                               HOOK(CmdEndDebugUtilsLabelEXT),
                               HOOK(QueueSubmit),
                               HOOK(SetDebugUtilsObjectNameEXT),
                               {0}};
  memset(&seen, 0, sizeof seen);
  tn_vulkan_desc desc = lend_with_hooks(hooks);
  desc.options = TN_DESC(tn_device_desc, .threads = 1, .hide = hide, .cache_dir = "", .validate = true);
  tn_device *device;
  OK(tn_device_import_vulkan(&desc, &device));
  return device;
}

// Every dispatch is then too long for one submit.
static tn_device *import_impatient(uint32_t hide) {
  tn_device *device = import(hide);
  device->vulkan->longest_submit = 1e-6;
  device->vulkan->physical.caps.cores = 1;
  return device;
}

static void a_short_pass_is_one_submit(void **state) {
  (void)state;
  tn_device *device = import(0);
  tn_pipeline *pipeline = compile_shifter(device, ROWS, TN_PRECISION_FP32);
  seen.submits = 0;
  run_shifter(pipeline, ROWS);
  assert_int_equal(seen.submits, 1);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
}

static void long_passes_and_dispatches_are_split_every_way(void **state) {
  (void)state;
  for (int is_weak = 0; is_weak < 2; is_weak++) {
    tn_device *device = import_impatient(is_weak ? TN_HIDE_CONDITIONAL : 0);
    try_shifter_every_way(device, ROWS, is_weak ? TN_PRECISION_FP32 : TN_PRECISION_FP16);
    assert_true(seen.slices > 0 && seen.submits > 100);
    assert_int_equal(tn_device_counter(device, TN_COUNTER_SUBMITS), seen.submits);
    tn_device_release(device);
  }
}

static void a_folded_grid_is_split_too(void **state) {
  (void)state;
  tn_device *device = import_impatient(0);
  device->vulkan->physical.caps.max_groups[0] = 23;
  tn_pipeline *pipeline = compile_shifter(device, ROWS, TN_PRECISION_FP32);
  run_shifter(pipeline, ROWS);
  assert_true(seen.row_slices > 0);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
}

// The commands are only recorded, since this would take a software driver minutes.
static void a_long_product_is_split_by_default_but_not_in_the_applications_commands(void **state) {
  (void)state;
  tn_device *device = import(0);
  device->vulkan->physical.caps.cores = 8;
  tn_graph *g;
  tn_pipeline *pipeline;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(8192, 8192));
  tn_output(g, "y", tn_matmul(g, x, x));
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU), &pipeline));
  const vulkan_program *program = device_program(pipeline->profiles[0]);
  vulkan_pass pass = {(uint64_t[BASE_BINDINGS + 2]){0}};
  vulkan_commands *commands;
  OK(vulkan_commands_take(device->vulkan, &commands));
  OK(vulkan_commands_begin(device->vulkan, commands));
  vulkan_program_encode(program, &(vulkan_commands){commands->buffer}, &pass);
  assert_int_equal(seen.slices + seen.row_slices, 0);
  vulkan_program_encode(program, commands, &pass);
  // 1.1 TFLOP, of which a GPU of 50 GFLOP/s does 100 G in 2 s.
  assert_true(commands->count > 11 && commands->count < 100);
  OK(vulkan_commands_end(device->vulkan, commands));
  vulkan_commands_return(device->vulkan, commands);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  tn_device_release(device);
}

static void a_shortage_in_the_middle_of_a_split_pass_does_no_harm(void **state) {
  (void)state;
  static const float zeros[ROWS * SHIFTER_WIDTH];
  tn_device *device = import_impatient(0);
  tn_pipeline *pipeline = compile_shifter(device, ROWS, TN_PRECISION_FP32);
  seen.failing_begin = 3;
  tn_host_tensor input = {NULL, TN_TYPE_F32, {2, {ROWS, SHIFTER_WIDTH}}, zeros};
  FAILS(tn_run(pipeline, TN_DESC(tn_run_desc, &input, 1), NULL), TN_ERROR_MEMORY, "record a command buffer");
  seen.failing_submit = 3;
  run_shifter(pipeline, ROWS);
  assert_true(seen.failing_submit < 0);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
}

static void dispatches_and_pipelines_have_their_layers_names(void **state) {
  (void)state;
  char long_name[300] = {0};
  for (size_t i = 0; i + 3 < sizeof long_name; i += 3) memcpy(long_name + i, "\xE5\xB1\xA4", 4);
  long_name[296] = '!';
  tn_device *device = import(0);
  tn_graph *g;
  tn_pipeline *pipeline;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(2, 2));
  x = tn_name(g, tn_softmax(g, x, 0), long_name);
  x = tn_name(g, tn_matmul(g, x, x), "pro\nduct\xFF");
  tn_output(g, "y", tn_name(g, tn_exp(g, x), "caf\xC3\xA9"));
  OK(tn_compile(device, g, NULL, &pipeline));
  OK(tn_run(pipeline,
            TN_DESC(tn_run_desc, &(tn_host_tensor){NULL, TN_TYPE_F32, {2, {2, 2}}, (float[4]){0}}, 1), NULL));
  assert_int_equal(seen.unlabelled + seen.open_labels, 0);
  assert_non_null(strstr(seen.labels, "\npro?duct? to caf\xC3\xA9: "));
  assert_non_null(strstr(seen.labels, "\xE5\xB1\xA4?"
                                      "?!: "));
  assert_non_null(strstr(seen.pipelines, "\npro?duct? to caf\xC3\xA9: "));
  assert_non_null(strstr(seen.buffers, "Tenon's staging"));
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  tn_device_release(device);
}

// Two executables, with RADV's names.
static VkResult GetPipelineExecutablePropertiesKHR(VkDevice device, const VkPipelineInfoKHR *info,
                                                   uint32_t *count, VkPipelineExecutablePropertiesKHR *all) {
  (void)device, (void)info, (void)all;
  *count = 2;
  return VK_SUCCESS;
}

static VkResult GetPipelineExecutableStatisticsKHR(VkDevice device, const VkPipelineExecutableInfoKHR *info,
                                                   uint32_t *count, VkPipelineExecutableStatisticKHR *all) {
  (void)device;
  static const struct {
    const char *name;
    uint64_t values[2];
  } statistics[] = {
      {"SGPRs", {500, 500}}, {"VGPRs", {96, 48}}, {"Spilled SGPRs", {9, 9}}, {"Spilled VGPRs", {0, 3}}};
  *count = COUNT_OF(statistics);
  for (uint32_t i = 0; i < *count; i++) {
    snprintf(all[i].name, sizeof all[i].name, "%s", statistics[i].name);
    all[i].format = VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR;
    all[i].value.u64 = statistics[i].values[info->executableIndex];
  }
  return VK_SUCCESS;
}

// The real driver may not know the flag.
static VkResult create_without_capture(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *info,
                                       const VkAllocationCallbacks *with, VkPipeline *made) {
  VkComputePipelineCreateInfo plain = *info;
  assert_true(plain.flags & VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR);
  plain.flags &= ~VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  return REAL(CreateComputePipelines)(device, cache, count, &plain, with, made);
}

static void expect_counts(tn_pipeline *pipeline, uint64_t flags, int32_t registers, int32_t spills) {
  tn_plan *report;
  OK(tn_explain(pipeline, TN_DESC(tn_explain_desc, .flags = flags), &report));
  assert_int_equal(tn_plan_step(report, 0)->registers, registers);
  assert_int_equal(tn_plan_step(report, 0)->spills, spills);
  tn_plan_release(report);
}

static void a_report_has_the_drivers_counts_if_it_is_asked_for_them(void **state) {
  (void)state;
  tn_device *device = import(0);
  vulkan_device *vulkan = device->vulkan;
  tn_pipeline *pipeline = compile_edges(device);
  vulkan->physical.features &= ~FEATURE_BIT(FEATURE_STATISTICS);
  expect_counts(pipeline, TN_EXPLAIN_REGISTERS, -1, -1);
  vulkan->physical.features |= FEATURE_BIT(FEATURE_STATISTICS);
  vulkan->vk.GetPipelineExecutablePropertiesKHR = GetPipelineExecutablePropertiesKHR;
  vulkan->vk.GetPipelineExecutableStatisticsKHR = GetPipelineExecutableStatisticsKHR;
  vulkan->vk.CreateComputePipelines = create_without_capture;
  expect_counts(pipeline, 0, -1, -1);
  expect_counts(pipeline, TN_EXPLAIN_REGISTERS, 96, 3);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
}

// The first kernel that this driver is given spills.
static struct {
  VkPipeline first;
  int made;
} spiller;

static VkResult create_and_count(VkDevice device, VkPipelineCache cache, uint32_t count,
                                 const VkComputePipelineCreateInfo *info, const VkAllocationCallbacks *with,
                                 VkPipeline *made) {
  VkResult result = create_without_capture(device, cache, count, info, with, made);
  if (!spiller.made++) spiller.first = *made;
  return result;
}

static VkResult count_spills(VkDevice device, const VkPipelineExecutableInfoKHR *info, uint32_t *count,
                             VkPipelineExecutableStatisticKHR *all) {
  VkResult result = GetPipelineExecutableStatisticsKHR(device, info, count, all);
  if (info->pipeline != spiller.first) all[3].value.u64 = 0;
  return result;
}

static void expect_softmax_without_spills(int pipelines) {
  tn_device *device = import(0);
  vulkan_device *vulkan = device->vulkan;
  disk_cache_open(&vulkan->disk, "cache", DISK_CACHE_BYTES);
  vulkan->physical.features |= FEATURE_BIT(FEATURE_STATISTICS);
  vulkan->physical.counts_spills = true;
  vulkan->vk.GetPipelineExecutablePropertiesKHR = GetPipelineExecutablePropertiesKHR;
  vulkan->vk.GetPipelineExecutableStatisticsKHR = count_spills;
  vulkan->vk.CreateComputePipelines = create_and_count;
  static float x[4096][1024];
  for (int row = 0; row < 4096; row++) x[row][row % 1024] = 200;
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_output(g, "y", tn_softmax(g, tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(4096, 1024)), 1));
  tn_pipeline *pipeline;
  int before = spiller.made;
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU), &pipeline));
  expect_counts(pipeline, TN_EXPLAIN_REGISTERS, 96, 0);
  assert_int_equal(spiller.made - before, pipelines);
  tn_result *result;
  tn_host_tensor input = {.type = TN_TYPE_F32, .shape = *TN_SHAPE(4096, 1024), .data = x};
  OK(tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1), &result));
  const float *y = tn_result_output(result, 0)->data;
  for (int i = 0; i < 4096 * 1024; i++) assert_true(fabsf(y[i] - x[i / 1024][i % 1024] / 200) < 1e-6F);
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  tn_device_release(device);
  spiller.first = VK_NULL_HANDLE;
}

static void a_kernel_that_spills_is_passed_over_and_not_tried_again(void **state) {
  (void)state;
  expect_softmax_without_spills(2);
  expect_softmax_without_spills(1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_short_pass_is_one_submit),
      cmocka_unit_test(a_kernel_that_spills_is_passed_over_and_not_tried_again),
      cmocka_unit_test(long_passes_and_dispatches_are_split_every_way),
      cmocka_unit_test(a_folded_grid_is_split_too),
      cmocka_unit_test(a_long_product_is_split_by_default_but_not_in_the_applications_commands),
      cmocka_unit_test(a_shortage_in_the_middle_of_a_split_pass_does_no_harm),
      cmocka_unit_test(dispatches_and_pipelines_have_their_layers_names),
      cmocka_unit_test(a_report_has_the_drivers_counts_if_it_is_asked_for_them),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

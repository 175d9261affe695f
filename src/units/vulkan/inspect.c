#include "units/vulkan/inspect.h"

#include "base/common/utf8.h"
#include "base/number.h"

#include <string.h>

#define LONGEST_NAME 96
#define MOST_STATISTICS 128

typedef struct short_name {
  char chars[LONGEST_NAME + 1];
} short_name;

// Vulkan wants valid UTF-8, and tools show one line. A long name keeps its end, where layers differ.
static short_name tidy(const char *name) {
  short_name made = {0};
  size_t length = strlen(name);
  if (length > LONGEST_NAME) name += length - LONGEST_NAME;
  for (char *out = made.chars; *name;) {
    utf8_character next = utf8_first(name);
    size_t bytes = next.bytes && next.code >= ' ' ? next.bytes : 0;
    memcpy(out, bytes ? name : "?", max_i64(bytes, 1));
    out += max_i64(bytes, 1);
    name += max_i64(bytes, 1);
  }
  return made;
}

void vulkan_name_object(vulkan_device *device, const vulkan_object *object, const char *name) {
  if (!name || !device->instance.vk.SetDebugUtilsObjectNameEXT) return;
  VkDebugUtilsObjectNameInfoEXT info = {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT,
                                        .objectType = object->type,
                                        .objectHandle = (uint64_t)object->buffer,
                                        .pObjectName = name};
  mutex_lock(process_lock());
  (void)device->instance.vk.SetDebugUtilsObjectNameEXT(device->handle, &info);
  mutex_unlock(process_lock());
}

void vulkan_label_begin(const vulkan_device *device, VkCommandBuffer buffer, const char *label) {
  if (label)
    device->instance.vk.CmdBeginDebugUtilsLabelEXT(
        buffer, &(VkDebugUtilsLabelEXT){VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT, NULL, label});
}

void vulkan_label_end(const vulkan_device *device, VkCommandBuffer buffer, const char *label) {
  if (label) device->instance.vk.CmdEndDebugUtilsLabelEXT(buffer);
}

static const char *layer_name(const ir_graph *g, ir_value v) {
  uint32_t layer = ir_at(g, v)->layer;
  return layer < g->layers.count ? g->layers.items[layer].name : "";
}

const char *vulkan_label_of(vulkan_program *program, const vulkan_dispatch *dispatch) {
  if (!program->device->instance.vk.CmdBeginDebugUtilsLabelEXT) return NULL;
  if (dispatch->is_verdict) return "Tenon: check of fp16's range";
  const plan_step *step = &program->plan->steps.items[dispatch->step];
  const char *last = layer_name(program->plan->graph, step->root);
  const char *first = step->anchor ? layer_name(program->plan->graph, step->anchor) : last;
  bool is_one = strcmp(first, last) == 0;
  return arena_format(&program->memory, "%s%s%s: %s", tidy(first).chars, is_one ? "" : " to ",
                      is_one ? "" : tidy(last).chars, tidy(dispatch->name).chars);
}

// Drivers name their statistics as they please.
static const char *const register_names[] = {"VGPRs",          "GRF registers", "Registers used",
                                             "Number of GPRs", "GPRs",          "Register Count"};
static const char *const spill_names[] = {"Spilled VGPRs", "Spill count", "Spills to memory", "Spills"};

static void note(const VkPipelineExecutableStatisticKHR *statistic, const char *const *names,
                 size_t name_count, int32_t *most) {
  // The two formats of integers agree in every count.
  if (statistic->format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR &&
      statistic->format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR)
    return;
  for (size_t i = 0; i < name_count; i++)
    if (strcmp(statistic->name, names[i]) == 0)
      *most = (int32_t)max_i64(*most, min_i64(statistic->value.i64, INT32_MAX));
}

// A pipeline may have several executables, such as one for each subgroup size.
static tn_status read_statistics(const vulkan_device *device, VkPipeline pipeline, register_use *use) {
  static const char action[] = "read a shader's statistics";
  uint32_t executables = 0;
  VkPipelineInfoKHR whole = {VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, NULL, pipeline};
  TRY(vulkan_check(device->vk.GetPipelineExecutablePropertiesKHR(device->handle, &whole, &executables, NULL),
                   action));
  for (uint32_t index = 0; index < executables; index++) {
    VkPipelineExecutableInfoKHR one = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, NULL, pipeline, index};
    VkPipelineExecutableStatisticKHR all[MOST_STATISTICS];
    uint32_t count = COUNT_OF(all);
    for (uint32_t i = 0; i < count; i++)
      all[i] = (VkPipelineExecutableStatisticKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    VkResult result = device->vk.GetPipelineExecutableStatisticsKHR(device->handle, &one, &count, all);
    if (result != VK_INCOMPLETE) TRY(vulkan_check(result, action));
    for (uint32_t i = 0; i < count; i++) {
      note(&all[i], register_names, COUNT_OF(register_names), &use->registers);
      note(&all[i], spill_names, COUNT_OF(spill_names), &use->spills);
    }
  }
  if (use->registers == 0) use->registers = -1; // Intel's driver gives that where it does not count them
  return TN_OK;
}

tn_status vulkan_shader_registers(vulkan_device *device, const vulkan_shader *shader, register_use *use) {
  *use = (register_use){-1, -1};
  if (device->physical.counts_spills) return read_statistics(device, shader->pipeline.pipeline, use);
  vulkan_object pipeline = {0};
  TRY(vulkan_shader_capture(device, shader, &pipeline));
  tn_status status = read_statistics(device, pipeline.pipeline, use);
  vulkan_object_destroy(device, &pipeline);
  return status;
}

typedef struct census {
  const vulkan_program *program;
  register_use *of_shaders;
} census;

static tn_status count_for_shader(void *context, size_t index, int worker) {
  (void)worker;
  const census *work = context;
  return vulkan_shader_registers(work->program->device, work->program->shaders.items[index].shader,
                                 &work->of_shaders[index]);
}

static register_use *unknown_uses(arena *memory, size_t count) {
  register_use *uses = ARENA_NEW(memory, register_use, count);
  for (size_t i = 0; i < count; i++) uses[i] = (register_use){-1, -1};
  return uses;
}

tn_status vulkan_count_registers(const vulkan_program *program, thread_pool *threads, arena *memory,
                                 register_use **uses) {
  const vulkan_device *device = program->device;
  *uses = unknown_uses(memory, program->plan->steps.count);
  if (!(device->physical.features & FEATURE_BIT(FEATURE_STATISTICS)) ||
      !device->vk.GetPipelineExecutableStatisticsKHR)
    return TN_OK;
  census work = {program, unknown_uses(memory, program->shaders.count)};
  TRY(jobs_run(threads, program->shaders.count, count_for_shader, &work));
  for (size_t i = 0; i < program->dispatches.count; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->kind != PLAN_COMPUTE || dispatch->is_verdict) continue;
    register_use *step = &(*uses)[dispatch->step], shader = work.of_shaders[dispatch->shader];
    *step = (register_use){(int32_t)max_i64(step->registers, shader.registers),
                           (int32_t)max_i64(step->spills, shader.spills)};
  }
  return TN_OK;
}

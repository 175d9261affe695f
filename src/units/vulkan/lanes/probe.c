#include "units/vulkan/lanes/probe.h"

#include "units/vulkan/inspect.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/queue.h"
#include "units/vulkan/shader.h"
#include "units/vulkan/spirv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char glsl_lane_probe[];

typedef struct probe {
  vulkan_device *device;
  blob spirv;
  vulkan_object pipeline;
  vulkan_range places;
  vulkan_commands *commands;
} probe;

// It is no kernel of a model's, so it stays out of the device's counts of those.
tn_status vulkan_lane_probe(vulkan_device *device, hash128 *key, blob *spirv) {
  const vulkan_caps *caps = &device->physical.caps;
  char glsl[4096];
  snprintf(glsl, sizeof glsl, "#version 460\n#define SUBGROUP %u\n#define SIDE %u\n%s", caps->subgroup_size,
           caps->matrix_m, glsl_lane_probe);
  *key = hash_name(glsl);
  *spirv = disk_cache_read_lent(&device->disk, *key);
  return spirv->data || !spirv_has_compiler() ? TN_OK : spirv_compile(glsl, spirv);
}

static bool has_layout(const vulkan_caps *caps, uint32_t code, const uint32_t *places) {
  if (!lane_layout_is_valid(caps, code)) return false;
  for (fragment_use use = 0; use < FRAGMENT_USES; use++)
    for (int lane = 0; lane < (int)caps->subgroup_size; lane++)
      for (int element = 0; element < LANE_ELEMENTS; element++)
        if (*places++ != (uint32_t)lane_layout_place(caps, code, use, lane, element)) return false;
  return true;
}

static tn_status run_probe(probe *p, hash128 key, uint8_t *code) {
  vulkan_device *device = p->device;
  const vulkan_caps *caps = &device->physical.caps;
  size_t bytes = sizeof(uint32_t) * FRAGMENT_USES * caps->subgroup_size * LANE_ELEMENTS;
  TRY(vulkan_pipeline_create(device, p->spirv, true, device->layout.layout, key, &p->pipeline));
  TRY(vulkan_range_create(device, MEMORY_HOST, bytes, &p->places));
  memset(p->places.mapped, 0, bytes);
  TRY(vulkan_commands_take(device, &p->commands));
  TRY(vulkan_commands_begin(device, p->commands));
  device->vk.CmdBindPipeline(p->commands->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, p->pipeline.pipeline);
  device->vk.CmdPushConstants(p->commands->buffer, device->layout.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                              sizeof p->places.address, &p->places.address);
  const char *label = device->instance.vk.CmdBeginDebugUtilsLabelEXT ? "Tenon's probe of the lanes" : NULL;
  vulkan_label_begin(device, p->commands->buffer, label);
  device->vk.CmdDispatch(p->commands->buffer, 1, 1, 1);
  vulkan_label_end(device, p->commands->buffer, label);
  TRY(vulkan_commands_finish(device, p->commands));
  *code = LANE_LAYOUTS - 1;
  while (*code && !has_layout(caps, *code, (const uint32_t *)p->places.mapped)) --*code;
  return TN_OK;
}

static tn_status measure(vulkan_device *device) {
  hash128 answer_key = hash_string(device->physical.driver_key, "lane layout"), key;
  blob saved = disk_cache_read_file(&device->disk, answer_key);
  if (saved.bytes == 1) device->lane_layout = 1U + *(uint8_t *)saved.data;
  free(saved.data);
  if (device->lane_layout) return TN_OK;

  probe p = {device};
  TRY(vulkan_lane_probe(device, &key, &p.spirv));
  if (!p.spirv.data) return TN_OK;
  uint8_t code = 0;
  tn_status status = run_probe(&p, key, &code);
  vulkan_commands_return(device, p.commands);
  vulkan_range_destroy(device, &p.places);
  vulkan_object_destroy(device, &p.pipeline);
  free(p.spirv.data);
  TRY(fail_context(status, "measuring the matrix unit"));
  device->lane_layout = 1U + code;
  disk_cache_write_file(&device->disk, answer_key, (blob){&code, 1});
  return TN_OK;
}

tn_status vulkan_measure_caps(vulkan_device *device, vulkan_caps *caps) {
  *caps = device->physical.caps;
  uint32_t hide = device->physical.hide;
  if (!device->handle || hide & TN_HIDE_LANES || !lane_layout_is_possible(caps)) return TN_OK;
  if (hide & TN_HIDE_FRAGMENTS) {
    caps->lane_layout = EMULATED_LANES;
    caps->matrix_bf16 = false;
    return TN_OK;
  }
  if (!device->lane_layout) TRY(measure(device));
  if (device->lane_layout) caps->lane_layout = device->lane_layout - 1;
  return TN_OK;
}

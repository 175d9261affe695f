#include "units/vulkan/probes/probe.h"

#include "units/vulkan/inspect.h"
#include "units/vulkan/shader.h"
#include "units/vulkan/spirv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char glsl_probe_prelude[];

tn_status probe_compile(probe *p, const char *settings, const char *glsl) {
  const vulkan_caps *caps = &p->device->physical.caps;
  char source[4096];
  snprintf(source, sizeof source,
           "#version 460\n#define SUBGROUP %u\n#define MATRIX_M %u\n#define MATRIX_N %u\n#define MATRIX_K "
           "%u\n%s%s%s",
           caps->subgroup_size, caps->matrix_m, caps->matrix_n, caps->matrix_k, settings, glsl_probe_prelude,
           glsl);
  p->key = hash_name(source);
  p->spirv = disk_cache_read_lent(&p->device->disk, p->key);
  return p->spirv.data || !spirv_has_compiler() ? TN_OK : spirv_compile(source, &p->spirv);
}

tn_status probe_start(probe *p, size_t result_bytes) {
  vulkan_device *device = p->device;
  TRY(vulkan_pipeline_create(device, p->spirv, true, device->layout.layout, p->key, &p->pipeline));
  TRY(vulkan_range_create(device, MEMORY_HOST, result_bytes, &p->results));
  memset(p->results.mapped, 0, result_bytes);
  return vulkan_commands_take(device, &p->commands);
}

tn_status probe_run(probe *p, uint32_t groups, uint32_t number) {
  vulkan_device *device = p->device;
  struct {
    uint64_t results;
    uint32_t number, padding;
  } arguments = {p->results.address, number};
  TRY(vulkan_commands_begin(device, p->commands));
  VkCommandBuffer buffer = p->commands->buffer;
  device->vk.CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, p->pipeline.pipeline);
  device->vk.CmdPushConstants(buffer, device->layout.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments,
                              &arguments);
  const char *label = device->instance.vk.CmdBeginDebugUtilsLabelEXT ? p->name : NULL;
  vulkan_label_begin(device, buffer, label);
  device->vk.CmdDispatch(buffer, groups, 1, 1);
  vulkan_label_end(device, buffer, label);
  return vulkan_commands_finish(device, p->commands);
}

void probe_close(probe *p) {
  vulkan_commands_return(p->device, p->commands);
  vulkan_range_destroy(p->device, &p->results);
  vulkan_object_destroy(p->device, &p->pipeline);
  free(p->spirv.data);
}

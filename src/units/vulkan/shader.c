#include "units/vulkan/shader.h"

#include "base/file.h"
#include "units/vulkan/inspect.h"
#include "units/vulkan/spirv.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char glsl_matmul[];

// Stands for the source and what it includes. A package's SPIR-V serves whichever compiler made it.
static hash128 spirv_key(const char *glsl) {
  hash128 key = hash_name(glsl);
  return strstr(glsl, "tenon/matmul.glsl") ? hash_string(key, glsl_matmul) : key;
}

hash128 vulkan_shader_key(const shader_source *source) {
  return hash_bytes(spirv_key(source->glsl), &source->full_subgroups, sizeof source->full_subgroups);
}

vulkan_shader *vulkan_shader_find(vulkan_device *device, hash128 key) {
  return (vulkan_shader *)share_find(&device->shaders, key);
}

static tn_status dump_source(const char *glsl, hash128 key) {
  const char *folder = getenv("TENON_DUMP_SHADERS");
  if (!folder || !folder[0]) return TN_OK;
  char path[4096];
  snprintf(path, sizeof path, "%s/%016" PRIx64 ".comp", folder, key.low);
  tn_status status = folder_create(folder);
  if (status == TN_OK) status = file_write_disposable(path, glsl, strlen(glsl));
  return fail_context(status, "TENON_DUMP_SHADERS: %s", path);
}

// What a pipeline is made from.
typedef struct recipe {
  blob spirv;
  bool full_subgroups;
  VkPipelineLayout layout;
  bool has_statistics;
} recipe;

tn_status vulkan_spirv_obtain(vulkan_device *device, const char *glsl, blob *spirv) {
  hash128 key = spirv_key(glsl);
  *spirv = disk_cache_read_lent(&device->disk, key);
  uint32_t compiler = spirv_compiler_version();
  key = hash_bytes(key, &compiler, sizeof compiler);
  if (!spirv->data) *spirv = disk_cache_read_file(&device->disk, key);
  if (spirv->data) {
    device->shaders_from_disk++;
    return TN_OK;
  }
  TRY(spirv_compile(glsl, spirv));
  device->shaders_compiled++;
  disk_cache_write_file(&device->disk, key, *spirv);
  return TN_OK;
}

static tn_status create_pipeline(vulkan_device *device, const recipe *from, VkPipelineCache cache,
                                 vulkan_object *pipeline) {
  bool full_subgroups = from->full_subgroups,
       has_statistics = from->has_statistics || device->physical.counts_spills;
  VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = from->spirv.bytes,
                                   .pCode = from->spirv.data};
  VkShaderModule module;
  TRY(vulkan_check(device->vk.CreateShaderModule(device->handle, &code, NULL, &module), "take a shader"));
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
      .requiredSubgroupSize = device->physical.caps.subgroup_size};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = VK_PIPELINE_CREATE_DISPATCH_BASE |
               (has_statistics ? VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR : 0),
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = full_subgroups && device->physical.pins_subgroup_size ? &size : NULL,
                .flags = full_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main"},
      .layout = from->layout};
  VkResult result =
      device->vk.CreateComputePipelines(device->handle, cache, 1, &info, NULL, &pipeline->pipeline);
  device->vk.DestroyShaderModule(device->handle, module, NULL);
  return vulkan_object_adopt(device, pipeline, VK_OBJECT_TYPE_PIPELINE, result, "compile a shader");
}

static blob read_driver_cache(vulkan_device *device, VkPipelineCache cache) {
  blob content = {0};
  if (device->vk.GetPipelineCacheData(device->handle, cache, &content.bytes, NULL) != VK_SUCCESS ||
      content.bytes <= sizeof(VkPipelineCacheHeaderVersionOne))
    return (blob){0};
  content.data = malloc(content.bytes);
  if (content.data &&
      device->vk.GetPipelineCacheData(device->handle, cache, &content.bytes, content.data) == VK_SUCCESS)
    return content;
  free(content.data);
  return (blob){0};
}

// The SPIR-V is in the key, so what an odd package's shader compiles to is never found for another.
static hash128 driver_key(const vulkan_device *device, hash128 key, blob spirv) {
  return hash_bytes(hash_bytes(device->physical.driver_key, &key, sizeof key), spirv.data, spirv.bytes);
}

hash128 vulkan_shader_driver_key(const vulkan_device *device, const vulkan_shader *shader) {
  return driver_key(device, shader->sharing.key, shader->spirv);
}

// Each shader has a driver cache of its own. One for the device would grow without bound, be rewritten whole
// for each new shader, and lose entries when two processes wrote it. `after` may be NULL.
static tn_status create_through_cache(vulkan_device *device, const recipe *from, blob before,
                                      vulkan_object *pipeline, blob *after) {
  VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = before.bytes,
                                    .pInitialData = before.data};
  VkPipelineCache cache;
  if ((!before.data && !after) ||
      device->vk.CreatePipelineCache(device->handle, &info, NULL, &cache) != VK_SUCCESS)
    cache = VK_NULL_HANDLE;
  tn_status status = create_pipeline(device, from, cache, pipeline);
  if (status == TN_OK && cache && after) *after = read_driver_cache(device, cache);
  device->vk.DestroyPipelineCache(device->handle, cache, NULL);
  return status;
}

tn_status vulkan_pipeline_create(vulkan_device *device, blob spirv, bool full_subgroups,
                                 VkPipelineLayout layout, hash128 key, vulkan_object *pipeline) {
  key = driver_key(device, key, spirv);
  blob before = disk_cache_read_lent(&device->disk, key), after = {0};
  // What a package lends stays out of the folder, which other programs trust.
  bool uses_folder = !before.data && device->disk.folder[0];
  if (uses_folder) before = disk_cache_read_file(&device->disk, key);
  tn_status status = create_through_cache(device, &(recipe){spirv, full_subgroups, layout}, before, pipeline,
                                          uses_folder ? &after : NULL);
  if (after.bytes != before.bytes) disk_cache_write_file(&device->disk, key, after);
  free(before.data);
  free(after.data);
  return status;
}

tn_status vulkan_shader_export(vulkan_device *device, const vulkan_shader *shader, blob *code) {
  *code = disk_cache_read_file(&device->disk, vulkan_shader_driver_key(device, shader));
  if (code->data) return TN_OK;
  vulkan_object again = {0};
  recipe from = {shader->spirv, shader->full_subgroups, shader->layout};
  tn_status status = create_through_cache(device, &from, (blob){0}, &again, code);
  vulkan_object_destroy(device, &again);
  return status;
}

tn_status vulkan_shader_capture(vulkan_device *device, const vulkan_shader *shader, vulkan_object *pipeline) {
  recipe from = {shader->spirv, shader->full_subgroups, shader->layout, true};
  return create_pipeline(device, &from, VK_NULL_HANDLE, pipeline);
}

static void destroy_shader(vulkan_device *device, vulkan_shader *shader) {
  vulkan_object_destroy(device, &shader->pipeline);
  free(shader->spirv.data);
  free(shader);
}

static void keep_as_recent(vulkan_device *device, hash128 key) {
  size_t slot = device->shaders_made++ % RECENT_SHADERS;
  vulkan_shader_release(device,
                        atomic_exchange(&device->recent_shaders[slot], vulkan_shader_find(device, key)));
}

tn_status vulkan_shader_create(vulkan_device *device, const shader_source *source, vulkan_shader **shader) {
  hash128 key = vulkan_shader_key(source);
  TRY(dump_source(source->glsl, key));
  vulkan_shader *made = calloc(1, sizeof *made);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a shader");
  *made = (vulkan_shader){{key},
                          .spirv_key = spirv_key(source->glsl),
                          .full_subgroups = source->full_subgroups,
                          .layout = device->layout.layout};
  tn_status status = vulkan_spirv_obtain(device, source->glsl, &made->spirv);
  if (status == TN_OK && device->handle)
    status =
        vulkan_pipeline_create(device, made->spirv, made->full_subgroups, made->layout, key, &made->pipeline);
  if (status == TN_OK) vulkan_name_object(device, &made->pipeline, source->name);
  // Another thread may have made the same one meanwhile.
  *shader = status == TN_OK ? (vulkan_shader *)share_add(&device->shaders, &made->sharing) : NULL;
  if (*shader == made)
    keep_as_recent(device, key);
  else
    destroy_shader(device, made);
  return status;
}

void vulkan_shader_release(vulkan_device *device, vulkan_shader *shader) {
  if (shader && share_drop(&device->shaders, &shader->sharing)) destroy_shader(device, shader);
}

void vulkan_shaders_free(vulkan_device *device) {
  for (size_t i = 0; i < RECENT_SHADERS; i++) vulkan_shader_release(device, device->recent_shaders[i]);
}

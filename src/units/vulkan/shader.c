#include "units/vulkan/shader.h"

#include "base/file.h"
#include "units/vulkan/spirv.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
  if (status == TN_OK) status = file_write(path, glsl, strlen(glsl));
  return fail_context(status, "TENON_DUMP_SHADERS: %s", path);
}

static tn_status obtain_spirv(vulkan_device *device, const char *glsl, blob *spirv) {
  hash128 key = spirv_key(glsl);
  *spirv = disk_cache_read(&device->disk, key);
  if (spirv->data) {
    device->shaders_from_disk++;
    return TN_OK;
  }
  TRY(spirv_compile(glsl, spirv));
  device->shaders_compiled++;
  disk_cache_write(&device->disk, key, *spirv);
  return TN_OK;
}

static tn_status create_pipeline(vulkan_device *device, blob spirv, bool full_subgroups,
                                 VkPipelineCache cache, vulkan_object *pipeline) {
  VkShaderModuleCreateInfo code = {
      .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = spirv.bytes, .pCode = spirv.data};
  VkShaderModule module;
  TRY(vulkan_check(device->vk.CreateShaderModule(device->handle, &code, NULL, &module), "take a shader"));
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
      .requiredSubgroupSize = device->physical.caps.subgroup_size};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = full_subgroups && device->physical.pins_subgroup_size ? &size : NULL,
                .flags = full_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main"},
      .layout = device->layout.layout};
  VkResult result =
      device->vk.CreateComputePipelines(device->handle, cache, 1, &info, NULL, &pipeline->pipeline);
  device->vk.DestroyShaderModule(device->handle, module, NULL);
  return vulkan_object_adopt(device, pipeline, VK_OBJECT_TYPE_PIPELINE, result, "compile a shader");
}

static void save_driver_cache(vulkan_device *device, VkPipelineCache cache, hash128 key,
                              size_t bytes_on_disk) {
  blob content = {0};
  if (device->vk.GetPipelineCacheData(device->handle, cache, &content.bytes, NULL) != VK_SUCCESS ||
      content.bytes <= sizeof(VkPipelineCacheHeaderVersionOne) || content.bytes == bytes_on_disk)
    return;
  content.data = malloc(content.bytes);
  if (content.data &&
      device->vk.GetPipelineCacheData(device->handle, cache, &content.bytes, content.data) == VK_SUCCESS)
    disk_cache_write(&device->disk, key, content);
  free(content.data);
}

// Each shader has a driver cache of its own. One for the device would grow without bound, be rewritten whole
// for each new shader, and lose entries when two processes wrote it.
static tn_status create_through_cache(vulkan_device *device, blob spirv, bool full_subgroups,
                                      vulkan_shader *shader) {
  hash128 key = hash_bytes(device->physical.driver_key, &shader->sharing.key, sizeof(hash128));
  blob saved = disk_cache_read(&device->disk, key);
  VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = saved.bytes,
                                    .pInitialData = saved.data};
  VkPipelineCache cache;
  if (!device->disk.folder[0] ||
      device->vk.CreatePipelineCache(device->handle, &info, NULL, &cache) != VK_SUCCESS)
    cache = VK_NULL_HANDLE;
  tn_status status = create_pipeline(device, spirv, full_subgroups, cache, &shader->pipeline);
  if (status == TN_OK && cache) save_driver_cache(device, cache, key, saved.bytes);
  device->vk.DestroyPipelineCache(device->handle, cache, NULL);
  free(saved.data);
  return status;
}

static void destroy_shader(vulkan_device *device, vulkan_shader *shader) {
  vulkan_object_destroy(device, &shader->pipeline);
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
  made->sharing.key = key;
  blob spirv;
  tn_status status = obtain_spirv(device, source->glsl, &spirv);
  if (status == TN_OK) status = create_through_cache(device, spirv, source->full_subgroups, made);
  free(spirv.data);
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

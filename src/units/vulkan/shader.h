// Compute pipelines, made once on a device for each source.
#pragma once

#include "units/vulkan/device.h"

typedef struct vulkan_shader {
  shared sharing;
  vulkan_object pipeline;
  // For packages.
  hash128 spirv_key;
  blob spirv;
  bool full_subgroups;
  VkPipelineLayout layout;
} vulkan_shader;

typedef struct shader_source {
  const char *glsl;
  bool full_subgroups;
  const char *name; // for a debugger; may be NULL
} shader_source;

hash128 vulkan_shader_key(const shader_source *source);
// These two count the caller as a user. This one gives NULL if the device has no such shader yet.
vulkan_shader *vulkan_shader_find(vulkan_device *device, hash128 key);
tn_status vulkan_shader_create(vulkan_device *device, const shader_source *source, vulkan_shader **shader);
void vulkan_shader_release(vulkan_device *device, vulkan_shader *shader); // takes NULL

// The two halves of making a shader, both through the cache. The entry point is "main", and `key` stands for
// all that shapes the pipeline but its SPIR-V.
tn_status vulkan_spirv_obtain(vulkan_device *device, const char *glsl, blob *spirv);
tn_status vulkan_pipeline_create(vulkan_device *device, blob spirv, bool full_subgroups,
                                 VkPipelineLayout layout, hash128 key, vulkan_object *pipeline);

// The driver's compiled code, which is all zeros if it gives none, and the key that a cache has it under.
tn_status vulkan_shader_export(vulkan_device *device, const vulkan_shader *shader, blob *code);
hash128 vulkan_shader_driver_key(const vulkan_device *device, const vulkan_shader *shader);

// Makes its pipeline again, as one that has statistics.
tn_status vulkan_shader_capture(vulkan_device *device, const vulkan_shader *shader, vulkan_object *pipeline);

void vulkan_shaders_free(vulkan_device *device);

// Compute pipelines, made once on a device for each source.
#pragma once

#include "units/vulkan/device.h"

typedef struct vulkan_shader {
  shared sharing;
  vulkan_object pipeline;
} vulkan_shader;

typedef struct shader_source {
  const char *glsl;
  bool full_subgroups;
} shader_source;

hash128 vulkan_shader_key(const shader_source *source);
// These two count the caller as a user. This one gives NULL if the device has no such shader yet.
vulkan_shader *vulkan_shader_find(vulkan_device *device, hash128 key);
tn_status vulkan_shader_create(vulkan_device *device, const shader_source *source, vulkan_shader **shader);
void vulkan_shader_release(vulkan_device *device, vulkan_shader *shader); // takes NULL

void vulkan_shaders_free(vulkan_device *device);

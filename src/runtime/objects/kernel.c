#include "runtime/objects/kernel.h"

#include "base/number.h"
#include "ir/shape.h"
#include "units/vulkan/shader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ENDS_WITH(tn_kernel_desc, name);

static void clear_kernel(void *self) {
  tn_kernel *kernel = self;
  vulkan_kernel_release(kernel->base.device->vulkan, kernel->compiled);
  free(kernel->words);
}

static tn_status copy_words(tn_kernel *kernel, const void *spirv, size_t bytes) {
  if (bytes % sizeof(uint32_t) || bytes > INT32_MAX)
    return fail(TN_ERROR_ARGUMENT, "%zu bytes are not a SPIR-V module's whole words", bytes);
  kernel->word_count = bytes / sizeof(uint32_t);
  kernel->words = calloc(kernel->word_count + 1, sizeof(uint32_t));
  if (!kernel->words) return fail(TN_ERROR_MEMORY, "the host has no memory left for a shader");
  memcpy(kernel->words, spirv, bytes);
  return TN_OK;
}

static tn_status compile_words(tn_kernel *kernel, const char *glsl) {
  blob spirv = {0};
  tn_status status = vulkan_spirv_obtain(kernel->base.device->vulkan, glsl, &spirv);
  if (status == TN_OK) status = copy_words(kernel, spirv.data, spirv.bytes);
  free(spirv.data);
  // Only a shader that Tenon wrote would be the system's fault.
  return status == TN_ERROR_DEVICE ? TN_ERROR_ARGUMENT : status;
}

static tn_status build(tn_kernel *kernel, const tn_kernel_desc *desc) {
  tn_device *device = kernel->base.device;
  if (!desc->glsl == !desc->spirv) return fail(TN_ERROR_ARGUMENT, "give one of `glsl` and `spirv`");
  if (desc->constant_count && !desc->constants)
    return fail(TN_ERROR_ARGUMENT, "the list of constants is NULL, but its count is not 0");
  if (!device->vulkan)
    return fail(TN_ERROR_UNSUPPORTED, "the cpu device runs no shaders. Choose a Vulkan device.");
  TRY(desc->glsl ? compile_words(kernel, desc->glsl) : copy_words(kernel, desc->spirv, desc->spirv_bytes));
  TRY(shader_prepare(kernel->words, &kernel->word_count, desc->constants, desc->constant_count,
                     &kernel->facts));
  const shader_facts *facts = &kernel->facts;
  kernel->info = (tn_kernel_info){kernel->name, facts->binding_count, facts->push_bytes};
  memcpy(kernel->info.workgroup_size, facts->workgroup_size, sizeof facts->workgroup_size);
  return device_check_messages(
      device, vulkan_kernel_create(device->vulkan, kernel->words, kernel->word_count, &kernel->compiled));
}

tn_status tn_kernel_create(tn_device *device, const tn_kernel_desc *desc, tn_kernel **kernel) {
  CLEAR_RESULT(kernel);
  tn_kernel_desc wanted;
  TRY(device_check(device));
  TRY(DESC_READ(tn_kernel_desc, desc, &wanted));
  tn_kernel *made = object_create(sizeof *made, clear_kernel, device);
  if (!made) return TN_ERROR_MEMORY;
  snprintf(made->name, sizeof made->name, "%s", wanted.name ? wanted.name : "kernel");
  tn_status status = fail_context(build(made, &wanted), "%s", made->name);
  return OBJECT_FINISH(status, made, kernel);
}

void tn_kernel_retain(tn_kernel *kernel) { object_retain(kernel); }
void tn_kernel_release(tn_kernel *kernel) { object_release(kernel); }

const tn_kernel_info *tn_kernel_get_info(const tn_kernel *kernel) {
  return object_check(kernel, "kernel") == TN_OK ? &kernel->info : NULL;
}

const tn_kernel_binding *tn_kernel_binding_at(const tn_kernel *kernel, size_t index) {
  if (!tn_kernel_get_info(kernel) || index_check(index, kernel->info.binding_count, "binding") != TN_OK)
    return NULL;
  return &kernel->facts.bindings[index];
}

tn_status kernel_check_push(const shader_facts *facts, size_t bytes) {
  if (bytes == facts->push_bytes || bytes == facts->padded_push_bytes) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "its push constants take %u bytes, and %zu were given", facts->push_bytes,
              bytes);
}

tn_status kernel_choose_groups(const shader_facts *facts, const tn_shape *shape, uint32_t groups[3]) {
  if (groups[0] || groups[1] || groups[2]) {
    for (int axis = 1; axis < 3; axis++) groups[axis] = max_i64(groups[axis], 1);
    return TN_OK;
  }
  const uint32_t *size = facts->workgroup_size;
  int spread_axes = size[1] == 1 && size[2] == 1 ? 1 : 3;
  int64_t extent[3] = {1, 1, 1};
  for (int i = 0; i < shape->rank; i++)
    extent[min_i64(i, spread_axes - 1)] *= shape->dims[shape->rank - 1 - i];
  for (int axis = 0; axis < 3; axis++) {
    int64_t count = divide_up(extent[axis], max_i64(size[axis], 1));
    if (count > UINT32_MAX)
      return fail(TN_ERROR_ARGUMENT, "the shape %s needs too many workgroups", shape_describe(shape).chars);
    groups[axis] = count;
  }
  return TN_OK;
}

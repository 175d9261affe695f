// The calls of <tenon/vulkan.h>, but for importing a device and encoding.
#include "runtime/objects/queue.h"
#include "runtime/objects/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct owned_features {
  tn_vulkan_features shown;
  vulkan_feature_chain chain;
} owned_features;

size_t tn_vulkan_feature_count(void) { return vulkan_feature_count(); }

const tn_vulkan_feature *tn_vulkan_feature_at(size_t index) {
  return index_check(index, vulkan_feature_count(), "feature") == TN_OK ? vulkan_feature_at(index) : NULL;
}

tn_status tn_vulkan_features_create(const tn_vulkan_desc *desc, tn_vulkan_features **features) {
  CLEAR_RESULT(features);
  tn_vulkan_desc given;
  TRY(DESC_READ(tn_vulkan_desc, desc, &given));
  if (!given.instance || !given.physical_device)
    return fail(TN_ERROR_ARGUMENT, "tn_vulkan_desc has no `%s`",
                given.instance ? "physical_device" : "instance");
  vulkan_instance instance = {0};
  vulkan_physical physical;
  TRY(vulkan_instance_borrow(&instance, given.instance, given.get_instance_proc_addr));
  TRY(vulkan_physical_describe(&instance, given.physical_device, &(vulkan_choice){0}, &physical));
  owned_features *made = malloc(sizeof *made);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a list of features");
  vulkan_physical_chain(&physical, &made->chain);
  made->shown = (tn_vulkan_features){&made->chain.core, made->chain.extensions, made->chain.extension_count};
  *features = &made->shown;
  return TN_OK;
}

void tn_vulkan_features_release(tn_vulkan_features *features) { free(features); }

static tn_status check_has_vulkan(const tn_device *device) {
  TRY(device_check(device));
  return device->vulkan ? TN_OK : fail(TN_ERROR_ARGUMENT, "the cpu device has no Vulkan objects");
}

tn_status tn_vulkan_device_objects(const tn_device *device, tn_vulkan_desc *desc) {
  TRY(check_has_vulkan(device));
  if (!desc || desc->struct_size < END_OF(tn_vulkan_desc, get_instance_proc_addr))
    return fail(TN_ERROR_ARGUMENT, "give a tn_vulkan_desc whose struct_size is set");
  const vulkan_device *vulkan = device->vulkan;
  desc->instance = vulkan->instance.handle;
  desc->physical_device = vulkan->physical.handle;
  desc->device = vulkan->handle;
  desc->queue_family = vulkan->physical.queue_family;
  desc->get_instance_proc_addr = vulkan->instance.vk.GetInstanceProcAddr;
  return TN_OK;
}

static tn_status wrap_region(tn_device *device, const tn_vulkan_buffer_desc *buffer, uint64_t bytes,
                             region *memory) {
  TRY(check_has_vulkan(device));
  if (!buffer->buffer) return fail(TN_ERROR_ARGUMENT, "tn_vulkan_buffer_desc has no `buffer`");
  if (buffer->usage && !(buffer->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT))
    return fail(TN_ERROR_ARGUMENT,
                "the buffer lacks VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, which shaders need to reach it");
  TRY(vulkan_range_wrap(device->vulkan, buffer->buffer, buffer->usage, buffer->offset, bytes,
                        &memory->range));
  if (memory->range.address % TN_ALIGNMENT)
    return fail(TN_ERROR_ARGUMENT, "the buffer's address at offset %" PRIu64 " is not aligned to %d bytes",
                buffer->offset, TN_ALIGNMENT);
  memory->bytes = bytes;
  return TN_OK;
}

static tn_status wrap_tensor(tn_tensor *tensor, const tn_vulkan_buffer_desc *buffer, const void *data) {
  uint64_t bytes = tensor->info.bytes;
  if (buffer->bytes && buffer->bytes < bytes)
    return fail(TN_ERROR_ARGUMENT, "the tensor takes %" PRIu64 " bytes, and the buffer's range has %" PRIu64,
                bytes, buffer->bytes);
  tensor->usage = buffer->usage;
  TRY(wrap_region(tensor->base.device, buffer, bytes, &tensor->memory));
  return data ? tn_tensor_write(tensor, NULL, data, bytes) : TN_OK;
}

tn_status tn_vulkan_wrap_tensor(tn_device *device, const tn_tensor_desc *desc,
                                const tn_vulkan_buffer_desc *buffer, tn_tensor **tensor) {
  CLEAR_RESULT(tensor);
  tn_tensor_desc wanted;
  tn_vulkan_buffer_desc range;
  tn_tensor *made;
  TRY(DESC_READ(tn_tensor_desc, desc, &wanted));
  TRY(DESC_READ(tn_vulkan_buffer_desc, buffer, &range));
  TRY(tensor_create_empty(device, &wanted, &made));
  tn_status status = wrap_tensor(made, &range, wanted.data);
  return OBJECT_FINISH(status, made, tensor);
}

tn_status tn_vulkan_wrap_heap(tn_device *device, const tn_vulkan_buffer_desc *buffer, tn_heap **heap) {
  CLEAR_RESULT(heap);
  tn_vulkan_buffer_desc range;
  tn_heap *made;
  TRY(DESC_READ(tn_vulkan_buffer_desc, buffer, &range));
  TRY(heap_create_empty(device, &made));
  tn_status status = wrap_region(device, &range, range.bytes, &made->memory);
  return OBJECT_FINISH(status, made, heap);
}

tn_status tn_vulkan_tensor_buffer(const tn_tensor *tensor, tn_vulkan_buffer_desc *buffer) {
  TRY(object_check(tensor, "tensor"));
  TRY(check_has_vulkan(tensor->base.device));
  if (!buffer || buffer->struct_size < END_OF(tn_vulkan_buffer_desc, bytes))
    return fail(TN_ERROR_ARGUMENT, "give a tn_vulkan_buffer_desc whose struct_size is set");
  buffer->buffer = tensor->memory.range.buffer;
  buffer->usage = tensor->usage;
  buffer->offset = tensor->memory.range.offset;
  buffer->bytes = tensor->info.bytes;
  return TN_OK;
}

tn_status tn_vulkan_event_semaphore(const tn_event *event, VkSemaphore *semaphore) {
  if (!semaphore) return fail(TN_ERROR_ARGUMENT, "the pointer that takes the semaphore is NULL");
  *semaphore = VK_NULL_HANDLE;
  TRY(object_check(event, "event"));
  TRY(check_has_vulkan(event->base.device));
  ((tn_event *)event)->is_exported = true;
  *semaphore = event->timeline.semaphore;
  return TN_OK;
}

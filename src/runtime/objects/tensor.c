#include "runtime/objects/tensor.h"

#include "ir/shape.h"

#include <inttypes.h>

static void clear_tensor(void *self) {
  tn_tensor *tensor = self;
  if (tensor->owner)
    object_release(tensor->owner);
  else
    region_destroy(tensor->base.device, &tensor->memory);
}

tn_status tensor_create_empty(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor) {
  uint64_t bytes;
  TRY(device_check(device));
  TRY(fail_context(tensor_bytes(desc->type, &desc->shape, &bytes), "tensor"));
  *tensor = object_create(sizeof **tensor, clear_tensor, device);
  if (!*tensor) return TN_ERROR_MEMORY;
  (*tensor)->info = (tn_tensor_info){desc->type, desc->shape, bytes};
  return TN_OK;
}

tn_status tn_tensor_create(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor) {
  CLEAR_RESULT(tensor);
  tn_tensor_desc wanted;
  tn_tensor *made;
  TRY(DESC_READ(tn_tensor_desc, desc, &wanted));
  TRY(tensor_create_empty(device, &wanted, &made));
  made->usage = device->vulkan ? device->vulkan->buffer_usage : 0;
  tn_status status = region_create(device, device->vulkan != NULL, made->info.bytes, &made->memory);
  uint8_t *mapped = region_on_host(&made->memory);
  if (status == TN_OK && wanted.data && mapped) {
    device_count_transfer(device, true, made->info.bytes);
    device_copy_on_host(device, mapped, wanted.data, made->info.bytes);
  }
  if (status == TN_OK && wanted.data && !mapped)
    status = tn_tensor_write(made, NULL, wanted.data, made->info.bytes);
  return OBJECT_FINISH(status, made, tensor);
}

tn_status tensor_stage(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor) {
  if (!device->vulkan)
    return tn_tensor_create(device, TN_DESC(tn_tensor_desc, desc->type, desc->shape, desc->data), tensor);
  tn_tensor *made;
  TRY(tensor_create_empty(device, desc, &made));
  made->memory.bytes = made->info.bytes;
  tn_status status = vulkan_range_create(device->vulkan, MEMORY_HOST, made->info.bytes, &made->memory.range);
  if (status == TN_OK) {
    device_count_transfer(device, true, made->info.bytes);
    device_copy_on_host(device, made->memory.range.mapped, desc->data, made->info.bytes);
  }
  return OBJECT_FINISH(status, made, tensor);
}

tn_status tn_tensor_view(tn_tensor *tensor, uint64_t offset, const tn_shape *shape, tn_tensor **view) {
  CLEAR_RESULT(view);
  TRY(object_check(tensor, "tensor"));
  return tn_tensor_view_as(tensor, offset, tensor->info.type, shape, view);
}

tn_status tn_tensor_view_as(tn_tensor *tensor, uint64_t offset, tn_type type, const tn_shape *shape,
                            tn_tensor **view) {
  CLEAR_RESULT(view);
  TRY(object_check(tensor, "tensor"));
  if (!shape) return fail(TN_ERROR_ARGUMENT, "the view's shape is NULL");
  uint64_t bytes;
  TRY(fail_context(tensor_bytes(type, shape, &bytes), "view"));
  if (offset % TN_ALIGNMENT)
    return fail(TN_ERROR_ARGUMENT, "the view's offset, %" PRIu64 ", is not a multiple of %d", offset,
                TN_ALIGNMENT);
  if (offset > tensor->info.bytes || bytes > tensor->info.bytes - offset)
    return fail(TN_ERROR_ARGUMENT,
                "a view of shape %s at offset %" PRIu64 " goes past the tensor's %" PRIu64 " bytes",
                shape_describe(shape).chars, offset, tensor->info.bytes);
  TRY(tensor_create_empty(tensor->base.device, &(tn_tensor_desc){.type = type, .shape = *shape}, view));
  const region *whole = &tensor->memory;
  (*view)->owner = object_retain(tensor->owner ? tensor->owner : tensor);
  (*view)->usage = tensor->usage;
  (*view)->memory = (region){
      .host = whole->host ? whole->host + offset : NULL,
      .range = {whole->range.buffer, whole->range.offset + offset, bytes, whole->range.address + offset,
                whole->range.mapped ? whole->range.mapped + offset : NULL, .usage = whole->range.usage},
      .bytes = bytes};
  return TN_OK;
}

void tn_tensor_retain(tn_tensor *tensor) { object_retain(tensor); }
void tn_tensor_release(tn_tensor *tensor) { object_release(tensor); }

const tn_tensor_info *tn_tensor_get_info(const tn_tensor *tensor) {
  return object_check(tensor, "tensor") == TN_OK ? &tensor->info : NULL;
}

tn_status tn_tensor_map(tn_tensor *tensor, void **data) {
  CLEAR_RESULT(data);
  TRY(object_check(tensor, "tensor"));
  *data = region_on_host(&tensor->memory);
  if (*data) return TN_OK;
  const tn_tensor *whole = tensor->owner ? tensor->owner : tensor;
  return fail(TN_ERROR_UNSUPPORTED, "%s. Use tn_tensor_read and tn_tensor_write.",
              !tensor->base.device->info.shares_memory ? "the device does not share its memory with the host"
              : whole->memory.range.guest              ? "the tensor's memory is the application's"
                                                       : "the tensor is larger than one allocation");
}

tn_status tensor_check_transfer(const tn_tensor *tensor, bool to_tensor) {
  VkBufferUsageFlags needed = to_tensor ? VK_BUFFER_USAGE_TRANSFER_DST_BIT : VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
  if (!tensor->usage || tensor->usage & needed) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the tensor's buffer lacks VK_BUFFER_USAGE_TRANSFER_%s_BIT",
              to_tensor ? "DST" : "SRC");
}

static void clear_heap(void *self) {
  tn_heap *heap = self;
  if (heap->owner)
    object_release(heap->owner);
  else
    region_destroy(heap->base.device, &heap->memory);
}

tn_status heap_create_empty(tn_device *device, tn_heap **heap) {
  TRY(device_check(device));
  *heap = object_create(sizeof **heap, clear_heap, device);
  return *heap ? TN_OK : TN_ERROR_MEMORY;
}

tn_status tn_heap_create(tn_device *device, uint64_t bytes, tn_heap **heap) {
  CLEAR_RESULT(heap);
  tn_heap *made;
  TRY(heap_create_empty(device, &made));
  made->memory.bytes = bytes;
  tn_status status = device->vulkan
                         ? vulkan_range_spread(device->vulkan, MEMORY_DEVICE, bytes, &made->memory.range)
                         : region_create(device, false, bytes, &made->memory);
  status = fail_context(status, "heap");
  return OBJECT_FINISH(status, made, heap);
}

tn_status tn_heap_from_tensor(tn_tensor *tensor, tn_heap **heap) {
  CLEAR_RESULT(heap);
  TRY(object_check(tensor, "tensor"));
  TRY(heap_create_empty(tensor->base.device, heap));
  (*heap)->owner = object_retain(tensor);
  (*heap)->memory = tensor->memory;
  return TN_OK;
}

void tn_heap_retain(tn_heap *heap) { object_retain(heap); }
void tn_heap_release(tn_heap *heap) { object_release(heap); }
uint64_t tn_heap_size(const tn_heap *heap) {
  return object_check(heap, "heap") == TN_OK ? heap->memory.bytes : 0;
}

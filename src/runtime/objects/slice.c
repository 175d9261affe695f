// Copies a box of a tensor's elements to or from host memory.
#include "runtime/objects/tensor.h"

#include "base/number.h"
#include "ir/shape.h"

#include <inttypes.h>

// Where a box lies in some memory, in bytes.
typedef struct placement {
  int64_t start;
  int64_t strides[TN_MAX_RANK];
} placement;

typedef struct box {
  tn_shape extent;
  int64_t element_bytes, bytes;
  placement in_tensor, in_host, packed;
} box;

typedef void (*run_function)(void *context, VkBufferCopy run);

static placement dense_placement(const tn_shape *shape, int64_t element_bytes) {
  placement dense = {0};
  shape_strides(shape, dense.strides);
  for (int axis = 0; axis < shape->rank; axis++) dense.strides[axis] *= element_bytes;
  return dense;
}

// Visits the longest runs of bytes that are adjacent on both sides.
static void for_each_run(const box *b, const placement *from, const placement *to, run_function visit,
                         void *context) {
  const int64_t *extent = b->extent.dims;
  int outer = b->extent.rank;
  int64_t run = b->element_bytes;
  while (outer > 0 &&
         (extent[outer - 1] == 1 || (from->strides[outer - 1] == run && to->strides[outer - 1] == run)))
    run *= extent[--outer];
  int64_t at[TN_MAX_RANK] = {0}, source = from->start, target = to->start;
  for (int64_t left = b->bytes / run; left > 0; left--) {
    visit(context, (VkBufferCopy){source, target, run});
    for (int axis = outer - 1; axis >= 0; axis--) {
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a tensor's rank was checked when it was made
      bool wraps = ++at[axis] == extent[axis];
      int64_t move = wraps ? 1 - extent[axis] : 1;
      source += move * from->strides[axis];
      target += move * to->strides[axis];
      if (!wraps) break;
      at[axis] = 0;
    }
  }
}

static tn_status place_in_tensor(const tn_tensor_info *tensor, const tn_slice_desc *slice, box *b) {
  *b = (box){.extent = tensor->shape, .element_bytes = (int64_t)tn_type_size(tensor->type)};
  b->in_tensor = dense_placement(&tensor->shape, b->element_bytes);
  for (int axis = 0; axis < tensor->shape.rank; axis++) {
    int64_t size = tensor->shape.dims[axis], origin = slice->origin ? slice->origin[axis] : 0;
    if (origin < 0 || origin > size)
      return fail(TN_ERROR_ARGUMENT, "the slice's origin is %" PRId64 " on axis %d, outside the shape %s",
                  origin, axis, shape_describe(&tensor->shape).chars);
    int64_t extent = b->extent.dims[axis] = slice->extent ? slice->extent[axis] : size - origin;
    if (extent < 0 || extent > size - origin)
      return fail(TN_ERROR_ARGUMENT,
                  "the slice's extent is %" PRId64 " from %" PRId64 " on axis %d, outside the shape %s",
                  extent, origin, axis, shape_describe(&tensor->shape).chars);
    b->in_tensor.start += origin * b->in_tensor.strides[axis];
  }
  b->bytes = shape_elements(&b->extent) * b->element_bytes;
  b->packed = b->in_host = dense_placement(&b->extent, b->element_bytes);
  return TN_OK;
}

static tn_status place_in_host(const tn_slice_desc *slice, size_t room, box *b) {
  int64_t end = b->element_bytes;
  for (int axis = 0; axis < b->extent.rank; axis++) {
    if (slice->host_strides) b->in_host.strides[axis] = slice->host_strides[axis];
    int64_t stride = b->in_host.strides[axis], reach;
    if (stride < 0 || !checked_mul(stride, b->extent.dims[axis] - 1, &reach) ||
        !checked_add(end, reach, &end))
      return fail(TN_ERROR_ARGUMENT, "the slice's host stride on axis %d, %" PRId64 ", is %s", axis, stride,
                  stride < 0 ? "negative" : "too large");
  }
  if ((uint64_t)end > room)
    return fail(TN_ERROR_ARGUMENT,
                "a slice of shape %s takes %" PRId64 " bytes of host memory, and %zu were given",
                shape_describe(&b->extent).chars, end, room);
  return TN_OK;
}

typedef struct host_runs {
  tn_device *device;
  const uint8_t *from;
  uint8_t *to;
} host_runs;

static void copy_run(void *context, VkBufferCopy run) {
  const host_runs *runs = context;
  device_copy_on_host(runs->device, runs->to + run.dstOffset, runs->from + run.srcOffset, run.size);
}

typedef struct staged_runs {
  tn_device *device;
  uint8_t *data;
  const vulkan_range *staging;
} staged_runs;

static void stage_run(void *context, VkBufferCopy run) {
  const staged_runs *runs = context;
  device_write_range(runs->device, runs->staging, run.dstOffset, runs->data + run.srcOffset, run.size);
}

static void collect_run(void *context, VkBufferCopy run) {
  const staged_runs *runs = context;
  device_read_range(runs->device, runs->data + run.dstOffset, runs->staging, run.srcOffset, run.size);
}

typedef struct device_runs {
  vulkan_device *device;
  VkCommandBuffer buffer;
  const vulkan_range *from, *to;
  VkBufferCopy batch[256];
  uint32_t count;
} device_runs;

static void flush_runs(device_runs *runs) {
  if (runs->count)
    runs->device->vk.CmdCopyBuffer(runs->buffer, runs->from->buffer, runs->to->buffer, runs->count,
                                   runs->batch);
  runs->count = 0;
}

static void record_run(void *context, VkBufferCopy run) {
  device_runs *runs = context;
  if (runs->from->rest || runs->to->rest) {
    vulkan_record_copy(runs->device, runs->buffer, runs->from, runs->to, run);
    return;
  }
  runs->batch[runs->count++] =
      (VkBufferCopy){runs->from->offset + run.srcOffset, runs->to->offset + run.dstOffset, run.size};
  if (runs->count == COUNT_OF(runs->batch)) flush_runs(runs);
}

static tn_status copy_on_device(const tn_tensor *tensor, const box *b, const vulkan_range *staging,
                                bool to_tensor) {
  vulkan_device *device = tensor->base.device->vulkan;
  vulkan_commands *commands;
  TRY(vulkan_commands_take(device, &commands));
  tn_status status = vulkan_commands_begin(device, commands);
  if (status == TN_OK) {
    const vulkan_range *own = &tensor->memory.range;
    device_runs runs = {device, commands->buffer, to_tensor ? staging : own, to_tensor ? own : staging};
    for_each_run(b, to_tensor ? &b->packed : &b->in_tensor, to_tensor ? &b->in_tensor : &b->packed,
                 record_run, &runs);
    flush_runs(&runs);
    status = vulkan_commands_finish(device, commands);
  }
  vulkan_commands_return(device, commands);
  return status;
}

static tn_status copy_through_staging(const tn_tensor *tensor, const box *b, uint8_t *data, bool to_tensor) {
  tn_device *device = tensor->base.device;
  TRY(tensor_check_transfer(tensor, to_tensor));
  vulkan_range staging;
  TRY(vulkan_range_spread(device->vulkan, MEMORY_HOST, b->bytes, &staging));
  if (to_tensor) for_each_run(b, &b->in_host, &b->packed, stage_run, &(staged_runs){device, data, &staging});
  tn_status status = copy_on_device(tensor, b, &staging, to_tensor);
  if (!to_tensor && status == TN_OK)
    for_each_run(b, &b->packed, &b->in_host, collect_run, &(staged_runs){device, data, &staging});
  vulkan_range_destroy(device->vulkan, &staging);
  return device_check_messages(device, status);
}

static tn_status copy_slice(tn_tensor *tensor, const tn_slice_desc *desc, uint8_t *data, size_t room,
                            bool to_tensor) {
  tn_slice_desc slice;
  box b;
  TRY(object_check(tensor, "tensor"));
  TRY(DESC_READ(tn_slice_desc, desc, &slice));
  TRY(place_in_tensor(&tensor->info, &slice, &b));
  if (b.bytes == 0) return TN_OK;
  if (!data) return fail(TN_ERROR_ARGUMENT, "the host's data is NULL");
  TRY(place_in_host(&slice, room, &b));
  tn_device *device = tensor->base.device;
  device_count_transfer(device, to_tensor, b.bytes);
  uint8_t *own = region_on_host(&tensor->memory);
  if (!own) return copy_through_staging(tensor, &b, data, to_tensor);
  if (device->vulkan) TRY(device_check_messages(device, vulkan_queue_finish(device->vulkan)));
  if (to_tensor)
    for_each_run(&b, &b.in_host, &b.in_tensor, copy_run, &(host_runs){device, data, own});
  else
    for_each_run(&b, &b.in_tensor, &b.in_host, copy_run, &(host_runs){device, own, data});
  return TN_OK;
}

tn_status tn_tensor_write(tn_tensor *tensor, const tn_slice_desc *slice, const void *data, size_t bytes) {
  return copy_slice(tensor, slice, (uint8_t *)data, bytes, true);
}

tn_status tn_tensor_read(tn_tensor *tensor, const tn_slice_desc *slice, void *data, size_t bytes) {
  return copy_slice(tensor, slice, data, bytes, false);
}

#include "runtime/objects/object.h"

#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"
#include "runtime/objects/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/vulkan.h>

#define LARGEST_DESC 4096
// So that sums of sizes can't overflow either.
#define LARGEST_TENSOR ((int64_t)1 << 48)

void *object_create(size_t bytes, void (*clear)(void *self), tn_device *device) {
  object *self = calloc(1, bytes);
  if (!self) {
    fail(TN_ERROR_MEMORY, "the host has no memory left for %zu bytes", bytes);
    return NULL;
  }
  self->references = 1;
  self->clear = clear;
  self->device = object_retain(device);
  self->process = device ? device->base.process : 0;
  return self;
}

bool object_is_inherited(const void *self) {
  uint32_t process = ((const object *)self)->process;
  return process && process != process_id();
}

void *object_retain(void *self) {
  if (self) ((object *)self)->references++;
  return self;
}

void object_release(void *self) {
  for (object *gone = self; gone && !object_is_inherited(gone) && --gone->references == 0;) {
    object *device = (object *)gone->device;
    gone->clear(gone);
    free(gone);
    gone = device;
  }
}

tn_status object_check(const void *self, const char *noun) {
  if (!self) return fail(TN_ERROR_ARGUMENT, "the %s is NULL", noun);
  if (object_is_inherited(self))
    return fail(TN_ERROR_ARGUMENT,
                "the %s was made before a fork, and only the parent can use it. Make it in the worker, and "
                "start workers that use a GPU with \"spawn\".",
                noun);
  const tn_device *device = ((const object *)self)->device;
  if (device && device->handles == 0)
    return fail(TN_ERROR_ARGUMENT, "the device of the %s has been destroyed", noun);
  return TN_OK;
}

tn_status object_check_on(const void *self, const char *noun, const tn_device *device) {
  TRY(object_check(self, noun));
  if (((const object *)self)->device != device)
    return fail(TN_ERROR_ARGUMENT, "the %s belongs to another device", noun);
  return TN_OK;
}

ENDS_WITH(tn_compile_desc, range_count);
ENDS_WITH(tn_device_desc, user);
ENDS_WITH(tn_explain_desc, flags);
ENDS_WITH(tn_run_desc, user);
ENDS_WITH(tn_slice_desc, host_strides);
ENDS_WITH(tn_submit_desc, signal_value);
ENDS_WITH(tn_tensor_desc, data);
ENDS_WITH(tn_vulkan_buffer_desc, bytes);
ENDS_WITH(tn_vulkan_desc, free_memory);
ENDS_WITH(tn_vulkan_image_desc, plane);

tn_status desc_read(const void *given, void *copy, size_t bytes, const char *name) {
  memset(copy, 0, bytes);
  if (!given) return TN_OK;
  size_t given_bytes;
  memcpy(&given_bytes, given, sizeof given_bytes);
  if (given_bytes < sizeof given_bytes || given_bytes > LARGEST_DESC || given_bytes % sizeof given_bytes)
    return fail(TN_ERROR_ARGUMENT,
                "%s has a struct_size of %zu. Make it with TN_DESC, or set that to its size.", name,
                given_bytes);
  for (size_t i = bytes; i < given_bytes; i++)
    if (((const char *)given)[i])
      return fail(TN_ERROR_UNSUPPORTED, "%s sets a field that Tenon %s does not have. Update the library.",
                  name, tn_version());
  memcpy(copy, given, given_bytes < bytes ? given_bytes : bytes);
  memcpy(copy, &bytes, sizeof bytes); // the copy may be handed on to another call
  return TN_OK;
}

tn_status tensor_bytes(tn_type type, const tn_shape *shape, uint64_t *bytes) {
  int64_t product = (int64_t)tn_type_size(type);
  if (!product) return fail(TN_ERROR_ARGUMENT, "%d is not an element type", (int)type);
  if (shape->rank < 0 || shape->rank > TN_MAX_RANK)
    return fail(TN_ERROR_ARGUMENT, "the rank is %d. It must be from 0 to %d.", shape->rank, TN_MAX_RANK);
  bool is_empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] < 0)
      return fail(TN_ERROR_ARGUMENT, "the shape %s has a negative size", shape_describe(shape).chars);
    is_empty |= shape->dims[axis] == 0;
    if (!checked_mul(product, max_i64(shape->dims[axis], 1), &product) || product > LARGEST_TENSOR)
      return fail(TN_ERROR_ARGUMENT, "the shape %s is too large", shape_describe(shape).chars);
  }
  *bytes = is_empty ? 0 : (uint64_t)product;
  return TN_OK;
}

const char *tn_version(void) { return TENON_VERSION; }

tn_status tn_convert(tn_type to_type, void *to, tn_type from_type, const void *from, size_t count) {
  if (!tn_type_size(to_type) || !tn_type_size(from_type))
    return fail(TN_ERROR_ARGUMENT, "%d is not an element type",
                (int)(tn_type_size(to_type) ? from_type : to_type));
  if (count && (!to || !from)) return fail(TN_ERROR_ARGUMENT, "tn_convert: an array is NULL");
  if (count) type_convert(to_type, to, from_type, from, count);
  return TN_OK;
}

tn_status index_check(size_t index, size_t count, const char *noun) {
  if (index < count) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "there is no %s %zu: they count from 0, and there are %zu", noun, index,
              count);
}

void phrase_add(phrase *out, const char *before, const char *word, const char *after) {
  size_t length = strlen(out->chars);
  snprintf(out->chars + length, sizeof out->chars - length, "%s%s%s", before, word, after);
}

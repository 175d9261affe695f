#include "formats/package_encoding.h"

#include "runtime/objects/object.h"

#include <string.h>

#define ALIGNMENT 16

static size_t padding_after(size_t bytes) { return (ALIGNMENT - bytes % ALIGNMENT) % ALIGNMENT; }

// With NULL, it adds zeros.
static void append(packer *out, const void *data, size_t bytes) {
  if (bytes > out->capacity - out->bytes) {
    uint8_t *larger = arena_alloc(out->memory, bytes < SIZE_MAX / 2 ? out->bytes + bytes : SIZE_MAX, 2);
    if (out->bytes) memcpy(larger, out->data, out->bytes);
    out->data = larger;
    out->capacity = 2 * (out->bytes + bytes);
  }
  if (data && bytes) memcpy(out->data + out->bytes, data, bytes);
  out->bytes += bytes;
}

void pack_int(packer *out, int64_t number) { append(out, &number, sizeof number); }

void pack_bytes(packer *out, const void *data, size_t bytes) {
  pack_int(out, (int64_t)bytes);
  append(out, NULL, padding_after(out->bytes));
  append(out, data, bytes);
}

void pack_string(packer *out, const char *string) {
  pack_bytes(out, string, string ? strlen(string) + 1 : 1);
}

void pack_shape(packer *out, const tn_shape *shape) {
  pack_int(out, shape->rank);
  for (int axis = 0; axis < shape->rank; axis++) pack_int(out, shape->dims[axis]);
}

static bool is_default(const tn_attribute *field) {
  if (field->name[0] == ATTRIBUTE_MARK) return false;
  if (field->kind == TN_ATTRIBUTE_STRING) return !**(const char *const *)field->items;
  bool is_number = field->kind == TN_ATTRIBUTE_INT || field->kind == TN_ATTRIBUTE_FLOAT;
  return is_number ? memcmp(field->items, &(int64_t){0}, sizeof(int64_t)) == 0 : !field->count;
}

static void pack_field(packer *out, const tn_attribute *field) {
  pack_string(out, field->name);
  pack_int(out, field->kind);
  pack_int(out, (int64_t)field->count);
  if (field->kind == TN_ATTRIBUTE_TENSOR) {
    const tn_host_tensor *tensor = field->items;
    pack_int(out, tensor->type);
    pack_shape(out, &tensor->shape);
    pack_bytes(out, tensor->data, host_tensor_bytes(tensor));
  } else if (field_is_text(field)) {
    for (size_t i = 0; i < field->count; i++) pack_string(out, ((const char *const *)field->items)[i]);
  } else {
    pack_bytes(out, field->items, field->count * sizeof(int64_t)); // or floats, which are as wide
  }
}

void pack_fields(packer *out, call_fields fields) {
  int64_t count = 0;
  for (size_t i = 0; i < fields.count; i++) count += !is_default(&fields.items[i]);
  pack_int(out, count);
  for (size_t i = 0; i < fields.count; i++)
    if (!is_default(&fields.items[i])) pack_field(out, &fields.items[i]);
}

const void *unpack_raw(unpacker *in, uint64_t bytes) {
  in->has_failed |= bytes > in->bytes - in->at;
  if (in->has_failed) return NULL;
  in->at += bytes;
  return in->data + in->at - bytes;
}

int64_t unpack_int(unpacker *in) {
  int64_t number = 0;
  const uint8_t *data = unpack_raw(in, sizeof number);
  if (data) memcpy(&number, data, sizeof number);
  return number;
}

double unpack_float(unpacker *in) {
  double number;
  memcpy(&number, &(int64_t){unpack_int(in)}, sizeof number);
  return number;
}

int64_t unpack_between(unpacker *in, int64_t least, int64_t most) {
  int64_t number = unpack_int(in);
  in->has_failed |= number < least || number > most;
  return in->has_failed ? 0 : number;
}

size_t unpack_count(unpacker *in) {
  uint64_t count = (uint64_t)unpack_int(in);
  in->has_failed |= count > in->bytes - in->at;
  return in->has_failed ? 0 : count;
}

const void *unpack_bytes(unpacker *in, size_t *bytes) {
  *bytes = unpack_count(in);
  unpack_raw(in, padding_after(in->at));
  const uint8_t *data = unpack_raw(in, *bytes);
  if (!data) *bytes = 0;
  return data;
}

const char *unpack_string(unpacker *in) {
  size_t bytes;
  const char *string = unpack_bytes(in, &bytes);
  in->has_failed |= !bytes || string[bytes - 1];
  return in->has_failed ? "" : string;
}

tn_shape unpack_shape(unpacker *in) {
  tn_shape shape = {(int32_t)unpack_between(in, -1, TN_MAX_RANK)};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = unpack_int(in);
  return shape;
}

void unpack_check_tensor(unpacker *in, const tn_host_tensor *tensor, size_t bytes) {
  uint64_t needed;
  in->has_failed = in->has_failed || tensor_bytes(tensor->type, &tensor->shape, &needed) != TN_OK ||
                   bytes != needed || host_tensor_check(tensor) != TN_OK;
}

static tn_attribute unpack_field(unpacker *in, arena *memory) {
  tn_attribute field = {unpack_string(in)};
  field.kind = (tn_attribute_kind)unpack_between(in, 0, TN_ATTRIBUTE_TENSOR);
  field.count = unpack_count(in);
  size_t bytes;
  if (field.kind == TN_ATTRIBUTE_TENSOR) {
    tn_host_tensor tensor = {.type = (tn_type)unpack_between(in, 0, INT32_MAX)};
    tensor.shape = unpack_shape(in);
    tensor.data = unpack_bytes(in, &bytes);
    unpack_check_tensor(in, &tensor, bytes);
    field.items = arena_copy(memory, &tensor, sizeof tensor);
  } else if (field_is_text(&field)) {
    const char **texts = ARENA_NEW(memory, const char *, field.count);
    for (size_t i = 0; i < field.count; i++) texts[i] = unpack_string(in);
    field.items = (const void *)texts;
  } else {
    field.items = unpack_bytes(in, &bytes);
    in->has_failed |= bytes != field.count * sizeof(int64_t);
  }
  in->has_failed = in->has_failed || field_check(&field) != TN_OK;
  return field;
}

call_fields unpack_fields(unpacker *in, arena *memory) {
  ARRAY(tn_attribute) fields = {0};
  for (size_t left = unpack_count(in); left && !in->has_failed; left--)
    ARRAY_PUSH(memory, fields, unpack_field(in, memory));
  return (call_fields){fields.items, fields.count};
}

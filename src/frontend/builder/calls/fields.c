#include "frontend/builder/calls/fields.h"

#include "ir/shape.h"
#include "runtime/objects/object.h"

#include <string.h>

const tn_attribute *field_named(call_fields fields, const char *name) {
  static const tn_attribute absent = {""};
  for (size_t i = 0; i < fields.count; i++)
    if (strcmp(fields.items[i].name, name) == 0) return &fields.items[i];
  return &absent;
}

int64_t field_int_at(call_fields fields, const char *name, size_t index) {
  const tn_attribute *field = field_named(fields, name);
  return index < field->count ? ((const int64_t *)field->items)[index] : 0;
}

int64_t field_int(call_fields fields, const char *name) { return field_int_at(fields, name, 0); }

double field_float(call_fields fields, const char *name) {
  const tn_attribute *field = field_named(fields, name);
  return field->count ? *(const double *)field->items : 0;
}

const char *field_text(call_fields fields, const char *name) {
  const tn_attribute *field = field_named(fields, name);
  return field->count ? *(const char *const *)field->items : "";
}

tn_shape field_shape(call_fields fields, const char *name) {
  const tn_attribute *field = field_named(fields, name);
  tn_shape shape = {(int32_t)field->count};
  if (field->count) memcpy(shape.dims, field->items, field->count * sizeof *shape.dims);
  return shape;
}

const tn_host_tensor *field_tensor(call_fields fields, const char *name) {
  static const tn_host_tensor absent = {0};
  const tn_attribute *field = field_named(fields, name);
  return field->count ? field->items : &absent;
}

tn_status host_tensor_check(const tn_host_tensor *tensor) {
  uint64_t bytes;
  TRY(tensor_bytes(tensor->type, &tensor->shape, &bytes));
  if (bytes && !tensor->data) return fail(TN_ERROR_ARGUMENT, "its data is NULL");
  for (size_t i = 0; tensor->type == TN_TYPE_BOOL && i < bytes; i++)
    if (((const uint8_t *)tensor->data)[i] > 1)
      return fail(TN_ERROR_ARGUMENT, "its data has a bool that is neither 0 nor 1");
  return TN_OK;
}

uint64_t host_tensor_bytes(const tn_host_tensor *tensor) {
  return (uint64_t)shape_elements(&tensor->shape) * tn_type_size(tensor->type);
}

tn_status field_check(const tn_attribute *field) {
  tn_attribute_kind kind = field->kind;
  if ((unsigned)kind > TN_ATTRIBUTE_TENSOR)
    return fail(TN_ERROR_ARGUMENT, "%d is not a kind of attribute", (int)kind);
  bool is_list = kind == TN_ATTRIBUTE_INTS || kind == TN_ATTRIBUTE_FLOATS || kind == TN_ATTRIBUTE_STRINGS;
  if ((field->count && !field->items) || field->count > INT32_MAX || (!is_list && field->count != 1))
    return fail(TN_ERROR_ARGUMENT, "it can't have %zu items%s", field->count, field->items ? "" : " at NULL");
  return kind == TN_ATTRIBUTE_TENSOR ? host_tensor_check(field->items) : TN_OK;
}

static const char *text_at(const tn_attribute *field, size_t index) {
  const char *chars = ((const char *const *)field->items)[index];
  return chars ? chars : "";
}

static const void *copy_items(const tn_attribute *field, arena *memory) {
  if (field->kind == TN_ATTRIBUTE_TENSOR) {
    const tn_host_tensor *from = field->items;
    tn_host_tensor copy = {NULL, from->type, from->shape,
                           arena_copy(memory, from->data, host_tensor_bytes(from))};
    return arena_copy(memory, &copy, sizeof copy);
  }
  if (!field_is_text(field)) return arena_copy(memory, field->items, field->count * sizeof(int64_t));
  const char **texts = ARENA_NEW(memory, const char *, field->count);
  for (size_t i = 0; i < field->count; i++) texts[i] = arena_string(memory, text_at(field, i));
  return (const void *)texts;
}

call_fields fields_copy(call_fields fields, arena *memory) {
  tn_attribute *copies = arena_copy(memory, fields.items, fields.count * sizeof *copies);
  for (size_t i = 0; i < fields.count; i++) {
    copies[i].name = arena_string(memory, copies[i].name);
    copies[i].items = copy_items(&copies[i], memory);
  }
  return (call_fields){copies, fields.count};
}

static hash128 hash_items(hash128 key, const tn_attribute *field) {
  if (field->kind == TN_ATTRIBUTE_TENSOR) {
    const tn_host_tensor *tensor = field->items;
    key = hash_string(key, tn_type_name(tensor->type));
    key = hash_bytes(key, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    return hash_bytes(key, tensor->data, host_tensor_bytes(tensor));
  }
  if (!field_is_text(field)) return hash_bytes(key, field->items, field->count * sizeof(int64_t));
  for (size_t i = 0; i < field->count; i++) key = hash_string(key, text_at(field, i));
  return key;
}

hash128 fields_hash(call_fields fields) {
  hash128 key = {0};
  for (size_t i = 0; i < fields.count; i++) {
    const tn_attribute *field = &fields.items[i];
    const uint64_t form[] = {field->kind, field->count};
    key = hash_items(hash_bytes(hash_string(key, field->name), form, sizeof form), field);
  }
  return key;
}

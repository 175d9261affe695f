// What a call holds beside its operands: numbers, text and tensors, by name. A package stores them as they
// are, so a kind of call can gain a field. One that is absent is zero or empty.
#pragma once

#include "base/hash.h"

#include <tenon/operator.h>

typedef struct call_fields {
  const tn_attribute *items;
  size_t count;
} call_fields;

#define FIELDS(...) \
  (call_fields) { (const tn_attribute[]){__VA_ARGS__}, COUNT_OF(((const tn_attribute[]){__VA_ARGS__})) }
#define INT_FIELD TN_INT_ATTRIBUTE
#define FLOAT_FIELD TN_FLOAT_ATTRIBUTE
#define TEXT_FIELD TN_STRING_ATTRIBUTE
// The name of a field that is an ONNX operator's attribute starts with this. Zero is not its default.
#define ATTRIBUTE_MARK '@'

// Never NULL: one that is absent has no items.
const tn_attribute *field_named(call_fields fields, const char *name);
int64_t field_int(call_fields fields, const char *name);
// 0 past the end of the list.
int64_t field_int_at(call_fields fields, const char *name, size_t index);
double field_float(call_fields fields, const char *name);
const char *field_text(call_fields fields, const char *name);
// For a field of the type "axes".
tn_shape field_shape(call_fields fields, const char *name);
// One that is absent has no type.
const tn_host_tensor *field_tensor(call_fields fields, const char *name);

static inline bool field_is_text(const tn_attribute *field) {
  return field->kind == TN_ATTRIBUTE_STRING || field->kind == TN_ATTRIBUTE_STRINGS;
}
// Checks its kind and count, and a tensor.
tn_status field_check(const tn_attribute *field);
// Checks its type and shape, that it has data, and that each bool is 0 or 1.
tn_status host_tensor_check(const tn_host_tensor *tensor);
// Of one that has been checked.
uint64_t host_tensor_bytes(const tn_host_tensor *tensor);

// These take checked fields. The copy shares nothing, has "" for NULL text, and needs an arena guard.
call_fields fields_copy(call_fields fields, arena *memory);
hash128 fields_hash(call_fields fields);

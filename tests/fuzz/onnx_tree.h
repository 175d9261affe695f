// An ONNX model as a tree of protobuf fields that can be edited. All of it needs an arena guard.
#pragma once

#include "frontend/onnx/wire.h"

// What a field means. Those up to IS_OPSET are messages.
typedef enum field_role {
  IS_MODEL,
  IS_FUNCTION,
  IS_GRAPH,
  IS_NODE,
  IS_ATTRIBUTE,
  IS_TENSOR,
  IS_SPARSE,
  IS_INPUT,
  IS_OUTPUT,
  IS_TYPE,
  IS_WRAPPER, // a sequence's or an optional's type
  IS_TENSOR_TYPE,
  IS_SHAPE,
  IS_DIMENSION,
  IS_OPSET,
  IS_DEFINED_NAME,
  IS_USED_NAME,
  IS_OPERATOR,
  IS_SIZE,
  IS_ELEMENT_TYPE,
  IS_INTEGER,
  IS_FLOAT,
  IS_STRING,
  IS_ELEMENTS,
  IS_VERSION,
  IS_CHOICES, // the model's version, which Tenon ignores, and the harness takes as its options
  IS_OTHER,
} field_role;

enum { MODEL_CHOICES = 5 };

typedef struct field {
  uint32_t number;
  int encoding;
  field_role role;
  int64_t integer;
  wire_span bytes;
  struct field *parent, *first, *next;
} field;

typedef ARRAY(field *) field_list;

// What can't be read as fields is dropped.
field *tree_read(arena *memory, wire_span model);
wire_span tree_write(arena *memory, const field *message);
// The value of a field that is a varint.
int64_t tree_integer_of(wire_field varint);

// The fields of a role at any depth. IS_OTHER gives all fields.
field_list tree_list(arena *memory, field *message, field_role role);
// The first of that number, or NULL. `message` may be NULL.
field *tree_child(const field *message, uint32_t number);

// These append a new field.
field *tree_add(arena *memory, field *message, uint32_t number, int encoding);
field *tree_add_integer(arena *memory, field *message, uint32_t number, int64_t value);
field *tree_add_bytes(arena *memory, field *message, uint32_t number, wire_span bytes);
field *tree_add_copy(arena *memory, field *message, const field *original);
void tree_remove(field *unwanted);

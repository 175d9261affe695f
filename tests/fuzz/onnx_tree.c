#include "onnx_tree.h"

#include "base/common/onnx_fields.h"

enum { DEEPEST = 40, LAST_NUMBER = 25 };

// By a message's role and a field's number. A gap reads as IS_MODEL, which no field is.
static const field_role roles[IS_OPSET + 1][LAST_NUMBER + 1] = {
    [IS_MODEL] = {[5] = IS_CHOICES, [7] = IS_GRAPH, [8] = IS_OPSET, [25] = IS_FUNCTION},
    [IS_FUNCTION] =
        {[4] = IS_DEFINED_NAME, [5] = IS_USED_NAME, [7] = IS_NODE, [9] = IS_OPSET, [11] = IS_ATTRIBUTE},
    [IS_GRAPH] = {[1] = IS_NODE, [5] = IS_TENSOR, [11] = IS_INPUT, [12] = IS_OUTPUT, [15] = IS_SPARSE},
    [IS_NODE] = {[1] = IS_USED_NAME, [2] = IS_DEFINED_NAME, [4] = IS_OPERATOR, [5] = IS_ATTRIBUTE},
    [IS_ATTRIBUTE] = {[2] = IS_FLOAT,
                      [3] = IS_INTEGER,
                      [4] = IS_STRING,
                      [5] = IS_TENSOR,
                      [6] = IS_GRAPH,
                      [7] = IS_FLOAT,
                      [8] = IS_INTEGER,
                      [9] = IS_STRING,
                      [22] = IS_SPARSE},
    [IS_TENSOR] = {[1] = IS_SIZE, [2] = IS_ELEMENT_TYPE, [8] = IS_DEFINED_NAME, [9] = IS_ELEMENTS},
    [IS_SPARSE] = {[1] = IS_TENSOR, [2] = IS_TENSOR, [3] = IS_SIZE},
    [IS_INPUT] = {[1] = IS_DEFINED_NAME, [2] = IS_TYPE},
    [IS_OUTPUT] = {[1] = IS_USED_NAME, [2] = IS_TYPE},
    [IS_TYPE] = {[1] = IS_TENSOR_TYPE, [4] = IS_WRAPPER, [9] = IS_WRAPPER},
    [IS_WRAPPER] = {[1] = IS_TYPE},
    [IS_TENSOR_TYPE] = {[1] = IS_ELEMENT_TYPE, [2] = IS_SHAPE},
    [IS_SHAPE] = {[1] = IS_DIMENSION},
    [IS_DIMENSION] = {[1] = IS_SIZE},
    [IS_OPSET] = {[2] = IS_VERSION},
};

static int encoding_of(field_role role) {
  if (role == IS_FLOAT) return WIRE_FIXED_32;
  bool is_number = role == IS_SIZE || role == IS_ELEMENT_TYPE || role == IS_INTEGER || role >= IS_VERSION;
  return is_number ? WIRE_VARINT : WIRE_WITH_LENGTH;
}

field *tree_add(arena *memory, field *message, uint32_t number, int encoding) {
  field_role role = number <= LAST_NUMBER ? roles[message->role][number] : IS_MODEL;
  field *made = ARENA_NEW(memory, field, 1), **end = &message->first;
  *made =
      (field){number, encoding, role && encoding == encoding_of(role) ? role : IS_OTHER, .parent = message};
  while (*end) end = &(*end)->next;
  return *end = made;
}

field *tree_add_integer(arena *memory, field *message, uint32_t number, int64_t value) {
  field *made = tree_add(memory, message, number, WIRE_VARINT);
  made->integer = value;
  return made;
}

field *tree_add_bytes(arena *memory, field *message, uint32_t number, wire_span bytes) {
  field *made = tree_add(memory, message, number, WIRE_WITH_LENGTH);
  made->bytes = bytes;
  return made;
}

field *tree_add_copy(arena *memory, field *message, const field *original) {
  field *made = tree_add(memory, message, original->number, original->encoding);
  made->role = original->role;
  made->integer = original->integer;
  made->bytes = original->bytes;
  for (const field *each = original->first; each; each = each->next) tree_add_copy(memory, made, each);
  return made;
}

void tree_remove(field *unwanted) {
  field **link = &unwanted->parent->first;
  while (*link != unwanted) link = &(*link)->next;
  *link = unwanted->next;
}

int64_t tree_integer_of(wire_field varint) {
  size_t at = 0;
  while (varint.whole.data[at++] & 0x80) {
  }
  uint64_t value = 0;
  for (int shift = 0; at < varint.whole.bytes && shift < 64; shift += 7)
    value |= (uint64_t)(varint.whole.data[at++] & 0x7F) << shift;
  return (int64_t)value;
}

static void read_fields(arena *memory, field *message, wire_span rest, int depth) {
  for (wire_field read; wire_take_field(&rest, &read);) {
    field *made = tree_add(memory, message, read.number, read.encoding);
    if (made->role <= IS_OPSET && depth == DEEPEST) made->role = IS_OTHER;
    if (read.encoding == WIRE_VARINT)
      made->integer = tree_integer_of(read);
    else if (made->role <= IS_OPSET)
      read_fields(memory, made, read.content, depth + 1);
    else
      made->bytes = read.content;
  }
}

field *tree_read(arena *memory, wire_span model) {
  field *root = ARENA_NEW(memory, field, 1);
  read_fields(memory, root, model, 0);
  return root;
}

// No field that ONNX has with a fixed size has a longer tag than one byte.
static void put_fixed(wire_writer *w, const field *fixed) {
  if (fixed->number > 15) return;
  wire_put_raw(w, (wire_span){(uint8_t[]){(uint8_t)(fixed->number << 3 | (uint32_t)fixed->encoding)}, 1});
  wire_put_raw(w, fixed->bytes);
}

wire_span tree_write(arena *memory, const field *message) {
  wire_writer w = wire_writer_in(memory);
  for (const field *each = message->first; each; each = each->next) {
    if (each->encoding == WIRE_VARINT)
      wire_put_integer(&w, each->number, each->integer);
    else if (each->encoding == WIRE_WITH_LENGTH)
      wire_put_bytes(&w, each->number, each->role <= IS_OPSET ? tree_write(memory, each) : each->bytes);
    else
      put_fixed(&w, each);
  }
  return wire_written(&w);
}

static void collect(arena *memory, field *message, field_role role, field_list *list) {
  for (field *each = message->first; each; each = each->next) {
    if (each->role == role || role == IS_OTHER) ARRAY_PUSH(memory, *list, each);
    collect(memory, each, role, list);
  }
}

field_list tree_list(arena *memory, field *message, field_role role) {
  field_list list = {0};
  collect(memory, message, role, &list);
  return list;
}

field *tree_child(const field *message, uint32_t number) {
  field *each = message ? message->first : NULL;
  while (each && each->number != number) each = each->next;
  return each;
}

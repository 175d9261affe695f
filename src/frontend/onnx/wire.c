#include "frontend/onnx/wire.h"

#include "base/limit.h"

#include <string.h>

static uint8_t *grow_in_arena(const wire_writer *w, size_t capacity) {
  uint8_t *larger = arena_alloc(w->memory, capacity, 1);
  return w->bytes ? memcpy(larger, w->data, w->bytes) : larger;
}

wire_writer wire_writer_in(arena *memory) { return (wire_writer){grow_in_arena, memory}; }

static bool skip(wire_span *rest, uint64_t bytes) {
  if (bytes > rest->bytes) return false;
  rest->data += bytes;
  rest->bytes -= bytes;
  return true;
}

static bool take_varint(wire_span *rest, uint64_t *value) {
  *value = 0;
  for (size_t i = 0; i < 10 && i < rest->bytes; i++) {
    *value |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
    if (rest->data[i] < 0x80) return skip(rest, i + 1);
  }
  return false;
}

bool wire_take_field(wire_span *rest, wire_field *field) {
  const uint8_t *start = rest->data;
  uint64_t tag, value, length = 0;
  if (!take_varint(rest, &tag) || tag < 8 || tag > UINT32_MAX) return false;
  field->number = (uint32_t)(tag >> 3);
  field->encoding = (int)(tag & 7);
  bool known = true;
  switch (field->encoding) {
  case WIRE_VARINT: known = take_varint(rest, &value); break;
  case WIRE_WITH_LENGTH: known = take_varint(rest, &length); break;
  case WIRE_FIXED_64: length = 8; break;
  case WIRE_FIXED_32: length = 4; break;
  default: known = false;
  }
  field->content = (wire_span){rest->data, (size_t)length};
  if (!known || !skip(rest, length)) return false;
  field->whole = (wire_span){start, (size_t)(rest->data - start)};
  return true;
}

static tn_status damaged(void) {
  return fail(TN_ERROR_MODEL, "the data is cut off or damaged. Download or export the file again");
}

tn_status wire_check(wire_span message) {
  wire_field field;
  while (message.bytes) {
    if (!wire_take_field(&message, &field)) return damaged();
  }
  return TN_OK;
}

typedef struct census {
  uint64_t fields; // protobuf-c takes up to a hundred bytes for one of two
  size_t bytes;
  bool has_others, has_zero_in_text;
} census;

static const ProtobufCFieldDescriptor *describe(const ProtobufCMessageDescriptor *descriptor,
                                                wire_field field) {
  return protobuf_c_message_descriptor_get_field(descriptor, field.number);
}

static bool holds(const ProtobufCFieldDescriptor *known, wire_field field, ProtobufCType type) {
  return known->type == type && field.encoding == WIRE_WITH_LENGTH;
}

// No message of the schema holds its own kind, which bounds this recursion and the next.
static bool take_census(wire_span message, const ProtobufCMessageDescriptor *descriptor, census *found) {
  for (wire_field field; message.bytes;) {
    if (!wire_take_field(&message, &field)) return false;
    const ProtobufCFieldDescriptor *known = describe(descriptor, field);
    found->has_others |= !known;
    if (!known) continue;
    found->fields++;
    found->bytes += field.whole.bytes;
    if (holds(known, field, PROTOBUF_C_TYPE_STRING))
      found->has_zero_in_text |= memchr(field.content.data, 0, field.content.bytes) != NULL;
    if (holds(known, field, PROTOBUF_C_TYPE_MESSAGE) && !take_census(field.content, known->descriptor, found))
      return false;
  }
  return true;
}

// A zero would end the text, and make different names equal. It becomes the symbol for one, U+2400.
static wire_span spell_zeros(wire_span text, arena *memory) {
  static const uint8_t symbol[] = {0xE2, 0x90, 0x80};
  wire_writer copy = wire_writer_in(memory);
  for (const uint8_t *at = text.data; at < text.data + text.bytes; at++)
    wire_put_raw(&copy, *at ? (wire_span){at, 1} : (wire_span){symbol, sizeof symbol});
  return wire_written(&copy);
}

// Only the fields that the descriptor has, which should take no more than `room`.
static wire_span keep_described(wire_span message, const ProtobufCMessageDescriptor *descriptor, size_t room,
                                arena *memory) {
  wire_writer kept = {grow_in_arena, memory, arena_alloc(memory, room, 1), 0, room};
  for (wire_field field; wire_take_field(&message, &field);) {
    const ProtobufCFieldDescriptor *known = describe(descriptor, field);
    if (!known) continue;
    if (holds(known, field, PROTOBUF_C_TYPE_MESSAGE))
      wire_put_bytes(&kept, field.number,
                     keep_described(field.content, known->descriptor, field.content.bytes, memory));
    else if (holds(known, field, PROTOBUF_C_TYPE_STRING) &&
             memchr(field.content.data, 0, field.content.bytes))
      wire_put_bytes(&kept, field.number, spell_zeros(field.content, memory));
    else
      wire_put_raw(&kept, field.whole);
  }
  return wire_written(&kept);
}

tn_status wire_spend_fields(uint64_t count) { return limit_spend(LIMIT_FIELDS, count, "the file has"); }

static void *allocate(void *memory, size_t bytes) { return arena_alloc(memory, bytes, 1); }

static void leave_to_arena(void *memory, void *pointer) {
  (void)memory;
  (void)pointer;
}

tn_status wire_decode(wire_span message, const ProtobufCMessageDescriptor *descriptor, arena *memory,
                      void **decoded) {
  census found = {0};
  if (!take_census(message, descriptor, &found)) return damaged();
  TRY(wire_spend_fields(found.fields));
  if (found.has_others || found.has_zero_in_text)
    message = keep_described(message, descriptor, found.bytes, memory);
  ProtobufCAllocator allocator = {allocate, leave_to_arena, memory};
  *decoded = protobuf_c_message_unpack(descriptor, &allocator, message.bytes, message.data);
  if (*decoded) return TN_OK;
  return fail(TN_ERROR_MODEL,
              "its fields are whole, but are not ONNX's. Convert another framework's file to ONNX");
}

bool wire_next(wire_span *rest, uint32_t number, wire_span *field) {
  wire_field next;
  while (wire_take_field(rest, &next)) {
    if (next.number != number || next.encoding != WIRE_WITH_LENGTH) continue;
    *field = next.content;
    return true;
  }
  return false;
}

size_t wire_count(wire_span message, uint32_t number) {
  size_t count = 0;
  wire_span field;
  while (wire_next(&message, number, &field)) count++;
  return count;
}

wire_span wire_last(wire_span message, uint32_t number) {
  wire_span field, last = {0};
  while (wire_next(&message, number, &field)) last = field;
  return last;
}

#include "onnx/wire.h"

#include "base/limit.h"

#include <string.h>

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

// Returns the size of the fields that the descriptor has, and copies them if `kept` is not NULL.
static size_t keep_described(wire_span message, const ProtobufCMessageDescriptor *descriptor, uint8_t *kept) {
  size_t bytes = 0;
  wire_field field;
  while (wire_take_field(&message, &field)) {
    if (!protobuf_c_message_descriptor_get_field(descriptor, field.number)) continue;
    if (kept) memcpy(kept + bytes, field.whole.data, field.whole.bytes);
    bytes += field.whole.bytes;
  }
  return bytes;
}

// protobuf-c takes up to a hundred bytes for a field of two. No message holds its own kind, so this ends.
static uint64_t count_described(wire_span message, const ProtobufCMessageDescriptor *descriptor) {
  uint64_t count = 0;
  for (wire_field field; wire_take_field(&message, &field);) {
    const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(descriptor, field.number);
    count += known != NULL;
    if (known && known->type == PROTOBUF_C_TYPE_MESSAGE)
      count += count_described(field.content, known->descriptor);
  }
  return count;
}

tn_status wire_spend_fields(uint64_t count) { return limit_spend(LIMIT_FIELDS, count, "the file has"); }

static void *allocate(void *memory, size_t bytes) { return arena_alloc(memory, bytes, 1); }

static void leave_to_arena(void *memory, void *pointer) {
  (void)memory;
  (void)pointer;
}

tn_status wire_decode(wire_span message, const ProtobufCMessageDescriptor *descriptor, arena *memory,
                      void **decoded) {
  TRY(wire_check(message));
  TRY(wire_spend_fields(count_described(message, descriptor)));
  size_t bytes = keep_described(message, descriptor, NULL);
  const uint8_t *data = message.data;
  if (bytes != message.bytes) {
    uint8_t *kept = arena_alloc(memory, bytes, 1);
    keep_described(message, descriptor, kept);
    data = kept;
  }
  ProtobufCAllocator allocator = {allocate, leave_to_arena, memory};
  *decoded = protobuf_c_message_unpack(descriptor, &allocator, bytes, data);
  return *decoded ? TN_OK : damaged();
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

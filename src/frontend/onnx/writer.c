#include "frontend/onnx/writer.h"

#include <string.h>

void wire_put_raw(wire_writer *w, wire_span raw) {
  if (!raw.bytes) return;
  if (raw.bytes > w->capacity - w->bytes) {
    w->capacity = w->bytes + (raw.bytes > w->bytes ? raw.bytes : w->bytes) + 64;
    uint8_t *larger = arena_alloc(w->memory, w->capacity, 1);
    if (w->bytes) memcpy(larger, w->data, w->bytes);
    w->data = larger;
  }
  memcpy(w->data + w->bytes, raw.data, raw.bytes);
  w->bytes += raw.bytes;
}

static void put_varint(wire_writer *w, uint64_t value) {
  uint8_t digits[10];
  size_t count = 0;
  for (; value >= 0x80; value >>= 7) digits[count++] = (uint8_t)(value | 0x80);
  digits[count++] = (uint8_t)value;
  wire_put_raw(w, (wire_span){digits, count});
}

void wire_put_length(wire_writer *w, uint32_t number, uint64_t bytes) {
  put_varint(w, (uint64_t)number << 3 | WIRE_WITH_LENGTH);
  put_varint(w, bytes);
}

void wire_put_integer(wire_writer *w, uint32_t number, int64_t value) {
  put_varint(w, (uint64_t)number << 3 | WIRE_VARINT);
  put_varint(w, (uint64_t)value);
}

void wire_put_bytes(wire_writer *w, uint32_t number, wire_span content) {
  wire_put_length(w, number, content.bytes);
  wire_put_raw(w, content);
}

void wire_put_string(wire_writer *w, uint32_t number, const char *string) {
  wire_put_bytes(w, number, (wire_span){(const uint8_t *)string, strlen(string)});
}

#include "base/common/protobuf.h"

#include <string.h>

// A length that is filled in afterwards takes this many bytes.
#define LENGTH_BYTES 5

void wire_put_raw(wire_writer *w, wire_span raw) {
  if (!raw.bytes || w->is_full) return;
  if (raw.bytes > w->capacity - w->bytes) {
    w->capacity = w->bytes + (raw.bytes > w->bytes ? raw.bytes : w->bytes) + 64;
    uint8_t *larger = w->grow(w, w->capacity);
    w->is_full = !larger;
    if (!larger) return;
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

void wire_put_tag(wire_writer *w, uint32_t number, int encoding) {
  put_varint(w, (uint64_t)number << 3 | (uint64_t)encoding);
}

void wire_put_length(wire_writer *w, uint32_t number, uint64_t bytes) {
  wire_put_tag(w, number, WIRE_WITH_LENGTH);
  put_varint(w, bytes);
}

void wire_put_integer(wire_writer *w, uint32_t number, int64_t value) {
  wire_put_tag(w, number, WIRE_VARINT);
  put_varint(w, (uint64_t)value);
}

void wire_put_bytes(wire_writer *w, uint32_t number, wire_span content) {
  wire_put_length(w, number, content.bytes);
  wire_put_raw(w, content);
}

void wire_put_string(wire_writer *w, uint32_t number, const char *string) {
  wire_put_bytes(w, number, (wire_span){(const uint8_t *)string, strlen(string)});
}

size_t wire_begin_message(wire_writer *w, uint32_t number) {
  wire_put_tag(w, number, WIRE_WITH_LENGTH);
  wire_put_raw(w, (wire_span){(uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES});
  return w->bytes;
}

void wire_end_message(wire_writer *w, size_t start) {
  uint64_t length = w->bytes - start;
  w->is_full |= length >> 7 * LENGTH_BYTES != 0;
  for (size_t i = 0; i < LENGTH_BYTES && !w->is_full; i++)
    w->data[start - LENGTH_BYTES + i] = (length >> 7 * i & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
}

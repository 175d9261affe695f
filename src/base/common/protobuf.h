// Writes protobuf messages.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct wire_span {
  const uint8_t *data; // NULL for a field that is absent
  size_t bytes;
} wire_span;

enum { WIRE_VARINT = 0, WIRE_FIXED_64 = 1, WIRE_WITH_LENGTH = 2, WIRE_FIXED_32 = 5 };

// Start one with its first two fields.
typedef struct wire_writer {
  // Returns a larger block that starts with what is written so far, or NULL.
  uint8_t *(*grow)(const struct wire_writer *w, size_t capacity);
  void *memory; // for `grow`
  uint8_t *data;
  size_t bytes, capacity;
  bool is_full; // something was left out
} wire_writer;

static inline wire_span wire_written(const wire_writer *w) { return (wire_span){w->data, w->bytes}; }

// Bytes as they are: whole fields, or the content that wire_put_tag or wire_put_length has announced.
void wire_put_raw(wire_writer *w, wire_span raw);
void wire_put_tag(wire_writer *w, uint32_t number, int encoding);
void wire_put_length(wire_writer *w, uint32_t number, uint64_t bytes);

void wire_put_integer(wire_writer *w, uint32_t number, int64_t value);
// Also for a message inside another.
void wire_put_bytes(wire_writer *w, uint32_t number, wire_span content);
void wire_put_string(wire_writer *w, uint32_t number, const char *string);

// A message that is written in place, inside another. The first gives the `start` that the second takes.
size_t wire_begin_message(wire_writer *w, uint32_t number);
void wire_end_message(wire_writer *w, size_t start);

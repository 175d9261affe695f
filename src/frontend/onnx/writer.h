// Writes protobuf messages. All of it needs an arena guard.
#pragma once

#include "frontend/onnx/wire.h"

// Start one as `(wire_writer){arena}`.
typedef struct wire_writer {
  arena *memory;
  uint8_t *data;
  size_t bytes, capacity;
} wire_writer;

static inline wire_span wire_written(const wire_writer *w) { return (wire_span){w->data, w->bytes}; }

// Bytes as they are: whole fields, or the content that wire_put_length has announced.
void wire_put_raw(wire_writer *w, wire_span raw);
void wire_put_length(wire_writer *w, uint32_t number, uint64_t bytes);

void wire_put_integer(wire_writer *w, uint32_t number, int64_t value);
// Also for a message inside another.
void wire_put_bytes(wire_writer *w, uint32_t number, wire_span content);
void wire_put_string(wire_writer *w, uint32_t number, const char *string);

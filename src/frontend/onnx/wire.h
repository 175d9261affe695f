// Reads protobuf messages. protobuf-c copies all that it decodes and recurses without a limit, so it gets
// only the small, flat fields of schema.proto. Weights and nested graphs are found here, in place.
#pragma once

#include "base/arena.h"
#include "base/common/protobuf.h"

#include <protobuf-c/protobuf-c.h>

// Writing needs an arena guard.
wire_writer wire_writer_in(arena *memory);

typedef struct wire_field {
  uint32_t number;
  int encoding;
  wire_span whole, content; // a varint has no content
} wire_field;

// Moves `rest` past its first field. False if it has no whole one.
bool wire_take_field(wire_span *rest, wire_field *field);

// Fails unless the message is a run of whole fields.
tn_status wire_check(wire_span message);

// Counts fields towards their limit, before memory is taken for them. wire_decode counts its own.
tn_status wire_spend_fields(uint64_t count);

// Checks the message, and decodes the fields that `descriptor` has into `memory`. Needs an arena guard.
tn_status wire_decode(wire_span message, const ProtobufCMessageDescriptor *descriptor, arena *memory,
                      void **decoded);

// These take a checked message, and see only the fields that have a length.

// Moves `rest` past its next field of this number. False if there is none.
bool wire_next(wire_span *rest, uint32_t number, wire_span *field);
size_t wire_count(wire_span message, uint32_t number);
wire_span wire_last(wire_span message, uint32_t number);

// Where a model's weights were found, so that it can be written again with them somewhere else.
#pragma once

#include "frontend/onnx/wire.h"

typedef struct stored_tensor {
  const uint8_t *message; // only a place: its content may have been overwritten
  wire_span label;
  wire_span elements; // laid out as raw_data is; they live as long as the model
} stored_tensor;

// All tensors in side files, and the large ones in the model's own message.
typedef ARRAY(stored_tensor) stored_tensors;

// The fields of a tensor's message that give its shape, type and name. Needs an arena guard.
wire_span stored_label(wire_span message, arena *memory);
// Puts them in the order of their messages.
void stored_sort(stored_tensors *stored);

// Adds the fields that say where a tensor's elements are.
typedef void (*stored_placer)(void *context, wire_writer *tensor, wire_span elements);
// A copy of the model's message, or of a part of it, in which `place` has been called for each stored tensor,
// in order. Needs an arena guard.
wire_span stored_rewrite(const stored_tensors *stored, wire_span message, arena *memory, stored_placer place,
                         void *context);

#include "frontend/onnx/stored.h"

#include "base/common/onnx_fields.h"

#include <stdlib.h>

static int compare_places(const void *a, const void *b) {
  const uint8_t *x = ((const stored_tensor *)a)->message, *y = ((const stored_tensor *)b)->message;
  return (x > y) - (x < y);
}

wire_span stored_label(wire_span message, arena *memory) {
  wire_writer label = wire_writer_in(memory);
  for (wire_field field; wire_take_field(&message, &field);)
    if (field.number == TENSOR_DIMS || field.number == TENSOR_TYPE || field.number == TENSOR_NAME)
      wire_put_raw(&label, field.whole);
  return wire_written(&label);
}

void stored_sort(stored_tensors *stored) {
  if (stored->count) qsort(stored->items, stored->count, sizeof *stored->items, compare_places);
}

// The first tensor that lies in the message, or NULL.
static const stored_tensor *first_inside(const stored_tensors *stored, wire_span message) {
  size_t low = 0, high = stored->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (stored->items[middle].message < message.data)
      low = middle + 1;
    else
      high = middle;
  }
  bool inside = low < stored->count && stored->items[low].message < message.data + message.bytes;
  return inside ? &stored->items[low] : NULL;
}

// It goes only where the reader has been, and so no deeper.
wire_span stored_rewrite(const stored_tensors *stored, wire_span message, arena *memory, stored_placer place,
                         void *context) {
  const stored_tensor *first = first_inside(stored, message);
  wire_writer copy = wire_writer_in(memory);
  if (first && first->message == message.data) {
    wire_put_raw(&copy, first->label);
    place(context, &copy, first->elements);
    return wire_written(&copy);
  }
  for (wire_field field; wire_take_field(&message, &field);) {
    if (first_inside(stored, field.content))
      wire_put_bytes(&copy, field.number, stored_rewrite(stored, field.content, memory, place, context));
    else
      wire_put_raw(&copy, field.whole);
  }
  return wire_written(&copy);
}

// The reader of checkpoints.
#include "base/type.h"
#include "formats/safetensors.h"
#include "harness.h"
#include "ir/shape.h"

#include <string.h>

typedef struct reading {
  const uint8_t *data;
  size_t size;
  arena memory;
} reading;

// What Tenon would write for this tensor reads as the same.
static void check_written(const tn_host_tensor *tensor, size_t bytes, arena *memory) {
  host_tensors one = {0}, again = {0};
  ARRAY_PUSH(memory, one, *tensor);
  mapped_file head;
  HOLDS(safetensors_head(&one, memory, &head) == TN_OK);
  uint8_t *file = memcpy(arena_alloc(memory, head.bytes + bytes, 1), head.data, head.bytes);
  HOLDS(safetensors_read(file, head.bytes + bytes, memory, &again) == TN_OK && again.count == 1);
  HOLDS(strcmp(again.items->name, tensor->name) == 0 && again.items->type == tensor->type);
  HOLDS(shape_equal(&again.items->shape, &tensor->shape) && again.items->data == file + head.bytes);
}

static tn_status read_and_check(void *context) {
  reading *in = context;
  host_tensors tensors = {0};
  TRY(safetensors_read(in->data, in->size, &in->memory, &tensors));
  for (const tn_host_tensor *t = tensors.items; tensors.count && t < tensors.items + tensors.count; t++) {
    HOLDS(t->shape.rank >= 0 && t->shape.rank <= TN_MAX_RANK);
    if (!t->type) continue;
    size_t bytes = (size_t)shape_elements(&t->shape) * tn_type_size(t->type);
    const uint8_t *elements = t->data;
    HOLDS(elements >= in->data && bytes <= in->size && (size_t)(elements - in->data) <= in->size - bytes);
    if (t == tensors.items) check_written(t, bytes, &in->memory);
  }
  return TN_OK;
}

void fuzz_one(const uint8_t *data, size_t size) {
  reading in = {data, size};
  SUCCEEDS(arena_guard(read_and_check, &in));
  arena_free(&in.memory);
}

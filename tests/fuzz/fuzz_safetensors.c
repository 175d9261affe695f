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

static tn_status read_entries(const uint8_t *start, size_t size, arena *memory,
                              safetensors_entries *entries) {
  uint64_t head_bytes = 0;
  TRY(safetensors_measure_head(start, size, &head_bytes));
  return safetensors_read((byte_span){start, head_bytes}, size, memory, entries);
}

// What Tenon would write for this tensor reads as the same.
static void check_written(const tn_host_tensor *tensor, size_t bytes, arena *memory) {
  host_tensors one = {0};
  ARRAY_PUSH(memory, one, *tensor);
  byte_span head;
  safetensors_entries again = {0};
  HOLDS(safetensors_head(&one, memory, &head) == TN_OK);
  HOLDS(read_entries(head.data, head.bytes + bytes, memory, &again) == TN_OK && again.count == 1);
  const tn_host_tensor *found = &again.items->tensor;
  HOLDS(strcmp(found->name, tensor->name) == 0 && found->type == tensor->type);
  HOLDS(shape_equal(&found->shape, &tensor->shape) && again.items->offset == head.bytes);
}

static tn_status read_and_check(void *context) {
  reading *in = context;
  safetensors_entries entries = {0};
  TRY(read_entries(in->data, in->size, &in->memory, &entries));
  for (size_t i = 0; i < entries.count; i++) {
    const tn_host_tensor *t = &entries.items[i].tensor;
    HOLDS(t->shape.rank >= 0 && t->shape.rank <= TN_MAX_RANK);
    if (!t->type) continue;
    size_t bytes = (size_t)shape_elements(&t->shape) * tn_type_size(t->type);
    HOLDS(bytes <= in->size && entries.items[i].offset <= in->size - bytes);
    if (i == 0) check_written(t, bytes, &in->memory);
  }
  return TN_OK;
}

void fuzz_one(const uint8_t *data, size_t size) {
  reading in = {data, size};
  SUCCEEDS(arena_guard(read_and_check, &in));
  arena_free(&in.memory);
}

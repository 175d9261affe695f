#include "units/vulkan/size_history.h"

// A model whose outlines differ for every shape would otherwise grow the history for ever.
#define MOST_KERNELS 65536

typedef struct kernel_history {
  const int32_t *first_sizes;
  bool *varies;
} kernel_history;

const bool *size_history_note(size_history *history, hash128 place, const kernel *k) {
  if (history->kernels.count >= MOST_KERNELS) size_history_free(history);
  arena *memory = history->kernels.memory = &history->memory;
  hash128 key = hash_bytes(hash_string(place, k->outline), &k->size_count, sizeof k->size_count);
  kernel_history *seen = (kernel_history *)hash_table_get(&history->kernels, key);
  if (!seen) {
    seen = ARENA_NEW(memory, kernel_history, 1);
    seen->first_sizes = arena_copy(memory, k->sizes, k->size_count * sizeof *k->sizes);
    seen->varies = ARENA_NEW(memory, bool, k->size_count);
    hash_table_set(&history->kernels, key, (uintptr_t)seen);
  }
  for (size_t i = 0; i < k->size_count; i++) seen->varies[i] |= k->sizes[i] != seen->first_sizes[i];
  return seen->varies;
}

void size_history_free(size_history *history) {
  arena_free(&history->memory);
  *history = (size_history){0};
}

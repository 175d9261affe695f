#include "units/vulkan/size_history.h"

// A model whose outlines differ for every shape would otherwise grow the history for ever.
#define MOST_ENTRIES 65536

static void *find_or_copy(size_history *history, hash128 key, const void *data, size_t bytes) {
  void *entry = (void *)hash_table_get(&history->entries, key);
  if (entry) return entry;
  entry = data ? arena_copy(&history->memory, data, bytes) : arena_alloc(&history->memory, bytes, 1);
  hash_table_set(&history->entries, key, (uintptr_t)entry);
  return entry;
}

// Outlines at one place with as many sizes are nearly always one template with other tiles. They share their
// marks, so that a new tile need not be compiled once with literals and again without. Each has its own first
// sizes, so that those which only depend on the tile stay literals.
const bool *size_history_note(size_history *history, hash128 place, const kernel *k) {
  if (history->entries.count >= MOST_ENTRIES) size_history_free(history);
  history->entries.memory = &history->memory;
  hash128 family = hash_bytes(place, &k->size_count, sizeof k->size_count);
  bool *varies = find_or_copy(history, family, NULL, k->size_count * sizeof *varies);
  const int32_t *first =
      find_or_copy(history, hash_string(family, k->outline), k->sizes, k->size_count * sizeof *first);
  for (size_t i = 0; i < k->size_count; i++) varies[i] |= k->sizes[i] != first[i];
  return varies;
}

void size_history_free(size_history *history) {
  arena_free(&history->memory);
  *history = (size_history){0};
}

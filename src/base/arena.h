// Memory that is freed all at once, and arrays that grow in it.
#pragma once

#include "base/status.h"

// All zeros is an empty arena. One thread uses it at a time.
typedef struct arena {
  struct arena_block *blocks;
} arena;

void arena_free(arena *memory);

// Runs `work`. If an allocation below it fails, `work` is abandoned and TN_ERROR_MEMORY comes back, or
// TN_ERROR_LIMIT (see base/limit.h). So `work` must hold nothing but arena memory while it allocates. Guards
// nest, and belong to their thread.
tn_status arena_guard(tn_status (*work)(void *context), void *context);

// These need a guard, and never return NULL. Memory is zeroed and aligned to 16 bytes.
void *arena_alloc(arena *memory, size_t count, size_t size);
void *arena_copy(arena *memory, const void *data, size_t bytes);
char *arena_string(arena *memory, const char *string);
char *arena_format(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);
#define ARENA_NEW(memory, type, count) ((type *)arena_alloc((memory), (size_t)(count), sizeof(type)))

// Needs no guard: returns NULL when memory runs out.
void *arena_try_alloc(arena *memory, size_t count, size_t size);

// All zeros is an empty array. Growing moves the items.
#define ARRAY(type)         \
  struct {                  \
    type *items;            \
    size_t count, capacity; \
  }

// Returns `items`, or a larger copy of them, with room for one more.
void *array_reserve(arena *memory, void *items, size_t count, size_t *capacity, size_t size);

// The item must not itself push to this array.
#define ARRAY_PUSH(memory, array, ...)                                                               \
  do {                                                                                               \
    (array).items = array_reserve((memory), (void *)(array).items, (array).count, &(array).capacity, \
                                  sizeof *(array).items);                                            \
    (array).items[(array).count] = __VA_ARGS__;                                                      \
    (array).count++;                                                                                 \
  } while (0)

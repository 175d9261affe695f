#include "base/arena.h"

#include "base/limit.h"
#include "base/number.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 16
#define FIRST_BLOCK_BYTES ((size_t)4096)
#define LARGEST_BLOCK_BYTES ((size_t)256 * 1024)

// What is this large gets a block of its own, whose zero pages cost nothing until they are touched.
#if defined(__SANITIZE_ADDRESS__)
#define OWN_BLOCK_BYTES ((size_t)1) // so that the sanitiser sees where each allocation ends
#else
#define OWN_BLOCK_BYTES (LARGEST_BLOCK_BYTES / 8)
#endif

typedef struct arena_block {
  struct arena_block *next;
  size_t used, capacity;
  _Alignas(ALIGNMENT) unsigned char bytes[];
} arena_block;

_Static_assert(_Alignof(max_align_t) >= ALIGNMENT, "calloc must align blocks");

static _Thread_local jmp_buf *innermost_guard;
static _Thread_local tn_status refusal; // why the last allocation failed

void arena_free(arena *memory) {
  // The arena may itself lie in one of its blocks.
  arena_block *block = memory->blocks;
  memory->blocks = NULL;
  while (block) {
    arena_block *next = block->next;
    limit_refund(LIMIT_HOST_BYTES, sizeof *block + block->capacity);
    free(block);
    block = next;
  }
}

tn_status arena_guard(tn_status (*work)(void *context), void *context) {
  jmp_buf guard;
  jmp_buf *const outer = innermost_guard;
  if (setjmp(guard)) {
    innermost_guard = outer;
    return refusal;
  }
  innermost_guard = &guard;
  tn_status status = work(context);
  innermost_guard = outer;
  return status;
}

static bool may_hold(uint64_t bytes) {
  bool may = limit_spend(LIMIT_HOST_BYTES, bytes, "it needs") == TN_OK;
  refusal = may ? TN_ERROR_MEMORY : TN_ERROR_LIMIT;
  return may;
}

static arena_block *insert_block(arena_block **place, size_t capacity) {
  size_t bytes = sizeof(arena_block) + capacity;
  if (!may_hold(bytes)) return NULL;
  arena_block *block = calloc(1, bytes);
  if (!block) {
    limit_refund(LIMIT_HOST_BYTES, bytes);
    return NULL;
  }
  block->next = *place;
  block->capacity = capacity;
  *place = block;
  return block;
}

// Only the first block of the list is still being filled.
static arena_block *block_with_room(arena *memory, size_t bytes) {
  arena_block *first = memory->blocks;
  if (bytes >= OWN_BLOCK_BYTES) return insert_block(first ? &first->next : &memory->blocks, bytes);
  if (first && first->used + bytes <= first->capacity) return first;
  size_t capacity = FIRST_BLOCK_BYTES;
  while (capacity < LARGEST_BLOCK_BYTES && (capacity < bytes || (first && capacity <= first->capacity)))
    capacity *= 2;
  return insert_block(&memory->blocks, capacity);
}

void *arena_try_alloc(arena *memory, size_t count, size_t size) {
  uint64_t bytes = saturating_mul(count, size);
  if (bytes > PTRDIFF_MAX / 2) {
    if (may_hold(bytes)) limit_refund(LIMIT_HOST_BYTES, bytes);
    return NULL;
  }
  if (bytes == 0) bytes = 1; // addresses stand for their content, so no two may be equal
  arena_block *block = block_with_room(memory, bytes);
  if (!block) return NULL;
  void *result = block->bytes + block->used;
  block->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  return result;
}

void *arena_alloc(arena *memory, size_t count, size_t size) {
  void *result = arena_try_alloc(memory, count, size);
  if (result) return result;
  if (refusal == TN_ERROR_MEMORY)
    fail(TN_ERROR_MEMORY, "the host has no memory left for %.0f bytes", (double)count * (double)size);
  longjmp(*innermost_guard, 1);
}

void *arena_copy(arena *memory, const void *data, size_t bytes) {
  void *copy = arena_alloc(memory, bytes, 1);
  if (bytes) memcpy(copy, data, bytes);
  return copy;
}

char *arena_string(arena *memory, const char *string) {
  return arena_copy(memory, string, strlen(string) + 1);
}

char *arena_format(arena *memory, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  size_t bytes = length < 0 ? SIZE_MAX : (size_t)length + 1;
  char *string = arena_alloc(memory, bytes, 1);
  va_start(arguments, format);
  (void)vsnprintf(string, bytes, format, arguments);
  va_end(arguments);
  return string;
}

void *array_reserve(arena *memory, void *items, size_t count, size_t *capacity, size_t size) {
  if (count < *capacity) return items;
  size_t larger = count < 4 ? 8 : count * 2;
  void *moved = arena_alloc(memory, larger, size);
  if (count) memcpy(moved, items, count * size);
  *capacity = larger;
  return moved;
}

// A range is the pages that the system tracks, and pieces around them that are hashed.
#include "base/hash.h"
#include "base/written_pages.h"
#include "runtime/objects/device.h"

#include <stdlib.h>
#include <tenon/watch.h>

#define PIECE_BYTES ((size_t)256 << 10)
// Less is hashed before another thread has woken.
#define PARALLEL_BYTES ((uint64_t)2 << 20)

typedef struct piece {
  extent memory;
  size_t range;
  hash128 hash;
  bool has_changed;
} piece;

struct tn_watch {
  object base;
  page_span *spans; // one for each range
  piece *pieces;    // with room for all of each range
  size_t span_count, piece_count;
  uint64_t hashed_bytes;
};

static void clear_watch(void *self) {
  tn_watch *watch = self;
  pages_untrack(watch->spans, watch->span_count);
  free(watch->spans);
  free(watch->pieces);
}

static void add_pieces(tn_watch *watch, size_t range, uintptr_t begin, uintptr_t end) {
  watch->hashed_bytes += end - begin;
  for (size_t bytes; begin < end; begin += bytes) {
    bytes = end - begin < PIECE_BYTES ? end - begin : PIECE_BYTES;
    watch->pieces[watch->piece_count++] = (piece){{begin, begin + bytes}, range};
  }
}

static void hash_some(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  for (piece *each = (piece *)context + begin; each < (piece *)context + end; each++) {
    const extent *memory = &each->memory;
    hash128 hash = hash_bytes((hash128){0}, (const void *)memory->begin, memory->end - memory->begin);
    each->has_changed = !hash_equal(hash, each->hash);
    each->hash = hash;
  }
}

static void hash_pieces(tn_watch *watch) {
  thread_pool *threads = watch->hashed_bytes >= PARALLEL_BYTES ? watch->base.device->threads : NULL;
  parallel_for(threads, (int64_t)watch->piece_count, 1, hash_some, watch->pieces);
}

static extent extent_of(const tn_watch_range *range) {
  return (extent){(uintptr_t)range->data, (uintptr_t)range->data + range->bytes};
}

static tn_status start_watch(tn_watch *watch, const tn_watch_range *ranges, size_t count) {
  size_t most_pieces = 1;
  for (size_t i = 0; i < count; i++) {
    if (ranges[i].bytes && (!ranges[i].data || extent_of(&ranges[i]).end < (uintptr_t)ranges[i].data))
      return fail(TN_ERROR_ARGUMENT, "range %zu is NULL, or runs past the last address", i);
    most_pieces += ranges[i].bytes / PIECE_BYTES + 3;
  }
  watch->spans = calloc(count + 1, sizeof *watch->spans);
  watch->pieces = calloc(most_pieces, sizeof *watch->pieces);
  if (!watch->spans || !watch->pieces)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for a watch");
  for (size_t i = 0; i < count; i++)
    if (!ranges[i].is_pinned) watch->spans[i].pages = extent_of(&ranges[i]);
  pages_track(watch->spans, count);
  watch->span_count = count;
  for (size_t i = 0; i < count; i++) {
    extent all = extent_of(&ranges[i]), tracked = watch->spans[i].pages;
    if (tracked.end) add_pieces(watch, i, all.begin, tracked.begin);
    add_pieces(watch, i, tracked.end ? tracked.end : all.begin, all.end);
  }
  hash_pieces(watch);
  return TN_OK;
}

tn_status tn_watch_create(tn_device *device, const tn_watch_range *ranges, size_t count, tn_watch **watch) {
  CLEAR_RESULT(watch);
  TRY(device_check(device));
  if (count && !ranges) return fail(TN_ERROR_ARGUMENT, "the ranges to watch are NULL");
  tn_watch *made = object_create(sizeof *made, clear_watch, device);
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = start_watch(made, ranges, count);
  return OBJECT_FINISH(status, made, watch);
}

void tn_watch_retain(tn_watch *watch) { object_retain(watch); }
void tn_watch_release(tn_watch *watch) { object_release(watch); }

tn_status tn_watch_check(tn_watch *watch, bool *changed) {
  TRY(object_check(watch, "watch"));
  if (watch->span_count && !changed)
    return fail(TN_ERROR_ARGUMENT, "the list that takes the changes is NULL");
  for (size_t i = 0; i < watch->span_count; i++) {
    extent tracked = watch->spans[i].pages;
    if (!pages_take_written(&watch->spans[i])) continue;
    changed[i] = true;
    if (!watch->spans[i].pages.end) add_pieces(watch, i, tracked.begin, tracked.end);
  }
  hash_pieces(watch);
  for (size_t i = 0; i < watch->piece_count; i++)
    if (watch->pieces[i].has_changed) changed[watch->pieces[i].range] = true;
  return TN_OK;
}

uint64_t tn_watch_hashed_bytes(const tn_watch *watch) {
  return object_check(watch, "watch") == TN_OK ? watch->hashed_bytes : 0;
}

// Packs the heap, with no tensor across two of a device's pieces. One sweep through time gives a packing for
// a plan of any size. Where few enough tensors live together, placing the largest first usually gives a
// tighter one.
#include <stdlib.h>
#include <string.h>

#include "compiler/passes.h"
#include "plan/lifetime.h"

// These keep the pass near linear: the gaps that the sweep remembers, and the pairs of tensors that all
// tighter attempts together may look at.
#define MAX_GAPS 512
#define MAX_PAIRS ((uint64_t)1 << 21)
#define MAX_ATTEMPTS 64
// A packing within this share of the largest live set is good enough.
#define TIGHT_SHARE 64

typedef struct extent {
  uint64_t offset, end;
} extent;

// The free space below `top`, by offset. No two gaps touch.
typedef struct gap_list {
  extent gaps[MAX_GAPS];
  size_t count;
  uint64_t top, piece_bytes;
} gap_list;

static uint64_t size_of(extent e) { return e.end - e.offset; }

static void remove_gap(gap_list *list, size_t at) {
  memmove(&list->gaps[at], &list->gaps[at + 1], (--list->count - at) * sizeof *list->gaps);
}

static uint64_t first_fit(const gap_list *list, uint64_t offset, uint64_t bytes) {
  return plan_fit_in_piece(list->piece_bytes, offset, bytes);
}

// The smallest gap that has room for `bytes`, or `count`.
static size_t best_gap(const gap_list *list, uint64_t bytes) {
  size_t best = list->count;
  for (size_t i = 0; i < list->count; i++)
    if (size_of(list->gaps[i]) >= bytes &&
        (best == list->count || size_of(list->gaps[i]) < size_of(list->gaps[best])) &&
        first_fit(list, list->gaps[i].offset, bytes) + bytes <= list->gaps[i].end)
      best = i;
  return best;
}

static void release(gap_list *list, extent freed) {
  if (list->count == MAX_GAPS) remove_gap(list, best_gap(list, 0));
  size_t at = 0;
  while (at < list->count && list->gaps[at].end < freed.offset) at++;
  while (at < list->count && list->gaps[at].offset <= freed.end) {
    if (list->gaps[at].offset < freed.offset)
      freed.offset = list->gaps[at].offset;
    else
      freed.end = list->gaps[at].end;
    remove_gap(list, at);
  }
  if (freed.end == list->top) {
    list->top = freed.offset;
    return;
  }
  memmove(&list->gaps[at + 1], &list->gaps[at], (list->count++ - at) * sizeof *list->gaps);
  list->gaps[at] = freed;
}

static uint64_t claim(gap_list *list, uint64_t bytes) {
  size_t at = best_gap(list, bytes);
  uint64_t *from = at == list->count ? &list->top : &list->gaps[at].offset;
  extent skipped = {*from, first_fit(list, *from, bytes)};
  *from = skipped.end + bytes;
  if (at < list->count && size_of(list->gaps[at]) == 0) remove_gap(list, at);
  if (size_of(skipped)) release(list, skipped);
  return skipped.end;
}

// Returns the heap's size, and counts the pairs of tensors that live together.
static uint64_t pack_by_time(const plan_lifetimes *lives, uint64_t piece_bytes, uint64_t *pairs) {
  gap_list list = {.piece_bytes = piece_bytes};
  uint64_t heap = 0;
  for (size_t born = 0, dead = 0; born < lives->count; born++) {
    for (; lives->by_last[dead]->last < lives->items[born].first; dead++) {
      const plan_tensor *old = lives->by_last[dead]->tensor;
      release(&list, (extent){old->offset, old->offset + plan_heap_span(old)});
    }
    plan_tensor *tensor = lives->items[born].tensor;
    tensor->offset = claim(&list, plan_heap_span(tensor));
    if (list.top > heap) heap = list.top;
    *pairs += born - dead;
  }
  return heap;
}

typedef struct block {
  plan_tensor *tensor;
  ARRAY(struct block *) rivals; // live at some time when this one is
  double priority;
  extent place; // empty until it is placed
} block;

static block *find_rivals(const plan_lifetimes *lives, arena *memory) {
  block *blocks = ARENA_NEW(memory, block, lives->count);
  for (size_t i = 0; i < lives->count; i++) {
    blocks[i].tensor = lives->items[i].tensor;
    blocks[i].priority = (double)plan_heap_span(blocks[i].tensor);
    for (size_t k = i + 1; k < lives->count && lives->items[k].first <= lives->items[i].last; k++) {
      ARRAY_PUSH(memory, blocks[i].rivals, &blocks[k]);
      ARRAY_PUSH(memory, blocks[k].rivals, &blocks[i]);
    }
  }
  return blocks;
}

static int compare_priorities(const void *a, const void *b) {
  const block *x = *(block *const *)a, *y = *(block *const *)b;
  if (x->priority != y->priority) return x->priority > y->priority ? -1 : 1;
  return (x > y) - (x < y);
}

static int compare_offsets(const void *a, const void *b) {
  uint64_t x = ((const extent *)a)->offset, y = ((const extent *)b)->offset;
  return (x > y) - (x < y);
}

// At the lowest offset that its rivals leave.
static void place_block(block *b, uint64_t piece_bytes, extent *taken) {
  size_t count = 0;
  for (size_t i = 0; i < b->rivals.count; i++)
    if (b->rivals.items[i]->place.end) taken[count++] = b->rivals.items[i]->place;
  qsort(taken, count, sizeof *taken, compare_offsets);
  uint64_t offset = 0, bytes = plan_heap_span(b->tensor);
  for (size_t i = 0; i < count && taken[i].offset < offset + bytes; i++)
    if (taken[i].end > offset) offset = plan_fit_in_piece(piece_bytes, taken[i].end, bytes);
  b->place = (extent){offset, offset + bytes};
}

static uint64_t pack_by_priority(block **order, size_t count, uint64_t piece_bytes, extent *taken) {
  qsort((void *)order, count, sizeof *order, compare_priorities);
  for (size_t i = 0; i < count; i++) order[i]->place = (extent){0};
  uint64_t heap = 0;
  for (size_t i = 0; i < count; i++) {
    place_block(order[i], piece_bytes, taken);
    if (order[i]->place.end > heap) heap = order[i]->place.end;
  }
  return heap;
}

// What sticks out above `goal` in one attempt goes earlier in the next.
static void tighten(plan *p, const plan_lifetimes *lives, uint64_t goal, uint64_t attempts, arena *memory) {
  block *blocks = find_rivals(lives, memory), **order = ARENA_NEW(memory, block *, lives->count);
  extent *taken = ARENA_NEW(memory, extent, lives->count);
  for (size_t i = 0; i < lives->count; i++) order[i] = &blocks[i];
  for (uint64_t attempt = 0; attempt < attempts && p->heap_bytes > goal; attempt++) {
    uint64_t heap = pack_by_priority(order, lives->count, p->piece_bytes, taken);
    for (size_t i = 0; i < lives->count; i++) {
      if (heap < p->heap_bytes) blocks[i].tensor->offset = blocks[i].place.offset;
      if (blocks[i].place.end > goal) blocks[i].priority *= 1.5;
    }
    if (heap < p->heap_bytes) p->heap_bytes = heap;
  }
}

static void reserve_predicates(plan *p) {
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_step *step = &p->steps.items[i];
    if (step->block && step->block->enter != IR_NONE && step->depth >= p->levels) p->levels = step->depth + 1;
  }
  p->control_offset = plan_extend_heap(
      p, p->levels ? p->levels * (size_t)PLAN_LEVEL_BYTES + p->steps.count * PLAN_GATE_BYTES : 0);
}

tn_status pass_memory(compilation *c) {
  plan *p = c->plan;
  plan_lifetimes lives = plan_find_lifetimes(p, &c->scratch);
  uint64_t pairs = lives.count;
  p->piece_bytes = c->on_device ? c->options->target.gpu_piece_bytes : 0;
  p->heap_bytes = pack_by_time(&lives, p->piece_bytes, &pairs);
  uint64_t goal = plan_largest_live_set(&lives);
  goal += goal / TIGHT_SHARE;
  uint64_t attempts = pairs > MAX_PAIRS / MAX_ATTEMPTS ? MAX_PAIRS / pairs : MAX_ATTEMPTS;
  if (p->heap_bytes > goal && attempts) tighten(p, &lives, goal, attempts, &c->scratch);
  if (c->on_device) reserve_predicates(p);
  return TN_OK;
}

#include "plan/lifetime.h"

static void sort_by_last(plan_lifetimes *lives, arena *memory) {
  size_t *next = ARENA_NEW(memory, size_t, lives->intervals + 1);
  for (size_t i = 0; i < lives->count; i++) next[lives->items[i].last + 1]++;
  for (uint32_t interval = 1; interval < lives->intervals; interval++) next[interval] += next[interval - 1];
  lives->by_last = ARENA_NEW(memory, plan_lifetime *, lives->count);
  for (size_t i = 0; i < lives->count; i++) lives->by_last[next[lives->items[i].last]++] = &lives->items[i];
}

plan_lifetimes plan_find_lifetimes(const plan *p, arena *memory) {
  plan_lifetimes lives = {.items = ARENA_NEW(memory, plan_lifetime, p->steps.count)};
  plan_lifetime **life_of = ARENA_NEW(memory, plan_lifetime *, p->graph->nodes.count);
  uint32_t now = 0;
  for (size_t s = 0; s < p->steps.count; s++) {
    const plan_step *step = &p->steps.items[s];
    now += step->barrier;
    for (int i = 0; i < step->read_count; i++)
      if (life_of[step->reads[i]]) life_of[step->reads[i]]->last = now;
    plan_tensor *written = p->tensor_of[step->root];
    if (written->space != PLAN_HEAP) continue;
    life_of[step->root] = &lives.items[lives.count];
    lives.items[lives.count++] = (plan_lifetime){written, now, now};
  }
  lives.intervals = now + 1;
  sort_by_last(&lives, memory);
  return lives;
}

uint64_t plan_largest_live_set(const plan_lifetimes *lives) {
  uint64_t live = 0, largest = 0;
  for (size_t born = 0, dead = 0; born < lives->count; born++) {
    for (; lives->by_last[dead]->last < lives->items[born].first; dead++)
      live -= plan_heap_span(lives->by_last[dead]->tensor);
    live += plan_heap_span(lives->items[born].tensor);
    if (live > largest) largest = live;
  }
  return largest;
}

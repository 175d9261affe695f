#include "plan/lifetime.h"

static void sort_by_last(plan_lifetimes *lives, arena *memory) {
  size_t *next = ARENA_NEW(memory, size_t, lives->intervals + 1);
  for (size_t i = 0; i < lives->count; i++) next[lives->items[i].last + 1]++;
  for (uint32_t interval = 1; interval < lives->intervals; interval++) next[interval] += next[interval - 1];
  lives->by_last = ARENA_NEW(memory, plan_lifetime *, lives->count);
  for (size_t i = 0; i < lives->count; i++) lives->by_last[next[lives->items[i].last]++] = &lives->items[i];
}

typedef struct open_loop {
  uint32_t first;
  ARRAY(plan_lifetime *) outsiders; // born before it, so every trip needs them
} open_loop;

typedef struct tracker {
  const plan *plan;
  arena *memory;
  plan_lifetimes lives;
  plan_lifetime **life_of; // by the value of a home
  ARRAY(open_loop) loops;
  uint32_t now;
} tracker;

static void touch_home(tracker *t, plan_tensor *home) {
  if (home->space != PLAN_HEAP) return;
  plan_lifetime **life = &t->life_of[home->value];
  if (!*life) *(*life = &t->lives.items[t->lives.count++]) = (plan_lifetime){home, t->now};
  (*life)->last = t->now;
  size_t outermost = 0;
  while (outermost < t->loops.count && t->loops.items[outermost].first <= (*life)->first) outermost++;
  if (outermost < t->loops.count) ARRAY_PUSH(t->memory, t->loops.items[outermost].outsiders, *life);
}

static void touch(tracker *t, const ir_value *values, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (values[i] != IR_NONE) touch_home(t, plan_home(t->plan->tensor_of[values[i]]));
}

// A unit may swap twins, so both last as long as their loop.
static void touch_block(tracker *t, const plan_step *step) {
  const plan_block *block = step->block;
  touch(t, block->operands.items, block->operands.count);
  touch(t, block->results.items, block->results.count);
  touch(t, &block->enter, 1);
  if (step->kind == PLAN_END_LOOP) touch(t, (ir_value[]){block->again, block->going}, 2);
  for (size_t i = 0; i < block->links.count && step->kind > PLAN_ELSE; i++) {
    plan_tensor *home = plan_home(t->plan->tensor_of[block->links.items[i].result]);
    touch_home(t, home);
    if (step->kind != PLAN_END_IF && home->twin) touch_home(t, home->twin);
  }
}

static void track_step(tracker *t, const plan_step *step) {
  t->now += step->barrier;
  if (step->kind == PLAN_LOOP) ARRAY_PUSH(t->memory, t->loops, (open_loop){t->now});
  touch(t, step->reads, (size_t)step->read_count);
  if (step->block)
    touch_block(t, step);
  else
    touch(t, &step->root, 1);
  if (step->kind != PLAN_END_LOOP || !t->loops.count) return;
  const open_loop *loop = &t->loops.items[--t->loops.count];
  for (size_t i = 0; i < loop->outsiders.count; i++) loop->outsiders.items[i]->last = t->now;
}

plan_lifetimes plan_find_lifetimes(const plan *p, arena *memory) {
  tracker t = {p,
               memory,
               {.items = ARENA_NEW(memory, plan_lifetime, p->tensors.count)},
               ARENA_NEW(memory, plan_lifetime *, p->graph->nodes.count)};
  for (size_t s = 0; s < p->steps.count; s++) track_step(&t, &p->steps.items[s]);
  t.lives.intervals = t.now + 1;
  sort_by_last(&t.lives, memory);
  return t.lives;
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

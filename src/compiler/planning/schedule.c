// Fills one interval after another. Each takes the next step in order, and then steps from further on whose
// reads are ready, as long as their early results don't raise the most that the heap must hold.
#include "base/number.h"
#include "compiler/passes.h"
#include "plan/lifetime.h"

// A barrier is worth this much more heap, or this share of it.
#define SPARE_BYTES ((int64_t)256 * 1024)
#define SPARE_SHARE 8
// An interval gives up after this many steps that don't fit, which keeps wide graphs near linear.
#define MAX_REFUSALS 16
// A run of steps is a major one if this many like it would be the whole plan.
#define MAJOR_RUNS 16

// The bytes that are live at each place in the order, as a segment tree whose root is node 1.
typedef struct profile {
  size_t leaves;
  int64_t *added;   // to all places under a node
  int64_t *largest; // under a node, counting what was added to it and below it
} profile;

typedef struct span {
  size_t first, end;
} span;

static void profile_add(profile *live, size_t node, span under, span places, int64_t bytes) {
  if (places.end <= under.first || under.end <= places.first) return;
  if (places.first <= under.first && under.end <= places.end) {
    live->added[node] += bytes;
    live->largest[node] += bytes;
    return;
  }
  size_t middle = (under.first + under.end) / 2;
  profile_add(live, 2 * node, (span){under.first, middle}, places, bytes);
  profile_add(live, 2 * node + 1, (span){middle, under.end}, places, bytes);
  live->largest[node] = live->added[node] + max_i64(live->largest[2 * node], live->largest[2 * node + 1]);
}

static int64_t profile_largest(const profile *live, size_t node, span under, span places) {
  if (places.end <= under.first || under.end <= places.first) return INT64_MIN / 2;
  if (places.first <= under.first && under.end <= places.end) return live->largest[node];
  size_t middle = (under.first + under.end) / 2;
  return live->added[node] + max_i64(profile_largest(live, 2 * node, (span){under.first, middle}, places),
                                     profile_largest(live, 2 * node + 1, (span){middle, under.end}, places));
}

typedef struct task {
  const plan_step *step;
  size_t place;                 // in the order that came in
  size_t last_read;             // the place of its last reader
  int64_t bytes;                // that it writes to the heap
  ARRAY(struct task *) readers; // and the steps that overwrite what it reads
  size_t waits_for, unread_by;  // steps that are not yet scheduled
  bool is_scheduled;
} task;

// For each value. They are all NULL between calls, so that a short run of steps costs little.
typedef struct task_tables {
  task **writer_of, **replacer_of;
} task_tables;

typedef struct scheduler {
  arena *memory;
  task *tasks, **writer_of, **replacer_of;
  size_t count;
  profile live;
  bool spends_heap; // else only the steps that write none move, and `live` is not kept
  int64_t budget;
  task **ready; // a binary heap
  size_t ready_count;
  task **order;
  size_t order_count;
} scheduler;

static void add_live(scheduler *s, size_t first, size_t end, int64_t bytes) {
  if (s->spends_heap && first < end)
    profile_add(&s->live, 1, (span){0, s->live.leaves}, (span){first, end}, bytes);
}

// A step that writes no heap can only free some, so it goes first.
static bool goes_before(const task *a, const task *b) {
  return (a->bytes == 0) != (b->bytes == 0) ? a->bytes == 0 : a->place < b->place;
}

static void push_ready(scheduler *s, task *t) {
  size_t at = s->ready_count++;
  for (; at > 0 && goes_before(t, s->ready[(at - 1) / 2]); at = (at - 1) / 2)
    s->ready[at] = s->ready[(at - 1) / 2];
  s->ready[at] = t;
}

static task *pop_ready(scheduler *s) {
  task *first = s->ready[0], *moved = s->ready[--s->ready_count];
  size_t at = 0;
  for (size_t child = 1; child < s->ready_count; at = child, child = 2 * at + 1) {
    if (child + 1 < s->ready_count && goes_before(s->ready[child + 1], s->ready[child])) child++;
    if (!goes_before(s->ready[child], moved)) break;
    s->ready[at] = s->ready[child];
  }
  s->ready[at] = moved;
  return first;
}

static void add_tasks(scheduler *s, const plan *p) {
  for (size_t place = 0; place < s->count; place++) {
    s->tasks[place] = (task){.step = &p->steps.items[place], .place = place, .last_read = place};
    s->replacer_of[p->steps.items[place].replaces] = &s->tasks[place];
  }
  for (size_t place = 0; place < s->count; place++) {
    const plan_step *step = &p->steps.items[place];
    const plan_tensor *written = p->tensor_of[step->root];
    task *t = s->writer_of[step->root] = &s->tasks[place];
    if (written->space == PLAN_HEAP) t->bytes = (int64_t)plan_heap_span(written);
    for (int i = 0; i < step->read_count; i++) {
      task *writer = s->writer_of[step->reads[i]], *replacer = s->replacer_of[step->reads[i]];
      if (replacer && replacer != t) {
        ARRAY_PUSH(s->memory, t->readers, replacer);
        replacer->waits_for++;
      }
      if (!writer) continue;
      ARRAY_PUSH(s->memory, writer->readers, t);
      writer->last_read = place;
      writer->unread_by++;
      t->waits_for++;
    }
    if (t->waits_for == 0) push_ready(s, t);
  }
  for (size_t place = 0; place < s->count; place++)
    add_live(s, place, s->tasks[place].last_read + 1, s->tasks[place].bytes);
}

static void take(scheduler *s, task *t, size_t now) {
  add_live(s, now, t->place, t->bytes);
  t->is_scheduled = true;
  s->order[s->order_count++] = t;
}

static void fill_interval(scheduler *s, size_t now) {
  take(s, &s->tasks[now], now);
  task *refused[MAX_REFUSALS];
  int refusals = 0;
  while (s->ready_count && refusals < MAX_REFUSALS && (s->spends_heap || s->ready[0]->bytes == 0)) {
    task *t = pop_ready(s);
    if (t->is_scheduled) continue;
    if (t->bytes == 0 ||
        profile_largest(&s->live, 1, (span){0, s->live.leaves}, (span){now, t->place}) + t->bytes <=
            s->budget)
      take(s, t, now);
    else
      refused[refusals++] = t;
  }
  while (refusals) push_ready(s, refused[--refusals]);
}

// After the barrier, a step's readers may be ready, and what it read may be dead sooner than the order said.
static void finish(scheduler *s, const task *t, size_t now) {
  for (size_t i = 0; i < t->readers.count; i++)
    if (--t->readers.items[i]->waits_for == 0) push_ready(s, t->readers.items[i]);
  for (int i = 0; i < t->step->read_count; i++) {
    task *writer = s->writer_of[t->step->reads[i]];
    if (writer && --writer->unread_by == 0) add_live(s, now + 1, writer->last_read + 1, -writer->bytes);
  }
}

static void schedule(plan *p, bool spends_heap, task_tables tables, arena *memory) {
  scheduler s = {.memory = memory,
                 .writer_of = tables.writer_of,
                 .replacer_of = tables.replacer_of,
                 .count = p->steps.count,
                 .spends_heap = spends_heap,
                 .live.leaves = 1};
  while (spends_heap && s.live.leaves < s.count) s.live.leaves *= 2;
  s.live.added = ARENA_NEW(memory, int64_t, 2 * s.live.leaves);
  s.live.largest = ARENA_NEW(memory, int64_t, 2 * s.live.leaves);
  s.tasks = ARENA_NEW(memory, task, s.count);
  s.ready = ARENA_NEW(memory, task *, s.count);
  s.order = ARENA_NEW(memory, task *, s.count);
  add_tasks(&s, p);
  int64_t peak = s.live.largest[1];
  s.budget = peak + max_i64(SPARE_BYTES, peak / SPARE_SHARE);

  plan_step *steps = ARENA_NEW(memory, plan_step, s.count);
  for (size_t now = 0; now < s.count; now++) {
    if (s.tasks[now].is_scheduled) continue;
    size_t first = s.order_count;
    fill_interval(&s, now);
    for (size_t i = first; i < s.order_count; i++) {
      finish(&s, s.order[i], now);
      steps[i] = *s.order[i]->step;
      steps[i].barrier = i == first && first > 0;
    }
  }
  for (size_t i = 0; i < s.count; i++) {
    p->steps.items[i] = steps[i];
    s.writer_of[steps[i].root] = s.replacer_of[steps[i].replaces] = NULL;
  }
}

// The reader's writer that has the longest chain of steps behind it, among those that are not yet visited.
static const plan_step *deepest_writer(const plan_step *reader, const plan_step *const *unvisited,
                                       const size_t *depth) {
  ir_value deepest = IR_NONE;
  for (int i = 0; i < reader->read_count; i++)
    if (unvisited[reader->reads[i]] && depth[reader->reads[i]] > depth[deepest]) deepest = reader->reads[i];
  return unvisited[deepest];
}

// The same plan, with each short branch just ahead of the step that needs it.
static plan in_order_of_need(const plan *p, arena *memory) {
  const plan_step **unvisited = ARENA_NEW(memory, const plan_step *, p->graph->nodes.count); // by root
  size_t *depth = ARENA_NEW(memory, size_t, p->graph->nodes.count);
  for (size_t s = 0; s < p->steps.count; s++) {
    const plan_step *step = &p->steps.items[s], *deepest = deepest_writer(step, unvisited, depth);
    depth[step->root] = 1 + (deepest ? depth[deepest->root] : 0);
    unvisited[step->root] = step;
  }
  plan result = *p;
  result.steps.items = ARENA_NEW(memory, plan_step, p->steps.count);
  const plan_step **stack = ARENA_NEW(memory, const plan_step *, p->steps.count);
  size_t placed = 0, height = 0;
  for (size_t last = p->steps.count; last-- > 0;) {
    for (const plan_step *next = unvisited[p->steps.items[last].root]; next || height;) {
      if (next)
        unvisited[(stack[height++] = next)->root] = NULL;
      else
        result.steps.items[placed++] = *stack[--height];
      next = height ? deepest_writer(stack[height - 1], unvisited, depth) : NULL;
    }
  }
  return result;
}

// Outputs come in last, keeping all that they read alive. The budget must not be set by that.
static uint64_t schedule_frugally(plan *p, task_tables tables, arena *memory) {
  schedule(p, false, tables, memory);
  plan_lifetimes lives = plan_find_lifetimes(p, memory);
  return plan_largest_live_set(&lives);
}

// Below this total, no sum of sizes or offsets overflows, here or when the heap is packed.
static tn_status check_total_bytes(const plan *p) {
  double total = 0;
  for (size_t i = 0; i < p->tensors.count; i++) total += (double)p->tensors.items[i]->bytes;
  return total < 0x1p60 ? TN_OK : fail(TN_ERROR_MEMORY, "the model's tensors take more than 2^60 bytes");
}

// Another order is tried only where it can matter, and where no step must wait for another's read.
static void schedule_run(compilation *c, size_t first, size_t end, task_tables tables) {
  plan run = *c->plan;
  run.steps.items += first;
  run.steps.count = end - first;
  bool tries_another = run.steps.count * MAJOR_RUNS >= c->plan->steps.count;
  for (size_t i = 0; i < run.steps.count; i++) tries_another &= run.steps.items[i].replaces == IR_NONE;
  if (tries_another) {
    plan needed = in_order_of_need(&run, &c->scratch);
    if (schedule_frugally(&needed, tables, &c->scratch) < schedule_frugally(&run, tables, &c->scratch))
      for (size_t i = 0; i < run.steps.count; i++) run.steps.items[i] = needed.steps.items[i];
  } else {
    schedule(&run, false, tables, &c->scratch);
  }
  if (c->on_device) schedule(&run, true, tables, &c->scratch);
}

// Steps move only within a run of computing steps.
tn_status pass_schedule(compilation *c) {
  plan *p = c->plan;
  TRY(check_total_bytes(p));
  size_t values = p->graph->nodes.count;
  task_tables tables = {ARENA_NEW(&c->scratch, task *, values), ARENA_NEW(&c->scratch, task *, values)};
  for (size_t first = 0, end; first < p->steps.count; first = end) {
    plan_step *steps = p->steps.items;
    plan_step_kind kind = steps[first].kind;
    for (end = first + 1; kind <= PLAN_CARRY && end < p->steps.count && steps[end].kind == kind;) end++;
    if (kind == PLAN_COMPUTE) schedule_run(c, first, end, tables);
    steps[first].barrier = first > 0;
  }
  return TN_OK;
}

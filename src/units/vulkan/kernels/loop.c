// Each step's own kernel becomes a function, and what the steps pass to each other stays in shared memory.
#include "units/vulkan/kernels/loop.h"

#include "base/number.h"
#include "units/vulkan/kernels/generators.h"

#include <string.h>

extern const char glsl_loop_state[], glsl_loop[];

#define MOST_STEPS 48
// In a thread's loads, one after the other: what a barrier and a dispatch cost, and what one may take.
#define BARRIER_COST 40
#define DISPATCH_COST 8
#define LONGEST_DISPATCH (1 << 18)
// Mesa's software driver ends a shader's loops after 65,535 turns in all.
#define LONGEST_SOFTWARE_DISPATCH (1 << 13)
#define WORD_BYTES 16

// A run of the heap's bytes that is held in shared memory, from `place` on.
typedef struct held_run {
  uint64_t begin, end, place;
} held_run;

typedef struct loop_draft {
  shader *whole;
  const plan_step *steps;
  size_t step_count;
  ARRAY(held_run) runs;
  uint64_t held_bytes;
  int64_t team_bytes, cost, cost_as_dispatches;
  text trip;
  loop_kernel *result;
} loop_draft;

static bool has_loop_form(const plan *p, const plan_step *step) {
  if (!plan_step_has_kernel(step) || step->unit != TN_UNIT_GPU) return false;
  ir_op op = step->anchor ? ir_at(p->graph, step->anchor)->op : IR_MAP;
  return op != IR_ATTENTION && op != IR_MOMENTS && op != IR_SCAN && op != IR_SORT && op != IR_SUPPRESS;
}

// A loop around this one may swap a tensor with its twin from trip to trip.
static bool has_fixed_offset(const loop_draft *d, const plan_tensor *home) {
  const ir_graph *g = d->whole->graph;
  return home->space == PLAN_HEAP &&
         (!home->twin || g->scopes.items[ir_at(g, home->value)->scope].depth >= d->steps->depth);
}

static bool overlaps(const plan_tensor *home, uint64_t begin, uint64_t end) {
  return home->space == PLAN_HEAP && home->offset < end && begin < home->offset + home->bytes;
}

// A scatter that replaces one row, as a stack's does. Each element is then always written by the same thread.
static bool fills_row(const plan *p, const plan_step *step) {
  const ir_node *node = ir_at(p->graph, step->anchor);
  return plan_scatters_in_place(p, step) && node->scatter.combine == IR_COMBINE_REPLACE &&
         ir_dim(p->graph, node->operands[2], node->scatter.axis) == 1;
}

// Filling a row reads nothing of the stack, although the step names it among its reads.
static bool is_read(const loop_draft *d, const plan_tensor *home) {
  const plan *p = d->whole->plan;
  for (const plan_step *step = d->steps; step < d->steps + d->step_count; step++) {
    ir_value stack = fills_row(p, step) ? ir_at(p->graph, step->anchor)->operands[0] : IR_NONE;
    for (int i = 0; i < step->read_count; i++)
      if (overlaps(plan_home(p->tensor_of[step->reads[i]]), home->offset, home->offset + home->bytes) &&
          step->reads[i] != stack)
        return true;
  }
  return false;
}

// Tensors share the heap's bytes by turns, so runs that touch are merged.
static void hold(loop_draft *d, const plan_tensor *home) {
  held_run run = {home->offset, home->offset + round_up((int64_t)home->bytes, WORD_BYTES)};
  size_t kept = 0;
  for (size_t i = 0; i < d->runs.count; i++) {
    held_run other = d->runs.items[i];
    if (other.begin < run.end && run.begin < other.end)
      run = (held_run){min_i64(run.begin, other.begin), max_i64(run.end, other.end)};
    else
      d->runs.items[kept++] = other;
  }
  d->runs.count = kept;
  ARRAY_PUSH(d->whole->memory, d->runs, run);
}

// Holds all that a trip writes, but for stacks that it does not read.
static bool find_state(loop_draft *d, const plan_block *block) {
  const plan *p = d->whole->plan;
  for (const plan_step *step = d->steps; step < d->steps + d->step_count; step++) {
    const plan_tensor *home = plan_home(p->tensor_of[step->root]);
    if (!has_loop_form(p, step) || !has_fixed_offset(d, home)) return false;
    if (step->root == block->again || !fills_row(p, step) || is_read(d, home)) hold(d, home);
  }
  for (size_t i = 0; i < d->runs.count; i++) {
    d->runs.items[i].place = d->held_bytes;
    d->held_bytes += d->runs.items[i].end - d->runs.items[i].begin;
  }
  return d->held_bytes > 0 && d->held_bytes <= d->whole->caps->shared_bytes;
}

static bool locate(loop_draft *d, const plan_tensor *tensor, loop_home *where) {
  const plan_tensor *home = plan_home(tensor);
  arena *memory = d->whole->memory;
  for (const held_run *run = d->runs.items; run && run < d->runs.items + d->runs.count; run++) {
    if (!overlaps(home, run->begin, run->end)) continue;
    *where = (loop_home){.place = (int64_t)(run->place + home->offset - run->begin)};
    return run->begin <= home->offset && home->offset + home->bytes <= run->end;
  }
  if (has_fixed_offset(d, home)) {
    where->address = arena_format(memory, "in_heap(%uu)", (unsigned)home->offset);
    return true;
  }
  loop_kernel *k = d->result;
  int at = 0;
  while (at < k->read_count && k->reads[at] != home->value) at++;
  if (home->is_image || at == (int)COUNT_OF(k->reads)) return false;
  if (at == k->read_count) k->reads[k->read_count++] = home->value;
  where->address = arena_format(memory, "args.tensors[%d]", LOOP_READS + at);
  return true;
}

// Gives the names that the templates declare a number, and takes back the part's macros at its end.
static void add_part(loop_draft *d, const char *source, size_t number) {
  static const char *const declared[] = {
      "main",        "compute",     "store",        "prepare",    "finish",   "Sides",
      "merge",       "team_merge",  "partial",      "load_terms", "load_row", "find_present",
      "load_update", "load_target", "IndexedTotal", "SUM",        "LARGEST",  "report"};
  text part = {.memory = d->whole->memory}, *out = &d->whole->functions;
  for (size_t i = 0; i < COUNT_OF(declared); i++)
    text_format(&part, "#define %s %s_%zu\n", declared[i], declared[i], number);
  text_add(&part, source);
  text_add(out, text_string(&part));
  static const char directive[] = "#define ";
  for (const char *name = text_string(&part); (name = strstr(name, directive));) {
    name += sizeof directive - 1;
    text_format(out, "#undef %.*s\n", (int)strcspn(name, " (\n"), name);
  }
}

static bool add_kernel(loop_draft *d, const plan_step *step, bool is_scatter, bool barrier) {
  shader *whole = d->whole, *s = shader_create(whole->caps, whole->plan, step, whole->memory);
  loop_home homes[PLAN_MAX_READS + 1] = {0};
  for (int i = 0; i <= step->read_count; i++)
    if (!locate(d, shader_tensor(s, i), &homes[i])) return false;
  s->homes = homes;
  ir_op op = s->anchor ? s->anchor->op : IR_MAP;
  kernel k = is_scatter                               ? generate_scatter(s)
             : op == IR_MAP                           ? generate_map(s, step->root)
             : op == IR_SCATTER                       ? generate_map(s, s->anchor->operands[0])
             : op == IR_SOFTMAX || op == IR_NORMALIZE ? generate_rows(s)
                                                      : generate_reduce(s);
  size_t index = (size_t)(step - d->steps), number = 2 * index + is_scatter;
  add_part(d, kernel_source(&k, NULL, whole->memory), number);
  text_format(&d->trip, "%s  running = %zu;\n  for (group = 0; group < %u; group++) main_%zu();\n",
              barrier ? "  barrier();\n" : "", index, k.groups[0], number);
  if (step->watched) text_format(&d->trip, "  report_%zu();\n", number);
  whole->has_watches |= s->has_watches;
  whole->types |= s->types;
  whole->full_subgroups |= s->full_subgroups;
  d->team_bytes += s->team_bytes;
  d->cost += (int64_t)k.groups[0] * k.groups[1] * (2 + s->serial_loads);
  return !s->overflows && d->cost <= d->cost_as_dispatches;
}

static bool add_steps(loop_draft *d) {
  const plan *p = d->whole->plan;
  for (size_t i = 0; i < d->step_count; i++)
    d->cost_as_dispatches += DISPATCH_COST + (d->steps[i].barrier ? BARRIER_COST : 0);
  for (const plan_step *step = d->steps; step < d->steps + d->step_count; step++) {
    bool scatters = step->anchor && ir_at(p->graph, step->anchor)->op == IR_SCATTER;
    bool copies = !plan_scatters_in_place(p, step), barrier = step->barrier && step > d->steps;
    if (copies && !add_kernel(d, step, false, barrier)) return false;
    if (scatters && !add_kernel(d, step, true, barrier || copies)) return false;
  }
  return d->held_bytes + d->team_bytes <= d->whole->caps->shared_bytes;
}

static void define_state(loop_draft *d, const plan_block *block) {
  shader *whole = d->whole;
  text runs = {.memory = whole->memory};
  for (const held_run *run = d->runs.items; run && run < d->runs.items + d->runs.count; run++)
    text_format(&runs, " f(%uu, %d, %d);", (unsigned)run->begin, (int)run->place / 4,
                (int)(run->end - run->begin) / 4);
  shader_setting_text(whole, "EACH_RUN(f)", text_string(&runs));
  shader_setting(whole, "STATE_WORDS", (int64_t)d->held_bytes / 4);
  loop_home again = {.place = -4};
  if (block->again) locate(d, whole->plan->tensor_of[block->again], &again);
  shader_setting(whole, "AGAIN_WORD", again.place / 4);
  shader_setting(whole, "LOOP_SUBGROUP", whole->full_subgroups ? whole->caps->subgroup_size : 0);
  shader_setting_text(whole, "FAULT_CODE", "Read4(args.sizes).at[running]");
}

bool kernel_generate_loop(const vulkan_caps *caps, const plan *p, const plan_block *block, arena *memory,
                          loop_kernel *result) {
  *result = (loop_kernel){0};
  loop_draft d = {.steps = &p->steps.items[block->begin + 1],
                  .step_count = block->end - block->begin - 1,
                  .trip = {.memory = memory},
                  .result = result};
  if (d.step_count == 0 || d.step_count > MOST_STEPS || p->heap_bytes > UINT32_MAX ||
      !plan_step_has_kernel(d.steps))
    return false;
  plan_step *unwatched = arena_copy(memory, d.steps, sizeof *d.steps);
  unwatched->watched = 0;
  d.whole = shader_create(caps, p, unwatched, memory);
  text_add(&d.whole->functions, glsl_loop_state);
  if (!find_state(&d, block) || !add_steps(&d)) return false;
  define_state(&d, block);
  text_format(&d.whole->functions, "void trip() {\n%s}\n", text_string(&d.trip));
  result->kernel = shader_finish(d.whole, "loop in one workgroup", usual_threads(d.whole), 1,
                                 (const char *[]){glsl_loop, NULL});
  result->most_trips =
      (int32_t)max_i64(1, (caps->software ? LONGEST_SOFTWARE_DISPATCH : LONGEST_DISPATCH) / d.cost);
  return true;
}

// Follows what each home holds from step to step. A trip is followed once: it starts behind a barrier, and
// overwrites nothing from outside but its carried values, so every trip finds what the first did.
#include <inttypes.h>

#include "plan/verify.h"

typedef struct place {
  ir_value holds;
  uint32_t written, read; // the last intervals in which it was, counted from 1
} place;

typedef struct open_block {
  const plan_step *marker;
  ir_value *before; // what a branch's homes held
} open_block;

typedef struct follower {
  const plan *plan;
  arena *scratch;
  place *places; // by the value of a home
  ARRAY(open_block) open;
  uint32_t now;
} follower;

static place *place_of(const follower *f, ir_value v) {
  return &f->places[plan_home(f->plan->tensor_of[v])->value];
}

static bool is_given(const plan_tensor *tensor) {
  return tensor->space == PLAN_INPUT || tensor->space == PLAN_WEIGHT;
}

static tn_status check_holds(const follower *f, ir_value v) {
  if (!f->plan->tensor_of[v]) return fail(UNSOUND, "it reads %%%" PRIu32 ", which has no tensor", v);
  const place *at = place_of(f, v);
  if (is_given(f->plan->tensor_of[v])) return TN_OK;
  if (at->holds == IR_NONE) return fail(UNSOUND, "it reads %%%" PRIu32 " before that is written", v);
  if (at->holds != v) return fail(UNSOUND, "it reads %%%" PRIu32 " where %%%" PRIu32 " lies", v, at->holds);
  if (at->written == f->now)
    return fail(UNSOUND, "no barrier lies between it and the write of %%%" PRIu32, v);
  return TN_OK;
}

static tn_status check_all_held(const follower *f, const ir_value *values, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (values[i] != IR_NONE) TRY(check_holds(f, values[i]));
  return TN_OK;
}

static ir_scope innermost_loop(const ir_graph *g, ir_scope scope) {
  while (scope && !g->scopes.items[scope].is_loop) scope = g->scopes.items[scope].parent;
  return scope;
}

static tn_status write_value(follower *f, ir_value v) {
  const ir_graph *g = f->plan->graph;
  const plan_tensor *tensor = f->plan->tensor_of[v];
  if (!tensor || is_given(plan_home(tensor)))
    return fail(UNSOUND, "it must write to the heap or to an output");
  place *at = place_of(f, v);
  if (at->holds == v) return fail(UNSOUND, "it writes %%%" PRIu32 " again", v);
  if (at->read == f->now || at->written == f->now)
    return fail(UNSOUND, "no barrier lies between it and the last use of %%%" PRIu32, at->holds);
  if (at->holds != IR_NONE &&
      !ir_scope_within(g, ir_at(g, at->holds)->scope, innermost_loop(g, ir_at(g, v)->scope)))
    return fail(UNSOUND, "it overwrites %%%" PRIu32 ", which the next trip expects", at->holds);
  at->holds = v;
  at->written = f->now;
  return TN_OK;
}

static tn_status follow_kernel(follower *f, const plan_step *step) {
  const plan *p = f->plan;
  TRY(check_all_held(f, step->reads, (size_t)step->read_count));
  ir_value old = p->tensor_of[step->root] ? place_of(f, step->root)->holds : IR_NONE;
  TRY(write_value(f, step->root));
  if (old != step->replaces || (old != IR_NONE && !plan_can_replace(p, step, old, f->scratch)))
    return fail(UNSOUND, "it can't write over %%%" PRIu32, old);
  for (int i = 0; i < step->read_count; i++) place_of(f, step->reads[i])->read = f->now;
  if (step->kind != PLAN_CARRY) return TN_OK;
  const plan_tensor *home = plan_home(p->tensor_of[step->root]),
                    *twin = plan_home(p->tensor_of[step->reads[0]]);
  bool are_twins =
      home->twin == twin && twin->twin == home && home->space == PLAN_HEAP && twin->space == PLAN_HEAP;
  return are_twins ? TN_OK : fail(UNSOUND, "it must carry between twins in the heap");
}

static tn_status follow_custom(follower *f, const plan_block *block) {
  TRY(check_all_held(f, block->operands.items, block->operands.count));
  for (size_t i = 0; i < block->operands.count; i++) place_of(f, block->operands.items[i])->read = f->now;
  for (size_t i = 0; i < block->results.count; i++)
    if (ir_elements(f->plan->graph, block->results.items[i])) TRY(write_value(f, block->results.items[i]));
  return TN_OK;
}

// The home that holds `from` now holds `to`.
static tn_status hand_on(follower *f, const plan_link *link, ir_value from, ir_value to) {
  TRY(check_holds(f, from));
  place *at = place_of(f, link->result);
  if (place_of(f, from) != at || (to != IR_NONE && place_of(f, to) != at))
    return fail(UNSOUND, "%%%" PRIu32 " is not in the home of %%%" PRIu32, from, link->result);
  at->holds = to;
  return TN_OK;
}

static tn_status begin_block(follower *f, const plan_step *step) {
  const plan_block *block = step->block;
  open_block opened = {step, ARENA_NEW(f->scratch, ir_value, block->links.count)};
  ARRAY_PUSH(f->scratch, f->open, opened);
  for (size_t i = 0; i < block->links.count; i++) {
    const plan_link *link = &block->links.items[i];
    opened.before[i] = place_of(f, link->result)->holds;
    if (step->kind == PLAN_LOOP) TRY(hand_on(f, link, link->first, link->parameter));
  }
  return check_all_held(f, &block->enter, 1);
}

static tn_status end_body(follower *f, const plan_step *step) {
  const plan_block *block = step->block;
  const open_block *opened = f->open.count ? &f->open.items[f->open.count - 1] : NULL;
  if (!opened || opened->marker->block != block) return fail(UNSOUND, "it ends a block that is not open");
  for (size_t i = 0; i < block->links.count; i++) {
    const plan_link *link = &block->links.items[i];
    TRY(step->kind == PLAN_ELSE ? hand_on(f, link, link->first, opened->before[i])
                                : hand_on(f, link, link->second, link->result));
  }
  f->open.count -= step->kind != PLAN_ELSE;
  TRY(check_all_held(f, &block->again, 1));
  return block->going != IR_NONE ? write_value(f, block->going) : TN_OK;
}

static tn_status follow_step(follower *f, size_t index) {
  const plan_step *step = &f->plan->steps.items[index];
  bool is_marker = step->kind > PLAN_CUSTOM;
  if (index > 0 && !step->barrier && (is_marker || step[-1].kind > PLAN_CUSTOM))
    return fail(UNSOUND, "a marker needs a barrier on each side");
  f->now += step->barrier;
  if (!is_marker) return step->block ? follow_custom(f, step->block) : follow_kernel(f, step);
  return step->kind == PLAN_IF || step->kind == PLAN_LOOP ? begin_block(f, step) : end_body(f, step);
}

tn_status verify_order(const plan *p, arena *scratch) {
  const ir_graph *g = p->graph;
  follower f = {p, scratch, ARENA_NEW(scratch, place, g->nodes.count), .now = 1};
  for (size_t i = 0; i < g->variables.count; i++)
    f.places[g->variables.items[i].source].holds = g->variables.items[i].source;
  for (size_t i = 0; i < p->steps.count; i++) TRY(fail_context(follow_step(&f, i), "step %zu", i));
  if (f.open.count) return fail(UNSOUND, "a block does not end");
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value v = g->outputs.items[i].value;
    if (f.places[v].holds != v && ir_elements(g, v) > 0) return fail(UNSOUND, "no step writes output %zu", i);
  }
  for (size_t i = 0; i < g->variables.count; i++)
    if (f.places[g->variables.items[i].source].holds != g->variables.items[i].value)
      return fail(UNSOUND, "variable %zu does not end with its last value", i);
  return TN_OK;
}

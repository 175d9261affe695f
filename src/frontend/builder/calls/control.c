// Branches, loops and control dependencies. Opening and ending a block are calls like any other. The one that
// ends it needs the one that opened it, and every assignment between them.
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/trial.h"
#include "ir/block.h"

#include <inttypes.h>

// The operands of a loop's first call, and of its last. The state follows, as it does the one result of each.
enum { LOOP_TRIPS, LOOP_CONDITION, LOOP_STATE };
enum { END_AGAIN, END_STATE };

// What an operation that computes nothing gives.
static ir_value token(ir_graph *g) { return ir_number(g, TN_TYPE_BOOL, 1); }

static tn_status infer_token(call_ports *ports) {
  ports->results[0] = (tn_port){.type = TN_TYPE_BOOL};
  return TN_OK;
}

static tn_status check_single(const tn_port *port, uint32_t types, const char *rule) {
  bool fits = !port->type || types >> port->type & 1;
  for (int axis = 0; axis < port->shape.rank; axis++)
    fits &= port->shape.dims[axis] == 1 || port->shape.dims[axis] < 0;
  return fits ? TN_OK : fail(TN_ERROR_ARGUMENT, "%s, but is %s", rule, port_describe(port).chars);
}

static tn_status check_condition(const tn_port *port) {
  return check_single(port, 1U << TN_TYPE_BOOL, "a condition must be one bool");
}

static void lower_if(call_site *site) {
  ir_begin_if(site->graph, site->operands[0]);
  site->results[0] = token(site->graph);
}

static tn_status infer_if(call_ports *ports) {
  TRY(check_condition(&ports->operands[0]));
  return infer_token(ports);
}

static void lower_else(call_site *site) {
  ir_begin_else(site->graph, site->operands, site->operand_count);
  site->results[0] = token(site->graph);
}

static void lower_end_if(call_site *site) {
  ir_end_if(site->graph, site->operands, site->operand_count, site->results + 1);
  site->results[0] = token(site->graph);
}

static void lower_loop(call_site *site) {
  const ir_value *operands = site->operands;
  ir_loop_head head = {operands[LOOP_TRIPS], operands[LOOP_CONDITION], field_int(site->fields, "bound"),
                       operands + LOOP_STATE, site->operand_count - LOOP_STATE};
  site->results[0] = ir_begin_loop(site->graph, &head, site->results + 1);
}

static tn_status infer_loop(call_ports *ports) {
  int64_t bound = field_int(ports->fields, "bound");
  if (bound < 0 || bound > IR_MAX_TRIPS)
    return fail(TN_ERROR_ARGUMENT, "the bound is %" PRId64 ". It must be from 0 to %d.", bound, IR_MAX_TRIPS);
  TRY(check_single(&ports->operands[LOOP_TRIPS], 1U << TN_TYPE_I32 | 1U << TN_TYPE_I64,
                   "the count of trips must be one int32 or int64"));
  TRY(check_condition(&ports->operands[LOOP_CONDITION]));
  ports->results[0] = (tn_port){.type = TN_TYPE_I64};
  for (size_t i = 1; i < ports->result_count; i++) ports->results[i] = ports->operands[LOOP_STATE + i - 1];
  return TN_OK;
}

static void lower_end_loop(call_site *site) {
  ir_loop_results results =
      ir_end_loop(site->graph, &(ir_loop_tail){site->operands[END_AGAIN], site->operands + END_STATE});
  if (site->graph->status != TN_OK) return;
  site->results[0] = results.trips;
  for (size_t i = 1; i < site->result_count; i++) site->results[i] = results.finals[i - 1];
}

static tn_status infer_end_loop(call_ports *ports) {
  ports->results[0] = (tn_port){.type = TN_TYPE_I64};
  return check_condition(&ports->operands[END_AGAIN]);
}

const call_kind if_call = {"if", lower_if, infer_if};
const call_kind else_call = {"else", lower_else, infer_token};
const call_kind end_if_call = {"end_if", lower_end_if, infer_token};
const call_kind loop_call = {"loop", lower_loop, infer_loop, .fields = "bound:int"};
const call_kind end_loop_call = {"end_loop", lower_end_loop, infer_end_loop};

// A public call that opens a block, ends one, or does both.
typedef struct block_step {
  draft *draft;
  call_desc desc;
  const tn_value *leading; // operands ahead of the values, which may be TN_NO_VALUE
  size_t leading_count;
  const tn_value *values;
  size_t count;
  value_id first; // of its results
  arena scratch;
} block_step;

static open_block *innermost(const draft *d) {
  return d->blocks.count ? &d->blocks.items[d->blocks.count - 1] : NULL;
}

static const call *innermost_head(const draft *d) {
  return d->blocks.count ? draft_call(d, innermost(d)->head) : NULL;
}

static tn_status join_operands(block_step *s) {
  if (s->count && !s->values)
    return fail(TN_ERROR_ARGUMENT, "the list of values is NULL, but its count is not 0");
  if (s->count >= UINT16_MAX) return fail(TN_ERROR_ARGUMENT, "a block can't have %zu values", s->count);
  tn_value *operands = ARENA_NEW(&s->scratch, tn_value, s->leading_count + s->count);
  for (size_t i = 0; i < s->leading_count; i++) operands[i] = s->leading[i];
  for (size_t i = 0; i < s->count; i++) {
    value_id id;
    TRY(draft_resolve(s->draft, s->values[i], "a value", &id));
    operands[s->leading_count + i] = s->values[i];
  }
  s->desc.operands = operands;
  s->desc.operand_count = s->desc.optional_count = s->leading_count + s->count;
  return TN_OK;
}

// Puts the step's results in the block that is innermost now.
static void rehome_results(const block_step *s) {
  const draft *d = s->draft;
  for (uint32_t i = 0; i < draft_call(d, s->first)->result_count; i++)
    draft_facts(d, s->first + i)->block = d->blocks.count ? innermost(d)->block : 0;
}

static void push_block(const block_step *s, size_t first_effect) {
  draft *d = s->draft;
  ARRAY_PUSH(&d->record->memory, d->block_is_open, true);
  ARRAY_PUSH(&d->record->memory, d->blocks,
             (open_block){(uint32_t)d->block_is_open.count - 1, s->first, first_effect});
  rehome_results(s);
}

static open_block pop_block(draft *d) {
  open_block ended = d->blocks.items[--d->blocks.count];
  d->block_is_open.items[ended.block] = false;
  return ended;
}

// Adds the call that ends a body. It needs the body's head and, if the whole block ends, its assignments.
static tn_status add_ending(block_step *s, bool ends_block) {
  draft *d = s->draft;
  const open_block *block = innermost(d);
  size_t effects = ends_block ? d->effects.count - block->first_effect : 0;
  value_id *needs = ARENA_NEW(&d->record->memory, value_id, effects + 1);
  for (size_t i = 0; i < effects; i++) needs[i] = d->effects.items[block->first_effect + i];
  needs[effects] = block->head;
  TRY(draft_add(d, &s->desc, &s->first));
  draft_call(d, s->first)->needs = (value_list){needs, effects + 1};
  return TN_OK;
}

static tn_status open_body(void *context) {
  block_step *s = context;
  if (s->draft->blocks.count == IR_MAX_NESTING)
    return fail(TN_ERROR_ARGUMENT, "blocks nest at most %d deep", IR_MAX_NESTING);
  TRY(join_operands(s));
  TRY(draft_add(s->draft, &s->desc, &s->first));
  push_block(s, s->draft->effects.count);
  return TN_OK;
}

static tn_status open_else(void *context) {
  block_step *s = context;
  const call *head = innermost_head(s->draft);
  if (!head || head->kind != &if_call)
    return fail(TN_ERROR_ARGUMENT, "the innermost block is not the first branch of a tn_if");
  TRY(join_operands(s));
  TRY(add_ending(s, false));
  push_block(s, pop_block(s->draft).first_effect);
  return TN_OK;
}

// Finds the ports of a block's results, from the values that they must agree with.
static tn_status match_values(const block_step *s, value_list earlier, tn_port *ports) {
  bool is_loop = s->desc.kind == &end_loop_call;
  const char *before = is_loop ? "at the start of a trip" : "in the first branch";
  const char *now = is_loop ? "at its end" : "in the second";
  if (earlier.count != s->count)
    return fail(TN_ERROR_ARGUMENT, "there are %zu values %s, and %zu %s", earlier.count, before, s->count,
                now);
  for (size_t i = 0; i < s->count; i++) {
    tn_port other = draft_facts(s->draft, s->values[i])->port;
    ports[i] = draft_facts(s->draft, earlier.items[i])->port;
    if (!ports_agree(&ports[i], &other))
      return fail(TN_ERROR_ARGUMENT, "value %zu is %s %s, and %s %s", i, port_describe(&ports[i]).chars,
                  before, port_describe(&other).chars, now);
  }
  return TN_OK;
}

static tn_status end_block(void *context) {
  block_step *s = context;
  draft *d = s->draft;
  const call *head = innermost_head(d);
  bool is_loop = s->desc.kind == &end_loop_call;
  if (!head || head->kind != (is_loop ? &loop_call : &else_call))
    return fail(TN_ERROR_ARGUMENT, "the innermost block is not %s",
                is_loop ? "a loop" : "a branch that follows tn_else");
  if (is_loop && !s->leading[END_AGAIN] && !head->operands.items[LOOP_TRIPS])
    return fail(TN_ERROR_ARGUMENT, "the loop of %s needs the condition for its next trip", head->function);
  TRY(join_operands(s));
  size_t skipped = is_loop ? LOOP_STATE : 0;
  tn_port *ports = ARENA_NEW(&s->scratch, tn_port, s->count);
  TRY(match_values(s, (value_list){head->operands.items + skipped, head->operands.count - skipped}, ports));
  TRY(add_ending(s, true));
  for (size_t i = 0; i < s->count; i++)
    draft_facts(d, s->first + 1 + i)->port = (tn_port){NULL, ports[i].type, ports[i].shape};
  size_t first_effect = pop_block(d).first_effect;
  bool assigns = d->effects.count > first_effect;
  d->effects.count = first_effect;
  if (assigns && d->blocks.count) ARRAY_PUSH(&d->record->memory, d->effects, s->first);
  rehome_results(s);
  return TN_OK;
}

// Returns the step's first result, and puts the others in `replaced`, unless that is NULL.
static tn_value take_step(tn_graph *g, tn_status (*work)(void *context), block_step s, tn_value *replaced) {
  s.draft = g ? g->draft : NULL;
  s.desc.result_count = replaced ? (uint32_t)s.count + 1 : 1;
  bool is_taken = record_try(g, s.desc.function, work, &s);
  arena_free(&s.scratch);
  for (size_t i = 0; is_taken && replaced && i < s.count; i++)
    replaced[i] = draft_value(s.draft, s.first + 1 + (value_id)i);
  return is_taken ? draft_value(s.draft, s.first) : TN_NO_VALUE;
}

void tn_if(tn_graph *g, tn_value condition) {
  take_step(g, open_body, (block_step){.desc = {&if_call, __func__}, .values = &condition, .count = 1}, NULL);
}

void tn_else(tn_graph *g, const tn_value *results, size_t count) {
  take_step(g, open_else, (block_step){.desc = {&else_call, __func__}, .values = results, .count = count},
            NULL);
}

tn_value tn_end_if(tn_graph *g, tn_value *results, size_t count) {
  const call *head = record_is_open(g) ? innermost_head(g->draft) : NULL;
  if (head && head->kind == &if_call && !count) tn_else(g, NULL, 0);
  return take_step(g, end_block,
                   (block_step){.desc = {&end_if_call, __func__}, .values = results, .count = count},
                   results);
}

static tn_value open_loop(tn_graph *g, const char *function, const tn_value leading[LOOP_STATE],
                          int64_t bound, tn_value *state, size_t count) {
  call_desc desc = {&loop_call, function, .fields = FIELDS(INT_FIELD("bound", bound))};
  return take_step(g, open_body, (block_step){NULL, desc, leading, LOOP_STATE, state, count}, state);
}

tn_value tn_for(tn_graph *g, tn_value trips, int64_t bound, tn_value *state, size_t count) {
  if (!trips) return record_fail(g, __func__, "the count of trips is TN_NO_VALUE");
  return open_loop(g, __func__, (tn_value[LOOP_STATE]){[LOOP_TRIPS] = trips}, bound, state, count);
}

tn_value tn_while(tn_graph *g, tn_value condition, int64_t bound, tn_value *state, size_t count) {
  if (!condition) return record_fail(g, __func__, "the condition is TN_NO_VALUE");
  return open_loop(g, __func__, (tn_value[LOOP_STATE]){[LOOP_CONDITION] = condition}, bound, state, count);
}

tn_value tn_do(tn_graph *g, int64_t bound, tn_value *state, size_t count) {
  return open_loop(g, __func__, (tn_value[LOOP_STATE]){0}, bound, state, count);
}

tn_value tn_end_loop(tn_graph *g, tn_value again, tn_value *state, size_t count) {
  return take_step(g, end_block,
                   (block_step){NULL, {&end_loop_call, __func__}, &again, END_STATE, state, count}, state);
}

void tn_abandon_block(tn_graph *g) {
  if (g && g->draft && g->draft->blocks.count) g->draft->effects.count = pop_block(g->draft).first_effect;
}

static void lower_after(call_site *site) { site->results[0] = site->operands[0]; }
static void lower_group(call_site *site) { site->results[0] = token(site->graph); }

const call_kind after_call = {"after", lower_after, infer_like_first};
const call_kind group_call = {"group", lower_group, infer_token};

tn_value record_after(tn_graph *g, const char *function, tn_value x, const tn_value *operations,
                      size_t count) {
  return record_call(
      g, &(call_desc){&after_call, function, CALL_OPERANDS(x), .needs = operations, .need_count = count},
      NULL);
}

tn_value tn_after(tn_graph *g, tn_value x, const tn_value *operations, size_t count) {
  return record_after(g, __func__, x, operations, count);
}

tn_value tn_read(tn_graph *g, tn_value variable) { return record_after(g, __func__, variable, NULL, 0); }

tn_value tn_group(tn_graph *g, const tn_value *operations, size_t count) {
  return RECORD(g, group, .needs = operations, .need_count = count);
}

typedef struct performance {
  draft *draft;
  tn_value operation;
} performance;

static tn_status add_performed(void *context) {
  const performance *p = context;
  value_id id;
  TRY(draft_resolve(p->draft, p->operation, "the operation", &id));
  if (draft_facts(p->draft, id)->block)
    return fail(TN_ERROR_ARGUMENT,
                "the operation is inside a block. Give the value that the block's end returns.");
  ARRAY_PUSH(&p->draft->record->memory, p->draft->performed, id);
  return TN_OK;
}

void tn_perform(tn_graph *g, tn_value operation) {
  record_try(g, __func__, add_performed, &(performance){g ? g->draft : NULL, operation});
}

// Gradients through branches and loops. Nothing that a body computes outlasts it, so the block that runs
// backwards computes the body again, and differentiates that copy.
#include "base/type.h"
#include "ir/gradient/rules.h"

// The values from outside whose gradients a block gives.
typedef struct wanted_captures {
  ir_values values;
  hash_table places; // each one's place in `values`, plus 1
} wanted_captures;

static void want_captures(const sweep *s, const ir_body *body, wanted_captures *wanted) {
  ir_graph *g = s->g;
  wanted->places.memory = g->memory;
  for (size_t i = 0; i < body->captures.count; i++) {
    ir_value v = body->captures.items[i];
    if (!sweep_is_active(s, v) || hash_table_get(&wanted->places, ir_at(g, v)->key)) continue;
    if (!type_is_float(ir_type(g, v))) {
      gradient_refuse(g, v, "a number that is made from a float's bits", "Stop the gradient ahead of it.");
      return;
    }
    ARRAY_PUSH(g->memory, wanted->values, v);
    hash_table_set(&wanted->places, ir_at(g, v)->key, wanted->values.count);
  }
}

// One copy of a body, and what flows back through it.
typedef struct body_copy {
  const ir_body *body;
  ir_values parameters;
  ir_values sources; // the parameters that have a gradient; the wanted captures are added to them
  result_seeds seeds;
} body_copy;

// A gradient for each of the sources, which may be IR_NONE.
static ir_value *differentiate(const sweep *s, const wanted_captures *wanted, body_copy *copy) {
  ir_graph *g = s->g;
  const ir_body *body = copy->body;
  size_t first_capture = copy->sources.count;
  for (size_t i = 0; i < wanted->values.count; i++)
    ARRAY_PUSH(g->memory, copy->sources, ir_isolate(g, wanted->values.items[i]));
  ir_value *captures = ARENA_NEW(g->memory, ir_value, body->captures.count);
  for (size_t i = 0; i < body->captures.count; i++) {
    size_t place = (size_t)hash_table_get(&wanted->places, ir_at(g, body->captures.items[i])->key);
    captures[i] = place ? copy->sources.items[first_capture + place - 1] : body->captures.items[i];
  }
  ir_value *results = ARENA_NEW(g->memory, ir_value, body->results.count);
  ir_copy_body(g, body, copy->parameters.items, captures, results);

  size_t count = copy->seeds.count;
  ir_value *outputs = ARENA_NEW(g->memory, ir_value, count), *seeds = ARENA_NEW(g->memory, ir_value, count);
  for (size_t i = 0; i < count; i++) {
    outputs[i] = results[copy->seeds.items[i].result];
    seeds[i] = copy->seeds.items[i].gradient;
  }
  ir_value *gradients = ARENA_NEW(g->memory, ir_value, copy->sources.count);
  ir_gradients(
      g,
      &(ir_gradient_request){outputs, seeds, count, copy->sources.items, copy->sources.count, s->precision},
      gradients);
  return gradients;
}

void if_gradient(sweep *s, ir_value block, const result_seeds *seeds) {
  ir_graph *g = s->g;
  ir_if_parts parts = ir_read_if(g, block);
  wanted_captures wanted = {0};
  for (int side = 0; side < 2; side++) want_captures(s, &parts.branches[side], &wanted);
  size_t count = wanted.values.count;
  if (count == 0) return;

  bool *flows = ARENA_NEW(g->memory, bool, count);
  ir_value *results = ARENA_NEW(g->memory, ir_value, count);
  ir_begin_if(g, parts.condition);
  for (int side = 0; side < 2; side++) {
    ir_value *gradients = differentiate(s, &wanted, &(body_copy){&parts.branches[side], .seeds = *seeds});
    for (size_t i = 0; i < count; i++) {
      flows[i] |= gradients[i] != IR_NONE;
      gradients[i] = ir_gradient_or_zeros(g, gradients[i], wanted.values.items[i]);
    }
    if (side == 0)
      ir_begin_else(g, gradients, count);
    else
      ir_end_if(g, gradients, count, results);
  }
  for (size_t i = 0; i < count; i++)
    if (flows[i]) sweep_add(s, wanted.values.items[i], results[i]);
}

typedef struct reversal {
  ir_loop_parts loop;
  wanted_captures wanted;
  ARRAY(size_t) floats;   // the carried values that have a gradient
  ir_value *seeds;        // for each of the finals and the stacks, or IR_NONE
  ir_loop_results record; // its stacks hold the carried values with which each trip began
} reversal;

static ir_loop_results record_trips(ir_graph *g, const ir_loop_parts *loop) {
  size_t count = loop->head.carried_count;
  ir_value *parameters = ARENA_NEW(g->memory, ir_value, count + 1);
  ir_value *results = ARENA_NEW(g->memory, ir_value, loop->body.results.count);
  parameters[count] = ir_begin_loop(g, &loop->head, parameters);
  ir_copy_body(g, &loop->body, parameters, NULL, results);
  return ir_end_loop(g, &(ir_loop_tail){results[loop->body.results.count - 1], results, parameters, count});
}

// The body as it was on trip `trip`. `carried` starts with the gradients of what that trip handed on.
static body_copy recall_trip(ir_graph *g, const reversal *r, ir_value trip, const ir_value *carried) {
  const ir_body *body = &r->loop.body;
  size_t count = r->loop.head.carried_count;
  body_copy copy = {body};
  for (size_t i = 0; i < count; i++) {
    bool is_fixed = body->results.items[i] == body->parameters.items[i];
    ir_value start = is_fixed ? r->loop.head.initial[i] : ir_take(g, r->record.stacks[i], trip, 0);
    ARRAY_PUSH(g->memory, copy.parameters, ir_isolate(g, start));
  }
  ARRAY_PUSH(g->memory, copy.parameters, trip);
  for (size_t i = 0; i < r->floats.count; i++) {
    ARRAY_PUSH(g->memory, copy.sources, copy.parameters.items[r->floats.items[i]]);
    ARRAY_PUSH(g->memory, copy.seeds, (result_seed){(uint32_t)r->floats.items[i], carried[i]});
  }
  for (size_t i = count; i < count + r->loop.row_count; i++)
    if (r->seeds[i])
      ARRAY_PUSH(g->memory, copy.seeds, (result_seed){(uint32_t)i, ir_take(g, r->seeds[i], trip, 0)});
  return copy;
}

// Carries the gradient of each carried float, and then the sum so far for each wanted capture.
static void run_backwards(sweep *s, const reversal *r) {
  ir_graph *g = s->g;
  size_t floats = r->floats.count, count = floats + r->wanted.values.count;
  ir_value *targets = ARENA_NEW(g->memory, ir_value, count), *initial = ARENA_NEW(g->memory, ir_value, count);
  for (size_t i = 0; i < count; i++) {
    targets[i] = i < floats ? r->loop.head.initial[r->floats.items[i]] : r->wanted.values.items[i - floats];
    initial[i] = ir_gradient_or_zeros(g, i < floats ? r->seeds[r->floats.items[i]] : IR_NONE, targets[i]);
  }
  ir_value *carried = ARENA_NEW(g->memory, ir_value, count), last = by_number(g, IR_SUB, r->record.trips, 1);
  ir_loop_head head = {r->record.trips, .bound = r->loop.most_trips, .initial = initial,
                       .carried_count = count};
  ir_value trip = ir_sub(g, last, ir_begin_loop(g, &head, carried));
  body_copy copy = recall_trip(g, r, trip, carried);
  ir_value *next = differentiate(s, &r->wanted, &copy);
  for (size_t i = 0; i < count; i++) {
    if (i < floats)
      next[i] = ir_gradient_or_zeros(g, next[i], targets[i]);
    else if (next[i] == IR_NONE)
      next[i] = carried[i], targets[i] = IR_NONE;
    else
      next[i] = ir_add(g, carried[i], next[i]);
  }
  const ir_value *gradients = ir_end_loop(g, &(ir_loop_tail){.next = next}).finals;
  for (size_t i = 0; i < count && g->status == TN_OK; i++) sweep_add(s, targets[i], gradients[i]);
}

void loop_gradient(sweep *s, ir_value block, const result_seeds *seeds) {
  ir_graph *g = s->g;
  reversal r = {ir_read_loop(g, block)};
  size_t carried_count = r.loop.head.carried_count;
  if (r.loop.most_trips < 0) {
    gradient_refuse(g, block, "a loop without a bound",
                    "Give it one, so that each trip's values can be kept.");
    return;
  }
  r.seeds = ARENA_NEW(g->memory, ir_value, carried_count + r.loop.row_count);
  for (size_t i = 0; i < seeds->count; i++) r.seeds[seeds->items[i].result] = seeds->items[i].gradient;
  if (r.loop.most_trips == 0) {
    for (size_t i = 0; i < carried_count; i++) sweep_add(s, r.loop.head.initial[i], r.seeds[i]);
    return;
  }
  for (size_t i = 0; i < carried_count; i++)
    if (type_is_float(ir_type(g, r.loop.head.initial[i]))) ARRAY_PUSH(g->memory, r.floats, i);
  want_captures(s, &r.loop.body, &r.wanted);
  r.record = record_trips(g, &r.loop);
  if (g->status == TN_OK) run_backwards(s, &r);
}

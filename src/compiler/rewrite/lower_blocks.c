// Drops what blocks compute for nobody, and leaves loops with nothing but carried values and one condition.
#include "compiler/passes.h"
#include "ir/block_node.h"
#include "ir/compose.h"

typedef struct block_state {
  const ir_value *operands;
  bool *is_wanted;   // for each result
  ir_value *results; // what each has become
} block_state;

typedef struct lowering {
  ir_graph *graph;
  arena *scratch;
  bool *is_live;
  ir_values pending;
  block_state **state_of; // for each block node
  ir_value *loop_of;      // for each scope
  ir_value *new_of;
} lowering;

static void keep(lowering *l, ir_value v) {
  if (!l->is_live[v]) ARRAY_PUSH(l->scratch, l->pending, v);
  l->is_live[v] = true;
}

static block_state *state_of(lowering *l, ir_value v) {
  if (l->state_of[v]) return l->state_of[v];
  const ir_node *node = ir_at(l->graph, v);
  size_t count =
      node->op == IR_CUSTOM ? node->custom->result_count : node->block->width + node->block->row_count + 2;
  block_state *state = l->state_of[v] = ARENA_NEW(l->scratch, block_state, 1);
  *state = (block_state){ir_operands(l->graph, v).items, ARENA_NEW(l->scratch, bool, count),
                         ARENA_NEW(l->scratch, ir_value, count)};
  return state;
}

// The initial value, if no trip changes this carried one; else IR_NONE.
static ir_value unchanged_value(lowering *l, ir_value loop, size_t index) {
  const ir_node *node = ir_at(l->graph, loop);
  if (node->op != IR_LOOP || index >= node->block->width) return IR_NONE;
  const ir_value *operands = state_of(l, loop)->operands;
  return operands[loop_next(node->block, index)] == node->block->parameters[index]
             ? operands[block_first(index)]
             : IR_NONE;
}

static void keep_result(lowering *l, ir_value v, size_t index) {
  ir_value unchanged = unchanged_value(l, v, index);
  keep(l, unchanged != IR_NONE ? unchanged : v);
  const ir_node *node = ir_at(l->graph, v);
  if (unchanged != IR_NONE || node->op == IR_CUSTOM) return;
  block_state *state = state_of(l, v);
  const ir_block *block = node->block;
  state->is_wanted[index] = true;
  if (node->op == IR_IF) {
    keep(l, state->operands[block_first(index)]);
    keep(l, state->operands[branch_second(block, index)]);
    return;
  }
  l->loop_of[block->scopes[0]] = v;
  if (index < block->width + block->row_count)
    keep(l, index < block->width ? block->parameters[index] : state->operands[loop_next(block, index)]);
}

static void keep_parameter(lowering *l, const ir_node *parameter) {
  ir_value loop = l->loop_of[parameter->scope];
  const ir_block *block = ir_at(l->graph, loop)->block;
  if (parameter->result == block->width) return;
  keep(l, state_of(l, loop)->operands[block_first(parameter->result)]);
  keep(l, state_of(l, loop)->operands[loop_next(block, parameter->result)]);
}

static void keep_controls(lowering *l, ir_value v) {
  const ir_node *node = ir_at(l->graph, v);
  const ir_value *operands = state_of(l, v)->operands;
  for (size_t i = 0; i < (node->op == IR_CUSTOM ? node->custom->operand_count : 1); i++) keep(l, operands[i]);
  if (node->op != IR_LOOP) return;
  keep(l, operands[loop_again(node->block)]);
  if (node->block->has_count) keep(l, operands[loop_count(node->block)]);
}

static void find_live(lowering *l) {
  const ir_graph *g = l->graph;
  for (size_t i = 0; i < g->outputs.count; i++) keep(l, g->outputs.items[i].value);
  for (size_t i = 0; i < g->variables.count; i++) keep(l, g->variables.items[i].value);
  while (l->pending.count) {
    ir_value v = l->pending.items[--l->pending.count];
    const ir_node *node = ir_at(g, v);
    if (node->op == IR_RESULT)
      keep_result(l, node->operands[0], node->result);
    else if (node->op == IR_PARAMETER)
      keep_parameter(l, node);
    else if (ir_is_block(node->op))
      keep_controls(l, v);
    else
      for (int i = 0; i < node->operand_count; i++) keep(l, node->operands[i]);
  }
}

// The lists of a block as it is being made.
typedef struct draft {
  ir_values first, second, parameters;
  hash_table places; // each plus 1: the first link that a value, or a reshape of it, is the second of
} draft;

static hash128 key_of_elements(const ir_graph *g, ir_value v) { return ir_at(g, ir_skip_reshape(g, v))->key; }

static size_t add_link(lowering *l, draft *d, ir_value first, ir_value second, ir_value parameter) {
  ARRAY_PUSH(l->scratch, d->first, first);
  ARRAY_PUSH(l->scratch, d->second, second);
  ARRAY_PUSH(l->graph->memory, d->parameters, parameter);
  d->places.memory = l->scratch;
  hash_table_add(&d->places, key_of_elements(l->graph, second), d->first.count);
  return d->first.count - 1;
}

// `again` is IR_NONE for a branch.
static ir_value add_draft(lowering *l, ir_block block, const draft *d, ir_value enter, ir_value again) {
  ir_values operands = {0};
  ir_value predicate = ir_cast(l->graph, enter, TN_TYPE_U32);
  ARRAY_PUSH(l->scratch, operands, predicate);
  for (size_t i = 0; i < d->first.count; i++) ARRAY_PUSH(l->scratch, operands, d->first.items[i]);
  if (again != IR_NONE) ARRAY_PUSH(l->scratch, operands, again);
  for (size_t i = 0; i < d->second.count; i++) ARRAY_PUSH(l->scratch, operands, d->second.items[i]);
  block.width = d->first.count;
  block.parameters = d->parameters.items;
  block.row_count = 0;
  block.has_count = false;
  block.is_lowered = true;
  return block_add(l->graph, again != IR_NONE ? IR_LOOP : IR_IF, &block, operands.items, operands.count);
}

static void lower_branch(lowering *l, const ir_block *block, block_state *state) {
  const ir_value *operands = state->operands, *new_of = l->new_of;
  draft d = {0};
  for (size_t i = 0; i < block->width; i++)
    if (state->is_wanted[i])
      add_link(l, &d, new_of[operands[block_first(i)]], new_of[operands[branch_second(block, i)]], IR_NONE);
  ir_value branch = add_draft(l, *block, &d, new_of[operands[0]], IR_NONE);
  for (size_t i = 0, kept = 0; i < block->width; i++)
    if (state->is_wanted[i]) state->results[i] = ir_result(l->graph, branch, kept++);
}

// A stack is a carried value into which each trip scatters its row.
static size_t add_stack(lowering *l, draft *d, const ir_block *block, ir_value row) {
  ir_graph *g = l->graph;
  ir_value empty = block_empty_stack(g, row, block->most_trips);
  ir_value stack = block_parameter(g, block->scopes[0], d->first.count, empty);
  tn_shape ones = {.rank = ir_rank(g, stack)};
  for (int axis = 0; axis < ones.rank; axis++) ones.dims[axis] = 1;
  ir_value place = ir_reshape(g, block->parameters[block->width], &ones);
  return add_link(l, d, empty, ir_put(g, stack, place, ir_unsqueeze(g, row, 0), 0), stack);
}

static ir_value and_below(ir_graph *g, ir_value condition, ir_value trip, ir_value count) {
  return ir_binary(g, IR_AND, condition, ir_less(g, ir_cast(g, trip, ir_type(g, count)), count));
}

#define NOT_CARRIED SIZE_MAX
#define MOST_PARTS 4

// A row may be a part of a carried value, in another type.
static bool is_part(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  return node->op == IR_SLICE || (node->op == IR_MAP && node->scalar == IR_CAST);
}

// A row that is a carried value's next, or a part of one, is stored as the following trip starts, where it
// needs no barrier. Returns that value's place.
static size_t find_late_row(const ir_graph *g, const draft *d, ir_value row) {
  for (int depth = 0; depth < MOST_PARTS; depth++, row = ir_at(g, row)->operands[0]) {
    size_t place = hash_table_get(&d->places, key_of_elements(g, row));
    if (place) return place - 1;
    if (!is_part(g, row)) break;
  }
  return NOT_CARRIED;
}

// That row, as it follows from another value of the carried one.
static ir_value row_of(ir_graph *g, const draft *d, ir_value row, ir_value carried) {
  if (hash_table_get(&d->places, key_of_elements(g, row))) return ir_reshape(g, carried, ir_shape(g, row));
  const ir_node *part = ir_at(g, row);
  ir_value whole = row_of(g, d, part->operands[0], carried);
  return part->op == IR_SLICE ? ir_slice(g, whole, part->slice.start, part->slice.step, &part->shape)
                              : ir_cast(g, whole, part->type);
}

// Such a stack starts with the initial value, and lacks the final one.
static ir_value catch_up(ir_graph *g, ir_value stack, ir_value final) {
  tn_shape row = *ir_shape(g, stack);
  row.dims[0] = 1;
  return ir_concat(
      g, (ir_value[]){ir_narrow(g, stack, 0, 1, ir_dim(g, stack, 0) - 1), ir_reshape(g, final, &row)}, 2, 0);
}

// Fills in each result's place among the carried values, and what find_late_row says of it.
static bool carry_values(lowering *l, draft *d, ir_value v, bool is_counted, size_t *places, size_t *late) {
  const ir_block *block = ir_at(l->graph, v)->block;
  const block_state *state = state_of(l, v);
  bool has_stack = false;
  for (size_t i = 0; i < block->width + block->row_count; i++) {
    ir_value next = l->new_of[state->operands[loop_next(block, i)]];
    places[i] = late[i] = NOT_CARRIED;
    if (i >= block->width && state->is_wanted[i]) {
      if (is_counted) late[i] = find_late_row(l->graph, d, next);
      if (late[i] != NOT_CARRIED) next = row_of(l->graph, d, next, d->parameters.items[late[i]]);
      places[i] = add_stack(l, d, block, next);
      has_stack = true;
    } else if (i < block->width && l->is_live[block->parameters[i]] && unchanged_value(l, v, i) == IR_NONE) {
      places[i] = add_link(l, d, l->new_of[state->operands[block_first(i)]], next, block->parameters[i]);
    }
  }
  return has_stack;
}

static void lower_loop(lowering *l, ir_value v, block_state *state) {
  ir_graph *g = l->graph;
  ir_block block = *ir_at(g, v)->block;
  size_t trips = block.width + block.row_count, stopped = trips + 1;
  size_t *places = ARENA_NEW(l->scratch, size_t, stopped + 1), *late = ARENA_NEW(l->scratch, size_t, trips);
  ir_value enter = l->new_of[state->operands[0]], again = l->new_of[state->operands[loop_again(&block)]];
  ir_value count = block.has_count ? l->new_of[state->operands[loop_count(&block)]] : IR_NONE;
  bool tests_count = block.has_count && !block_has_fixed_count(&block);
  block.is_counted =
      block_has_fixed_count(&block) && block_always_holds(g, enter) && block_always_holds(g, again);

  draft d = {0};
  g->current_scope = block.scopes[0];
  bool has_stack = carry_values(l, &d, v, block.is_counted, places, late);
  ir_value trip = block.parameters[block.width], zero = ir_integer(g, TN_TYPE_I32, 0);
  ir_value next_trip = ir_add(g, trip, ir_integer(g, TN_TYPE_I32, 1));
  bool counts =
      l->is_live[trip] || has_stack || tests_count || (state->is_wanted[trips] && !block.is_counted);
  places[trips] = counts ? add_link(l, &d, zero, next_trip, trip) : NOT_CARRIED;
  places[stopped] = NOT_CARRIED;
  if (tests_count && state->is_wanted[stopped])
    places[stopped] =
        add_link(l, &d, enter, again, block_parameter(g, block.scopes[0], d.first.count, enter));
  again = ir_cast(g, tests_count ? and_below(g, again, next_trip, count) : again, TN_TYPE_U32);

  g->current_scope = ir_at(g, v)->scope;
  ir_value loop = add_draft(l, block, &d, tests_count ? and_below(g, enter, zero, count) : enter, again);
  ir_value *results = state->results;
  for (size_t i = 0; i <= stopped; i++)
    if (places[i] != NOT_CARRIED) results[i] = ir_result(g, loop, places[i]);
  for (size_t i = block.width; i < trips; i++)
    if (late[i] != NOT_CARRIED)
      results[i] = catch_up(
          g, results[i],
          row_of(g, &d, l->new_of[state->operands[loop_next(&block, i)]], ir_result(g, loop, late[i])));
  if (state->is_wanted[trips])
    results[trips] = block.is_counted ? ir_integer(g, TN_TYPE_I64, block.most_trips)
                                      : ir_cast(g, results[trips], TN_TYPE_I64);
  if (!state->is_wanted[stopped]) return;
  ir_value going = block.is_counted ? again
                   : tests_count    ? results[stopped]
                                    : ir_result(g, loop, d.first.count);
  results[stopped] = ir_unary(g, IR_NOT, ir_cast(g, going, TN_TYPE_BOOL));
}

static void lower_custom(lowering *l, ir_value v, block_state *state) {
  const ir_custom *custom = ir_at(l->graph, v)->custom;
  ir_value *operands = ARENA_NEW(l->scratch, ir_value, custom->operand_count);
  for (size_t i = 0; i < custom->operand_count; i++) operands[i] = l->new_of[state->operands[i]];
  ir_value call = block_with_operands(l->graph, v, operands, custom->operand_count);
  for (size_t i = 0; i < custom->result_count; i++) state->results[i] = ir_result(l->graph, call, i);
}

static ir_value lower_value(lowering *l, ir_value v) {
  ir_graph *g = l->graph;
  const ir_node *node = ir_at(g, v);
  g->current_scope = node->scope;
  g->current_layer = node->layer;
  if (node->op == IR_IF) lower_branch(l, node->block, state_of(l, v));
  if (node->op == IR_LOOP) lower_loop(l, v, state_of(l, v));
  if (node->op == IR_CUSTOM) lower_custom(l, v, state_of(l, v));
  if (ir_is_block(node->op)) return IR_NONE;
  if (node->op == IR_RESULT || node->op == IR_PARAMETER) {
    ir_value block = node->op == IR_RESULT ? node->operands[0] : l->loop_of[node->scope];
    ir_value unchanged = unchanged_value(l, block, node->result);
    if (unchanged != IR_NONE) return l->new_of[unchanged];
    return node->op == IR_RESULT ? state_of(l, block)->results[node->result] : v;
  }
  if (node->op == IR_MAP && node->is_isolated) return l->new_of[node->operands[0]];
  ir_value operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) operands[i] = l->new_of[node->operands[i]];
  return ir_rebuild(g, v, operands);
}

tn_status pass_lower_blocks(compilation *c) {
  ir_graph *g = c->graph;
  if (ir_set_mark(g).open_blocks && !g->is_partial)
    return fail(TN_ERROR_ARGUMENT, "a branch or a loop was begun, but not ended");
  size_t count = g->nodes.count;
  lowering l = {.graph = g,
                .scratch = &c->scratch,
                .is_live = ARENA_NEW(&c->scratch, bool, count),
                .state_of = ARENA_NEW(&c->scratch, block_state *, count),
                .loop_of = ARENA_NEW(&c->scratch, ir_value, g->scopes.count),
                .new_of = ARENA_NEW(&c->scratch, ir_value, count)};
  find_live(&l);
  for (ir_value v = 1; v < count && g->status == TN_OK; v++)
    if (l.is_live[v]) l.new_of[v] = lower_value(&l, v);
  g->current_scope = 0;
  if (g->status == TN_OK) replace_roots(g, l.new_of);
  return g->status;
}

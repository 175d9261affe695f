// A value that outlives a trip, a branch or the run must end in the place that is kept for it. So each gets a
// move: a copy of a source that is in memory. The order pass then drops the moves that it can do without.
#include "compiler/rewrite/rewrite.h"
#include "ir/block_node.h"

enum { SOURCE = 1, PREDICATE };

typedef struct isolator {
  compilation *c;
  hash_table roles; // what each value that is in memory for a block is there as
} isolator;

// True if one step or block of the current scope can write the value wherever it is told to.
static bool can_be_source(const ir_graph *g, const ir_node *node) {
  if (node->is_constant || node->scope != g->current_scope) return false;
  if (node->op == IR_RESULT) return ir_at(g, node->operands[0])->op != IR_LOOP;
  return node->op == IR_MAP || ir_is_anchor(node->op);
}

// A source of another shape makes its place dense. That is worth it only where it saves a step.
static ir_value add_move(isolator *s, ir_value v) {
  ir_graph *g = s->c->graph;
  const ir_node *reshaped = ir_at(g, ir_skip_reshape(g, v));
  const ir_node *node = reshaped->op == IR_SCATTER || ir_elements(g, v) == 1 ? reshaped : ir_at(g, v);
  if (!can_be_source(g, node) || hash_table_get(&s->roles, node->key)) v = ir_isolate(g, v);
  hash_table_set(&s->roles, ir_at(g, ir_skip_reshape(g, v))->key, SOURCE);
  return ir_isolate(g, v);
}

// A predicate lies in the heap, in a place of its own.
static ir_value as_predicate(isolator *s, ir_value v) {
  ir_graph *g = s->c->graph;
  const ir_node *node = ir_at(g, v);
  bool is_taken = hash_table_get(&s->roles, node->key) == SOURCE;
  if (node->op != IR_MAP || node->is_constant || is_taken) return ir_isolate(g, v);
  hash_table_set(&s->roles, node->key, PREDICATE);
  return v;
}

static void isolate_sides(isolator *s, const ir_block *block, ir_value *operands) {
  ir_graph *g = s->c->graph;
  operands[0] = as_predicate(s, operands[0]);
  for (size_t side = 0; side < 2; side++) {
    g->current_scope = block->scopes[side];
    ir_value *values = operands + block_first(side * block->width);
    for (size_t i = 0; i < block->width; i++) values[i] = add_move(s, values[i]);
  }
}

// An initial value is copied, as the loop will overwrite it.
static void isolate_trip(isolator *s, const ir_block *block, ir_value *operands) {
  ir_graph *g = s->c->graph;
  for (size_t i = block->is_counted; i < loop_again(block); i++) operands[i] = ir_isolate(g, operands[i]);
  g->current_scope = block->scopes[0];
  if (!block->is_counted) operands[loop_again(block)] = ir_isolate(g, operands[loop_again(block)]);
  for (size_t i = 0; i < block->width; i++) {
    ir_value *next = &operands[loop_next(block, i)];
    // One number is cheaper for its other readers to compute again than to wait for.
    *next = add_move(s, ir_elements(g, *next) == 1 ? ir_isolate(g, *next) : *next);
  }
}

static void describe_custom(ir_graph *g, ir_value v, const ir_value *operands, plan_block *made) {
  const ir_custom *custom = ir_at(g, v)->custom;
  for (size_t i = 0; i < custom->operand_count; i++) ARRAY_PUSH(g->memory, made->operands, operands[i]);
  for (size_t i = 0; i < custom->result_count; i++) {
    ir_value result = ir_result(g, v, i);
    ARRAY_PUSH(g->memory, made->results, result);
  }
}

static void describe_block(ir_graph *g, ir_value v, const ir_value *operands, plan_block *made) {
  const ir_block *block = ir_at(g, v)->block;
  bool is_loop = ir_at(g, v)->op == IR_LOOP;
  for (size_t i = 0; i < block->width; i++) {
    plan_link link = {operands[block_first(i)],
                      operands[is_loop ? loop_next(block, i) : branch_second(block, i)], block->parameters[i],
                      ir_result(g, v, i)};
    ARRAY_PUSH(g->memory, made->links, link);
  }
  if (!block->is_counted) made->enter = operands[0];
  if (!is_loop) return;
  made->most_trips = block->most_trips < 0 ? IR_MAX_TRIPS : block->most_trips;
  made->faults_at_bound = block->bound || block->most_trips < 0;
  if (block->is_counted) return;
  made->again = operands[loop_again(block)];
  made->going = ir_result(g, v, block->width);
}

static ir_value isolate_block(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  isolator *s = r->context;
  const ir_node *node = ir_at(g, v);
  if (!ir_is_block(node->op)) return IR_NONE;
  ir_values operands = ir_operands(g, v);
  if (node->op == IR_IF) isolate_sides(s, node->block, operands.items);
  if (node->op == IR_LOOP) isolate_trip(s, node->block, operands.items);
  g->current_scope = node->scope;
  // An input may be an image, which only a generated kernel can read.
  for (size_t i = 0; node->op == IR_CUSTOM && r->c->options->image_count && i < operands.count; i++)
    if (ir_at(g, operands.items[i])->op == IR_INPUT) operands.items[i] = ir_isolate(g, operands.items[i]);
  v = block_with_operands(g, v, operands.items, operands.count);
  if (g->status != TN_OK) return IR_NONE;
  plan_step step = {.root = v,
                    .kind = node->op == IR_IF     ? PLAN_IF
                            : node->op == IR_LOOP ? PLAN_LOOP
                                                  : PLAN_CUSTOM,
                    .block = ARENA_NEW(g->memory, plan_block, 1)};
  (node->op == IR_CUSTOM ? describe_custom : describe_block)(g, v, operands.items, step.block);
  ARRAY_PUSH(g->memory, s->c->blocks, step);
  return v;
}

static bool has_blocks(const ir_graph *g) {
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_is_block(ir_at(g, v)->op)) return true;
  return false;
}

tn_status pass_isolate_blocks(compilation *c) {
  ir_graph *g = c->graph;
  isolator s = {c, {.memory = &c->scratch}};
  if (has_blocks(g)) TRY(rewrite_graph(c, isolate_block, &s));
  for (size_t i = 0; i < g->variables.count; i++) {
    ir_variable_state *variable = &g->variables.items[i];
    if (!ir_is_assigned(*variable)) continue;
    g->current_layer = ir_at(g, variable->value)->layer;
    variable->value = add_move(&s, variable->value);
  }
  return g->status;
}

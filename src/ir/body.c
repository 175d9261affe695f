// Reads a block back, and copies its body.
#include <stdlib.h>

#include "ir/block_node.h"
#include "ir/node.h"

static int compare_values(const void *a, const void *b) {
  ir_value x = *(const ir_value *)a, y = *(const ir_value *)b;
  return (x > y) - (x < y);
}

static ir_values part_of(const ir_graph *g, const ir_value *values, size_t count) {
  ir_values part = {0};
  for (size_t i = 0; i < count; i++) ARRAY_PUSH(g->memory, part, values[i]);
  return part;
}

static void reach(const ir_graph *g, ir_body *body, hash_table *seen, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->is_constant || !hash_table_add(seen, node->key, 1)) return;
  if (!ir_scope_within(g, node->scope, body->scope))
    ARRAY_PUSH(g->memory, body->captures, v);
  else if (node->op != IR_PARAMETER)
    ARRAY_PUSH(g->memory, body->nodes, v);
}

static ir_body read_body(const ir_graph *g, ir_scope scope, ir_values parameters, ir_values results) {
  ir_body body = {scope, parameters, results};
  hash_table seen = {.memory = g->memory};
  for (size_t i = 0; i < results.count; i++) reach(g, &body, &seen, results.items[i]);
  for (size_t next = 0; next < body.nodes.count; next++) {
    const ir_node *node = ir_at(g, body.nodes.items[next]);
    for (int i = 0; i < node->operand_count; i++) reach(g, &body, &seen, node->operands[i]);
  }
  if (body.nodes.count) qsort(body.nodes.items, body.nodes.count, sizeof(ir_value), compare_values);
  if (body.captures.count) qsort(body.captures.items, body.captures.count, sizeof(ir_value), compare_values);
  return body;
}

ir_if_parts ir_read_if(const ir_graph *g, ir_value block) {
  const ir_block *b = ir_at(g, block)->block;
  const ir_value *operands = ir_operands(g, block).items;
  ir_if_parts parts = {operands[0]};
  for (size_t side = 0; side < 2; side++)
    parts.branches[side] = read_body(g, b->scopes[side], (ir_values){0},
                                     part_of(g, operands + block_first(side * b->width), b->width));
  return parts;
}

ir_loop_parts ir_read_loop(const ir_graph *g, ir_value block) {
  const ir_block *b = ir_at(g, block)->block;
  const ir_value *operands = ir_operands(g, block).items;
  ir_values results = part_of(g, operands + loop_next(b, 0), b->width + b->row_count);
  ARRAY_PUSH(g->memory, results, operands[loop_again(b)]);
  ir_loop_head head = {b->has_count ? operands[loop_count(b)] : IR_NONE, operands[0], b->bound,
                       operands + block_first(0), b->width};
  return (ir_loop_parts){head, b->most_trips, b->row_count,
                         read_body(g, b->scopes[0], part_of(g, b->parameters, b->width + 1), results)};
}

typedef struct copier {
  ir_graph *graph;
  hash_table values; // by the original's key
  hash_table scopes; // each plus 1
} copier;

static hash128 key_of_scope(ir_scope scope) { return hash_bytes((hash128){0}, &scope, sizeof scope); }

// The nesting limit bounds this recursion.
static ir_scope copy_of_scope(copier *c, ir_scope scope) {
  uintptr_t known = hash_table_get(&c->scopes, key_of_scope(scope));
  if (known) return (ir_scope)known - 1;
  ir_scope_info info = c->graph->scopes.items[scope];
  ir_scope copy = block_new_scope(c->graph, copy_of_scope(c, info.parent), info.is_loop);
  hash_table_set(&c->scopes, key_of_scope(scope), copy + 1);
  return copy;
}

static void note_copy(copier *c, ir_value v, ir_value copy) {
  if (copy != IR_NONE && !ir_at(c->graph, v)->is_constant)
    hash_table_set(&c->values, ir_at(c->graph, v)->key, copy);
}

// The parameters of inner loops are made when they are first wanted.
static ir_value copy_of(copier *c, ir_value v) {
  const ir_node *node = ir_at(c->graph, v);
  ir_value copy = (ir_value)hash_table_get(&c->values, node->key);
  if (copy != IR_NONE) return copy;
  if (node->op != IR_PARAMETER || c->graph->status != TN_OK) return v;
  copy = block_parameter(c->graph, copy_of_scope(c, node->scope), node->result, v);
  note_copy(c, v, copy);
  return copy;
}

static ir_value copy_block(copier *c, ir_value v) {
  ir_graph *g = c->graph;
  const ir_node *node = ir_at(g, v);
  ir_values operands = ir_operands(g, v);
  for (size_t i = 0; i < operands.count; i++) operands.items[i] = copy_of(c, operands.items[i]);
  g->current_layer = node->layer;
  if (node->op == IR_CUSTOM) return block_with_operands(g, v, operands.items, operands.count);
  ir_block block = *node->block;
  block.scopes[0] = copy_of_scope(c, block.scopes[0]);
  if (node->op == IR_IF) {
    block.scopes[1] = copy_of_scope(c, block.scopes[1]);
  } else {
    ir_values parameters = part_of(g, block.parameters, block.width + 1);
    for (size_t i = 0; i < parameters.count; i++) parameters.items[i] = copy_of(c, parameters.items[i]);
    block.parameters = parameters.items;
  }
  return block_add(g, node->op, &block, operands.items, operands.count);
}

static void copy_node(copier *c, ir_value v) {
  ir_graph *g = c->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_BUNDLE) return;
  g->current_scope = copy_of_scope(c, node->scope);
  ir_value operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) operands[i] = copy_of(c, node->operands[i]);
  note_copy(c, v, ir_is_block(node->op) ? copy_block(c, v) : node_build_here(g, v, operands));
}

void ir_copy_body(ir_graph *g, const ir_body *body, const ir_value *parameters, const ir_value *captures,
                  ir_value *results) {
  copier c = {g, {.memory = g->memory}, {.memory = g->memory}};
  ir_scope scope = g->current_scope;
  uint32_t layer = g->current_layer;
  hash_table_set(&c.scopes, key_of_scope(body->scope), scope + 1);
  for (size_t i = 0; i < body->parameters.count; i++) {
    ir_value v = body->parameters.items[i];
    note_copy(&c, v, ir_cast(g, parameters[i], ir_type(g, v)));
  }
  for (size_t i = 0; i < body->captures.count; i++)
    note_copy(&c, body->captures.items[i], captures ? captures[i] : body->captures.items[i]);
  for (size_t i = 0; i < body->nodes.count && g->status == TN_OK; i++) copy_node(&c, body->nodes.items[i]);
  g->current_scope = scope;
  g->current_layer = layer;
  for (size_t i = 0; i < body->results.count; i++)
    results[i] = g->status == TN_OK ? copy_of(&c, body->results.items[i]) : IR_NONE;
}

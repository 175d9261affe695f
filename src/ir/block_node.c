// Bundles, results and custom nodes.
#include "ir/block_node.h"

#include <string.h>

#include "base/type.h"
#include "ir/compose.h"
#include "ir/constant.h"
#include "ir/node.h"

bool block_always_holds(ir_graph *g, ir_value condition) {
  double number;
  return ir_uniform_number(g, condition, &number) && number != 0;
}

ir_scope block_new_scope(ir_graph *g, ir_scope parent, bool is_loop) {
  int depth = g->scopes.items[parent].depth + 1;
  if (depth > IR_MAX_NESTING)
    ir_fail(g, TN_ERROR_UNSUPPORTED, "branches and loops are nested more than %d deep", IR_MAX_NESTING);
  ARRAY_PUSH(g->memory, g->scopes, (ir_scope_info){parent, depth, is_loop});
  return (ir_scope)g->scopes.count - 1;
}

static size_t span_for(size_t count) {
  size_t span = 1;
  while (span * IR_MAX_OPERANDS < count) span *= IR_MAX_OPERANDS;
  return span;
}

// Bundles form a tree, so that any operand is found quickly. Its height bounds this recursion.
static ir_value add_bundles(ir_graph *g, const ir_value *operands, size_t count) {
  ir_node node = {.op = IR_BUNDLE, .type = TN_TYPE_U32, .scope = g->current_scope, .span = span_for(count)};
  for (size_t first = 0; first < count; first += node.span) {
    size_t part = count - first < node.span ? count - first : node.span;
    node.operands[node.operand_count++] =
        node.span == 1 ? operands[first] : add_bundles(g, operands + first, part);
  }
  return node_add_unshared(g, &node);
}

static ir_value add_holder(ir_graph *g, ir_node node, const ir_value *operands, size_t count) {
  if (g->status != TN_OK) return IR_NONE;
  node.type = TN_TYPE_U32;
  node.scope = g->current_scope;
  node.operand_count = 1;
  node.operands[0] = add_bundles(g, operands, count);
  return node_add_unshared(g, &node);
}

ir_value block_add(ir_graph *g, ir_op op, const ir_block *block, const ir_value *operands, size_t count) {
  return add_holder(g, (ir_node){.op = op, .block = arena_copy(g->memory, block, sizeof *block)}, operands,
                    count);
}

ir_value block_with_operands(ir_graph *g, ir_value block, const ir_value *operands, size_t count) {
  return add_holder(g, *ir_at(g, block), operands, count);
}

ir_value block_operand(const ir_graph *g, ir_value block, size_t index) {
  const ir_node *bundle = ir_at(g, ir_at(g, block)->operands[0]);
  while (bundle->span > 1) {
    size_t span = bundle->span;
    bundle = ir_at(g, bundle->operands[index / span]);
    index %= span;
  }
  return bundle->operands[index];
}

static void list_operands(const ir_graph *g, const ir_node *bundle, ir_values *operands) {
  for (int i = 0; i < bundle->operand_count; i++)
    if (bundle->span > 1)
      list_operands(g, ir_at(g, bundle->operands[i]), operands);
    else
      ARRAY_PUSH(g->memory, *operands, bundle->operands[i]);
}

ir_values ir_operands(const ir_graph *g, ir_value block) {
  ir_values operands = {0};
  list_operands(g, ir_at(g, ir_at(g, block)->operands[0]), &operands);
  return operands;
}

ir_value block_parameter(ir_graph *g, ir_scope scope, size_t index, ir_value like) {
  if (g->status != TN_OK) return IR_NONE;
  ir_node node = {.op = IR_PARAMETER,
                  .type = ir_type(g, like),
                  .shape = *ir_shape(g, like),
                  .scope = scope,
                  .result = (uint32_t)index};
  return ir_elements(g, like) ? node_add_unshared(g, &node) : ir_constant(g, node.type, &node.shape, NULL);
}

static tn_shape stack_shape(ir_graph *g, ir_value row, int64_t trips) {
  const tn_shape *shape = ir_shape(g, row);
  tn_shape stack = {.rank = shape->rank + 1, .dims = {trips}};
  if (shape->rank < TN_MAX_RANK)
    memcpy(stack.dims + 1, shape->dims, (size_t)shape->rank * sizeof *stack.dims);
  return node_check_shape(g, &stack) ? stack : (tn_shape){0};
}

ir_value block_empty_stack(ir_graph *g, ir_value row, int64_t trips) {
  tn_shape shape = stack_shape(g, row, trips);
  return ir_full(g, ir_type(g, row), &shape, 0);
}

static ir_custom_result describe_result(ir_graph *g, ir_value v, size_t index) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_CUSTOM) return node->custom->results[index];
  const ir_block *block = node->block;
  if (index < block->width) {
    ir_value first = block_operand(g, v, block_first(index));
    return (ir_custom_result){ir_type(g, first), *ir_shape(g, first)};
  }
  if (block->is_lowered) return (ir_custom_result){TN_TYPE_U32};
  size_t stacks_end = block->width + block->row_count;
  if (index >= stacks_end) return (ir_custom_result){index == stacks_end ? TN_TYPE_I64 : TN_TYPE_BOOL};
  ir_value row = block_operand(g, v, loop_next(block, index));
  return (ir_custom_result){ir_type(g, row), stack_shape(g, row, block->most_trips)};
}

ir_value ir_result(ir_graph *g, ir_value block, size_t index) {
  if (g->status != TN_OK) return IR_NONE;
  ir_custom_result result = describe_result(g, block, index);
  if (g->status != TN_OK) return IR_NONE;
  if (shape_elements(&result.shape) == 0) return ir_constant(g, result.type, &result.shape, NULL);
  ir_node node = {.op = IR_RESULT,
                  .type = result.type,
                  .shape = result.shape,
                  .operand_count = 1,
                  .operands = {block},
                  .scope = ir_at(g, block)->scope,
                  .result = (uint32_t)index};
  node.key = node_key(g, &node);
  return node_share(g, &node);
}

static bool check_custom(ir_graph *g, const ir_custom *custom) {
  for (size_t i = 0; i < custom->result_count; i++)
    if (node_check_type(g, "a kernel's result", custom->results[i].type, IR_ANY_TYPE))
      node_check_shape(g, &custom->results[i].shape);
  return node_check_operands(g, custom->operands, custom->operand_count);
}

static hash128 key_of_call(const ir_graph *g, const ir_custom *custom) {
  hash128 key = hash_bytes(hash_string(custom->key, "call"), &g->current_scope, sizeof g->current_scope);
  for (size_t i = 0; i < custom->operand_count; i++)
    key = hash_bytes(key, &custom->operands[i], sizeof *custom->operands);
  for (size_t i = 0; i < custom->result_count; i++) {
    const ir_custom_result *result = &custom->results[i];
    key = hash_bytes(hash_bytes(key, &result->type, sizeof result->type), result->shape.dims,
                     (size_t)result->shape.rank * sizeof *result->shape.dims);
  }
  return key;
}

static ir_value add_custom(ir_graph *g, const ir_custom *custom) {
  hash128 key = key_of_call(g, custom);
  ir_value v = (ir_value)hash_table_get(&g->by_key, key);
  if (v != IR_NONE) return v;
  ir_custom *kept = arena_copy(g->memory, custom, sizeof *custom);
  kept->name = arena_string(g->memory, custom->name ? custom->name : "custom");
  kept->operands = arena_copy(g->memory, custom->operands, custom->operand_count * sizeof *custom->operands);
  kept->results = arena_copy(g->memory, custom->results, custom->result_count * sizeof *custom->results);
  v = add_holder(g, (ir_node){.op = IR_CUSTOM, .custom = kept}, custom->operands, custom->operand_count);
  if (v != IR_NONE) hash_table_set(&g->by_key, key, v);
  return v;
}

void ir_custom_call(ir_graph *g, const ir_custom *custom, ir_value *results) {
  ir_value v = check_custom(g, custom) ? add_custom(g, custom) : IR_NONE;
  for (size_t i = 0; i < custom->result_count; i++) results[i] = ir_result(g, v, i);
}

#include "ir/extract.h"

#include "ir/node.h"

ir_extraction ir_extraction_start(const ir_graph *whole, ir_graph *part, arena *scratch) {
  part->is_partial = whole->is_partial;
  return (ir_extraction){whole, part, scratch, {.memory = scratch}, {.memory = scratch}};
}

// Both graphs start with the same layer.
static void enter_layer(ir_extraction *e, uint32_t layer) {
  ir_graph *part = e->part;
  hash128 key = {layer};
  if (layer && hash_table_add(&e->layers, key, part->layers.count))
    ARRAY_PUSH(part->memory, part->layers, e->whole->layers.items[layer]);
  part->current_layer = (uint32_t)hash_table_get(&e->layers, key);
}

static ir_value copy_of(const ir_extraction *e, ir_value v) {
  return (ir_value)hash_table_get(&e->copies, ir_at(e->whole, v)->key);
}

// A constant keeps its key, by which its weights are shared.
static void add_copy(ir_extraction *e, ir_value v) {
  const ir_node *source = ir_at(e->whole, v);
  ir_node node = *source;
  for (int i = 0; i < node.operand_count; i++) node.operands[i] = copy_of(e, source->operands[i]);
  enter_layer(e, source->layer);
  ir_value copy = node.is_constant ? node_share(e->part, &node) : node_add(e->part, &node);
  if (copy) hash_table_set(&e->copies, source->key, copy);
}

static void copy_constant(ir_extraction *e, ir_value v) {
  ARRAY(ir_value) stack = {0};
  ARRAY_PUSH(e->scratch, stack, v);
  while (stack.count && e->part->status == TN_OK) {
    ir_value top = stack.items[stack.count - 1];
    const ir_node *node = ir_at(e->whole, top);
    int ready = 0;
    while (ready < node->operand_count && copy_of(e, node->operands[ready])) ready++;
    if (ready < node->operand_count) {
      ARRAY_PUSH(e->scratch, stack, node->operands[ready]);
    } else {
      add_copy(e, top);
      stack.count--;
    }
  }
}

static void add_input(ir_extraction *e, ir_value v) {
  const ir_node *node = ir_at(e->whole, v);
  const char *name = node->op == IR_INPUT ? e->whole->inputs.items[node->input].name
                                          : e->whole->layers.items[node->layer].name;
  enter_layer(e, node->layer);
  ir_value input = ir_input(e->part, name, node->type, &node->shape);
  if (input) hash_table_set(&e->copies, node->key, input);
  ARRAY_PUSH(e->scratch, e->sources, v);
}

ir_value ir_extract_value(ir_extraction *e, ir_value v) {
  if (!copy_of(e, v)) (ir_at(e->whole, v)->is_constant ? copy_constant : add_input)(e, v);
  return copy_of(e, v);
}

void ir_extract_node(ir_extraction *e, ir_value v) {
  const ir_node *node = ir_at(e->whole, v);
  for (int i = 0; i < node->operand_count; i++) ir_extract_value(e, node->operands[i]);
  add_copy(e, v);
}

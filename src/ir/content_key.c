#include "ir/content_key.h"

#include "ir/node.h"

// Hashes the nodes in the order in which a walk from the root meets them, each with its operands' places in
// that order. So the key does not depend on what else the graph holds.
hash128 ir_content_key(const ir_graph *g, ir_value constant, arena *scratch) {
  hash128 key = {0};
  hash_table places = {.memory = scratch};
  ARRAY(ir_value) met = {0};
  ARRAY_PUSH(scratch, met, constant);
  for (size_t next = 0; next < met.count; next++) {
    const ir_node *node = ir_at(g, met.items[next]);
    ir_node alone = *node;
    alone.operand_count = 0;
    hash128 own = hash_string(node_key(g, &alone), ir_node_name(node));
    if (node->op == IR_CONSTANT)
      own = hash_bytes(own, node->data, (size_t)shape_elements(&node->shape) * tn_type_size(node->type));
    for (int i = 0; i < node->operand_count; i++) {
      hash128 operand = ir_at(g, node->operands[i])->key;
      if (hash_table_add(&places, operand, met.count)) ARRAY_PUSH(scratch, met, node->operands[i]);
      uint64_t place = hash_table_get(&places, operand);
      own = hash_bytes(own, &place, sizeof place);
    }
    key = hash_bytes(key, &own, sizeof own);
  }
  return key;
}

#include "compiler/precision/inner.h"

#include "compiler/precision/range.h"

bool *find_inner_values(compilation *c) {
  const ir_graph *g = c->graph;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  bool *goes_on = ARENA_NEW(&c->scratch, bool, g->nodes.count);
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (!uses[v] || !(node_is_arithmetic(node) || (node_is_view(node) && goes_on[v]))) continue;
    for (int i = 0; i < node->operand_count; i++)
      goes_on[node->operands[i]] |= ir_at(g, node->operands[i])->layer == node->layer;
  }
  return goes_on;
}

static bool only_chooses(const ir_node *node) {
  if (node->op != IR_MAP) return node_only_moves(node);
  return node->scalar == IR_SELECT || node->scalar == IR_MIN || node->scalar == IR_MAX ||
         node->scalar == IR_NEG || node->scalar == IR_ABS;
}

// A cast that the layer spells out rounds as it says.
static bool is_bounded(const ir_node *node) {
  if (node->op == IR_MAP) return node->scalar == IR_CAST || map_is_bounded(node);
  return node->op == IR_NORMALIZE || node->op == IR_ATTENTION ||
         (node->op == IR_SOFTMAX && !node->softmax.logarithm);
}

const bool *find_growing_halves(compilation *c) {
  const ir_graph *g = c->graph;
  bool *grows = find_inner_values(c), has_any = false;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    bool may_grow = node_is_arithmetic(node) && !only_chooses(node) && !is_bounded(node);
    for (int i = 0; i < node->operand_count && only_chooses(node); i++)
      may_grow |= grows[node->operands[i]] && ir_at(g, node->operands[i])->layer == node->layer;
    grows[v] = grows[v] && may_grow && node->type == TN_TYPE_F16 && !node->is_constant;
    has_any |= grows[v];
  }
  return has_any ? grows : NULL;
}

// A total of a value that is also stored would wait for it behind a barrier. While the tensors fit a cache,
// that costs more than computing the value twice, so the total gets a copy of the arithmetic.
#include "compiler/rewrite/rewrite.h"

// Below the first, a total takes one workgroup. Above the second, loads cost more than a barrier.
#define FEWEST_ELEMENTS 16384
#define MOST_ELEMENTS (1 << 20)
#define MOST_NODES 64
#define MOST_TENSORS 6

typedef struct copier {
  rewriter *rewriter;
  ARRAY(uint32_t) depths; // for each value: the most anchors that lead to it in its scope
  ir_value total;
  hash_table copies;
  int nodes, tensors;
  bool saves, is_refused;
} copier;

static uint32_t depth_of(copier *c, ir_value v) {
  const ir_graph *g = c->rewriter->graph;
  while (c->depths.count <= v) {
    const ir_node *node = ir_at(g, (ir_value)c->depths.count);
    uint32_t depth = 0;
    for (int i = 0; i < node->operand_count; i++)
      if (ir_at(g, node->operands[i])->scope == node->scope && c->depths.items[node->operands[i]] > depth)
        depth = c->depths.items[node->operands[i]];
    depth += !node->is_constant && (ir_is_anchor(node->op) || ir_is_block(node->op));
    ARRAY_PUSH(&c->rewriter->c->scratch, c->depths, depth);
  }
  return c->depths.items[v];
}

// What is ready before the last anchor is read as it is, and so is a map that a view would repeat.
static bool is_copied(copier *c, ir_value v, bool is_moved) {
  const ir_graph *g = c->rewriter->graph;
  const ir_node *node = ir_at(g, v);
  bool is_view = node->op >= IR_RESHAPE && node->op < IR_GATHER;
  return (is_view || (node->op == IR_MAP && !is_moved && !ir_can_fault(node))) &&
         node->scope == ir_at(g, c->total)->scope && depth_of(c, v) + 1 == depth_of(c, c->total);
}

// An isolated tensor keeps what is built on it apart from the original. MOST_NODES bounds the recursion.
static ir_value copy(copier *c, ir_value v, bool is_moved) {
  ir_graph *g = c->rewriter->graph;
  const ir_node *node = ir_at(g, v);
  if (c->is_refused || node->is_constant || ir_elements(g, v) < FEWEST_ELEMENTS) return v;
  ir_value result = (ir_value)hash_table_get(&c->copies, node->key);
  if (result != IR_NONE) return result;
  if (is_copied(c, v, is_moved)) {
    c->is_refused = ++c->nodes > MOST_NODES;
    c->saves |= node->op == IR_MAP && rewrite_is_shared(c->rewriter, v);
    ir_value operands[IR_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
      operands[i] = copy(c, node->operands[i], is_moved || (node->op != IR_MAP && node->op != IR_RESHAPE));
    result = ir_rebuild(g, v, operands);
  } else {
    // A second reader would part an anchor from its store expression.
    c->is_refused = ++c->tensors > MOST_TENSORS || ir_is_anchor(node->op) || node->op == IR_GATHER;
    result = ir_isolate(g, v);
  }
  if (result != IR_NONE) hash_table_set(&c->copies, node->key, result);
  return result;
}

static ir_value start_early(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  // An extreme may be compared with the stored elements, so it must be one of those to the last bit.
  if (node->op != IR_REDUCE || node->reduce.combine != IR_COMBINE_SUM || ir_elements(g, v) > 1 ||
      ir_elements(g, node->operands[0]) > MOST_ELEMENTS)
    return IR_NONE;
  copier *c = r->context;
  *c = (copier){r, .depths = c->depths, v, {.memory = &r->c->scratch}};
  ir_value terms = copy(c, node->operands[0], false);
  return c->saves && !c->is_refused ? ir_rebuild(g, v, &terms) : IR_NONE;
}

// With a narrower precision, the total would be of other numbers than those that are stored.
tn_status pass_early_totals(compilation *c) {
  if (!c->on_device || c->options->no_fusion || precision_narrows(c->options->precision)) return TN_OK;
  return rewrite_graph(c, start_early, &(copier){0});
}

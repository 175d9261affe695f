// Each weight is computed from the model's constants by itself, and nothing on the way is kept. Where many
// weights come from one value, as the links of a chain or the slices of a stack do, that would take quadratic
// time. So such a value is computed now, and the graph keeps it.
#include "compiler/passes.h"
#include "ir/constant.h"

#define MOST_REPEATS 32

typedef struct demand {
  ir_value weight;  // the only one that needs it; else IR_NONE
  uint32_t repeats; // at most this many weights would compute it
  bool is_weight;
} demand;

static void add_demand(demand *to, demand more) {
  if (to->repeats && to->weight != IR_NONE && to->weight == more.weight) return;
  to->weight = to->repeats ? IR_NONE : more.weight;
  if (to->repeats <= MOST_REPEATS) to->repeats += more.repeats;
}

static bool is_kept(const ir_node *node, demand d) { return !node->data && d.repeats > MOST_REPEATS; }

tn_status pass_keep_constants(compilation *c) {
  ir_graph *g = c->graph;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  demand *demands = ARENA_NEW(&c->scratch, demand, g->nodes.count);
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (!uses[v] || node->data) continue;
    demand once = {v, 1};
    if (demands[v].is_weight) add_demand(&demands[v], once);
    for (int i = 0; i < node->operand_count; i++) {
      demand *operand = &demands[node->operands[i]];
      if (!node->is_constant)
        operand->is_weight = ir_at(g, node->operands[i])->is_constant;
      else if (demands[v].repeats)
        add_demand(operand, is_kept(node, demands[v]) ? once : demands[v]);
    }
  }
  for (ir_value v = 1; v < g->nodes.count && g->status == TN_OK; v++)
    if (is_kept(ir_at(g, v), demands[v])) ir_constant_data(g, v);
  return g->status;
}

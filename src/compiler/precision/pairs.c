// Says which products on the shader cores may sum a few terms at a time in fp16. That about doubles their
// rounding errors, so it is only for those whose factors and result are rounded anyway, and whose errors
// nothing magnifies.
#include "base/number.h"
#include "compiler/passes.h"
#include "compiler/precision/detail.h"
#include "plan/traits.h"

// A smaller product would gain too little.
#define LEAST_FLOPS (1 << 25)
#define SHORTEST_DEPTH 32
#define WORD_HALVES 8

static bool is_rounded_product(const compilation *c, const plan_step *step) {
  return step->unit == TN_UNIT_GPU && !step->has_few_rows &&
         node_is_product(c->graph, ir_at(c->graph, step->anchor)) &&
         c->factors[step->anchor] == FACTORS_HALF && c->is_half[step->anchor] && c->is_half[step->root];
}

// A convolution's channels are padded to whole words.
static bool gains(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  int64_t channels = ir_dim(g, node->operands[1], node->op == IR_CONV ? 1 : -2);
  uint64_t flops = node_flops(g, v);
  return flops >= LEAST_FLOPS && flops / (uint64_t)ir_elements(g, v) / 2 >= SHORTEST_DEPTH &&
         4 * round_up(channels, WORD_HALVES) <= 5 * channels;
}

tn_status pass_pairs(compilation *c) {
  if (!c->on_device || !c->options->target.gpu_sums_pairs || !precision_narrows(c->options->precision))
    return TN_OK;
  const bool *is_sensitive = find_sensitive_values(c->graph, &c->scratch);
  for (size_t i = 0; i < c->plan->steps.count; i++) {
    plan_step *step = &c->plan->steps.items[i];
    step->may_sum_pairs =
        is_rounded_product(c, step) && !is_sensitive[step->anchor] && gains(c->graph, step->anchor);
  }
  return TN_OK;
}

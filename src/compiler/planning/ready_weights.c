// Lays out the weights of large products as the matrix unit's fragments: see plan/fragments.h.
#include "base/number.h"
#include "compiler/passes.h"
#include "ir/shape.h"
#include "plan/traits.h"

// In a block, a shape with few rows reads plain weights, so a pipeline of many shapes may hold them both
// ways. Up to this size.
#define MOST_DOUBLED_BYTES (UINT64_C(1) << 29)

// A product of few rows reads them so too, if the matrix unit would with more rows.
static bool takes_fragments(const compilation *c, const plan_step *step) {
  const ir_node *node = ir_at(c->graph, step->anchor);
  if (node->op == IR_ATTENTION || c->factors[step->anchor] != FACTORS_HALF) return false;
  if (!step->has_few_rows) return step->unit == TN_UNIT_MATRIX;
  return !c->options->has_one_shape && node->scope == 0 && layer_may_use_matrix(c, node->layer);
}

static const plan_tensor *weights_of(const compilation *c, const plan_step *step) {
  const plan *p = c->plan;
  const ir_node *node = ir_at(p->graph, step->anchor);
  if (!takes_fragments(c, step)) return NULL;
  const plan_tensor *weights = p->tensor_of[node->operands[1]];
  if (!weights || weights->space != PLAN_WEIGHT || weights->type != TN_TYPE_F16 ||
      weights->bytes > PLAN_LONGEST_COUNT)
    return NULL;
  const tn_shape *shape = ir_shape(p->graph, weights->value);
  bool is_one_matrix =
      node->op == IR_CONV ? node->conv.groups == 1 : shape_span(shape, 0, shape->rank - 2) == 1;
  return is_one_matrix ? weights : NULL;
}

// A convolution's channels are padded to whole fragments. Where a halo would not do that anyway, it may cost
// little.
static bool pads_little(const ir_graph *g, const ir_node *node, int side) {
  const tn_shape *shape = ir_shape(g, node->operands[1]);
  if (node->op != IR_CONV || shape_span(shape, 2, shape->rank) == 1 || conv_has_halo(g, node)) return true;
  return 3 * round_up(shape->dims[1], side) <= 4 * round_up(shape->dims[1], 8);
}

static bool gains(const compilation *c, const ir_node *node, uint64_t all_bytes) {
  const compile_options *options = c->options;
  if (!pads_little(c->graph, node, options->target.matrix_fragments.side)) return false;
  return options->has_one_shape || node->op == IR_CONV || node->scope == 0 ||
         (!options->is_decoder && all_bytes <= MOST_DOUBLED_BYTES);
}

static void make_ready(const compilation *c, const ir_node *node) {
  plan_tensor *weights = c->plan->tensor_of[node->operands[1]];
  const tn_shape *shape = ir_shape(c->graph, weights->value);
  plan_fragments fragments = c->options->target.matrix_fragments;
  bool is_conv = node->op == IR_CONV;
  int axis = is_conv ? 1 : shape->rank - 2;
  int64_t pitch = round_up(shape->dims[axis], fragments.side),
          depth = pitch * (is_conv ? shape_span(shape, 2, shape->rank) : 1);
  weights->layout = (plan_layout){axis, pitch, fragments, depth};
  weights->bytes = (uint64_t)(round_up(shape->dims[is_conv ? 0 : shape->rank - 1], fragments.side) * depth) *
                   tn_type_size(weights->type);
}

tn_status pass_ready_weights(compilation *c) {
  const plan *p = c->plan;
  if (!c->on_device || !c->options->target.matrix_fragments.side) return TN_OK;
  uint64_t all_bytes = 0;
  for (size_t i = 0; i < p->tensors.count; i++)
    if (p->tensors.items[i]->space == PLAN_WEIGHT) all_bytes += p->tensors.items[i]->bytes;
  // Every use of a weight must be by such a product, and they must agree on its axes.
  uint32_t *other_uses = ir_count_uses(c->graph, &c->scratch);
  const ir_node **user = ARENA_NEW(&c->scratch, const ir_node *, c->graph->nodes.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_tensor *weights = weights_of(c, &p->steps.items[i]);
    const ir_node *node = ir_at(c->graph, p->steps.items[i].anchor);
    if (!weights || !gains(c, node, all_bytes) ||
        (user[weights->value] && user[weights->value]->op != node->op))
      continue;
    user[weights->value] = node;
    if (--other_uses[weights->value] == 0) make_ready(c, node);
  }
  return TN_OK;
}

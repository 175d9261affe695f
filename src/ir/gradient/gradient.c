// The sweep. Ids are a topological order, so it is one walk up to mark what depends on a source, and one walk
// down that hands each value's gradient to its operands.
#include "base/type.h"
#include "ir/gradient/rules.h"
#include "ir/node.h"

typedef struct swept_value {
  bool is_active;
  ir_value gradient;
  result_seeds seeds; // a block's
} swept_value;

static gradient_rule *const rules[IR_OP_COUNT] = {
    [IR_MAP] = map_gradient,
    [IR_RESHAPE] = reshape_gradient,
    [IR_TRANSPOSE] = transpose_gradient,
    [IR_SLICE] = slice_gradient,
    [IR_BROADCAST] = broadcast_gradient,
    [IR_PAD] = pad_gradient,
    [IR_CONCAT] = concat_gradient,
    [IR_UNFOLD] = unfold_gradient,
    [IR_GATHER] = gather_gradient,
    [IR_MATMUL] = matmul_gradient,
    [IR_CONV] = conv_gradient,
    [IR_STENCIL] = stencil_gradient,
    [IR_REDUCE] = reduce_gradient,
    [IR_SOFTMAX] = softmax_gradient,
    [IR_NORMALIZE] = normalize_gradient,
    [IR_ATTENTION] = attention_gradient,
    [IR_SCAN] = scan_gradient,
    [IR_SCATTER] = scatter_gradient,
};

static swept_value *value_at(const sweep *s, ir_value v) { return &s->values[v - s->first]; }

bool sweep_is_active(const sweep *s, ir_value v) {
  return v >= s->first && v <= s->last && value_at(s, v)->is_active;
}

ir_value gradient_refuse(ir_graph *g, ir_value v, const char *what, const char *advice) {
  const ir_layer *layer = &g->layers.items[ir_at(g, v)->layer];
  return ir_fail(g, TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s): %s has no gradient. %s", layer->name,
                 layer->kind, what, advice);
}

static bool is_block(const ir_node *node) {
  return node->op == IR_IF || node->op == IR_LOOP || node->op == IR_CUSTOM;
}

// Integers are steps, whose gradient is 0, unless they hold a float's bits: those are followed, to be
// refused.
static bool passes_change(const ir_graph *g, const ir_node *node, int operand) {
  if (is_block(node) || node->op == IR_BUNDLE) return true;
  if (node->op == IR_MAP && node->scalar == IR_DETACH) return false;
  if (type_is_float(node->type) || (node->op == IR_MAP && node->scalar == IR_BITCAST)) return true;
  return node->op != IR_RESULT && type_is_integer(node->type) &&
         type_is_integer(ir_type(g, node->operands[operand]));
}

static void mark_active(sweep *s) {
  for (ir_value v = s->first; v <= s->last; v++) {
    const ir_node *node = ir_at(s->g, v);
    for (int i = 0; i < node->operand_count; i++)
      value_at(s, v)->is_active |= sweep_is_active(s, node->operands[i]) && passes_change(s->g, node, i);
  }
}

static bool is_same_along(const ir_graph *g, ir_value x, ir_axes axes) {
  for (int axis = 0; axis < ir_rank(g, x); axis++)
    if (axes >> axis & 1 && ir_dim(g, x, axis) > 1) return false;
  return true;
}

// A sign, and a factor that every term has, are taken out of a sum. What is left is often a sum that is there
// already, as that of a normalisation's bias is for its mean, and then costs no pass over the terms.
static ir_value factored_sum(ir_graph *g, ir_value terms, ir_axes axes) {
  if (is_same_along(g, terms, axes)) return terms;
  bool negates = ir_at(g, terms)->op == IR_MAP && ir_at(g, terms)->scalar == IR_NEG;
  if (negates) terms = operand_of(g, terms, 0);
  const ir_node *node = ir_at(g, terms);
  bool has_factor = node->op == IR_MAP && node->scalar == IR_MUL && tn_type_size(node->type) > 2 &&
                    is_same_along(g, node->operands[1], axes);
  ir_value sum = has_factor ? ir_mul(g, sum_over(g, node->operands[0], axes), node->operands[1])
                            : sum_over(g, terms, axes);
  return negates ? ir_unary(g, IR_NEG, sum) : sum;
}

void sweep_add(sweep *s, ir_value v, ir_value term) {
  ir_graph *g = s->g;
  if (term == IR_NONE || !sweep_is_active(s, v)) return;
  ir_axes spread = 0;
  for (int axis = 0; axis < ir_rank(g, v); axis++)
    if (ir_dim(g, v, axis) == 1) spread |= axis_set(axis);
  term = ir_broadcast(g, ir_cast(g, factored_sum(g, term, spread), ir_type(g, v)), ir_shape(g, v));
  ir_value *gradient = &value_at(s, v)->gradient;
  *gradient = *gradient == IR_NONE ? term : ir_add(g, *gradient, term);
}

static void pass_back_block(sweep *s, ir_value v) {
  const ir_node *node = ir_at(s->g, v);
  if (node->op == IR_CUSTOM)
    gradient_refuse(s->g, v, arena_format(s->g->memory, "the kernel \"%s\"", node->custom->name),
                    "Stop the gradient at its results, or write it with the builder.");
  else
    (node->op == IR_IF ? if_gradient : loop_gradient)(s, v, &value_at(s, v)->seeds);
}

static void pass_back(sweep *s, ir_value v) {
  ir_graph *g = s->g;
  const ir_node *node = ir_at(g, v);
  ir_value dy = value_at(s, v)->gradient;
  for (int i = 0; i < node->operand_count && g->status == TN_OK; i++) {
    ir_value x = node->operands[i];
    if (!sweep_is_active(s, x) || !passes_change(g, node, i)) continue;
    if (node->op == IR_RESULT)
      ARRAY_PUSH(g->memory, value_at(s, x)->seeds, (result_seed){node->result, dy});
    else if (!type_is_float(ir_type(g, x)))
      gradient_refuse(g, v, "a number that is made from a float's bits", "Stop the gradient ahead of it.");
    else if (!rules[node->op])
      gradient_refuse(g, v, ir_node_name(node), "Stop the gradient ahead of it.");
    else
      sweep_add(s, x, rules[node->op](g, v, dy, i));
  }
}

static void begin_gradient_layer(sweep *s, uint32_t forward) {
  ir_graph *g = s->g;
  ir_layer layer = g->layers.items[forward];
  ir_begin_layer(g, arena_format(g->memory, "%s/gradient", layer.name),
                 arena_format(g->memory, "%sGradient", layer.kind));
  g->layers.items[g->current_layer].precision = s->precision;
}

static void walk_down(sweep *s) {
  uint32_t caller_layer = s->g->current_layer, forward = UINT32_MAX;
  for (ir_value v = s->last; v >= s->first && s->g->status == TN_OK; v--) {
    const ir_node *node = ir_at(s->g, v);
    if ((value_at(s, v)->gradient == IR_NONE && value_at(s, v)->seeds.count == 0) || !node->operand_count)
      continue;
    if (node->layer != forward) begin_gradient_layer(s, node->layer);
    forward = node->layer;
    (is_block(node) ? pass_back_block : pass_back)(s, v);
  }
  s->g->current_layer = caller_layer;
}

static bool check_request(ir_graph *g, const ir_gradient_request *r) {
  if (!node_check_operands(g, r->outputs, r->output_count) ||
      !node_check_operands(g, r->seeds, r->output_count) ||
      !node_check_operands(g, r->sources, r->source_count))
    return false;
  for (size_t i = 0; i < r->source_count; i++)
    node_check_type(g, "a gradient", ir_type(g, r->sources[i]), IR_FLOATS);
  for (size_t i = 0; i < r->output_count; i++) {
    node_check_type(g, "a gradient", ir_type(g, r->outputs[i]), IR_FLOATS);
    node_check_same_type(g, "a gradient", r->outputs[i], r->seeds[i]);
    if (!shape_equal(ir_shape(g, r->outputs[i]), ir_shape(g, r->seeds[i])))
      node_mismatch(g, "a gradient", r->outputs[i], r->seeds[i], "a seed must have its output's shape");
  }
  return g->status == TN_OK;
}

void ir_gradients(ir_graph *g, const ir_gradient_request *request, ir_value *gradients) {
  for (size_t i = 0; i < request->source_count; i++) gradients[i] = IR_NONE;
  if (!check_request(g, request) || request->source_count == 0) return;
  sweep s = {.g = g, .precision = request->precision, .first = request->sources[0]};
  for (size_t i = 0; i < request->source_count; i++) {
    if (request->sources[i] < s.first) s.first = request->sources[i];
    if (request->sources[i] > s.last) s.last = request->sources[i];
  }
  for (size_t i = 0; i < request->output_count; i++)
    if (request->outputs[i] > s.last) s.last = request->outputs[i];
  s.values = ARENA_NEW(g->memory, swept_value, s.last - s.first + 1);

  for (size_t i = 0; i < request->source_count; i++) value_at(&s, request->sources[i])->is_active = true;
  mark_active(&s);
  for (size_t i = 0; i < request->output_count; i++) sweep_add(&s, request->outputs[i], request->seeds[i]);
  walk_down(&s);
  for (size_t i = 0; i < request->source_count && g->status == TN_OK; i++)
    gradients[i] = value_at(&s, request->sources[i])->gradient;
}

ir_value ir_gradient_or_zeros(ir_graph *g, ir_value gradient, ir_value source) {
  return gradient != IR_NONE ? gradient : ir_full(g, ir_type(g, source), ir_shape(g, source), 0);
}

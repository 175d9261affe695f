// Finds where each step rounds to fp16: see plan/watch.h.
#include "base/number.h"
#include "base/type.h"
#include "compiler/precision/bounds.h"
#include "compiler/precision/inner.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/training.h"
#include "plan/traits.h"

// Fewer sums than this may all be near 0 by chance.
#define FEWEST_SUMS 8

typedef struct watcher {
  compilation *c;
  plan *plan;
  magnitudes constants;
  bool *is_rounded;
  bool *only_moves_halves; // for each value, as a step would compute it
  bool watches_arithmetic;
} watcher;

static bool is_stored_half(const plan *p, ir_value v) {
  return p->tensor_of[v] && p->tensor_of[v]->type == TN_TYPE_F16;
}

// A cast to fp16 is the model's own rounding.
static bool only_moves_halves(watcher *w, ir_value v) {
  ir_graph *g = w->c->graph;
  const ir_node *node = ir_at(g, v);
  if (node->is_constant) return plan_is_literal(w->plan, v) && magnitude_fits_half(&w->constants, v);
  if (match_map(g, v, IR_CAST) && node->type == TN_TYPE_F16) return true;
  bool is_skipped = node->op == IR_NORMALIZE && node->normalize.is_folded && !w->plan->tensor_of[v];
  if (!is_skipped && !node_only_moves(node) && !match_float_cast(g, v) && !match_map(g, v, IR_COPY))
    return false;
  for (int i = 0; i < node->operand_count; i++) {
    ir_value x = node->operands[i];
    bool is_half = w->plan->tensor_of[x] ? is_stored_half(w->plan, x) : w->only_moves_halves[x];
    if (type_is_float(ir_type(g, x)) && !is_half) return false;
  }
  return true;
}

static bool rounds_root(const watcher *w, ir_value v) {
  const plan_tensor *home = plan_home(w->plan->tensor_of[v]);
  return home->space == PLAN_HEAP && home->type == TN_TYPE_F16 && !home->is_exact && !w->only_moves_halves[v];
}

static bool rounds_factor(const watcher *w, const plan_step *step, int index) {
  const ir_node *anchor = ir_at(w->c->graph, step->anchor);
  bool takes_halves = step->unit == TN_UNIT_MATRIX ? step->factors == PLAN_WHOLE : step->may_sum_pairs;
  if (!takes_halves || !type_is_float(anchor->type) || index >= node_factor_count(anchor)) return false;
  ir_value v = anchor->operands[index];
  return !value_is_weights(w->c->graph, v) &&
         !(w->plan->tensor_of[v] ? is_stored_half(w->plan, v) : w->only_moves_halves[v]);
}

static bool watches_sums(watcher *w, const plan_step *step) {
  const ir_graph *g = w->c->graph;
  if (step->anchor == IR_NONE || ir_elements(g, step->anchor) < FEWEST_SUMS) return false;
  return w->c->factors[step->anchor] == FACTORS_HALF &&
         weights_measure(&w->constants, ir_at(g, step->anchor)).spread == WEIGHTS_LEVELLED;
}

// An earlier stage may have rounded what it kept, unless all the layers up to there are in fp32.
static size_t count_exact_layers(const ir_graph *g) {
  size_t count = 0;
  while (count < g->layers.count && g->layers.items[count].needs & TN_NEEDS_FP32) count++;
  return count;
}

static void follow_rounding(watcher *w) {
  const ir_graph *g = w->c->graph;
  const uint32_t *uses = ir_count_uses(g, &w->c->scratch);
  bool rounds_any = false;
  size_t exact_layers = count_exact_layers(g);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    if (uses[v]) w->only_moves_halves[v] = only_moves_halves(w, v);
    bool is_narrowed = is_stored_half(w->plan, v) && w->c->is_half[v] && ir_type(g, v) == TN_TYPE_F32;
    factor_need need = w->c->factors[v];
    w->is_rounded[v] =
        is_narrowed || need == FACTORS_RANGE || (need == FACTORS_HALF && ir_type(g, v) == TN_TYPE_F32);
    w->is_rounded[v] |= ir_was_kept(g, v) && ir_at(g, v)->layer >= exact_layers;
    rounds_any |= w->is_rounded[v];
  }
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    w->is_rounded[v] |= node->op == IR_PARAMETER && rounds_any; // by an earlier trip
    for (int i = 0; i < node->operand_count; i++) w->is_rounded[v] |= w->is_rounded[node->operands[i]];
  }
}

// The last of the step's nodes that passes the test, or IR_NONE.
static ir_value find_node(const plan *p, plan_values values,
                          bool (*test)(const plan *p, const ir_node *node)) {
  for (size_t i = values.count; i-- > 0;)
    if (!ir_at(p->graph, values.items[i])->is_constant && test(p, ir_at(p->graph, values.items[i])))
      return values.items[i];
  return IR_NONE;
}

static bool checks_indices(const plan *p, const ir_node *node) {
  (void)p;
  return ir_can_fault(node);
}

// Does nothing for IR_NONE.
static void add_watch(plan *p, plan_step *step, watch_subject subject, ir_value blamed) {
  if (blamed == IR_NONE) return;
  step->watched |= 1U << subject;
  ARRAY_PUSH(p->graph->memory, p->watches,
             (plan_watch){subject, (uint32_t)(step - p->steps.items), ir_at(p->graph, blamed)->layer});
}

static void watch_step(watcher *w, plan_step *step) {
  plan *p = w->plan;
  plan_values values = plan_step_values(p, step, &w->c->scratch);
  step->first_watch = (uint32_t)p->watches.count;
  for (int i = 0; i < WATCH_ROOT; i++)
    if (rounds_factor(w, step, i)) add_watch(p, step, (watch_subject)i, step->anchor);
  if (rounds_root(w, step->root) && root_may_underflow(p, step, &w->constants))
    add_watch(p, step, WATCH_ROOT, step->root);
  else if (rounds_root(w, step->root) && root_may_overflow(p, step, &w->constants))
    add_watch(p, step, WATCH_CEILING, step->root);
  if (watches_sums(w, step)) add_watch(p, step, WATCH_SUMS, step->anchor);
  add_watch(p, step, WATCH_ARITHMETIC, find_node(p, values, plan_may_fail_by_rounding));
  plan_space space = plan_home(p->tensor_of[step->root])->space;
  tn_type type = ir_type(p->graph, step->root);
  if (w->watches_arithmetic && (space == PLAN_OUTPUT || space == PLAN_VARIABLE) && type_is_float(type) &&
      type != TN_TYPE_F64 && w->is_rounded[step->root])
    add_watch(p, step, WATCH_OUTPUT, step->root);
  if (step->watched) add_watch(p, step, WATCH_INDICES, find_node(p, values, checks_indices));
}

// In the model's own types, only the factors that a layer computes for itself are rounded unasked.
static void watch_inner_factors(watcher *w, plan_step *step, const bool *grows) {
  plan *p = w->plan;
  step->first_watch = (uint32_t)p->watches.count;
  for (int i = 0; i < WATCH_ROOT; i++)
    if (rounds_factor(w, step, i) && grows[ir_at(p->graph, step->anchor)->operands[i]])
      add_watch(p, step, (watch_subject)i, step->anchor);
  if (grows[step->root] && rounds_root(w, step->root) && root_may_overflow(p, step, &w->constants))
    add_watch(p, step, WATCH_CEILING, step->root);
  if (step->watched)
    add_watch(p, step, WATCH_INDICES,
              find_node(p, plan_step_values(p, step, &w->c->scratch), checks_indices));
}

// A step of training overflows now and then by design, and its loss scale answers that.
static bool has_loss_scale(const ir_graph *g) {
  return ir_assigns_variables(g) && graph_has_layer(g, IR_LAYER_SCALED);
}

static void watch_all(watcher *w) {
  const ir_graph *g = w->c->graph;
  plan *p = w->plan;
  p->is_rounded = w->is_rounded;
  for (size_t i = 0; i < g->outputs.count; i++)
    p->hides_nan |=
        w->is_rounded[g->outputs.items[i].value] && !type_is_float(ir_type(g, g->outputs.items[i].value));
  const uint32_t *uses = ir_count_uses(g, &w->c->scratch);
  for (ir_value v = 1; v < g->nodes.count; v++)
    w->watches_arithmetic |= uses[v] && plan_may_fail_by_rounding(p, ir_at(g, v));
  for (size_t i = 0; i < p->steps.count; i++)
    if (p->steps.items[i].kind == PLAN_COMPUTE) watch_step(w, &p->steps.items[i]);
}

tn_status pass_watch(compilation *c) {
  const ir_graph *g = c->graph;
  plan *p = c->plan;
  if (!c->on_device || c->options->precision == TN_PRECISION_FP32 || has_loss_scale(g)) return TN_OK;
  bool narrows = precision_narrows(c->options->precision);
  const bool *grows = narrows ? NULL : find_growing_halves(c);
  if (!narrows && !grows) return TN_OK;
  watcher w = {c, p, magnitudes_start(c), ARENA_NEW(g->memory, bool, g->nodes.count),
               ARENA_NEW(&c->scratch, bool, g->nodes.count)};
  follow_rounding(&w);
  if (narrows) watch_all(&w);
  for (size_t i = 0; grows && i < p->steps.count; i++)
    if (p->steps.items[i].kind == PLAN_COMPUTE) watch_inner_factors(&w, &p->steps.items[i], grows);
  if (!p->watches.count) return TN_OK;
  p->marks_offset = plan_extend_heap(p, p->watches.count * WATCH_MARKS_BYTES);
  return TN_OK;
}

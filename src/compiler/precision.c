// Chooses the values that are stored as fp16. Going back from the outputs, it notes what each value's readers
// need of it. Going forward, it estimates what fp16 can hold.
#include "base/type.h"
#include "compiler/detail.h"
#include "compiler/range.h"
#include "compiler/training.h"
#include "ir/constant.h"

// From this size on, halving a table that is gathered from is worth its rounding.
#define LARGE_TABLE_ELEMENTS 16384
// A product this short gains little from the matrix unit. It often makes coordinates or phases.
#define SHORT_PRODUCT 16
// A smaller gradient, such as one for each channel, costs little to keep wide.
#define LARGE_GRADIENT 65536
// A slice of one element in this many is a sample.
#define SAMPLE_SHARE 256

enum {
  NEED_FACTOR = 1,      // a product multiplies it
  NEED_NEAR_FACTOR = 2, // a product multiplies a view of it
  NEED_TABLE = 4,       // a gather reads it
  NEED_DETAIL = 8,      // a small error in it can make a large one later
  NEED_WIDE = 16,       // it stays wide whatever that costs
};

typedef struct chooser {
  compilation *c;
  ir_graph *graph;
  const uint32_t *uses;
  uint8_t *needs;
  bool *is_statistic; // made of reductions and constants alone
  bool trains;        // in mixed precision
  range_estimator ranges;
} chooser;

static bool only_moves(const ir_node *node) {
  if (node->op == IR_STENCIL) return node->stencil.combine == IR_COMBINE_MAX;
  return node->op >= IR_RESHAPE && node->op <= IR_GATHER;
}

// The matrix unit outweighs detail, but a view can be rounded for it while the value behind stays wide.
static uint8_t settle(uint8_t needs) {
  if (needs & NEED_FACTOR) return needs & ~NEED_DETAIL;
  return needs & NEED_DETAIL ? needs & ~NEED_NEAR_FACTOR : needs;
}

// A batch's statistics average it out, and are taken about a sample that may be any number. A pool's gradient
// finds the extreme as it is stored.
static bool ignores_rounding(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_SLICE) return ir_elements(g, v) * SAMPLE_SHARE <= ir_elements(g, node->operands[0]);
  return node->op == IR_REDUCE && (node->reduce.combine == IR_COMBINE_SUM || value_is_scaled(g, v));
}

static uint8_t needs_of_operand(const chooser *p, ir_value v, int operand) {
  const ir_node *node = ir_at(p->graph, v);
  uint8_t own = p->needs[v];
  if (p->c->layer_keeps_fp32[node->layer] || (node->op == IR_MAP && node->scalar == IR_BITCAST))
    return NEED_WIDE;
  // The parts of a product's sum.
  if (node->op == IR_REDUCE && ir_at(p->graph, node->operands[0])->op == IR_MATMUL &&
      p->uses[node->operands[0]] == 1)
    return NEED_WIDE;
  if (node->op == IR_BUNDLE) return NEED_DETAIL;
  if (p->trains && ignores_rounding(p->graph, v)) return 0;
  if (operand < range_factor_count(node)) {
    bool is_short = node->op == IR_MATMUL && ir_dim(p->graph, node->operands[0], -1) <= SHORT_PRODUCT;
    return is_short && node->type == TN_TYPE_F32 && (own & NEED_DETAIL) ? NEED_WIDE : NEED_FACTOR;
  }
  if (node->op == IR_ATTENTION || node->op == IR_SOFTMAX || node->op == IR_NORMALIZE) return 0;
  uint8_t needs = magnifies_errors(p->graph, node, operand) ? NEED_DETAIL : own & NEED_DETAIL;
  if (node->op == IR_GATHER) needs |= NEED_TABLE;
  if (only_moves(node)) needs |= own & NEED_WIDE;
  if (only_moves(node) && (own & (NEED_FACTOR | NEED_NEAR_FACTOR))) needs |= NEED_NEAR_FACTOR;
  return needs;
}

static void note_needs(chooser *p) {
  for (size_t i = 0; i < p->graph->variables.count; i++)
    if (ir_is_assigned(p->graph->variables.items[i]))
      p->needs[p->graph->variables.items[i].value] |= NEED_DETAIL;
  for (ir_value v = (ir_value)p->graph->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(p->graph, v);
    if (!p->uses[v]) continue;
    p->needs[v] = settle(p->needs[v]);
    if (node->is_constant) continue;
    if (p->c->layer_keeps_fp32[node->layer]) p->needs[v] |= NEED_WIDE;
    for (int i = 0; i < node->operand_count; i++)
      if (type_is_float(ir_type(p->graph, node->operands[i])))
        p->needs[node->operands[i]] |= needs_of_operand(p, v, i);
  }
}

static bool narrows_fp32(const chooser *p) { return precision_narrows(p->c->options->precision); }

static bool is_cast(const ir_node *node) { return node->op == IR_MAP && node->scalar == IR_CAST; }

static bool constant_is_half(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  uint8_t needs = p->needs[v];
  if (needs & NEED_WIDE) return false;
  if (node->type == TN_TYPE_F16) return true;
  bool is_table =
      (needs & NEED_TABLE) && !(needs & NEED_DETAIL) && ir_elements(p->graph, v) >= LARGE_TABLE_ELEMENTS;
  return node->type == TN_TYPE_F32 && narrows_fp32(p) && ((needs & NEED_FACTOR) || is_table) &&
         range_of_weight(&p->ranges, v) == RANGE_ORDINARY;
}

static bool value_is_half(const chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  uint8_t needs = p->needs[v];
  range r = p->ranges.of[v];
  // A variable is stored in its own type, so only a product's loads would round it.
  if ((needs & NEED_WIDE) && node->op != IR_VARIABLE) return false;
  if (node->type == TN_TYPE_F16)
    return !range_is_outside_half(r) || is_cast(node) || node->op == IR_INPUT || (needs & NEED_FACTOR);
  if (node->type != TN_TYPE_F32) return false;
  // Widening adds nothing that fp16 lacks.
  ir_value source = node->operands[0];
  if (is_cast(node) && ir_type(p->graph, source) == TN_TYPE_F16 && p->c->is_half[source]) return true;
  if (!narrows_fp32(p) || range_is_outside_half(r) || r.kind == RANGE_EXACT) return false;
  if (needs & (NEED_FACTOR | NEED_NEAR_FACTOR)) return true;
  return r.kind != RANGE_DOUBTFUL && !(needs & NEED_DETAIL) && !p->is_statistic[v];
}

// A mean or a scale is small to store, and its error would reach every element that it is applied to.
static bool is_statistic(const chooser *p, const ir_node *node) {
  if (ir_needs_memory(node->op) || ir_is_anchor(node->op)) return node->op == IR_REDUCE;
  for (int i = 0; i < node->operand_count; i++)
    if (!p->is_statistic[node->operands[i]] && !ir_at(p->graph, node->operands[i])->is_constant) return false;
  return true;
}

static void choose(chooser *p, ir_value v) {
  if (ir_at(p->graph, v)->is_constant) {
    p->c->is_half[v] = constant_is_half(p, v);
    return;
  }
  p->is_statistic[v] = is_statistic(p, ir_at(p->graph, v));
  range *r = &p->ranges.of[v];
  *r = range_estimate(&p->ranges, v);
  if (value_is_scaled(p->graph, v) && type_is_float(ir_type(p->graph, v)) && r->kind != RANGE_HUGE)
    *r = (range){ir_elements(p->graph, v) >= LARGE_GRADIENT ? RANGE_ORDINARY : RANGE_DOUBTFUL, 1};
  p->c->is_half[v] = value_is_half(p, v);
  if (p->c->is_half[v] && r->kind == RANGE_DOUBTFUL) r->kind = RANGE_ORDINARY;
}

// A product with one wide factor is off the matrix unit, so rounding its weights would buy little.
static void widen_lone_weights(const chooser *p, const ir_node *node) {
  bool is_all_half = true;
  for (int i = 0; i < range_factor_count(node); i++) is_all_half &= p->c->is_half[node->operands[i]];
  for (int i = 0; i < range_factor_count(node) && !is_all_half; i++) {
    const ir_node *factor = ir_at(p->graph, node->operands[i]);
    if (factor->is_constant && factor->type == TN_TYPE_F32) p->c->is_half[node->operands[i]] = false;
  }
}

static bool may_have_halves(const chooser *p) {
  if (!p->c->on_device || p->c->options->precision == TN_PRECISION_FP32) return false;
  for (ir_value v = 1; v < p->graph->nodes.count; v++)
    if (p->uses[v] && ir_type(p->graph, v) == TN_TYPE_F16) return true;
  return narrows_fp32(p);
}

tn_status pass_precision(compilation *c) {
  ir_graph *g = c->graph;
  size_t count = g->nodes.count;
  c->is_half = ARENA_NEW(g->memory, bool, count);
  chooser p = {.c = c, .graph = g, .uses = ir_count_uses(g, &c->scratch)};
  if (!may_have_halves(&p)) return TN_OK;
  p.trains = graph_has_layer(g, IR_LAYER_SCALED);
  p.needs = ARENA_NEW(&c->scratch, uint8_t, count);
  p.is_statistic = ARENA_NEW(&c->scratch, bool, count);
  p.ranges = (range_estimator){g, magnitudes_start(c), ARENA_NEW(&c->scratch, range, count)};
  note_needs(&p);
  for (ir_value v = 1; v < count; v++)
    if (p.uses[v]) choose(&p, v);
  for (ir_value v = 1; v < count; v++)
    if (p.uses[v] && !ir_at(g, v)->is_constant) widen_lone_weights(&p, ir_at(g, v));
  // An output has its binding's type.
  for (size_t i = 0; i < g->outputs.count; i++)
    c->is_half[g->outputs.items[i].value] = ir_type(g, g->outputs.items[i].value) == TN_TYPE_F16;
  return g->status;
}

// Chooses the values that are stored as fp16, and what each product needs of its factors. Going back from the
// outputs, it notes what each value's readers need of it. All that has no need of more is then fp16.
#include "base/number.h"
#include "base/type.h"
#include "compiler/precision/detail.h"
#include "compiler/precision/inner.h"
#include "compiler/precision/range.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/training.h"
#include "ir/analysis/packed.h"
#include "plan/traits.h"

#include <math.h>

// From this size on, halving a table that is gathered from is worth its rounding.
#define LARGE_TABLE_ELEMENTS 16384
// A product this short gains little from the matrix unit. It often makes coordinates or phases.
#define SHORT_PRODUCT 16
// A smaller gradient, such as one for each channel, costs little to keep wide.
#define LARGE_GRADIENT 65536
// A slice of one element in this many is a sample.
#define SAMPLE_SHARE 256
#define MOST_VIEWS 16

enum {
  NEED_FACTOR = 1,      // a product multiplies it in fp16
  NEED_NEAR_FACTOR = 2, // or a view of it
  NEED_TABLE = 4,       // a gather reads it
  NEED_DETAIL = 8,      // a small error in it can make a large one later
  NEED_WIDE = 16,       // it stays wide whatever that costs
  NEED_RANGE = 32,      // and so does all that it is made of, back to a product or a normalisation
  NEED_SCORE = 64,      // it goes into a softmax, so it may hold a mask
  NEED_FOOT = 128,      // what it would lose at the foot of fp16's range shows later
};

enum {
  TRAIT_STRETCHED = 1, // made of nothing but constants and what `stretches`
  TRAIT_MASKED =
      2, // it may hold a mask: it is given, a sum or a choice, or made of one with no anchor between
};

typedef struct chooser {
  compilation *c;
  ir_graph *graph;
  const uint32_t *uses;
  magnitudes constants;
  const range *ranges;
  const bool *grows; // see find_growing_halves; NULL where a watch would see an overflow
  uint8_t *needs, *traits;
  bool trains; // in mixed precision
} chooser;

static bool narrows_fp32(const chooser *p) { return precision_narrows(p->c->options->precision); }

static uint32_t learnt(const chooser *p, const ir_node *node) {
  return p->graph->layers.items[node->layer].needs;
}

static bool keeps_digits(const chooser *p, const ir_node *node) {
  return p->c->layer_keeps_fp32[node->layer] || learnt(p, node) & (TN_NEEDS_DIGITS | TN_NEEDS_FP32);
}

// Widening adds nothing that fp16 lacks.
static bool holds_halves(ir_graph *g, ir_value v) {
  double fill;
  for (int depth = 0; depth < MOST_VIEWS && ir_type(g, v) != TN_TYPE_F16; depth++) {
    const ir_node *node = ir_at(g, v);
    bool is_view = (node->op >= IR_RESHAPE && node->op <= IR_BROADCAST) ||
                   (node->op == IR_PAD && ir_uniform_number(g, node->operands[1], &fill) && fill == 0);
    if (!is_view && !match_float_cast(g, v)) return false;
    v = node->operands[0];
  }
  return ir_type(g, v) == TN_TYPE_F16;
}

// Packed weights are as even as their scales, which are measured as the weights of a product would be.
static bool packed_weights_fit(chooser *p, const packed_weights *w, ir_value unpacked) {
  ir_node product = {.op = IR_MATMUL, .type = TN_TYPE_F32, .operands = {w->scales, unpacked}};
  double largest_code = (1 << w->bits) + (w->zeros ? magnitude_of(&p->constants, w->zeros) : fabs(w->zero));
  return magnitude_of(&p->constants, w->scales) * largest_code <= HALF_MAX &&
         ir_type(p->graph, w->scales) == TN_TYPE_F32 &&
         weights_measure(&p->constants, &product).spread == WEIGHTS_EVEN;
}

static bool constant_factors_fit(chooser *p, const ir_node *node) {
  int weights = weights_operand(p->graph, node);
  for (int i = 0; i < node_factor_count(node); i++) {
    ir_value v = node->operands[i];
    if (!ir_at(p->graph, v)->is_constant || holds_halves(p->graph, v)) continue;
    if (i == weights ? weights_measure(&p->constants, node).spread == WEIGHTS_UNEVEN
                     : !magnitude_fits_half(&p->constants, v))
      return false;
  }
  return true;
}

static factor_need need_of_factors(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  bool may_round = narrows_fp32(p) && node->type == TN_TYPE_F32, are_halves = true;
  for (int i = 0; i < node_factor_count(node); i++) are_halves &= holds_halves(p->graph, node->operands[i]);
  bool is_short = node->op == IR_MATMUL && ir_dim(p->graph, node->operands[0], -1) <= SHORT_PRODUCT;
  if (!(may_round || are_halves) || node->type == TN_TYPE_F64 || p->c->layer_keeps_fp32[node->layer] ||
      learnt(p, node) & TN_NEEDS_FP32 || (is_short && node->type == TN_TYPE_F32 && p->needs[v] & NEED_DETAIL))
    return FACTORS_EXACT;
  packed_weights packed;
  if (packed_weights_are_kept(p->graph, node->operands[1], &packed) &&
      !holds_halves(p->graph, node->operands[1]) && !packed_weights_fit(p, &packed, node->operands[1]))
    return FACTORS_EXACT;
  if (learnt(p, node) & TN_NEEDS_DIGITS) return FACTORS_DIGITS;
  bool fit = !factors_need_range(p->graph, p->ranges, node) && constant_factors_fit(p, node);
  return fit ? FACTORS_HALF : FACTORS_RANGE;
}

// The matrix unit outweighs detail, but a view can be rounded for it while the value behind stays wide.
static uint8_t settle(uint8_t needs) {
  if (needs & NEED_RANGE) return needs | NEED_WIDE;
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

static bool has_large_constant(chooser *p, ir_value v, ir_scalar scalar) {
  ir_value x, constant;
  return match_constant(p->graph, v, scalar, &x, &constant) &&
         magnitude_of(&p->constants, constant) >= LARGE_FACTOR;
}

// It would lift what its operand loses at the foot of fp16's range into sight.
static bool amplifies(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  ir_value x;
  double divisor;
  if (node->op == IR_CONV && conv_is_direct(p->graph, node) &&
      ir_at(p->graph, node->operands[1])->is_constant)
    return magnitude_of(&p->constants, node->operands[1]) >= LARGE_FACTOR;
  if (node->op == IR_NORMALIZE) return node->normalize.epsilon == 0;
  return has_large_constant(p, v, IR_MUL) || (match_number(p->graph, v, IR_DIV, &x, &divisor) &&
                                              divisor * divisor * LARGE_FACTOR * LARGE_FACTOR <= 1);
}

static uint8_t needs_of_factor(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  if (learnt(p, node) & (TN_NEEDS_SMALL | TN_NEEDS_FP32) || amplifies(p, v)) return NEED_RANGE;
  if (p->c->factors[v] == FACTORS_HALF) return NEED_FACTOR;
  // With no matrix unit to suit, uneven weights are simply left as they are.
  return p->c->factors[v] == FACTORS_RANGE && !node_is_product(p->graph, node) && !learnt(p, node)
             ? 0
             : NEED_WIDE;
}

static uint8_t needs_of_operand(chooser *p, ir_value v, int operand) {
  const ir_node *node = ir_at(p->graph, v);
  uint8_t own = p->needs[v];
  if (operand < node_factor_count(node)) return needs_of_factor(p, v);
  if (keeps_digits(p, node) || (node->op == IR_MAP && node->scalar == IR_BITCAST)) return NEED_WIDE;
  // The parts of a product's sum.
  if (node->op == IR_REDUCE && ir_at(p->graph, node->operands[0])->op == IR_MATMUL &&
      p->uses[node->operands[0]] == 1)
    return NEED_WIDE;
  if (node->op == IR_BUNDLE) return NEED_DETAIL;
  if (p->trains && ignores_rounding(p->graph, v)) return 0;
  if (node->op == IR_ATTENTION || node->op == IR_SOFTMAX) return NEED_SCORE;
  if (node->op == IR_NORMALIZE || node->op == IR_MOMENTS) return amplifies(p, v) ? NEED_FOOT : 0;
  uint8_t needs = own & (NEED_DETAIL | NEED_RANGE | NEED_SCORE | NEED_FOOT);
  if (magnifies_errors(p->graph, node, operand)) needs |= NEED_DETAIL;
  if (amplifies(p, v)) needs |= NEED_FOOT;
  if (node->op == IR_GATHER) needs |= NEED_TABLE;
  if (node_only_moves(node)) needs |= own & NEED_WIDE;
  if (node_only_moves(node) && (own & (NEED_FACTOR | NEED_NEAR_FACTOR))) needs |= NEED_NEAR_FACTOR;
  return needs;
}

static void note_needs(chooser *p) {
  // Nothing is known of what a later stage does with them.
  for (size_t i = 0; i < p->graph->outputs.count && p->graph->is_partial; i++)
    p->needs[p->graph->outputs.items[i].value] |= NEED_DETAIL;
  for (size_t i = 0; i < p->graph->variables.count; i++)
    if (ir_is_assigned(p->graph->variables.items[i]))
      p->needs[p->graph->variables.items[i].value] |= NEED_DETAIL;
  for (ir_value v = (ir_value)p->graph->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(p->graph, v);
    if (!p->uses[v]) continue;
    p->needs[v] = settle(p->needs[v]);
    if (node->is_constant) continue;
    if (keeps_digits(p, node) || p->ranges[v] != RANGE_FITS) p->needs[v] |= NEED_WIDE;
    if (node_factor_count(node) && type_is_float(node->type)) p->c->factors[v] = need_of_factors(p, v);
    for (int i = 0; i < node->operand_count; i++)
      if (type_is_float(ir_type(p->graph, node->operands[i])))
        p->needs[node->operands[i]] |= needs_of_operand(p, v, i);
  }
}

// Its results need more range or more digits than its operands. A mean or a scale is also small to store, and
// its error would reach every element that it is applied to.
static bool stretches(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v), *first = ir_at(p->graph, node->operands[0]);
  if (node->op == IR_REDUCE || node->op == IR_MOMENTS || node->op == IR_SCAN) return true;
  if (node->op != IR_MAP || value_is_scaled(p->graph, v)) return false;
  switch (node->scalar) {
  case IR_CAST: return type_is_integer(first->type) && tn_type_size(first->type) > 1;
  case IR_BITCAST:
  case IR_FLOOR:
  case IR_EXP:
  case IR_EXPM1:
  case IR_SINH:
  case IR_COSH:
  case IR_TAN:
  case IR_POW: return true;
  case IR_DIV: return first->is_constant;
  case IR_MUL: return node->operands[0] == node->operands[1] || has_large_constant(p, v, IR_MUL);
  case IR_ADD: return has_large_constant(p, v, IR_ADD);
  case IR_SUB: return has_large_constant(p, v, IR_SUB) || match_map(p->graph, node->operands[1], IR_FLOOR);
  default: return false;
  }
}

static uint8_t traits_of(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  if (ir_needs_memory(node->op)) return TRAIT_MASKED;
  uint8_t any = 0, all = TRAIT_STRETCHED;
  for (int i = 0; i < node->operand_count; i++) {
    any |= p->traits[node->operands[i]];
    if (!ir_at(p->graph, node->operands[i])->is_constant) all &= p->traits[node->operands[i]];
  }
  uint8_t own = type_is_float(node->type) && stretches(p, v) ? TRAIT_STRETCHED : 0;
  if (node->op == IR_MAP && (node->scalar == IR_ADD || node->scalar == IR_SUB || node->scalar == IR_SELECT))
    any |= TRAIT_MASKED;
  return ir_is_anchor(node->op) ? own : own | (map_is_bounded(node) ? 0 : all | (any & TRAIT_MASKED));
}

static bool constant_is_half(chooser *p, ir_value v) {
  uint8_t needs = p->needs[v];
  tn_type type = ir_type(p->graph, v);
  if (needs & NEED_WIDE) return false;
  if (type != TN_TYPE_F32) return type == TN_TYPE_F16;
  if (needs & NEED_FACTOR) return true;
  return narrows_fp32(p) && (needs & NEED_TABLE) && !(needs & (NEED_DETAIL | NEED_SCORE | NEED_FOOT)) &&
         ir_elements(p->graph, v) >= LARGE_TABLE_ELEMENTS && magnitude_fits_half(&p->constants, v);
}

static bool value_is_half(chooser *p, ir_value v) {
  const ir_node *node = ir_at(p->graph, v);
  uint8_t needs = p->needs[v], traits = p->traits[v];
  if (needs & NEED_WIDE) return false;
  if (p->grows && p->grows[v] && !(needs & (NEED_FACTOR | NEED_NEAR_FACTOR))) return false;
  if (node->type == TN_TYPE_F16)
    return !(traits & TRAIT_STRETCHED) || match_map(p->graph, v, IR_CAST) || (needs & NEED_FACTOR);
  if (node->type != TN_TYPE_F32) return false;
  ir_value source = node->operands[0];
  if (match_map(p->graph, v, IR_CAST) && ir_type(p->graph, source) == TN_TYPE_F16 && p->c->is_half[source])
    return true;
  if (!narrows_fp32(p)) return false;
  if (needs & (NEED_FACTOR | NEED_NEAR_FACTOR)) return true;
  if (value_is_scaled(p->graph, v) && ir_elements(p->graph, v) < LARGE_GRADIENT) return false;
  if ((needs & NEED_SCORE) && (traits & TRAIT_MASKED)) return false;
  if (weights_measure(&p->constants, node).spread == WEIGHTS_LEVELLED) return false;
  return !(needs & (NEED_DETAIL | NEED_FOOT)) && !(traits & TRAIT_STRETCHED);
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
  c->factors = ARENA_NEW(g->memory, factor_need, count);
  chooser p = {.c = c, .graph = g, .uses = ir_count_uses(g, &c->scratch)};
  if (!may_have_halves(&p)) return TN_OK;
  p.trains = graph_has_layer(g, IR_LAYER_SCALED);
  p.needs = ARENA_NEW(&c->scratch, uint8_t, count);
  p.traits = ARENA_NEW(&c->scratch, uint8_t, count);
  p.constants = magnitudes_start(c);
  p.ranges = find_ranges(c, &p.constants);
  if (!narrows_fp32(&p)) p.grows = find_growing_halves(c);
  note_needs(&p);
  for (ir_value v = 1; v < count; v++) {
    bool is_constant = ir_at(g, v)->is_constant;
    if (p.uses[v] && !is_constant) p.traits[v] = traits_of(&p, v);
    if (p.uses[v]) c->is_half[v] = is_constant ? constant_is_half(&p, v) : value_is_half(&p, v);
  }
  // An output has its binding's type.
  for (size_t i = 0; i < g->outputs.count; i++)
    c->is_half[g->outputs.items[i].value] = ir_type(g, g->outputs.items[i].value) == TN_TYPE_F16;
  return g->status;
}

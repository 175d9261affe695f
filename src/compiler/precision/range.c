#include "compiler/precision/range.h"

#include "base/number.h"
#include "base/type.h"
#include "plan/traits.h"

// Above this, adding an ordinary number may overflow fp16.
#define HUGE_CONSTANT (HALF_MAX / 2)

static bool layer_needs(const ir_graph *g, const ir_node *node, uint32_t needs) {
  return g->layers.items[node->layer].needs & needs;
}

bool map_is_bounded(const ir_node *node) {
  if (node->op != IR_MAP) return false;
  switch (node->scalar) {
  case IR_SIGN:
  case IR_SIN:
  case IR_COS:
  case IR_ASIN:
  case IR_ACOS:
  case IR_ATAN:
  case IR_TANH:
  case IR_ERF:
  case IR_SIGMOID:
  case IR_LOG:
  case IR_LOG1P:
  case IR_ASINH:
  case IR_ACOSH:
  case IR_ATANH: return true;
  default: return false;
  }
}

bool factors_need_range(const ir_graph *g, const range *ranges, const ir_node *node) {
  for (int i = 0; i < node_factor_count(node); i++)
    if (ranges[node->operands[i]] != RANGE_FITS) return true;
  return layer_needs(g, node, TN_NEEDS_LARGE | TN_NEEDS_SMALL);
}

// A limit or a divisor that is huge does not show in the result, as a mask does.
static bool takes_on_constant(const ir_node *node, int operand) {
  if (node->op != IR_MAP) return true;
  return node->scalar != IR_MIN && node->scalar != IR_MAX && (node->scalar != IR_DIV || operand == 0);
}

static range inherited(magnitudes *constants, const range *ranges, const ir_node *node) {
  const ir_graph *g = constants->graph;
  bool rescales = node_factor_count(node) || node->op == IR_NORMALIZE || map_is_bounded(node) ||
                  (node->op == IR_SOFTMAX && !node->softmax.logarithm);
  range result = RANGE_FITS;
  for (int i = 0; i < node->operand_count && !rescales; i++) {
    ir_value v = node->operands[i];
    bool is_huge = ir_at(g, v)->is_constant && type_is_float(ir_type(g, v)) && takes_on_constant(node, i) &&
                   magnitude_of(constants, v) > HUGE_CONSTANT;
    if (is_huge || ranges[v] == RANGE_ABOVE) return RANGE_ABOVE;
    if (node_only_moves(node) && ranges[v] == RANGE_OUTSIDE) result = RANGE_OUTSIDE;
  }
  return result;
}

static range range_of(const compilation *c, magnitudes *constants, const range *ranges, const ir_node *node) {
  bool holds_values = node->op == IR_BUNDLE || ir_is_block(node->op);
  if (node->is_constant || !(type_is_float(node->type) || holds_values)) return RANGE_FITS;
  if (layer_needs(c->graph, node, TN_NEEDS_LARGE)) return RANGE_ABOVE;
  range result = inherited(constants, ranges, node);
  // An exponential spreads ordinary numbers over all of fp32's range.
  bool spreads = node->op == IR_MAP && node->scalar == IR_EXP && precision_narrows(c->options->precision);
  bool is_outside = spreads || layer_needs(c->graph, node, TN_NEEDS_SMALL) ||
                    (c->layer_keeps_fp32[node->layer] && node->op != IR_VARIABLE);
  return result == RANGE_FITS && is_outside ? RANGE_OUTSIDE : result;
}

range *find_ranges(compilation *c, magnitudes *constants) {
  const ir_graph *g = c->graph;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  range *ranges = ARENA_NEW(&c->scratch, range, g->nodes.count);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (uses[v]) ranges[v] = range_of(c, constants, ranges, ir_at(g, v));
  return ranges;
}

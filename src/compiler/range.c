#include "compiler/range.h"

#include <math.h>

#include "base/number.h"
#include "base/type.h"
#include "compiler/rewrite.h"
#include "compiler/training.h"
#include "ir/block_node.h"
#include "ir/constant.h"

// A sum of this many activations is one too.
#define ORDINARY_GAIN 16
// Scaling by this factor, up or down, takes an activation near an end of fp16.
#define DOUBTFUL_FACTOR 256
// The gain of a square, or of a product of wide integers, whose size nothing tells.
#define UNKNOWN_GAIN 1024
// Integers that are scaled down this far are taken for pixels or samples on their way to about 1.
#define NORMALISING_GAIN 0x1p-7
// fp16 holds every integer up to here.
#define HALF_EXACT_MAX 2048

bool range_is_outside_half(range r) { return r.kind > RANGE_EXACT || r.gain > ORDINARY_GAIN; }

int range_factor_count(const ir_node *node) {
  if (node->op == IR_ATTENTION) return 3;
  return node->op == IR_MATMUL || node->op == IR_CONV ? 2 : 0;
}

static range kind(range_kind k) { return (range){k, 1}; }

static range at_least(range r, range_kind k) { return (range){r.kind > k ? r.kind : k, r.gain}; }

static range wider(range a, range b) { return (range){at_least(a, b.kind).kind, fmax(a.gain, b.gain)}; }

static bool is_constant(const range_estimator *e, ir_value v) { return ir_at(e->graph, v)->is_constant; }

static range range_of(range_estimator *e, ir_value v) {
  if (!is_constant(e, v)) return e->of[v];
  double magnitude = magnitude_of(&e->constants, v);
  if (!type_is_float(ir_type(e->graph, v))) return (range){RANGE_EXACT, magnitude};
  return kind(magnitude > HALF_SAFE_MAX ? RANGE_HUGE : RANGE_BOUNDED);
}

range_kind range_of_weight(range_estimator *e, ir_value weight) {
  if (ir_type(e->graph, weight) == TN_TYPE_F16) return RANGE_ORDINARY;
  double magnitude = magnitude_of(&e->constants, weight);
  if (magnitude > HALF_MAX) return RANGE_HUGE;
  return magnitude > 0 && magnitude < HALF_NORMAL_MIN ? RANGE_TINY : RANGE_ORDINARY;
}

// Dequantising widens 8-bit integers before it subtracts their zero point. They stay small.
static double integer_bound(range_estimator *e, const ir_node *node) {
  if (tn_type_size(node->type) == 1) return node->type == TN_TYPE_BOOL ? 1 : UINT8_MAX;
  bool adds = node->op == IR_MAP && (node->scalar == IR_ADD || node->scalar == IR_SUB);
  bool moves =
      (node->op >= IR_RESHAPE && node->op <= IR_CONCAT) || (node->op == IR_MAP && node->scalar == IR_CAST);
  if ((!adds && !moves) || type_is_float(ir_type(e->graph, node->operands[0]))) return INFINITY;
  if (!type_is_signed(node->type)) return INFINITY; // a negative value wraps
  double bound = 0;
  for (int i = 0; i < node->operand_count; i++) {
    double operand = range_of(e, node->operands[i]).gain;
    bound = adds ? bound + operand : fmax(bound, operand);
  }
  return bound;
}

static range of_cast(range_estimator *e, const ir_node *node) {
  range x = range_of(e, node->operands[0]);
  tn_type from = ir_type(e->graph, node->operands[0]);
  if (type_is_float(from)) return x;
  if (from == TN_TYPE_BOOL) return kind(RANGE_BOUNDED);
  return kind(x.gain <= HALF_EXACT_MAX ? RANGE_ORDINARY : RANGE_EXACT);
}

static range scaled(range x, double factor) {
  if (factor > HALF_SAFE_MAX) return kind(RANGE_HUGE);
  if (x.kind == RANGE_EXACT && factor < 1) return (range){x.kind, x.gain * factor};
  if (x.gain > ORDINARY_GAIN) return at_least((range){x.kind, fmax(x.gain * factor, 1)}, RANGE_ORDINARY);
  if (x.kind == RANGE_TINY && factor >= DOUBTFUL_FACTOR) return kind(RANGE_DOUBTFUL);
  if (factor >= LARGE_FACTOR) return at_least((range){x.kind, x.gain * factor}, RANGE_DOUBTFUL);
  if (x.kind <= RANGE_DOUBTFUL && factor > 0 && factor < HALF_NORMAL_MIN) return kind(RANGE_TINY);
  bool is_far = factor >= DOUBTFUL_FACTOR || (factor > 0 && factor < 1.0 / DOUBTFUL_FACTOR);
  return at_least(x, is_far ? RANGE_DOUBTFUL : RANGE_ORDINARY);
}

static range squared(range x) {
  return x.kind == RANGE_BOUNDED ? x : wider(x, (range){RANGE_GROWN, UNKNOWN_GAIN});
}

// Beside an activation, an integer's last units and a tiny term no longer count.
static range mixed(range_estimator *e, ir_value a, ir_value b) {
  range x = range_of(e, a), y = range_of(e, b), both = at_least(wider(x, y), RANGE_ORDINARY);
  if (is_constant(e, a) || is_constant(e, b)) {
    both.gain = is_constant(e, a) ? y.gain : x.gain;
    double number; // an epsilon, which fp16 would lose
    bool is_epsilon = ir_uniform_number(e->graph, is_constant(e, a) ? a : b, &number) && number != 0 &&
                      fabs(number) < HALF_NORMAL_MIN;
    return is_epsilon ? at_least(both, RANGE_DOUBTFUL) : both;
  }
  range_kind lower = x.kind < y.kind ? x.kind : y.kind;
  if (lower <= RANGE_DOUBTFUL && both.kind == RANGE_EXACT) both.kind = RANGE_DOUBTFUL;
  if (lower <= RANGE_DOUBTFUL && both.kind == RANGE_TINY) both.kind = lower;
  return both;
}

// Beside a large offset, fp16 has no digits left for the activation.
static range of_sum(range_estimator *e, ir_value a, ir_value b) {
  ir_value offset = is_constant(e, a) ? a : b;
  bool is_far = is_constant(e, offset) && magnitude_of(&e->constants, offset) >= LARGE_FACTOR;
  return at_least(mixed(e, a, b), is_far ? RANGE_DOUBTFUL : RANGE_ORDINARY);
}

static range of_product(range_estimator *e, ir_value a, ir_value b) {
  if (is_constant(e, a)) return scaled(e->of[b], magnitude_of(&e->constants, a));
  if (is_constant(e, b)) return scaled(e->of[a], magnitude_of(&e->constants, b));
  range x = e->of[a], y = e->of[b];
  if (a == b) return squared(x);
  if (wider(x, y).kind == RANGE_HUGE) return kind(RANGE_HUGE);
  if ((x.kind == RANGE_RECIPROCAL) != (y.kind == RANGE_RECIPROCAL)) return kind(RANGE_DOUBTFUL);
  return wider(x, y).kind == RANGE_TINY ? kind(RANGE_TINY) : mixed(e, a, b);
}

static range of_quotient(range_estimator *e, ir_value a, ir_value b) {
  if (is_constant(e, b)) return scaled(e->of[a], 1 / magnitude_of(&e->constants, b));
  range x = range_of(e, a);
  if (x.kind == RANGE_HUGE) return x;
  if (is_constant(e, a)) return kind(RANGE_RECIPROCAL);
  return kind(x.kind == RANGE_EXACT && e->of[b].kind == RANGE_EXACT ? RANGE_EXACT : RANGE_DOUBTFUL);
}

static range of_root(range x) {
  if (x.kind == RANGE_HUGE || x.kind == RANGE_EXACT || x.kind == RANGE_RECIPROCAL) return kind(x.kind);
  return kind(x.kind > RANGE_DOUBTFUL ? RANGE_DOUBTFUL : x.kind);
}

static range of_power(range_estimator *e, ir_value base, ir_value exponent) {
  range x = range_of(e, base);
  double power;
  if (!ir_uniform_number(e->graph, exponent, &power)) return at_least(x, RANGE_GROWN);
  if (power < 0) return kind(RANGE_RECIPROCAL);
  return power > 1 ? squared(x) : of_root(x);
}

static bool has_floor(ir_graph *g, const ir_node *node) {
  double limit;
  return node->op == IR_MAP && node->scalar == IR_MAX && ir_uniform_number(g, node->operands[1], &limit) &&
         limit >= -HALF_SAFE_MAX;
}

// A limit that is out of reach changes nothing, and a minimum with an ordinary number caps what has grown.
static range of_limit(range_estimator *e, const ir_node *node) {
  ir_value a = node->operands[0], b = node->operands[1];
  ir_value x = is_constant(e, a) ? b : a;
  double limit;
  if (!ir_uniform_number(e->graph, x == a ? b : a, &limit)) return mixed(e, a, b);
  if (node->scalar == IR_MIN ? limit > HALF_SAFE_MAX : limit < -HALF_SAFE_MAX) return e->of[x];
  range r = mixed(e, a, b);
  bool is_clipped = r.kind < RANGE_EXACT && r.gain > ORDINARY_GAIN && has_floor(e->graph, ir_at(e->graph, x));
  bool has_grown = r.kind == RANGE_GROWN || is_clipped;
  return node->scalar == IR_MIN && has_grown ? kind(RANGE_DOUBTFUL) : r;
}

// ELU and its kin choose an exponential only where it is small.
static range of_choice(range_estimator *e, ir_value a, ir_value b) {
  range r = mixed(e, a, b);
  bool is_piecewise = !is_constant(e, a) && !is_constant(e, b) && e->of[a].kind != e->of[b].kind;
  return is_piecewise && r.kind == RANGE_GROWN ? (range){RANGE_DOUBTFUL, r.gain} : r;
}

static range of_exponential(range_estimator *e, ir_value x) {
  const ir_node *exponent = ir_at(e->graph, x);
  double limit;
  bool is_capped = exponent->op == IR_MAP && exponent->scalar == IR_MIN &&
                   ir_uniform_number(e->graph, exponent->operands[1], &limit) && limit <= 1;
  return kind(is_capped || e->of[x].kind == RANGE_BOUNDED ? RANGE_ORDINARY : RANGE_GROWN);
}

static range of_map(range_estimator *e, const ir_node *node) {
  ir_value a = node->operands[0], b = node->operands[1];
  switch (node->scalar) {
  case IR_CAST: return of_cast(e, node);
  case IR_BITCAST: return kind(RANGE_HUGE);
  case IR_SIGN:
  case IR_SIN:
  case IR_COS:
  case IR_ASIN:
  case IR_ACOS:
  case IR_ATAN:
  case IR_TANH:
  case IR_ERF:
  case IR_SIGMOID: return kind(RANGE_BOUNDED);
  case IR_LOG:
  case IR_LOG1P:
  case IR_ASINH:
  case IR_ACOSH:
  case IR_ATANH: return kind(RANGE_ORDINARY);
  case IR_EXP:
  case IR_EXPM1:
  case IR_SINH:
  case IR_COSH: return of_exponential(e, a);
  case IR_TAN: return kind(RANGE_GROWN);
  case IR_SQRT: return of_root(e->of[a]);
  case IR_POW: return of_power(e, a, b);
  case IR_MUL: return of_product(e, a, b);
  case IR_DIV: return of_quotient(e, a, b);
  case IR_ADD:
  case IR_SUB: return of_sum(e, a, b);
  case IR_REM: return mixed(e, a, b);
  case IR_MIN:
  case IR_MAX: return of_limit(e, node);
  case IR_SELECT: return of_choice(e, b, node->operands[2]);
  default: return range_of(e, a);
  }
}

static range combined(range x, ir_combine combine, int64_t count) {
  if (combine == IR_COMBINE_PRODUCT) return at_least(x, RANGE_GROWN);
  if (combine != IR_COMBINE_SUM) return x;
  return at_least((range){x.kind, x.gain * (double)count}, RANGE_ORDINARY);
}

static int64_t window_size(const ir_node *stencil) {
  int64_t size = 1;
  for (int axis = 0; axis < stencil->shape.rank; axis++) size *= stencil->stencil.window[axis];
  return size;
}

// How much a factor that may be large enlarges its product.
static double gain_of_factor(range x) {
  if (x.kind == RANGE_EXACT && x.gain > NORMALISING_GAIN) return fmax(x.gain, UNKNOWN_GAIN);
  return x.gain > ORDINARY_GAIN ? x.gain : 1;
}

// Terms of mixed signs add up to the root of their count. Ordinary weights are made to undo that.
static double gain_of_sum(range_estimator *e, const ir_node *node) {
  const ir_graph *g = e->graph;
  if (node->op == IR_ATTENTION) return 1;
  ir_value a = node->operands[0], b = node->operands[1];
  int64_t terms = node->op == IR_MATMUL ? ir_dim(g, a, -1) : ir_elements(g, b) / ir_dim(g, b, 0);
  if (is_constant(e, a) || is_constant(e, b)) {
    double weight = magnitude_of(&e->constants, is_constant(e, a) ? a : b);
    return weight >= LARGE_FACTOR ? weight : fmin(weight * sqrt((double)terms), 1);
  }
  bool has_variable = ir_at(g, value_behind_views(g, a))->op == IR_VARIABLE ||
                      ir_at(g, value_behind_views(g, b))->op == IR_VARIABLE;
  bool has_weights = has_variable || match_map(g, b, IR_COPY) || node->op == IR_CONV ||
                     ir_at(g, b)->op == IR_INPUT || e->of[a].kind == RANGE_BOUNDED ||
                     e->of[b].kind == RANGE_BOUNDED;
  return has_weights ? 1 : sqrt((double)terms);
}

// What is large stays so until it is scaled down or normalised. What else does not fit fades over two
// products, so that it does not cost a whole network its matrix unit.
static range of_contraction(range_estimator *e, const ir_node *node) {
  range result = kind(RANGE_ORDINARY);
  for (int i = node->op == IR_ATTENTION ? 2 : 0; i < range_factor_count(node); i++) {
    ir_value v = node->operands[i];
    range factor = is_constant(e, v) ? kind(range_of_weight(e, v)) : e->of[v];
    if (factor.kind == RANGE_HUGE) return kind(RANGE_HUGE);
    if (factor.kind > RANGE_EXACT)
      result = at_least(result, RANGE_EXACT);
    else if (factor.kind == RANGE_EXACT || factor.gain > ORDINARY_GAIN)
      result = at_least(result, RANGE_DOUBTFUL);
    result.gain = fmax(result.gain, gain_of_factor(factor));
  }
  result.gain *= gain_of_sum(e, node);
  if (result.gain <= ORDINARY_GAIN) result.gain = result.kind == RANGE_EXACT ? NORMALISING_GAIN : 1;
  return result;
}

static range of_moved(range_estimator *e, const ir_node *node) {
  if (node->op == IR_GATHER && is_constant(e, node->operands[0]))
    return kind(range_of_weight(e, node->operands[0]));
  range result = range_of(e, node->operands[0]);
  for (int i = 1; i < node->operand_count; i++)
    if (type_is_float(ir_type(e->graph, node->operands[i])))
      result = wider(result, range_of(e, node->operands[i]));
  return result;
}

static range of_result(range_estimator *e, const ir_node *node) {
  const ir_graph *g = e->graph;
  ir_value v = node->operands[0];
  if (ir_at(g, v)->op == IR_CUSTOM) return kind(RANGE_DOUBTFUL);
  const ir_block *block = ir_at(g, v)->block;
  size_t second =
      ir_at(g, v)->op == IR_IF ? branch_second(block, node->result) : loop_next(block, node->result);
  return wider(range_of(e, block_operand(g, v, block_first(node->result))),
               range_of(e, block_operand(g, v, second)));
}

range range_estimate(range_estimator *e, ir_value v) {
  const ir_graph *g = e->graph;
  const ir_node *node = ir_at(g, v);
  if (!type_is_float(node->type)) return (range){RANGE_EXACT, integer_bound(e, node)};
  if (range_factor_count(node)) return of_contraction(e, node);
  ir_value x = node->operands[0];
  switch (node->op) {
  case IR_INPUT: // it may be a mask
  case IR_VARIABLE:
  case IR_PARAMETER: return kind(RANGE_DOUBTFUL);
  case IR_RESULT: return of_result(e, node);
  case IR_MAP: return of_map(e, node);
  case IR_REDUCE: return combined(e->of[x], node->reduce.combine, ir_elements(g, x) / ir_elements(g, v));
  case IR_SCAN: return combined(e->of[x], node->scan.combine, ir_dim(g, x, node->scan.axis));
  case IR_STENCIL: return combined(e->of[x], node->stencil.combine, window_size(node));
  case IR_SCATTER: return at_least(combined(of_moved(e, node), node->scatter.combine, 1), RANGE_DOUBTFUL);
  case IR_SOFTMAX: return node->softmax.logarithm ? at_least(e->of[x], RANGE_ORDINARY) : kind(RANGE_BOUNDED);
  case IR_NORMALIZE: return kind(RANGE_ORDINARY);
  default: return of_moved(e, node);
  }
}

// Algebra that keeps NaN and infinity as IEEE 754 has them. Only folding into weights changes any rounding.
#include <math.h>

#include "base/type.h"
#include "compiler/precision/detail.h"
#include "compiler/rewrite/rewrite.h"
#include "ir/analysis/packed.h"

// A scale outside these limits stays a map, as it could take the weights out of fp32's range. Above the
// last, the order in which terms are added shows in the result.
#define MIN_FOLDED_SCALE 0x1p-40
#define MAX_FOLDED_SCALE 0x1p40
#define MAX_MERGED_TERM 0x1p10
// How far back a sign is traced.
#define MAX_SIGN_DEPTH 8

// A product of its own, whose weights nothing else reads, and the constant that is added to it.
typedef struct affine {
  ir_value value, bias; // the bias may be IR_NONE
  weighted_product product;
} affine;

// True if the constant is per channel and finite, and its largest magnitude lies within the limits.
static bool is_moderate(ir_graph *g, ir_value constant, const affine *a, double low, double high) {
  if (!match_per_channel(g, constant, ir_shape(g, a->value), a->product.result_axis)) return false;
  const float *elements = ir_constant_data(g, constant);
  double largest = 0;
  for (int64_t i = 0; elements && i < ir_elements(g, constant); i++) {
    if (!isfinite(elements[i])) return false;
    largest = fmax(largest, fabsf(elements[i]));
  }
  return elements && largest >= low && largest <= high;
}

static bool match_term(ir_graph *g, ir_value v, ir_value *x, ir_value *term) {
  if (match_constant(g, v, IR_ADD, x, term)) return true;
  if (!match_constant(g, v, IR_SUB, x, term)) return false;
  *term = ir_unary(g, IR_NEG, *term);
  return true;
}

// A box filter's sum over 9 is whole, but a sum of ninths may be just below, and a floor would show it.
static bool match_affine(rewriter *r, ir_value v, affine *a) {
  ir_graph *g = r->graph;
  const bool *is_magnified = r->context;
  if (is_magnified[r->original]) return false;
  *a = (affine){.value = v};
  if (ir_type(g, v) != TN_TYPE_F32 || rewrite_is_shared(r, v) || rewrite_keeps_fp32(r, v)) return false;
  bool has_bias = match_term(g, v, &a->value, &a->bias);
  return match_weighted_product(g, a->value, &a->product) && !rewrite_is_shared(r, a->value) &&
         (!has_bias || is_moderate(g, a->bias, a, 0, MAX_MERGED_TERM));
}

static ir_value merge_biases(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value x, term;
  affine a;
  if (!match_term(g, v, &x, &term) || !match_affine(r, x, &a) || a.bias == IR_NONE ||
      !is_moderate(g, term, &a, 0, MAX_MERGED_TERM))
    return IR_NONE;
  return ir_add(g, a.value, ir_add(g, a.bias, term));
}

static ir_value fold_scale(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value x, scale;
  affine a;
  bool divides = match_constant(g, v, IR_DIV, &x, &scale);
  if ((!divides && !match_constant(g, v, IR_MUL, &x, &scale)) || rewrite_keeps_fp32(r, v) ||
      !match_affine(r, x, &a) || rewrite_is_shared(r, a.product.weights) ||
      packed_weights_match(g, a.product.weights, &(packed_weights){0}))
    return IR_NONE;
  if (divides) scale = ir_div(g, ir_number_like(g, scale, 1), scale);
  if (!is_moderate(g, scale, &a, MIN_FOLDED_SCALE, MAX_FOLDED_SCALE)) return IR_NONE;
  ir_value weights = ir_mul(g, a.product.weights, ir_along(g, scale, a.product.weight_axis, ir_rank(g, v)));
  ir_value scaled = ir_rebuild(g, a.value, (ir_value[]){ir_at(g, a.value)->operands[0], weights});
  return a.bias == IR_NONE ? scaled : ir_add(g, scaled, ir_mul(g, a.bias, scale));
}

// Adding +0 turns -0 into +0. Only fp16 precision lets that go.
static ir_value drop_identity(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  if (match_map(g, v, IR_DETACH)) return ir_at(g, v)->operands[0];
  ir_value x;
  double number;
  if (match_number(g, v, IR_MUL, &x, &number) || match_number(g, v, IR_DIV, &x, &number) ||
      match_number(g, v, IR_POW, &x, &number))
    return number == 1 ? x : IR_NONE;
  bool adds = match_number(g, v, IR_ADD, &x, &number);
  if ((!adds && !match_number(g, v, IR_SUB, &x, &number)) || number != 0) return IR_NONE;
  bool is_exact = !type_is_float(ir_type(g, v)) || (signbit(number) != 0) == adds;
  return is_exact || r->c->options->precision == TN_PRECISION_FP16 ? x : IR_NONE;
}

// Exporters write a group normalisation as an instance's, with a one and a zero for each group.
static ir_value drop_group_identity(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value x, numbers;
  bool scales = match_constant(g, v, IR_MUL, &x, &numbers);
  if (!scales &&
      !(r->c->options->precision == TN_PRECISION_FP16 && match_constant(g, v, IR_ADD, &x, &numbers)))
    return IR_NONE;
  const ir_node *rows = ir_at(g, x);
  if (rows->op != IR_NORMALIZE || rows->normalize.axes != 1U << 2 ||
      !shape_equal(&rows->shape, ir_shape(g, v)) || !match_per_channel(g, numbers, &rows->shape, 1))
    return IR_NONE;
  const void *data = ir_constant_data(g, numbers);
  for (int64_t i = 0; data && i < ir_elements(g, numbers); i++)
    if (type_read_double(rows->type, data, i) != scales) return IR_NONE;
  return x;
}

// Other divisors stay, whatever the precision: 49 * (1 / 49) is below 1, and a floor may follow.
static ir_value divide_by_power_of_two(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value x;
  double divisor;
  int exponent;
  if (r->c->options->has_ranges || !type_is_float(ir_type(g, v)) ||
      !match_number(g, v, IR_DIV, &x, &divisor) || fabs(frexp(divisor, &exponent)) != 0.5 || exponent < -13 ||
      exponent > 15) // normal in every float type
    return IR_NONE;
  return ir_mul(g, x, ir_number_like(g, x, 1 / divisor));
}

// True if the value is never below +0.
static bool is_never_negative(ir_graph *g, ir_value v) {
  for (int depth = 0; depth < MAX_SIGN_DEPTH; depth++) {
    const ir_node *node = ir_at(g, v);
    if (match_map(g, v, IR_ABS) || (match_map(g, v, IR_MUL) && node->operands[0] == node->operands[1]))
      return true;
    ir_value x;
    double number;
    bool sums = node->op == IR_REDUCE && node->reduce.combine == IR_COMBINE_SUM;
    if (sums || node->op == IR_RESHAPE || match_float_cast(g, v))
      v = node->operands[0];
    else if (match_scale(g, v, &x, &number) || (match_number(g, v, IR_ADD, &x, &number) && number >= 0))
      v = x;
    else
      return false;
  }
  return false;
}

// Unlike a square root, a power of a half gives +0 for -0 and infinity for -infinity.
static ir_value half_power(ir_graph *g, ir_value x) {
  ir_value root = ir_unary(g, IR_SQRT, x);
  if (is_never_negative(g, x)) return root;
  return ir_select(g, ir_equal(g, x, ir_number_like(g, x, -INFINITY)), ir_number_like(g, x, INFINITY),
                   ir_unary(g, IR_ABS, root));
}

static ir_value expand_power(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value x;
  double power;
  if (!match_number(g, v, IR_POW, &x, &power)) return IR_NONE;
  if (power == 2) return ir_mul(g, x, x);
  // A 16-bit float would show the second rounding.
  if (power == 3 && tn_type_size(ir_type(g, v)) > 2) return ir_mul(g, ir_mul(g, x, x), x);
  return power == 0.5 ? half_power(g, x) : IR_NONE;
}

static ir_value decide_select(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *select = match_map(g, v, IR_SELECT);
  double condition;
  if (!select || !ir_uniform_number(g, select->operands[0], &condition)) return IR_NONE;
  return ir_broadcast(g, select->operands[condition != 0 ? 1 : 2], &select->shape);
}

// Widening a float loses nothing, so a cast that follows can start from the narrow one.
static ir_value skip_widening(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *cast = match_map(g, v, IR_CAST);
  if (!cast || !match_float_cast(g, cast->operands[0])) return IR_NONE;
  ir_value wide = cast->operands[0], narrow = ir_at(g, wide)->operands[0];
  return tn_type_size(ir_type(g, narrow)) < tn_type_size(ir_type(g, wide)) ? ir_cast(g, narrow, cast->type)
                                                                           : IR_NONE;
}

static ir_value fold_pad(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v), *pad = ir_at(g, node->operands[0]);
  double fill;
  if (node->op != IR_CONV || pad->op != IR_PAD || pad->pad.edge != IR_EDGE_FILL ||
      !ir_uniform_number(g, pad->operands[1], &fill) || fill != 0)
    return IR_NONE;
  ir_value x = pad->operands[0];
  if (ir_dim(g, x, 0) != pad->shape.dims[0] || ir_dim(g, x, 1) != pad->shape.dims[1]) return IR_NONE;
  ir_conv_attributes conv = node->conv;
  for (int axis = 2; axis < pad->shape.rank; axis++) {
    conv.before[axis - 2] += pad->pad.before[axis];
    conv.after[axis - 2] += pad->shape.dims[axis] - pad->pad.before[axis] - ir_dim(g, x, axis);
  }
  return ir_conv(g, x, node->operands[1], &conv);
}

static ir_value simplify(rewriter *r, ir_value v) {
  static rewrite_rule *const rules[] = {drop_identity, drop_group_identity,    merge_biases,
                                        fold_scale,    divide_by_power_of_two, expand_power,
                                        decide_select, skip_widening,          fold_pad};
  ir_value better = IR_NONE;
  for (size_t i = 0; i < COUNT_OF(rules) && better == IR_NONE; i++) better = rules[i](r, v);
  return better;
}

tn_status pass_simplify(compilation *c) {
  return rewrite_graph(c, simplify, find_magnified_values(c->graph, &c->scratch));
}

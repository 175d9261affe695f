// Finds layer and RMS normalisation where they are spelled out.
#include <math.h>

#include "compiler/recognise/recognise.h"

// The casts, reshapes and scales in a row that a pattern sees through.
#define MAX_SKIPPED 8
// 1 / count was rounded to fp32, or worse, before it was multiplied by.
#define FACTOR_TOLERANCE 1e-6

// factor * (the mean of `of` over `axes`)
typedef struct average {
  ir_value sum, of;
  ir_axes axes;
  double factor;
} average;

// sqrt(factor * variance + epsilon)
typedef struct deviation {
  average squares;
  ir_value squared;
  bool is_centred; // the variance is written as mean(x^2) - mean(x)^2
  double epsilon;
} deviation;

static ir_value skip_casts(const ir_graph *g, ir_value v) {
  for (int i = 0; i < MAX_SKIPPED && match_float_cast(g, v); i++) v = ir_at(g, v)->operands[0];
  return v;
}

// A statistic may lose its axes and gain them again. Its shape is checked where it meets the data.
static ir_value skip_views(const ir_graph *g, ir_value v) {
  for (int i = 0; i < MAX_SKIPPED && (match_float_cast(g, v) || ir_at(g, v)->op == IR_RESHAPE); i++)
    v = ir_at(g, v)->operands[0];
  return v;
}

static bool is_same(const ir_graph *g, ir_value a, ir_value b) {
  return skip_casts(g, a) == skip_casts(g, b);
}

static bool is_one(double factor) { return fabs(factor - 1) < FACTOR_TOLERANCE; }

static bool match_average(ir_graph *g, ir_value v, average *a) {
  double factor = 1, scale;
  v = skip_views(g, v);
  for (int i = 0; i < MAX_SKIPPED && match_scale(g, v, &v, &scale); i++) {
    factor *= scale;
    v = skip_views(g, v);
  }
  const ir_node *sum = ir_at(g, v);
  if (sum->op != IR_REDUCE || sum->reduce.combine != IR_COMBINE_SUM) return false;
  int64_t count = ir_elements(g, sum->operands[0]) / ir_elements(g, v);
  *a = (average){v, sum->operands[0], sum->reduce.axes, factor * (double)count};
  return true;
}

static bool is_mean_of(ir_graph *g, ir_value v, ir_value x, ir_axes axes) {
  average a;
  return match_average(g, v, &a) && a.axes == axes && is_one(a.factor) && is_same(g, a.of, x) &&
         shape_equal(ir_shape(g, v), ir_shape(g, a.sum));
}

static bool match_square(const ir_graph *g, ir_value v, ir_value *x) {
  const ir_node *product = match_map(g, skip_casts(g, v), IR_MUL);
  if (!product || product->operands[0] != product->operands[1]) return false;
  *x = product->operands[0];
  return true;
}

static bool match_variance(ir_graph *g, ir_value v, deviation *d) {
  double floor;
  ir_value inner, mean;
  v = skip_views(g, v);
  if (match_number(g, v, IR_MAX, &inner, &floor) && floor == 0) v = skip_views(g, inner);
  const ir_node *difference = match_map(g, v, IR_SUB);
  d->is_centred = difference != NULL;
  if (!match_average(g, difference ? difference->operands[0] : v, &d->squares) ||
      !match_square(g, d->squares.of, &d->squared))
    return false;
  return !difference || (is_one(d->squares.factor) && match_square(g, difference->operands[1], &mean) &&
                         is_mean_of(g, mean, d->squared, d->squares.axes));
}

// `radicand` is what `v` is a root of.
static bool match_radicand(ir_graph *g, ir_value v, ir_value radicand, deviation *d) {
  ir_value variance = skip_views(g, radicand);
  if (!match_number(g, variance, IR_ADD, &variance, &d->epsilon)) d->epsilon = 0;
  return isfinite(d->epsilon) && d->epsilon >= 0 && match_variance(g, variance, d) &&
         shape_equal(ir_shape(g, v), ir_shape(g, d->squares.sum));
}

static bool match_deviation(ir_graph *g, ir_value v, deviation *d) {
  const ir_node *root = match_map(g, skip_views(g, v), IR_SQRT);
  return root && match_radicand(g, v, root->operands[0], d);
}

static bool match_inverse(ir_graph *g, ir_value v, deviation *d) {
  ir_value inner = skip_views(g, v), base;
  double number;
  if (match_number(g, inner, IR_POW, &base, &number)) return number == -0.5 && match_radicand(g, v, base, d);
  const ir_node *quotient = match_map(g, inner, IR_DIV);
  if (!quotient || !ir_uniform_number(g, quotient->operands[0], &number) || number != 1) return false;
  const ir_node *root = match_map(g, skip_views(g, quotient->operands[1]), IR_SQRT);
  return root && match_radicand(g, v, root->operands[0], d);
}

// gain / deviation. The gain may be IR_NONE.
static bool match_gained_inverse(ir_graph *g, ir_value v, deviation *d, ir_value *gain) {
  const ir_value *operands = ir_at(g, v)->operands;
  *gain = IR_NONE;
  if (match_inverse(g, v, d)) return true;
  *gain = operands[0];
  if (match_map(g, v, IR_DIV)) return match_deviation(g, operands[1], d);
  if (!match_map(g, v, IR_MUL)) return false;
  if (match_inverse(g, operands[1], d)) return true;
  *gain = operands[1];
  return match_inverse(g, operands[0], d);
}

// x - mean(x)
static bool match_centred(ir_graph *g, ir_value v, ir_axes axes, ir_value *x) {
  const ir_node *difference = match_map(g, skip_casts(g, v), IR_SUB);
  if (!difference || !is_mean_of(g, difference->operands[1], difference->operands[0], axes)) return false;
  *x = difference->operands[0];
  return true;
}

static ir_value times(ir_graph *g, ir_value x, ir_value gain) {
  return x != IR_NONE && gain != IR_NONE ? ir_mul(g, x, gain) : x;
}

// A variance with a factor, as an unbiased one has, is a plain one with another epsilon and a scale.
static ir_value build(rewriter *r, ir_value x, bool centre, const deviation *d, tn_type type) {
  ir_graph *g = r->graph;
  rewrite_absorb(r, d->squares.sum);
  rewrite_absorb(r, d->squares.of);
  double factor = is_one(d->squares.factor) ? 1 : d->squares.factor;
  ir_value y = ir_cast(g, ir_normalize(g, x, d->squares.axes, centre, d->epsilon / factor), type);
  return factor == 1 ? y : ir_mul(g, y, ir_number(g, type, 1 / sqrt(factor)));
}

static ir_value normalize_exactly(rewriter *r, ir_value numerator, const deviation *d) {
  ir_graph *g = r->graph;
  ir_value x = numerator;
  bool centre = match_centred(g, numerator, d->squares.axes, &x);
  bool fits = d->is_centred ? centre && is_same(g, x, d->squared) : is_same(g, numerator, d->squared);
  if (fits && centre) rewrite_absorb(r, skip_casts(g, numerator));
  return fits ? build(r, x, centre, d, ir_type(g, numerator)) : IR_NONE;
}

// numerator / deviation, where the numerator may already carry a gain.
static ir_value normalize(rewriter *r, ir_value numerator, const deviation *d) {
  ir_value result = normalize_exactly(r, numerator, d);
  const ir_node *product = match_map(r->graph, numerator, IR_MUL);
  for (int side = 0; side < 2 && product && result == IR_NONE; side++)
    result = times(r->graph, normalize_exactly(r, product->operands[side], d), product->operands[1 - side]);
  return result;
}

// The other operand of a product that has `factor` as one, or IR_NONE.
static ir_value cofactor(const ir_graph *g, ir_value v, ir_value factor) {
  const ir_node *product = match_map(g, v, IR_MUL);
  if (product && product->operands[0] == factor) return product->operands[1];
  return product && product->operands[1] == factor ? product->operands[0] : IR_NONE;
}

// TensorFlow's spelling: x * inverse + (bias - mean * inverse).
static ir_value normalize_distributed(rewriter *r, ir_value scaled, ir_value shift) {
  ir_graph *g = r->graph;
  const ir_node *product = match_map(g, scaled, IR_MUL), *difference = match_map(g, shift, IR_SUB);
  for (int side = 0; side < 2 && product && difference; side++) {
    ir_value x = product->operands[side], inverse = product->operands[1 - side], gain, centred;
    ir_value mean = cofactor(g, difference->operands[1], inverse);
    deviation d;
    if (mean == IR_NONE || !match_gained_inverse(g, inverse, &d, &gain) ||
        !is_mean_of(g, mean, x, d.squares.axes))
      continue;
    centred = d.squared;
    if ((d.is_centred || match_centred(g, d.squared, d.squares.axes, &centred)) && is_same(g, centred, x))
      return ir_add(g, times(g, build(r, x, true, &d, ir_type(g, x)), gain), difference->operands[0]);
  }
  return IR_NONE;
}

ir_value recognise_normalize(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_value *operands = ir_at(g, v)->operands;
  deviation d;
  if (match_map(g, v, IR_DIV))
    return match_deviation(g, operands[1], &d) ? normalize(r, operands[0], &d) : IR_NONE;
  ir_value result = IR_NONE, gain;
  for (int side = 0; side < 2 && result == IR_NONE; side++) {
    if (match_map(g, v, IR_ADD))
      result = normalize_distributed(r, operands[side], operands[1 - side]);
    else if (match_map(g, v, IR_MUL) && match_gained_inverse(g, operands[1 - side], &d, &gain))
      result = times(g, normalize(r, operands[side], &d), gain);
  }
  return result;
}

// The int8 precision: a product of dequantised values is taken on their integers, and all the arithmetic from
// its sums to the next quantiser becomes a multiply-add for each term.
#include "base/number.h"
#include "compiler/rewrite/quantised.h"
#include "ir/shape.h"
#include "plan/traits.h"

#include <math.h>

// Sums of this many products of two 8-bit differences fit int32.
#define LONGEST_SUM (INT32_MAX / (255 * 255))
#define MOST_TERMS 4
#define MOST_DEPTH 10
// Adding 1.5 * 2^23 rounds a small float to even, and leaves the integer in its low bits.
#define ROUNDER 12582912.0

static ir_value integer_product(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  quantised q[2];
  for (int i = 0; i < 2; i++)
    if (!match_quantised(g, node->operands[i], &q[i]) || !product_shares(g, node, i, q[i].scale))
      return IR_NONE;
  const tn_shape *weights = ir_shape(g, node->operands[1]);
  bool conv = node->op == IR_CONV;
  if ((conv ? shape_span(weights, 1, weights->rank) : weights->dims[weights->rank - 2]) > LONGEST_SUM)
    return IR_NONE;
  ir_value sums = byte_product(g, v, q[0], q[1]);
  if (!sums) sums = ir_rebuild(g, v, (ir_value[]){quantised_steps(g, q[0]), quantised_steps(g, q[1])});
  if (conv) q[1].scale = ir_along(g, q[1].scale, 1, weights->rank);
  return ir_mul(g, ir_cast(g, sums, TN_TYPE_F32), ir_mul(g, q[0].scale, q[1].scale));
}

// offset + the sum of factors[i] * terms[i], each an integer or a float product. The factors and the offset
// are fp32 constants.
typedef struct linear_form {
  ir_value terms[MOST_TERMS], factors[MOST_TERMS], offset;
  int count;
} linear_form;

static bool add_term(ir_graph *g, linear_form *form, ir_value v, ir_value factor) {
  ir_value x, constant;
  if (ir_type(g, v) == TN_TYPE_I32 && match_constant(g, v, IR_SUB, &x, &constant) &&
      ir_elements(g, x) == ir_elements(g, v) && (ir_is_anchor(ir_at(g, x)->op) || value_is_bytes(g, x))) {
    form->offset = ir_sub(g, form->offset, ir_mul(g, ir_cast(g, constant, TN_TYPE_F32), factor));
    v = x;
  }
  if (form->count == MOST_TERMS) return false;
  form->terms[form->count] = v;
  form->factors[form->count++] = factor;
  return true;
}

// Adds v * factor. False if `v` is not made of such terms, or if a part of it must be computed anyway.
static bool add_scaled(rewriter *r, linear_form *form, ir_value v, ir_value factor, int depth) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  ir_value x, constant;
  if (node->is_constant) {
    form->offset = ir_add(g, form->offset, ir_mul(g, v, factor));
    return true;
  }
  if (node->op == IR_CONV || node->op == IR_MATMUL) return add_term(g, form, v, factor);
  if (depth == MOST_DEPTH || node->op != IR_MAP || (rewrite_is_shared(r, v) && !value_is_dequantised(g, v)))
    return false;
  if (node->scalar == IR_CAST)
    return ir_type(g, node->operands[0]) == TN_TYPE_I32 && add_term(g, form, node->operands[0], factor);
  if (match_constant(g, v, IR_MUL, &x, &constant))
    return add_scaled(r, form, x, ir_mul(g, factor, constant), depth + 1);
  if (match_constant(g, v, IR_DIV, &x, &constant))
    return add_scaled(r, form, x, ir_div(g, factor, constant), depth + 1);
  if (node->scalar != IR_ADD && node->scalar != IR_SUB) return false;
  return add_scaled(r, form, node->operands[0], factor, depth + 1) &&
         add_scaled(r, form, node->operands[1], node->scalar == IR_SUB ? ir_unary(g, IR_NEG, factor) : factor,
                    depth + 1);
}

// round(clamp(value * factor, low, high)) + zero.
typedef struct quantiser {
  ir_value value;
  double factor, low, high, zero;
} quantiser;

static bool match_quantiser(ir_graph *g, ir_value v, quantiser *q) {
  *q = (quantiser){.factor = 1};
  if (!match_map(g, v, IR_CAST) || !match_number(g, ir_at(g, v)->operands[0], IR_MIN, &v, &q->high) ||
      !match_number(g, v, IR_MAX, &v, &q->low))
    return false;
  match_number(g, v, IR_ADD, &v, &q->zero);
  if (ir_type(g, v) != TN_TYPE_F32 || !match_map(g, v, IR_ROUND)) return false;
  const double numbers[] = {q->low, q->high, q->zero};
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    if (!(fabs(numbers[i]) <= UINT8_MAX) || numbers[i] != floor(numbers[i])) return false;
  q->value = ir_at(g, v)->operands[0];
  q->low -= q->zero;
  q->high -= q->zero;
  return q->low <= q->high;
}

// Takes in the division by the scale, and an activation that only clamps.
static void absorb_clamps(rewriter *r, quantiser *q) {
  ir_graph *g = r->graph;
  for (double number; !rewrite_is_shared(r, q->value);) {
    if (match_scale(g, q->value, &q->value, &number))
      q->factor *= number;
    else if (match_number(g, q->value, IR_MAX, &q->value, &number))
      q->low = fmin(fmax(number * q->factor, q->low), q->high);
    else if (match_number(g, q->value, IR_MIN, &q->value, &number))
      q->high = fmin(fmax(number * q->factor, q->low), q->high);
    else
      return;
  }
}

static ir_value requantise(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  quantiser q;
  if (!match_quantiser(g, v, &q)) return IR_NONE;
  absorb_clamps(r, &q);
  linear_form form = {.offset = ir_number(g, TN_TYPE_F32, 0)};
  if (!add_scaled(r, &form, q.value, ir_number(g, TN_TYPE_F32, q.factor), 0)) return IR_NONE;
  ir_value y = form.offset;
  for (int i = 0; i < form.count; i++)
    y = ir_add(g, ir_mul(g, ir_cast(g, form.terms[i], TN_TYPE_F32), form.factors[i]), y);
  y = ir_min(g, ir_max(g, y, ir_number_like(g, y, q.low)), ir_number_like(g, y, q.high));

  // An odd zero point in the rounder would send ties the other way.
  bool is_unsigned = ir_type(g, v) == TN_TYPE_U8;
  int64_t zero = (int64_t)q.zero - (is_unsigned ? 128 : 0), odd = zero % 2;
  y = ir_bitcast(g, ir_add(g, y, ir_number_like(g, y, ROUNDER + (double)(zero - odd))), TN_TYPE_I32);
  y = ir_cast(g, ir_add(g, y, ir_integer(g, TN_TYPE_I32, odd)), TN_TYPE_I8);
  return ir_broadcast(g, is_unsigned ? quantised_unsigned(g, y) : y, ir_shape(g, v));
}

static ir_value quantised_value(ir_graph *g, quantised q) {
  return ir_mul(g, ir_cast(g, quantised_steps(g, q), TN_TYPE_F32), q.scale);
}

// Every reader of a uint8 tensor then takes the one int8 form of it that the products need.
static ir_value dequantise_signed(ir_graph *g, ir_value v) {
  quantised q;
  return match_quantised(g, v, &q) ? quantised_value(g, q) : IR_NONE;
}

static bool pads_less_than_window(const ir_graph *g, const ir_node *pad,
                                  const ir_stencil_attributes *stencil) {
  for (int axis = 0; axis < pad->shape.rank; axis++) {
    int64_t before = pad->pad.before[axis],
            after = pad->shape.dims[axis] - before - ir_dim(g, pad->operands[0], axis);
    if (stencil->dilation[axis] != 1 || max_i64(before, after) >= stencil->window[axis]) return false;
  }
  return true;
}

// The largest value has the largest integer. Padding never wins if each window holds a real element.
static ir_value pool_integers(ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v), *pad = ir_at(g, node->operands[0]);
  double fill, scale;
  bool is_padded = pad->op == IR_PAD && pad->pad.edge == IR_EDGE_FILL &&
                   ir_uniform_number(g, pad->operands[1], &fill) && fill == -INFINITY &&
                   pads_less_than_window(g, pad, &node->stencil);
  quantised q;
  if (node->stencil.combine != IR_COMBINE_MAX ||
      !match_quantised(g, is_padded ? pad->operands[0] : node->operands[0], &q) ||
      ir_elements(g, q.scale) > 1 || (q.zero && ir_elements(g, q.zero) > 1) ||
      !ir_uniform_number(g, q.scale, &scale) || !(scale > 0))
    return IR_NONE;
  if (is_padded)
    q.bytes = ir_rebuild(g, node->operands[0], (ir_value[]){q.bytes, ir_integer(g, TN_TYPE_I8, INT8_MIN)});
  q.bytes = ir_rebuild(g, v, &q.bytes);
  return quantised_value(g, q);
}

static ir_value to_int8(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (rewrite_keeps_fp32(r, v)) return IR_NONE;
  if (node->type == TN_TYPE_I8 || node->type == TN_TYPE_U8) return requantise(r, v);
  if (node->type != TN_TYPE_F32) return IR_NONE;
  if (node_is_product(g, node)) return integer_product(r, v);
  if (node->op == IR_STENCIL) return pool_integers(g, v);
  return node->op == IR_MAP ? dequantise_signed(g, v) : IR_NONE;
}

tn_status pass_int8(compilation *c) {
  return c->options->precision == TN_PRECISION_INT8 ? rewrite_graph(c, to_int8, NULL) : TN_OK;
}

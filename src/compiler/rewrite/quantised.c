#include "compiler/rewrite/quantised.h"

#include "ir/shape.h"
#include "plan/traits.h"

#define MOST_VIEWS 8
#define MOST_DEQUANTISING_MAPS 5
#define SIGN_BIT 128

static ir_value flip_sign_bit(ir_graph *g, ir_value x) {
  return ir_binary(g, IR_XOR, x, ir_integer(g, TN_TYPE_U8, SIGN_BIT));
}

ir_value quantised_unsigned(ir_graph *g, ir_value bytes) {
  return flip_sign_bit(g, ir_cast(g, bytes, TN_TYPE_U8));
}

// The int8 value that is 128 less.
static ir_value to_signed(ir_graph *g, ir_value x) {
  ir_value cast;
  double bit;
  if (match_number(g, x, IR_XOR, &cast, &bit) && bit == SIGN_BIT && match_map(g, cast, IR_CAST) &&
      ir_type(g, ir_at(g, cast)->operands[0]) == TN_TYPE_I8)
    return ir_at(g, cast)->operands[0];
  return ir_cast(g, flip_sign_bit(g, x), TN_TYPE_I8);
}

// The 8-bit value that `v` widens, if any.
static ir_value widened(const ir_graph *g, ir_value v) {
  const ir_node *cast = match_map(g, v, IR_CAST);
  tn_type from = cast ? ir_type(g, cast->operands[0]) : TN_TYPE_NONE;
  return (from == TN_TYPE_I8 || from == TN_TYPE_U8) && cast->type == TN_TYPE_I32 ? cast->operands[0]
                                                                                 : IR_NONE;
}

static bool match_steps(ir_graph *g, ir_value v, quantised *q) {
  const ir_node *difference = match_map(g, v, IR_SUB);
  ir_value x = widened(g, difference ? difference->operands[0] : v), zero = IR_NONE;
  if (!x || !shape_equal(ir_shape(g, x), ir_shape(g, v))) return false;
  if (difference) {
    const ir_node *given = ir_at(g, difference->operands[1]);
    zero = widened(g, given->op == IR_RESHAPE ? given->operands[0] : difference->operands[1]);
    if (!zero || ir_type(g, zero) != ir_type(g, x)) return false;
    zero = ir_reshape(g, zero, &given->shape);
  }
  if (ir_type(g, x) == TN_TYPE_U8) {
    zero = to_signed(g, zero ? zero : ir_integer(g, TN_TYPE_U8, 0));
    x = to_signed(g, x);
  }
  *q = (quantised){x, zero ? ir_cast(g, zero, TN_TYPE_I32) : IR_NONE};
  return true;
}

static bool only_adds_leading_axes(const tn_shape *from, const tn_shape *to) {
  for (int axis = 1; axis <= from->rank; axis++)
    if (axis > to->rank || from->dims[from->rank - axis] != to->dims[to->rank - axis]) return false;
  return true;
}

// Moves a zero point or a scale through a reshape or a transpose of its tensor.
static bool follow_view(ir_graph *g, const ir_node *view, ir_value *parameter) {
  if (!*parameter) return true;
  if (ir_elements(g, *parameter) == 1) {
    *parameter = ir_reshape(g, *parameter, SCALAR_SHAPE);
    return true;
  }
  if (view->op == IR_RESHAPE) return only_adds_leading_axes(ir_shape(g, view->operands[0]), &view->shape);
  if (ir_rank(g, *parameter) != view->shape.rank) return false;
  *parameter = ir_transpose(g, *parameter, view->order);
  return true;
}

static bool match_within(ir_graph *g, ir_value v, quantised *q, int views_left) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_RESHAPE || node->op == IR_TRANSPOSE) {
    if (views_left == 0 || !match_within(g, node->operands[0], q, views_left - 1)) return false;
    q->bytes = ir_rebuild(g, v, &q->bytes);
    return follow_view(g, node, &q->zero) && follow_view(g, node, &q->scale);
  }
  if (node->type == TN_TYPE_I32) return match_steps(g, v, q);
  if (node->type != TN_TYPE_F32 || !match_map(g, v, IR_MUL) || !ir_at(g, node->operands[1])->is_constant)
    return false;
  const ir_node *cast = match_map(g, node->operands[0], IR_CAST);
  if (!cast || !shape_equal(&cast->shape, &node->shape) || !match_steps(g, cast->operands[0], q))
    return false;
  q->scale = node->operands[1];
  return true;
}

static bool is_all_zero(ir_graph *g, ir_value zero) {
  const int32_t *elements = ir_at(g, zero)->is_constant ? ir_constant_data(g, zero) : NULL;
  for (int64_t i = 0; elements && i < ir_elements(g, zero); i++)
    if (elements[i] != 0) return false;
  return elements != NULL;
}

bool match_quantised(ir_graph *g, ir_value v, quantised *q) {
  if (!match_within(g, v, q, MOST_VIEWS)) return false;
  if (q->zero && is_all_zero(g, q->zero)) q->zero = IR_NONE;
  return true;
}

ir_value quantised_steps(ir_graph *g, quantised q) {
  ir_value wide = ir_cast(g, q.bytes, TN_TYPE_I32);
  return q.zero ? ir_sub(g, wide, q.zero) : wide;
}

bool value_is_dequantised(const ir_graph *g, ir_value v) {
  for (int maps = 0; maps < MOST_DEQUANTISING_MAPS && ir_at(g, v)->op == IR_MAP; maps++) {
    const ir_node *node = ir_at(g, v);
    bool affine = (node->scalar == IR_SUB || node->scalar == IR_MUL) &&
                  ir_at(g, node->operands[1])->is_constant && ir_elements(g, node->operands[1]) == 1;
    if ((!affine && node->scalar != IR_CAST) || node->type == TN_TYPE_I8) return false;
    v = node->operands[0];
    if (ir_type(g, v) == TN_TYPE_I8) return true;
  }
  return false;
}

bool product_shares(const ir_graph *g, const ir_node *product, int operand, ir_value parameter) {
  if (!parameter || ir_elements(g, parameter) == 1) return true;
  if (product->op == IR_MATMUL) return ir_dim(g, parameter, operand == 0 ? -1 : -2) == 1;
  return operand == 1 && ir_rank(g, parameter) == product->shape.rank &&
         ir_elements(g, parameter) == ir_dim(g, parameter, 0);
}

// (a - y)(b - z) = ab - y (b - z) - a z, summed along the depth.
static ir_value byte_matmul(ir_graph *g, quantised left, quantised right) {
  ir_value a = ir_cast(g, left.bytes, TN_TYPE_I32);
  ir_value sums = ir_matmul(g, a, ir_cast(g, right.bytes, TN_TYPE_I32));
  ir_axes last = (ir_axes)1 << (ir_rank(g, a) - 1);
  if (right.zero) sums = ir_sub(g, sums, ir_mul(g, ir_reduce(g, a, IR_COMBINE_SUM, last), right.zero));
  if (!left.zero) return sums;
  ir_value columns = ir_reduce(g, quantised_steps(g, right), IR_COMBINE_SUM, last >> 1);
  return ir_sub(g, sums, ir_mul(g, columns, left.zero));
}

// The padding stands for 0, so it must hold the zero point.
static ir_value byte_conv(ir_graph *g, const ir_node *node, quantised image, quantised weights) {
  if (weights.zero) return IR_NONE;
  ir_value x = ir_cast(g, image.bytes, TN_TYPE_I32), w = ir_cast(g, weights.bytes, TN_TYPE_I32);
  ir_conv_attributes conv = node->conv;
  if (!image.zero) return ir_conv(g, x, w, &conv);
  int rank = node->shape.rank;
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  for (int i = 0; i < rank - 2; i++) {
    before[2 + i] = conv.before[i];
    after[2 + i] = conv.after[i];
    conv.before[i] = conv.after[i] = 0;
  }
  ir_value fill = ir_cast(g, ir_cast(g, image.zero, TN_TYPE_I8), TN_TYPE_I32);
  ir_value sums = ir_conv(g, ir_pad(g, x, before, after, IR_EDGE_FILL, fill), w, &conv);
  ir_value totals = ir_reduce(g, w, IR_COMBINE_SUM, ((ir_axes)1 << rank) - 2);
  return ir_sub(g, sums, ir_mul(g, ir_along(g, totals, 1, rank), image.zero));
}

ir_value byte_product(ir_graph *g, ir_value v, quantised left, quantised right) {
  const ir_node *node = ir_at(g, v);
  if (!product_shares(g, node, 0, left.zero) || !product_shares(g, node, 1, right.zero)) return IR_NONE;
  return node->op == IR_MATMUL ? byte_matmul(g, left, right) : byte_conv(g, node, left, right);
}

static ir_value to_byte_product(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  quantised left, right;
  if (node->type != TN_TYPE_I32 || !node_is_product(g, node) ||
      !match_quantised(g, node->operands[0], &left) || !match_quantised(g, node->operands[1], &right))
    return IR_NONE;
  return byte_product(g, v, left, right);
}

tn_status pass_bytes(compilation *c) {
  return c->on_device ? rewrite_graph(c, to_byte_product, NULL) : TN_OK;
}

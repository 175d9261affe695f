#include "ir/compose.h"

#include <inttypes.h>
#include <math.h>

#include "base/type.h"
#include "ir/node.h"

int ir_resolve_axis(ir_graph *g, int64_t axis, int rank) {
  int64_t resolved = axis < 0 ? axis + rank : axis;
  if (resolved >= 0 && resolved < rank) return (int)resolved;
  ir_fail(g, TN_ERROR_MODEL, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return 0;
}

ir_value ir_full(ir_graph *g, tn_type type, const tn_shape *shape, double number) {
  return ir_broadcast(g, ir_number(g, type, number), shape);
}

ir_value ir_identity(ir_graph *g, tn_type type, ir_combine combine) {
  if (combine != IR_COMBINE_MIN && combine != IR_COMBINE_MAX)
    return ir_number(g, type, combine == IR_COMBINE_PRODUCT);
  bool largest = combine == IR_COMBINE_MIN;
  if (type_is_float(type)) return ir_number(g, type, largest ? INFINITY : -INFINITY);
  if (!type_is_signed(type)) return ir_integer(g, type, largest ? -1 : 0);
  int64_t top = INT64_MAX >> (64 - 8 * tn_type_size(type));
  return ir_integer(g, type, largest ? top : -top - 1);
}

// `shape`, with `count` axes from `axis` on replaced by those of `middle`. The builder refuses a rank that
// is too high.
static tn_shape splice(const tn_shape *shape, int axis, int count, const tn_shape *middle) {
  tn_shape result = {.rank = shape->rank - count + middle->rank};
  for (int i = 0; i < result.rank && i < TN_MAX_RANK; i++) {
    if (i < axis)
      result.dims[i] = shape->dims[i];
    else if (i < axis + middle->rank)
      result.dims[i] = middle->dims[i - axis];
    else
      result.dims[i] = shape->dims[i - middle->rank + count];
  }
  return result;
}

ir_value ir_unsqueeze(ir_graph *g, ir_value x, int axis) {
  tn_shape shape = splice(ir_shape(g, x), ir_resolve_axis(g, axis, ir_rank(g, x) + 1), 0, SHAPE(1));
  return ir_reshape(g, x, &shape);
}

ir_value ir_squeeze(ir_graph *g, ir_value x, ir_axes axes) {
  const tn_shape *from = ir_shape(g, x);
  if (!node_check_axes(g, axes, from)) return IR_NONE;
  tn_shape shape = {0};
  for (int axis = 0; axis < from->rank; axis++) {
    if (!(axes >> axis & 1))
      shape.dims[shape.rank++] = from->dims[axis];
    else if (from->dims[axis] != 1)
      return ir_fail(g, TN_ERROR_MODEL, "can't squeeze axis %d of %s: its size is not 1", axis,
                     shape_describe(from).chars);
  }
  return ir_reshape(g, x, &shape);
}

ir_value ir_along(ir_graph *g, ir_value vector, int axis, int rank) {
  axis = ir_resolve_axis(g, axis, rank);
  tn_shape shape = {.rank = rank};
  for (int i = 0; i < rank && i < TN_MAX_RANK; i++) shape.dims[i] = i == axis ? ir_elements(g, vector) : 1;
  return ir_reshape(g, vector, &shape);
}

ir_value ir_swap_axes(ir_graph *g, ir_value x, int a, int b) {
  int order[TN_MAX_RANK];
  for (int i = 0; i < TN_MAX_RANK; i++) order[i] = i;
  a = ir_resolve_axis(g, a, ir_rank(g, x));
  b = ir_resolve_axis(g, b, ir_rank(g, x));
  order[a] = b;
  order[b] = a;
  return ir_transpose(g, x, order);
}

ir_value ir_move_axis(ir_graph *g, ir_value x, int from, int to) {
  from = ir_resolve_axis(g, from, ir_rank(g, x));
  to = ir_resolve_axis(g, to, ir_rank(g, x));
  int order[TN_MAX_RANK];
  for (int i = 0; i < TN_MAX_RANK; i++) {
    int among_others = i - (i > to);
    order[i] = i == to ? from : among_others + (among_others >= from);
  }
  return ir_transpose(g, x, order);
}

static ir_value slice_axis(ir_graph *g, ir_value x, int axis, int64_t first, int64_t stride, int64_t count) {
  axis = ir_resolve_axis(g, axis, ir_rank(g, x));
  tn_shape shape = *ir_shape(g, x);
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK];
  for (int i = 0; i < TN_MAX_RANK; i++) step[i] = 1;
  start[axis] = first;
  step[axis] = stride;
  shape.dims[axis] = count;
  return ir_slice(g, x, start, step, &shape);
}

ir_value ir_narrow(ir_graph *g, ir_value x, int axis, int64_t start, int64_t count) {
  return slice_axis(g, x, axis, start, 1, count);
}

ir_value ir_flip(ir_graph *g, ir_value x, int axis) {
  return slice_axis(g, x, axis, ir_dim(g, x, axis) - 1, -1, ir_dim(g, x, axis));
}

ir_value ir_repeat(ir_graph *g, ir_value x, int axis, int64_t times) {
  axis = ir_resolve_axis(g, axis, ir_rank(g, x));
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  tn_shape shape = *ir_shape(g, x);
  tn_shape repeated = splice(&shape, axis + 1, 0, SHAPE(times));
  ir_value spread = ir_broadcast(g, ir_unsqueeze(g, x, axis + 1), &repeated);
  if (g->status != TN_OK) return IR_NONE;
  shape = splice(&repeated, axis, 2, SHAPE(ir_dim(g, x, axis) * times));
  return ir_reshape(g, spread, &shape);
}

ir_value ir_take(ir_graph *g, ir_value data, ir_value indices, int axis) {
  axis = ir_resolve_axis(g, axis, ir_rank(g, data));
  if (!NODE_OPERANDS_OK(g, data, indices)) return IR_NONE;
  tn_shape shape = splice(ir_shape(g, data), axis, 1, ir_shape(g, indices));
  return ir_reshape(g, ir_gather(g, data, ir_along(g, indices, axis, ir_rank(g, data)), axis), &shape);
}

// A type that holds sums of the type's values.
static tn_type sum_type(tn_type type) {
  if (tn_type_size(type) >= 4) return type;
  return type_is_float(type) ? TN_TYPE_F32 : TN_TYPE_I64;
}

ir_value ir_mean(ir_graph *g, ir_value x, ir_axes axes) {
  int64_t count = 1;
  for (int axis = 0; axis < ir_rank(g, x); axis++)
    if (axes >> axis & 1) count *= ir_dim(g, x, axis);
  tn_type wide = sum_type(ir_type(g, x));
  ir_value sum = ir_reduce(g, ir_cast(g, x, wide), IR_COMBINE_SUM, axes);
  return ir_cast(g, ir_div(g, sum, ir_integer(g, wide, count)), ir_type(g, x));
}

ir_value ir_attention_spelled(ir_graph *g, ir_value q, ir_value k, ir_value v, ir_value bias, double scale,
                              ir_attention_rules rules) {
  tn_type wide = sum_type(ir_type(g, q)); // scores overflow fp16 before they are scaled
  ir_value scores = ir_matmul(g, ir_cast(g, q, wide), ir_cast(g, ir_swap_axes(g, k, -1, -2), wide));
  if (scale != 1) scores = ir_mul(g, scores, ir_number(g, wide, scale));
  if (bias != IR_NONE) {
    bias = ir_cast(g, bias, wide);
    scores = ir_add(g, scores, bias);
    if (rules & IR_BIAS_REPLACES)
      scores = ir_select(g, ir_binary(g, IR_LESS_EQUAL, bias, ir_number(g, wide, IR_REPLACING_BIAS)), bias,
                         scores);
  }
  ir_value weights = ir_cast(g, ir_softmax(g, scores, -1, false), ir_type(g, q));
  if (rules & IR_ZEROES_NAN_ROWS)
    return ir_matmul(g, ir_select(g, ir_unary(g, IR_IS_NAN, weights), ir_number_like(g, weights, 0), weights),
                     v);
  ir_value result = ir_matmul(g, weights, v);
  if (!(rules & IR_ZEROES_MASKED_ROWS) || g->status != TN_OK) return result;
  ir_value largest = ir_reduce(g, scores, IR_COMBINE_MAX, (ir_axes)1 << (ir_rank(g, scores) - 1));
  ir_value is_masked = ir_equal(g, largest, ir_number(g, wide, -INFINITY));
  return ir_select(g, is_masked, ir_number_like(g, result, 0), result);
}

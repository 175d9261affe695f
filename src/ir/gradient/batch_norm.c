#include "ir/gradient/batch_norm.h"

#include "base/number.h"
#include "ir/gradient/terms.h"
#include "ir/node.h"

static bool check_batch(ir_graph *g, ir_value x) {
  if (NODE_OPERANDS_OK(g, x) && ir_rank(g, x) < 2)
    ir_fail(g, TN_ERROR_MODEL, "batch normalisation needs [N, C, ..], but has %s",
            shape_describe(ir_shape(g, x)).chars);
  return node_check_type(g, "batch normalisation", ir_type(g, x), IR_FLOATS);
}

// Squares are summed about each channel's first element, which is known before the mean, and is near enough
// to it that little cancels. The result does not depend on that choice, so no gradient flows to it.
ir_batch_statistics ir_batch_statistics_of(ir_graph *g, ir_value x) {
  if (!check_batch(g, x)) return (ir_batch_statistics){0};
  x = widened(g, x);
  int64_t channels = ir_dim(g, x, 1);
  ir_axes axes = axis_range(0, ir_rank(g, x)) & ~axis_set(1);
  ir_value mean = ir_mean(g, x, axes), first = x;
  for (int axis = 0; axis < ir_rank(g, x); axis++)
    if (axis != 1) first = ir_narrow(g, first, axis, 0, 1);
  first = ir_unary(g, IR_DETACH, first);
  ir_value offsets = ir_sub(g, x, first), shift = ir_sub(g, mean, first);
  ir_value variance = ir_sub(g, ir_mean(g, ir_mul(g, offsets, offsets), axes), ir_mul(g, shift, shift));
  return (ir_batch_statistics){ir_reshape(g, mean, SHAPE(channels)),
                               ir_reshape(g, by_number(g, IR_MAX, variance, 0), SHAPE(channels)),
                               ir_elements(g, x) / max_i64(channels, 1)};
}

static ir_value per_channel(ir_graph *g, ir_value vector, ir_value x) {
  if (!NODE_OPERANDS_OK(g, vector)) return IR_NONE;
  if (!shape_equal(ir_shape(g, vector), SHAPE(ir_dim(g, x, 1))))
    return node_mismatch(g, "batch normalisation", x, vector, "it needs a number for each channel");
  return ir_along(g, ir_cast(g, vector, ir_type(g, x)), 1, ir_rank(g, x));
}

ir_value ir_batch_norm(ir_graph *g, ir_value x, ir_value mean, ir_value variance, ir_value scale,
                       ir_value bias, double epsilon) {
  if (!check_batch(g, x)) return IR_NONE;
  ir_value wide = widened(g, x);
  ir_value deviation = ir_unary(g, IR_SQRT, by_number(g, IR_ADD, per_channel(g, variance, wide), epsilon));
  ir_value factor = ir_div(g, scale ? per_channel(g, scale, wide) : ir_number_like(g, wide, 1), deviation);
  ir_value y = ir_mul(g, ir_sub(g, wide, per_channel(g, mean, wide)), factor);
  return ir_cast(g, bias ? ir_add(g, y, per_channel(g, bias, wide)) : y, ir_type(g, x));
}

static ir_value blended(ir_graph *g, ir_value running, ir_value batch, double kept, double added) {
  if (NODE_OPERANDS_OK(g, running, batch) && !shape_equal(ir_shape(g, running), ir_shape(g, batch)))
    return node_mismatch(g, "batch normalisation", batch, running, "it needs a number for each channel");
  ir_value old = by_number(g, IR_MUL, ir_cast(g, running, ir_type(g, batch)), kept);
  ir_value sum = ir_add(g, old, by_number(g, IR_MUL, batch, added));
  return ir_cast(g, ir_unary(g, IR_DETACH, sum), ir_type(g, running));
}

ir_value ir_running_mean(ir_graph *g, ir_value running, ir_value mean, double momentum) {
  return blended(g, running, mean, 1 - momentum, momentum);
}

ir_value ir_running_variance(ir_graph *g, ir_value running, const ir_batch_statistics *batch,
                             double momentum) {
  double unbiased = (double)batch->count / (double)max_i64(batch->count - 1, 1);
  return blended(g, running, batch->variance, 1 - momentum, momentum * unbiased);
}

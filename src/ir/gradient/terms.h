// Short forms for the arithmetic that gradients, losses and optimisers are written in.
#pragma once

#include "ir/compose.h"

static inline ir_axes axis_set(int axis) { return (ir_axes)1 << (unsigned)axis; }
// The axes from `first` up to `end`.
static inline ir_axes axis_range(int first, int end) {
  return first < end ? axis_set(end) - axis_set(first) : 0;
}

// x `scalar` number: by_number(g, IR_ADD, x, 1).
static inline ir_value by_number(ir_graph *g, ir_scalar scalar, ir_value x, double number) {
  return ir_binary(g, scalar, x, ir_number_like(g, x, number));
}
static inline ir_value only_where(ir_graph *g, ir_value condition, ir_value x) {
  return ir_select(g, condition, x, ir_number_like(g, x, 0));
}
static inline ir_value except_where(ir_graph *g, ir_value condition, ir_value x) {
  return ir_select(g, condition, ir_number_like(g, x, 0), x);
}
static inline ir_value sum_over(ir_graph *g, ir_value x, ir_axes axes) {
  return ir_reduce(g, x, IR_COMBINE_SUM, axes);
}
// A 16-bit float as fp32, for sums whose terms cancel.
static inline ir_value widened(ir_graph *g, ir_value x) {
  return tn_type_size(ir_type(g, x)) == 2 ? ir_cast(g, x, TN_TYPE_F32) : x;
}
// Without the axes from `rank` on, which are all 1.
static inline ir_value with_first_axes(ir_graph *g, ir_value x, int rank) {
  return ir_squeeze(g, x, axis_range(rank, ir_rank(g, x)));
}

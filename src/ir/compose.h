// Common operations that are a few primitives. They follow the rules of ir/build.h.
#pragma once

#include "ir/build.h"

// Fails the graph and returns 0 if `rank` has no such axis.
int ir_resolve_axis(ir_graph *g, int64_t axis, int rank);

ir_value ir_full(ir_graph *g, tn_type type, const tn_shape *shape, double number);
// The scalar that a sum, product, minimum or maximum of no elements gives.
ir_value ir_identity(ir_graph *g, tn_type type, ir_combine combine);
// `axis` is the new axis's place in the result.
ir_value ir_unsqueeze(ir_graph *g, ir_value x, int axis);
ir_value ir_squeeze(ir_graph *g, ir_value x, ir_axes axes);
// A vector, laid along `axis` of a shape of `rank` ones.
ir_value ir_along(ir_graph *g, ir_value vector, int axis, int rank);
ir_value ir_swap_axes(ir_graph *g, ir_value x, int a, int b);
ir_value ir_move_axis(ir_graph *g, ir_value x, int from, int to);
ir_value ir_narrow(ir_graph *g, ir_value x, int axis, int64_t start, int64_t count);
ir_value ir_flip(ir_graph *g, ir_value x, int axis);
// Each element `times` in a row: nearest upsampling, as a view.
ir_value ir_repeat(ir_graph *g, ir_value x, int axis, int64_t times);
// NumPy's take: the axes of `indices` replace `axis`.
ir_value ir_take(ir_graph *g, ir_value data, ir_value indices, int axis);
ir_value ir_mean(ir_graph *g, ir_value x, ir_axes axes);

// [N, C, spatial..] with [C, O / groups, window..]. `before` and `after` crop the full result; a negative
// amount adds zeros. It is a convolution for the phases of the stride that have the same taps, and a shuffle.
ir_value ir_conv_transpose(ir_graph *g, ir_value x, ir_value weights, const ir_conv_attributes *attributes);
// ir_attention as two products and a softmax.
ir_value ir_attention_spelled(ir_graph *g, ir_value q, ir_value k, ir_value v, ir_value bias, double scale,
                              ir_attention_rules rules);

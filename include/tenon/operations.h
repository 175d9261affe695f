// Arithmetic, views, reductions and indexing. See <tenon/build.h>.
#ifndef TENON_OPERATIONS_H
#define TENON_OPERATIONS_H

#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

// Floats follow IEEE 754 and C's <math.h>; integers wrap.
TN_API tn_value tn_neg(tn_graph *g, tn_value x);
TN_API tn_value tn_abs(tn_graph *g, tn_value x);
TN_API tn_value tn_sign(tn_graph *g, tn_value x);
TN_API tn_value tn_floor(tn_graph *g, tn_value x);
TN_API tn_value tn_ceil(tn_graph *g, tn_value x);
TN_API tn_value tn_round(tn_graph *g, tn_value x); // ties to even
TN_API tn_value tn_sqrt(tn_graph *g, tn_value x);
TN_API tn_value tn_exp(tn_graph *g, tn_value x);
TN_API tn_value tn_expm1(tn_graph *g, tn_value x);
TN_API tn_value tn_log(tn_graph *g, tn_value x);
TN_API tn_value tn_log1p(tn_graph *g, tn_value x);
TN_API tn_value tn_sin(tn_graph *g, tn_value x);
TN_API tn_value tn_cos(tn_graph *g, tn_value x);
TN_API tn_value tn_tan(tn_graph *g, tn_value x);
TN_API tn_value tn_asin(tn_graph *g, tn_value x);
TN_API tn_value tn_acos(tn_graph *g, tn_value x);
TN_API tn_value tn_atan(tn_graph *g, tn_value x);
TN_API tn_value tn_sinh(tn_graph *g, tn_value x);
TN_API tn_value tn_cosh(tn_graph *g, tn_value x);
TN_API tn_value tn_tanh(tn_graph *g, tn_value x);
TN_API tn_value tn_asinh(tn_graph *g, tn_value x);
TN_API tn_value tn_acosh(tn_graph *g, tn_value x);
TN_API tn_value tn_atanh(tn_graph *g, tn_value x);
TN_API tn_value tn_erf(tn_graph *g, tn_value x);
TN_API tn_value tn_sigmoid(tn_graph *g, tn_value x);
TN_API tn_value tn_relu(tn_graph *g, tn_value x);
TN_API tn_value tn_gelu(tn_graph *g, tn_value x); // by erf
TN_API tn_value tn_cast(tn_graph *g, tn_value x, tn_type type);

TN_API tn_value tn_add(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_sub(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_mul(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_div(tn_graph *g, tn_value x, tn_value y); // integers truncate, and x / 0 is 0
TN_API tn_value tn_rem(tn_graph *g, tn_value x, tn_value y); // has the sign of x
TN_API tn_value tn_pow(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_minimum(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_maximum(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_shift_left(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_shift_right(tn_graph *g, tn_value x, tn_value y);

// These give bool.
TN_API tn_value tn_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_not_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_less(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_less_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_greater(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_greater_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_is_nan(tn_graph *g, tn_value x);
TN_API tn_value tn_is_inf(tn_graph *g, tn_value x);

// Logical for bool, bitwise for integers.
TN_API tn_value tn_not(tn_graph *g, tn_value x);
TN_API tn_value tn_and(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_or(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_xor(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_select(tn_graph *g, tn_value condition, tn_value x, tn_value y);

// Views, which cost nothing once they are fused.

// One size may be -1, and takes what is left.
TN_API tn_value tn_reshape(tn_graph *g, tn_value x, const tn_shape *shape);
TN_API tn_value tn_reshape_like(tn_graph *g, tn_value x, tn_value like);
// Merges the axes from `first` to `last`, both included.
TN_API tn_value tn_flatten(tn_graph *g, tn_value x, int64_t first, int64_t last);
TN_API tn_value tn_squeeze(tn_graph *g, tn_value x, int64_t axis);
// `axis` is the new axis's place in the result.
TN_API tn_value tn_unsqueeze(tn_graph *g, tn_value x, int64_t axis);
// The result's axis i is the axis order[i] of x. An empty list reverses the axes.
TN_API tn_value tn_transpose(tn_graph *g, tn_value x, const int64_t *order, size_t count);
// As Python's x[start:end:step] on one axis. INT64_MAX and INT64_MIN are past either end.
TN_API tn_value tn_slice(tn_graph *g, tn_value x, int64_t axis, int64_t start, int64_t end, int64_t step);
TN_API tn_value tn_flip(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_broadcast(tn_graph *g, tn_value x, const tn_shape *shape);
TN_API tn_value tn_broadcast_like(tn_graph *g, tn_value x, tn_value like);
TN_API tn_value tn_concat(tn_graph *g, const tn_value *parts, size_t count, int64_t axis);

// What lies beyond the ends of a b c d.
typedef enum tn_edge {
  TN_EDGE_ZERO = 0,
  TN_EDGE_CONSTANT,
  TN_EDGE_CLAMP,     // a a | a b c d | d d
  TN_EDGE_REFLECT,   // c b | a b c d | c b
  TN_EDGE_SYMMETRIC, // b a | a b c d | d c
  TN_EDGE_PERIODIC,  // c d | a b c d | a b
} tn_edge;

// A negative amount crops. `constant` is for TN_EDGE_CONSTANT.
TN_API tn_value tn_pad(tn_graph *g, tn_value x, int64_t axis, int64_t before, int64_t after, tn_edge edge,
                       double constant);

typedef enum tn_reduction {
  TN_REDUCE_SUM = 0,
  TN_REDUCE_MEAN,
  TN_REDUCE_MIN, // these two give NaN if any element is
  TN_REDUCE_MAX,
  TN_REDUCE_PRODUCT,
  TN_REDUCE_REPLACE, // for tn_scatter only
} tn_reduction;

// An empty list means every axis. With `keep_axes` they stay, with the size 1.
TN_API tn_value tn_reduce(tn_graph *g, tn_value x, tn_reduction reduction, const int64_t *axes, size_t count,
                          bool keep_axes);
// That keeps the type. This is NumPy's: integers and bools sum and multiply in 64 bits, and their mean is
// fp32.
TN_API tn_value tn_reduce_wide(tn_graph *g, tn_value x, tn_reduction reduction, const int64_t *axes,
                               size_t count, bool keep_axes);
// Scalars, over every axis.
TN_API tn_value tn_sum(tn_graph *g, tn_value x);
TN_API tn_value tn_mean(tn_graph *g, tn_value x);
// The int64 index of the first extreme, without the axis.
TN_API tn_value tn_arg_min(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_arg_max(tn_graph *g, tn_value x, int64_t axis);

// Indices are int32 or int64, and a negative one counts from the end. One that is out of range reads zero or
// writes nothing, and the run reports it.

// NumPy's take: the axes of `indices` replace `axis`.
TN_API tn_value tn_take(tn_graph *g, tn_value x, tn_value indices, int64_t axis);
// The rows of `table` that `ids` name.
TN_API tn_value tn_embedding(tn_graph *g, tn_value table, tn_value ids);
// x is [batch.., axes.., rest..], and `coordinates` is [batch.., places.., K]: each vector of K names a
// position on the K axes. The result is [batch.., places.., rest..].
TN_API tn_value tn_gather(tn_graph *g, tn_value x, tn_value coordinates, int64_t batch_rank);
// x, with `updates`, in the shape that tn_gather would give, combined into those positions. It takes every
// reduction but the mean. Of two replacements of one element, the last wins.
TN_API tn_value tn_scatter(tn_graph *g, tn_value x, tn_value coordinates, tn_value updates,
                           int64_t batch_rank, tn_reduction reduction);

#ifdef __cplusplus
}
#endif

#endif

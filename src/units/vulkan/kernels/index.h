// Index arithmetic that simplifies as it goes. It is what makes a view cost nothing: a reshape and its
// inverse cancel, and eight neighbouring elements are seen to be one aligned load.
#pragma once

#include "units/vulkan/kernels/expr.h"

// A place in a tensor: one index for each axis.
typedef struct coordinates {
  expr *at[TN_MAX_RANK];
} coordinates;

expr *index_constant(expr_pool *pool, int64_t number);
// A GLSL int in [0, count).
expr *index_variable(expr_pool *pool, const char *name, int64_t count);
// x * factor + y.
expr *index_mul_add(expr_pool *pool, expr *x, int64_t factor, expr *y);
// x * factor + offset.
expr *index_affine(expr_pool *pool, expr *x, int64_t factor, int64_t offset);
// These round down; `divisor` is positive.
expr *index_divide(expr_pool *pool, expr *x, int64_t divisor);
expr *index_remainder(expr_pool *pool, expr *x, int64_t divisor);
expr *index_clamp(expr_pool *pool, expr *x, int64_t count);
expr *index_magnitude(expr_pool *pool, expr *x);
static inline bool index_is_constant(const expr *x) { return x->kind == EXPR_SUM && x->count == 0; }

// Adds 0 <= x < count to the guard, and returns x for use under it.
expr *index_within(expr_pool *pool, expr *x, int64_t count, expr **guard);
// The same for a `count` that is known only in a run. It narrows nothing.
void index_under(expr_pool *pool, expr *x, expr *count, expr **guard);
// x * y, x / y and x % y, for a positive y that is known only in a run. The last two take x >= 0.
expr *index_times(expr_pool *pool, expr *x, expr *y);
expr *index_over(expr_pool *pool, expr *x, expr *y);
expr *index_modulo(expr_pool *pool, expr *x, expr *y);
// True if x is always `width * *group + *lane`.
bool index_split(expr_pool *pool, expr *x, int width, expr **group, int *lane);

// Row-major over `count` dimensions.
expr *index_flatten(expr_pool *pool, expr *const *at, const int64_t *dims, int count);
void index_unflatten(expr_pool *pool, expr *flat, const int64_t *dims, int count, expr **at);
coordinates index_reshape(expr_pool *pool, const coordinates *place, const tn_shape *from,
                          const tn_shape *to);
// The condition x < count, never simplified: its form is the same for every count.
expr *index_below(expr_pool *pool, expr *x, int64_t count);

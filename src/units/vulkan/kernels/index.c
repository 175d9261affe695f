#include "units/vulkan/kernels/index.h"

#include "base/number.h"

#include <stdlib.h>

// An index as `number` plus multiples of indices that are not sums, sorted by id.
typedef struct sum {
  int64_t number;
  int count;
  expr **terms;
  int64_t *factors;
} sum;

static sum sum_with_room(expr_pool *pool, int room) {
  return (sum){.terms = ARENA_NEW(pool->memory, expr *, room),
               .factors = ARENA_NEW(pool->memory, int64_t, room)};
}

static void sum_push(sum *s, expr *term, int64_t factor) {
  if (factor == 0) return;
  s->terms[s->count] = term;
  s->factors[s->count++] = factor;
}

static sum sum_of(expr_pool *pool, expr *x) {
  if (x->kind == EXPR_SUM) return (sum){x->number, x->count, x->args, x->factors};
  sum s = sum_with_room(pool, 1);
  sum_push(&s, x, 1);
  return s;
}

static expr *sum_finish(expr_pool *pool, sum s) {
  if (s.count == 1 && s.factors[0] == 1 && s.number == 0) return s.terms[0];
  expr draft = {.kind = EXPR_SUM, .args = s.terms, .factors = s.factors, .count = s.count};
  draft.number = draft.low = draft.high = s.number;
  for (int i = 0; i < s.count; i++) {
    int64_t a = s.terms[i]->low * s.factors[i], b = s.terms[i]->high * s.factors[i];
    draft.low += min_i64(a, b);
    draft.high += max_i64(a, b);
  }
  return expr_intern(pool, draft);
}

static int64_t sum_divisor(sum s) {
  int64_t divisor = 0;
  for (int i = 0; i < s.count; i++) divisor = common_divisor(divisor, s.factors[i]);
  return divisor;
}

expr *index_constant(expr_pool *pool, int64_t number) { return sum_finish(pool, (sum){.number = number}); }

static expr *make_term(expr_pool *pool, expr_kind kind, expr *x, int64_t number, int64_t low, int64_t high) {
  if (low >= high) return index_constant(pool, low);
  return expr_intern(
      pool, (expr){.kind = kind, .args = &x, .count = 1, .number = number, .low = low, .high = high});
}

expr *index_variable(expr_pool *pool, const char *name, int64_t count) {
  if (count <= 1) return index_constant(pool, 0);
  return expr_intern(pool, (expr){.kind = EXPR_VARIABLE, .name = name, .high = count - 1});
}

static sum merge(expr_pool *pool, sum x, int64_t factor, sum y) {
  sum s = sum_with_room(pool, x.count + y.count);
  s.number = x.number * factor + y.number;
  for (int i = 0, j = 0; i < x.count || j < y.count;) {
    bool left = j == y.count || (i < x.count && x.terms[i]->id <= y.terms[j]->id);
    bool right = i == x.count || (j < y.count && y.terms[j]->id <= x.terms[i]->id);
    sum_push(&s, left ? x.terms[i] : y.terms[j],
             (left ? x.factors[i] * factor : 0) + (right ? y.factors[j] : 0));
    i += left;
    j += right;
  }
  return s;
}

// Finds one (x / d) * d + x % d, and makes it x.
static bool rejoin(expr_pool *pool, sum *s) {
  for (int i = 0; i < s->count; i++) {
    expr *remainder = s->terms[i];
    if (remainder->kind != EXPR_REMAINDER) continue;
    int64_t factor = s->factors[i], divisor = remainder->number;
    expr *quotient = index_divide(pool, remainder->args[0], divisor);
    for (int j = 0; j < s->count; j++) {
      if (s->terms[j] != quotient || s->factors[j] != factor * divisor) continue;
      *s = merge(pool, sum_of(pool, remainder), -factor, *s);
      *s = merge(pool, sum_of(pool, quotient), -factor * divisor, *s);
      *s = merge(pool, sum_of(pool, remainder->args[0]), factor, *s);
      return true;
    }
  }
  return false;
}

expr *index_mul_add(expr_pool *pool, expr *x, int64_t factor, expr *y) {
  sum s = merge(pool, sum_of(pool, x), factor, sum_of(pool, y));
  while (rejoin(pool, &s)) {
  }
  return sum_finish(pool, s);
}

expr *index_affine(expr_pool *pool, expr *x, int64_t factor, int64_t offset) {
  return sum_finish(pool, merge(pool, sum_of(pool, x), factor, (sum){.number = offset}));
}

// x = divisor * whole + rest, where the least that `rest` can be is in [0, divisor).
typedef struct division {
  expr *whole, *rest;
} division;

static division separate(expr_pool *pool, expr *x, int64_t divisor) {
  sum s = sum_of(pool, x), whole = sum_with_room(pool, s.count), rest = sum_with_room(pool, s.count);
  for (int i = 0; i < s.count; i++) {
    if (s.factors[i] % divisor == 0)
      sum_push(&whole, s.terms[i], s.factors[i] / divisor);
    else
      sum_push(&rest, s.terms[i], s.factors[i]);
  }
  rest.number = s.number;
  whole.number = floor_divide(sum_finish(pool, rest)->low, divisor);
  rest.number -= whole.number * divisor;
  return (division){sum_finish(pool, whole), sum_finish(pool, rest)};
}

// The largest factor of `divisor` that divides x but for a part too small to carry; 1 if there is none.
static int64_t carryless_factor(expr_pool *pool, expr *x, int64_t divisor) {
  sum s = sum_of(pool, x);
  int64_t best = 1;
  for (int i = 0; i < s.count; i++) {
    int64_t factor = common_divisor(s.factors[i], divisor);
    if (factor > best && separate(pool, x, factor).rest->high < factor) best = factor;
  }
  return best;
}

expr *index_divide(expr_pool *pool, expr *x, int64_t divisor) {
  division parts = separate(pool, x, divisor);
  expr *rest = parts.rest, *quotient;
  if (rest->high < divisor) return parts.whole;
  int64_t factor = carryless_factor(pool, rest, divisor);
  if (factor > 1)
    quotient = index_divide(pool, separate(pool, rest, factor).whole, divisor / factor);
  else if (rest->kind == EXPR_QUOTIENT)
    quotient = index_divide(pool, rest->args[0], rest->number * divisor);
  else
    quotient = make_term(pool, EXPR_QUOTIENT, rest, divisor, 0, rest->high / divisor);
  return index_mul_add(pool, quotient, 1, parts.whole);
}

expr *index_remainder(expr_pool *pool, expr *x, int64_t divisor) {
  expr *rest = separate(pool, x, divisor).rest;
  if (rest->high < divisor) return rest;
  int64_t factor = carryless_factor(pool, rest, divisor);
  if (factor == 1) return make_term(pool, EXPR_REMAINDER, rest, divisor, 0, divisor - 1);
  division parts = separate(pool, rest, factor);
  return index_mul_add(pool, index_remainder(pool, parts.whole, divisor / factor), factor, parts.rest);
}

expr *index_clamp(expr_pool *pool, expr *x, int64_t count) {
  if (x->low >= 0 && x->high < count) return x;
  int64_t last = count - 1;
  return make_term(pool, EXPR_CLAMPED, x, last, min_i64(max_i64(x->low, 0), last),
                   min_i64(max_i64(x->high, 0), last));
}

expr *index_magnitude(expr_pool *pool, expr *x) {
  if (x->low >= 0) return x;
  if (x->high <= 0) return index_affine(pool, x, -1, 0);
  return make_term(pool, EXPR_MAGNITUDE, x, 0, 0, max_i64(-x->low, x->high));
}

static expr *without_assumptions(expr_pool *pool, expr *x) {
  sum s = sum_of(pool, x);
  expr *result = index_constant(pool, s.number);
  for (int i = 0; i < s.count; i++) {
    expr *term =
        s.terms[i]->kind == EXPR_ASSUMED ? without_assumptions(pool, s.terms[i]->args[0]) : s.terms[i];
    result = index_mul_add(pool, term, s.factors[i], result);
  }
  return result;
}

// Dividing out the common factor makes the condition the same for the lanes of a vector.
static expr *not_negative(expr_pool *pool, expr *x) {
  if (x->low >= 0) return expr_true(pool);
  if (x->high < 0) return expr_false(pool);
  x = without_assumptions(pool, x);
  if (index_is_constant(x)) return x->number >= 0 ? expr_true(pool) : expr_false(pool);
  expr *reduced = separate(pool, x, sum_divisor(sum_of(pool, x))).whole;
  return expr_intern(pool,
                     (expr){.kind = EXPR_NOT_NEGATIVE, .type = TN_TYPE_BOOL, .args = &reduced, .count = 1});
}

expr *index_within(expr_pool *pool, expr *x, int64_t count, expr **guard) {
  expr *inside =
      expr_and(pool, not_negative(pool, x), not_negative(pool, index_affine(pool, x, -1, count - 1)));
  *guard = expr_and(pool, *guard, inside);
  if (expr_is_true(inside)) return x;
  if (expr_is_false(inside)) return index_constant(pool, 0);
  // Only the part that the lanes of a vector share is narrowed, so that they stay neighbours.
  int64_t factor = sum_divisor(sum_of(pool, x));
  division parts = separate(pool, x, factor);
  expr *whole = parts.whole;
  int64_t high = min_i64(whole->high, (count - 1) / factor);
  if (whole->low < 0 || whole->high > high)
    whole = make_term(pool, EXPR_ASSUMED, whole, 0, max_i64(whole->low, 0), high);
  return index_mul_add(pool, whole, factor, parts.rest);
}

expr *index_below(expr_pool *pool, expr *x, int64_t count) {
  expr *room = index_affine(pool, x, -1, count - 1);
  return expr_intern(pool,
                     (expr){.kind = EXPR_NOT_NEGATIVE, .type = TN_TYPE_BOOL, .args = &room, .count = 1});
}

void index_under(expr_pool *pool, expr *x, expr *count, expr **guard) {
  expr *room = index_mul_add(pool, x, -1, index_affine(pool, count, 1, -1));
  *guard = expr_and(pool, *guard, not_negative(pool, room));
}

// Takes a constant factor out of y, so that it still shows what is aligned.
static int64_t take_factor(expr_pool *pool, expr **y) {
  sum s = sum_of(pool, *y);
  int64_t factor = common_divisor(sum_divisor(s), s.number);
  *y = separate(pool, *y, factor).whole;
  return factor;
}

static expr *make_pair(expr_pool *pool, expr_kind kind, expr *x, expr *y, int64_t low, int64_t high) {
  return expr_intern(pool, (expr){kind, .args = (expr *[]){x, y}, .count = 2, .low = low, .high = high});
}

expr *index_times(expr_pool *pool, expr *x, expr *y) {
  if (index_is_constant(x)) return index_affine(pool, y, x->number, 0);
  if (index_is_constant(y)) return index_affine(pool, x, y->number, 0);
  int64_t factor = take_factor(pool, &y);
  expr *product = make_pair(pool, EXPR_TIMES, x, y, min_i64(x->low * y->low, x->low * y->high),
                            max_i64(x->high * y->low, x->high * y->high));
  return index_affine(pool, product, factor, 0);
}

expr *index_over(expr_pool *pool, expr *x, expr *y) {
  x = index_divide(pool, x, take_factor(pool, &y));
  return index_is_constant(y) ? x : make_pair(pool, EXPR_OVER, x, y, 0, x->high / y->low);
}

expr *index_modulo(expr_pool *pool, expr *x, expr *y) {
  int64_t factor = take_factor(pool, &y);
  expr *rest = index_remainder(pool, x, factor);
  if (index_is_constant(y)) return rest;
  expr *whole = make_pair(pool, EXPR_MODULO, index_divide(pool, x, factor), y, 0, y->high - 1);
  return index_mul_add(pool, whole, factor, rest);
}

bool index_split(expr_pool *pool, expr *x, int width, expr **group, int *lane) {
  if (sum_divisor(sum_of(pool, x)) % width != 0) return false;
  division parts = separate(pool, x, width);
  *group = parts.whole;
  *lane = (int)parts.rest->number;
  return true;
}

expr *index_flatten(expr_pool *pool, expr *const *at, const int64_t *dims, int count) {
  expr *flat = index_constant(pool, 0);
  for (int i = 0; i < count; i++) flat = index_mul_add(pool, flat, dims[i], at[i]);
  return flat;
}

void index_unflatten(expr_pool *pool, expr *flat, const int64_t *dims, int count, expr **at) {
  int first = 0;
  while (first < count && dims[first] == 1) at[first++] = index_constant(pool, 0);
  for (int i = count - 1; i > first; i--) {
    at[i] = index_remainder(pool, flat, dims[i]);
    flat = index_divide(pool, flat, dims[i]);
  }
  if (first < count) at[first] = flat;
}

// Each run of axes that holds the same elements on both sides is converted by itself.
coordinates index_reshape(expr_pool *pool, const coordinates *place, const tn_shape *from,
                          const tn_shape *to) {
  coordinates result = {0};
  int i = 0, j = 0;
  while (i < from->rank && j < to->rank) {
    int from_first = i, to_first = j;
    int64_t from_span = from->dims[i++], to_span = to->dims[j++];
    while (from_span != to_span) {
      if (from_span < to_span)
        from_span *= from->dims[i++];
      else
        to_span *= to->dims[j++];
    }
    expr *flat = index_flatten(pool, place->at + from_first, from->dims + from_first, i - from_first);
    index_unflatten(pool, flat, to->dims + to_first, j - to_first, result.at + to_first);
  }
  while (j < to->rank) result.at[j++] = index_constant(pool, 0);
  return result;
}

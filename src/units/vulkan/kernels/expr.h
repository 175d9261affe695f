// Expressions for one element of a tensor: index arithmetic, conditions, loads and scalar operations.
// Equal expressions are one object, so pointers compare them.
#pragma once

#include "ir/graph.h"

typedef enum expr_kind {
  // Indices. Each lies in [low, high].
  EXPR_SUM, // number + the sum of factors[i] * args[i]; with no args, a constant
  EXPR_VARIABLE,
  EXPR_QUOTIENT,  // args[0] / number
  EXPR_REMAINDER, // args[0] % number
  EXPR_ASSUMED,   // args[0], whose range holds only under the guard that it was made with
  EXPR_CLAMPED,   // args[0] kept within [0, number]
  EXPR_MAGNITUDE,
  EXPR_EXTENT, // the plan's extent `number`, over its multiple
  // args[0] with args[1], which is positive and is known only in a run.
  EXPR_TIMES,
  EXPR_OVER,
  EXPR_MODULO,
  // The integer args[0] as a place among `number`, or -1, which is a fault if args[1] holds. If `low` is 0,
  // it is one.
  EXPR_POSITION,

  // Conditions.
  EXPR_NOT_NEGATIVE,
  EXPR_ALL, // with no args, true
  EXPR_ANY, // with no args, false

  // Values.
  EXPR_LITERAL, // `number` holds the bits of a double for floats, else the integer
  EXPR_NAMED,
  EXPR_OF_INDEX,
  EXPR_LOAD,    // element args[0] of tensor `number` where args[1] holds, else zero
  EXPR_EITHER,  // loads whose guards exclude each other
  EXPR_WORDS,   // the raw bits of `lanes` elements of tensor `number`, from args[0] * lanes, where args[1]
                // holds
  EXPR_SCALAR,  // an ir_scalar in `number`
  EXPR_WATCHED, // args[0], which is noted if it is not finite, args[1] and args[2] are, and args[3] holds
} expr_kind;

typedef struct expr {
  expr_kind kind;
  tn_type type; // TN_TYPE_NONE for an index
  uint32_t id;
  int count;
  struct expr **args;
  int64_t *factors;
  int64_t number;
  int lanes;
  const char *name;
  int64_t low, high;
  bool reads_memory;
  uint64_t variables; // a bit for each variable that it depends on; some may share one
} expr;

typedef struct expr_pool {
  arena *memory;
  hash_table by_content;
  uint32_t count;
} expr_pool;

// Returns the one expression that equals `draft`.
expr *expr_intern(expr_pool *pool, expr draft);
// A key for tables of expressions.
hash128 expr_key(const expr *e, int64_t detail);

expr *expr_true(expr_pool *pool);
expr *expr_false(expr_pool *pool);
expr *expr_and(expr_pool *pool, expr *a, expr *b);
expr *expr_or(expr_pool *pool, expr *a, expr *b);
// The conditions of `guard` that bear, directly or through others, on these variables.
expr *expr_guard_of(expr_pool *pool, expr *guard, uint64_t variables);
static inline bool expr_is_true(const expr *e) { return e->kind == EXPR_ALL && e->count == 0; }
static inline bool expr_is_false(const expr *e) { return e->kind == EXPR_ANY && e->count == 0; }

expr *expr_float(expr_pool *pool, tn_type type, double number);
expr *expr_integer(expr_pool *pool, tn_type type, int64_t number);
expr *expr_number(expr_pool *pool, tn_type type, double number);
double expr_float_of(const expr *literal);
static inline bool expr_is_zero(const expr *e) { return e->kind == EXPR_LITERAL && e->number == 0; }
// A GLSL value that the template provides.
expr *expr_named(expr_pool *pool, tn_type type, const char *name);
expr *expr_load(expr_pool *pool, tn_type type, int tensor, expr *address, expr *guard);
expr *expr_scalar(expr_pool *pool, ir_scalar scalar, tn_type type, expr *const *args, int count);
// `inside` where `condition` holds, else `outside`. Every load of `inside` is guarded by the condition, and
// no load of `outside` is live under it.
expr *expr_choose(expr_pool *pool, expr *condition, expr *inside, expr *outside);
// The loads that a load, a choice of loads or a zero is made of. Returns -1 for anything else.
int expr_alternatives(expr *const *e, expr *const **loads);
expr *expr_either(expr_pool *pool, tn_type type, expr **loads, int count);

// Index arithmetic against plain integers, and the simplifications that wide loads rely on.
#include "ir/shape.h"
#include "units/vulkan/kernels/index.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static const char *const names[] = {"a", "b", "c"};

static int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }

// As a shader would compute it: quotients and remainders are unsigned there.
static int64_t evaluate(const expr *e, const int64_t *variables) {
  int64_t x = e->count ? evaluate(e->args[0], variables) : 0, total = e->kind == EXPR_SUM ? e->number : 1;
  switch (e->kind) {
  case EXPR_VARIABLE: return variables[e->name[0] - 'a'];
  case EXPR_QUOTIENT: return (uint32_t)x / (uint32_t)e->number;
  case EXPR_REMAINDER: return (uint32_t)x % (uint32_t)e->number;
  case EXPR_CLAMPED: return x < 0 ? 0 : x > e->number ? e->number : x;
  case EXPR_MAGNITUDE: return llabs(x);
  case EXPR_ASSUMED: return x;
  case EXPR_NOT_NEGATIVE: return x >= 0;
  case EXPR_ANY: return 0;
  default: break;
  }
  for (int i = 0; i < e->count; i++) {
    int64_t term = evaluate(e->args[i], variables);
    total = e->kind == EXPR_SUM ? total + term * e->factors[i] : total && term;
  }
  return total;
}

typedef struct trial {
  expr_pool pool;
  uint64_t random;
  int64_t variables[3];
  expr *made[24];
  int64_t expected[24];
  int count;
  expr *guard;
  bool holds;
} trial;

static int64_t draw(trial *t, int64_t count) {
  t->random = t->random * 6364136223846793005u + 1442695040888963407u;
  return (int64_t)(t->random >> 33) % count;
}

static void add_random_index(trial *t) {
  static const int64_t numbers[] = {1, 2, 3, 4, 6, 8, 12, 16};
  int64_t i = draw(t, t->count), j = draw(t, t->count), x = t->expected[i], n = numbers[draw(t, 8)],
          offset = draw(t, 13) - 6;
  expr *e = t->made[i], **made = &t->made[t->count];
  int64_t *expected = &t->expected[t->count++];
  switch (draw(t, 7)) {
  case 0: *made = index_mul_add(&t->pool, e, n, t->made[j]), *expected = x * n + t->expected[j]; break;
  case 1:
    *made = index_affine(&t->pool, e, offset % 2 ? -n : n, offset),
    *expected = x * (offset % 2 ? -n : n) + offset;
    break;
  case 2: *made = index_divide(&t->pool, e, n), *expected = floor_divide(x, n); break;
  case 3: *made = index_remainder(&t->pool, e, n), *expected = x - floor_divide(x, n) * n; break;
  case 4: *made = index_clamp(&t->pool, e, n), *expected = x < 0 ? 0 : x >= n ? n - 1 : x; break;
  case 5: *made = index_magnitude(&t->pool, e), *expected = llabs(x); break;
  default:
    *made = index_within(&t->pool, e, n * 5, &t->guard), *expected = x;
    t->holds &= x >= 0 && x < n * 5;
  }
}

static tn_status check_random_indices(void *memory) {
  for (uint64_t seed = 0; seed < 20000; seed++) {
    trial t = {.pool = {memory}, .random = seed, .holds = true};
    t.guard = expr_true(&t.pool);
    for (; t.count < 3; t.count++) {
      int64_t count = 1 + draw(&t, 20);
      t.made[t.count] = index_variable(&t.pool, names[t.count], count);
      t.variables[t.count] = t.expected[t.count] = draw(&t, count);
    }
    while (t.count < 14) {
      add_random_index(&t);
      assert_int_equal(evaluate(t.guard, t.variables), t.holds);
      const expr *e = t.made[t.count - 1];
      int64_t expected = t.expected[t.count - 1];
      if (t.holds) assert_int_equal(evaluate(e, t.variables), expected);
      if (t.holds) assert_true(e->low <= expected && expected <= e->high);
    }
    arena_free(memory);
  }
  return TN_OK;
}

static tn_status check_reshapes_cancel(void *memory) {
  expr_pool pool = {memory};
  const tn_shape *flat = SHAPE(840), *split = SHAPE(2, 1, 3, 20, 7);
  coordinates start = {{index_variable(&pool, "a", 840)}};
  coordinates there = index_reshape(&pool, &start, flat, split);
  assert_ptr_equal(index_reshape(&pool, &there, split, flat).at[0], start.at[0]);
  return TN_OK;
}

static tn_status check_lanes_stay_together(void *memory) {
  expr_pool pool = {memory};
  expr *vector = index_variable(&pool, "a", 100), *groups[8], *guards[8];
  for (int lane = 0; lane < 8; lane++) {
    // Channels 64 to 255 of a concatenation, split into heads of 32 that lie 4096 apart.
    guards[lane] = expr_true(&pool);
    expr *channel = index_within(&pool, index_affine(&pool, vector, 8, lane - 64), 192, &guards[lane]);
    expr *address =
        index_mul_add(&pool, index_divide(&pool, channel, 32), 4096, index_remainder(&pool, channel, 32));
    int found = -1;
    assert_true(index_split(&pool, address, 8, &groups[lane], &found));
    assert_int_equal(found, lane);
    assert_ptr_equal(groups[lane], groups[0]);
    assert_ptr_equal(guards[lane], guards[0]);
  }
  return TN_OK;
}

static void run(tn_status (*check)(void *memory)) {
  arena memory = {0};
  assert_int_equal(arena_guard(check, &memory), TN_OK);
  arena_free(&memory);
}

static void random_indices_keep_their_values(void **state) { (void)state, run(check_random_indices); }
static void a_reshape_and_its_inverse_cancel(void **state) { (void)state, run(check_reshapes_cancel); }
static void lanes_stay_one_load_through_views(void **state) { (void)state, run(check_lanes_stay_together); }

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(random_indices_keep_their_values),
                                     cmocka_unit_test(a_reshape_and_its_inverse_cancel),
                                     cmocka_unit_test(lanes_stay_one_load_through_views)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

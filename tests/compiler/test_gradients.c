// Each primitive's gradient against central differences, in fp64 on the cpu unit.
#include "graphs.h"

#include "ir/gradient/batch_norm.h"
#include "ir/gradient/gradient.h"
#include "ir/gradient/terms.h"

#include <math.h>

#define MOST_INPUTS 4
#define STEP 1e-6

typedef struct trial {
  ir_value (*function)(ir_graph *g, const ir_value *x, const void *settings);
  const void *settings;
  tn_shape shapes[MOST_INPUTS];
  int count;
  double low, high; // of the elements; both 0 means -2 to 2
  int zero_every;   // if not 0, every so many elements are 0
} trial;

static double *draw(ir_graph *g, int64_t count, uint64_t seed, double low, double high) {
  double *elements = ARENA_NEW(g->memory, double, count);
  for (int64_t i = 0; i < count; i++)
    elements[i] = low + (high - low) * (double)random_between(&seed, 0, 1000000) / 1e6;
  return elements;
}

// The function's result in a graph of its own, times seeded weights, and summed.
static ir_value weighted_sum(ir_graph *g, const trial *t, double *const *elements, ir_value *x) {
  for (int i = 0; i < t->count; i++) x[i] = fed_input(g, TN_TYPE_F64, &t->shapes[i], elements[i]);
  ir_value y = t->function(g, x, t->settings);
  y = ir_mul(g, y, ir_constant(g, TN_TYPE_F64, ir_shape(g, y), draw(g, ir_elements(g, y), 99, -1, 1)));
  return sum_over(g, y, axis_range(0, ir_rank(g, y)));
}

static double value_at(const ir_graph *like, const trial *t, double *const *elements, double *moved,
                       double by) {
  ir_graph *g = another_graph(like);
  ir_value x[MOST_INPUTS];
  double original = *moved;
  *moved += by;
  ir_value sum = weighted_sum(g, t, elements, x);
  *moved = original;
  return evaluate(g, sum)[0];
}

static void differentiate(ir_graph *g, ir_value y, const ir_value *x, int count, ir_value *gradients) {
  ir_value ones = ir_full(g, ir_type(g, y), ir_shape(g, y), 1);
  ir_gradients(g, &(ir_gradient_request){&y, &ones, 1, x, (size_t)count}, gradients);
  for (int i = 0; i < count; i++) gradients[i] = ir_gradient_or_zeros(g, gradients[i], x[i]);
}

static void check(const ir_graph *like, const trial *t) {
  ir_graph *g = another_graph(like);
  double *elements[MOST_INPUTS] = {0};
  bool has_range = t->low != t->high;
  for (int i = 0; i < t->count; i++) {
    int64_t count = shape_elements(&t->shapes[i]);
    elements[i] = draw(g, count, (uint64_t)i + 1, has_range ? t->low : -2, has_range ? t->high : 2);
    for (int64_t j = 1; t->zero_every && j < count; j += t->zero_every) elements[i][j] = 0;
  }
  ir_value x[MOST_INPUTS] = {0}, gradients[MOST_INPUTS] = {0};
  differentiate(g, weighted_sum(g, t, elements, x), x, t->count, gradients);
  for (int i = 0; i < t->count; i++) {
    const double *actual = evaluate(g, gradients[i]);
    assert_true(shape_equal(ir_shape(g, gradients[i]), &t->shapes[i]));
    int64_t count = ir_elements(g, x[i]);
    double *expected = ARENA_NEW(g->memory, double, count);
    for (int64_t j = 0; j < count; j++)
      expected[j] = (value_at(g, t, elements, &elements[i][j], STEP) -
                     value_at(g, t, elements, &elements[i][j], -STEP)) /
                    (2 * STEP);
    assert_elements(actual, expected, count, 1e-6);
  }
}

#define FUNCTION(name) static ir_value name(ir_graph *g, const ir_value *x, const void *settings)
#define SETTING(type) (*(const type *)settings)
#define S(...)                                                                     \
  {                                                                                \
    (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), { __VA_ARGS__ } \
  }
#define INDICES(g, shape, ...) fed_input(g, TN_TYPE_I32, shape, (int32_t[]){__VA_ARGS__})

FUNCTION(scalar) {
  ir_scalar op = SETTING(ir_scalar);
  return ir_scalar_describe(op)->arity == 1 ? ir_unary(g, op, x[0]) : ir_binary(g, op, x[0], x[1]);
}

static void every_scalar_operation(ir_graph *g) {
  for (ir_scalar op = 0; op < IR_SCALAR_COUNT; op++) {
    const ir_scalar_info *info = ir_scalar_describe(op);
    if (!(info->types >> TN_TYPE_F64 & 1) || info->gives_bool || op == IR_CAST || op == IR_BITCAST ||
        op == IR_DETACH || op == IR_CHECK || op == IR_SELECT)
      continue;
    bool is_positive = op == IR_SQRT || op == IR_LOG || op == IR_POW;
    double low = op == IR_ACOSH ? 1.1 : is_positive ? 0.1 : -0.9;
    check(g, &(trial){scalar, &op, {S(2, 1, 3), S(4, 1)}, info->arity, low, op == IR_ACOSH ? 3 : 0.9});
  }
}

FUNCTION(mixed_maps) {
  (void)settings;
  ir_value clipped = by_number(g, IR_MIN, by_number(g, IR_MAX, x[0], 0), 1.25);
  ir_value checked = ir_binary(g, IR_CHECK, x[1], by_number(g, IR_LESS, x[1], 5));
  ir_value whole = ir_cast(g, ir_cast(g, x[0], TN_TYPE_I32), TN_TYPE_F64);
  ir_value cube = by_number(g, IR_POW, x[0], 3);
  return ir_add(g, ir_select(g, ir_less(g, x[0], x[1]), ir_mul(g, clipped, whole), checked), cube);
}

// The side that is left has no slope, or no value.
FUNCTION(guarded) {
  (void)settings;
  ir_value logarithm = ir_unary(g, IR_LOG, ir_unary(g, IR_SQRT, x[0]));
  return ir_select(g, by_number(g, IR_LESS, x[0], 0), ir_unary(g, IR_EXP, by_number(g, IR_MUL, x[0], 1000)),
                   logarithm);
}

FUNCTION(masked) {
  (void)settings;
  ir_value mask = ir_constant(g, TN_TYPE_F64, SHAPE(2, 1), (double[]){0, -INFINITY});
  ir_value weights = ir_softmax(g, ir_add(g, x[0], mask), 1, false);
  return except_where(g, ir_unary(g, IR_IS_NAN, weights), weights);
}

static void selects_limits_and_casts(ir_graph *g) {
  check(g, &(trial){mixed_maps, NULL, {S(5, 4), S(4)}, 2});
  check(g, &(trial){guarded, NULL, {S(12)}, 1});
  check(g, &(trial){masked, NULL, {S(2, 3)}, 1});
}

FUNCTION(viewed) {
  switch (SETTING(int)) {
  case 0: return ir_reshape(g, ir_transpose(g, x[0], (int[]){2, 0, 1}), SHAPE(10, 4));
  case 1: return ir_slice(g, x[0], (int64_t[]){1, 0, 4}, (int64_t[]){1, 3, -2}, SHAPE(1, 2, 3));
  case 2: return ir_broadcast(g, ir_unsqueeze(g, x[0], 1), SHAPE(2, 2, 3, 4, 5));
  case 3: return ir_concat(g, (ir_value[]){x[0], ir_narrow(g, x[0], 1, 1, 2), x[0]}, 3, 1);
  case 4: return ir_unfold(g, ir_unfold(g, x[0], 2, 2, 2, 2), 1, 3, 1, 1);
  case 5: return ir_unfold(g, x[0], 2, 1, 3, 1);
  default: return ir_repeat(g, x[0], 1, 2);
  }
}

FUNCTION(padded) {
  return ir_pad(g, x[0], (int64_t[]){2, -1, 11}, (int64_t[]){1, 2, 1}, SETTING(ir_edge), x[1]);
}

static void views(ir_graph *g) {
  for (int view = 0; view < 7; view++) check(g, &(trial){viewed, &view, {S(2, 4, 5)}, 1});
  for (ir_edge edge = IR_EDGE_FILL; edge <= IR_EDGE_WRAP; edge++)
    check(g, &(trial){padded, &edge, {S(2, 4, 3), S(1)}, 2});
}

FUNCTION(gathered) {
  int32_t many[150];
  for (int i = 0; i < 150; i++) many[i] = i % 7 ? i * i % 20 - 10 : 3;
  switch (SETTING(int)) {
  case 0: return ir_gather(g, x[0], INDICES(g, SHAPE(2, 3), 0, 0, -1, 4, 2, 4), 1);
  case 1: return ir_gather(g, x[0], INDICES(g, SHAPE(2, 1), -2, 5), 1);
  case 2: return ir_gather(g, x[0], fed_input(g, TN_TYPE_I32, SHAPE(1, 150), many), 1);
  case 3: return ir_gather(g, x[0], ir_constant(g, TN_TYPE_I32, SHAPE(1, 150), many), 1);
  case 4: return ir_gather(g, x[0], ir_constant(g, TN_TYPE_I32, SHAPE(1, 150), (int32_t[150]){[9] = 4}), 1);
  default: return ir_gather(g, ir_narrow(g, x[0], 0, 1, 1), INDICES(g, SHAPE(3, 2), 0, 1, 1, 1, 9, 2), 1);
  }
}

static void gathers(ir_graph *g) {
  for (int form = 0; form < 6; form++) check(g, &(trial){gathered, &form, {S(2, 10)}, 1});
}

FUNCTION(multiplied) { return ir_matmul(g, x[0], settings ? ir_swap_axes(g, x[1], 0, 1) : x[1]); }

static void matmuls(ir_graph *g) {
  check(g, &(trial){multiplied, NULL, {S(3, 4), S(4, 2)}, 2});
  check(g, &(trial){multiplied, NULL, {S(2, 1, 3, 4), S(3, 4, 2)}, 2});
  check(g, &(trial){multiplied, "transposed", {S(2, 3, 4), S(5, 4)}, 2});
}

FUNCTION(convolved) { return ir_conv(g, x[0], x[1], settings); }
FUNCTION(convolved_back) { return ir_conv_transpose(g, x[0], x[1], settings); }

static void convolutions(ir_graph *g) {
  static const struct {
    ir_conv_attributes conv;
    tn_shape x, weights;
  } cases[] = {
      {{1, .before = {1, 1}, .after = {1, 1}}, S(2, 2, 4, 3), S(3, 2, 3, 3)},
      {{1, {2, 2}, .before = {1, 1}, .after = {1, 1}}, S(1, 2, 6, 5), S(2, 2, 3, 3)},
      {{1, {2, 3}, .before = {1, 0}, .after = {0, 2}}, S(2, 2, 4, 5), S(3, 2, 1, 1)},
      {{2, {3}, {2}, {4}, {-1}}, S(2, 4, 9), S(4, 2, 3)},
      {{3, {2, 1}, {1, 2}, {0, 3}, {1, 0}}, S(2, 3, 4, 3), S(6, 1, 2, 2)},
      {{1, {1, 4, 2}, .after = {1}}, S(1, 2, 2, 7, 3), S(2, 2, 2, 2, 2)},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    check(g, &(trial){convolved, &cases[i].conv, {cases[i].x, cases[i].weights}, 2});
  check(g, &(trial){convolved_back, &cases[1].conv, {S(1, 2, 3, 3), S(2, 2, 3, 4)}, 2});
}

typedef struct pooling {
  ir_stencil_attributes stencil;
  int64_t padding;
} pooling;

FUNCTION(pooled) {
  const pooling *p = settings;
  ir_value fill = ir_identity(g, TN_TYPE_F64, p->stencil.combine);
  ir_value wide = ir_pad(g, x[0], (int64_t[]){0, p->padding, p->padding}, (int64_t[]){0, p->padding, 0},
                         IR_EDGE_FILL, fill);
  return ir_stencil(g, wide, &p->stencil);
}

FUNCTION(reduced) { return ir_reduce(g, x[0], SETTING(ir_combine), 1U << 0 | 1U << 2); }
FUNCTION(scanned) { return ir_scan(g, x[0], SETTING(ir_combine), 1); }

FUNCTION(scattered) {
  ir_combine combine = SETTING(ir_combine);
  return ir_scatter(g, x[0], INDICES(g, SHAPE(1, 4), 4, -4, combine == IR_COMBINE_REPLACE ? 0 : 1, 2), x[1],
                    1, combine);
}

static void stencils_reductions_scans_and_scatters(ir_graph *g) {
  for (ir_combine combine = IR_COMBINE_SUM; combine <= IR_COMBINE_MAX; combine++) {
    pooling pools[] = {{{combine, {1, 3, 3}, {1, 2, 2}}, 1},
                       {{combine, {1, 2, 2}, {1, 2, 3}}, 0},
                       {{combine, {2, 2, 3}, .dilation = {1, 2, 1}}, 1},
                       {{combine, {1, 1, 2}, {1, 2, 2}, {1, 1, 3}}, 0}};
    for (int zero_every = 0; zero_every <= (combine == IR_COMBINE_PRODUCT ? 5 : 0); zero_every++) {
      for (size_t i = 0; i < COUNT_OF(pools); i++)
        check(g, &(trial){pooled, &pools[i], {S(2, 5, 6)}, 1, .zero_every = zero_every});
      check(g, &(trial){reduced, &combine, {S(2, 4, 2)}, 1, .zero_every = zero_every});
      check(g, &(trial){scattered, &combine, {S(2, 5), S(2, 4)}, 2, .zero_every = zero_every});
      if (combine <= IR_COMBINE_PRODUCT)
        check(g, &(trial){scanned, &combine, {S(3, 5)}, 1, .zero_every = zero_every});
    }
  }
  check(g, &(trial){scattered, &(ir_combine){IR_COMBINE_REPLACE}, {S(2, 5), S(2, 4)}, 2});
}

FUNCTION(softened) { return ir_softmax(g, x[0], 1, SETTING(bool)); }
FUNCTION(normalized) { return ir_normalize(g, x[0], 1U << 0 | 1U << 2, SETTING(bool), 0.1); }

FUNCTION(attended) {
  ir_value mask = ir_constant(g, TN_TYPE_F64, SHAPE(3, 1), (double[]){0, SETTING(bool) ? -INFINITY : 1, 0});
  return ir_attention(g, x[0], x[1], x[2], ir_add(g, x[3], mask), 0.7, SETTING(bool));
}

FUNCTION(batch_normalized) {
  (void)settings;
  ir_batch_statistics batch = ir_batch_statistics_of(g, x[0]);
  return ir_batch_norm(g, x[0], batch.mean, batch.variance, x[1], x[2], 1e-5);
}

static void softmax_normalisations_and_attention(ir_graph *g) {
  for (int i = 0; i < 2; i++) {
    bool flag = i;
    check(g, &(trial){softened, &flag, {S(2, 4, 3)}, 1});
    check(g, &(trial){normalized, &flag, {S(2, 4, 3)}, 1});
    check(g, &(trial){attended, &flag, {S(2, 2, 3, 2), S(2, 1, 4, 2), S(4, 3), S(2, 1, 4)}, 4});
    check(g, &(trial){attended, &flag, {S(3, 2), S(4, 2), S(2, 4, 3), S(3, 4)}, 4});
  }
  check(g, &(trial){batch_normalized, NULL, {S(3, 2, 4), S(2), S(2)}, 3});
}

FUNCTION(slope_of_network) {
  ir_value y = ir_unary(g, IR_TANH, convolved(g, x, settings)), gradient;
  y = ir_stencil(g, ir_softmax(g, y, 1, false), &(ir_stencil_attributes){IR_COMBINE_MAX, {1, 1, 2}});
  differentiate(g, y, x, 1, &gradient);
  return gradient;
}

static void a_gradient_has_a_gradient(ir_graph *g) {
  check(g, &(trial){slope_of_network, &(ir_conv_attributes){1, {2}}, {S(1, 2, 9), S(3, 2, 3)}, 2});
}

static void kinks_and_ties(ir_graph *g) {
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(4), (float[]){0, 3, 3, -1}), gradient;
  differentiate(g, by_number(g, IR_MAX, x, 0), &x, 1, &gradient);
  ASSERT_VALUE(g, gradient, 0, 1, 1, 0);
  differentiate(g, ir_max(g, x, ir_unary(g, IR_DETACH, ir_flip(g, x, 0))), &x, 1, &gradient);
  ASSERT_VALUE(g, gradient, 1, 0.5, 0.5, 0);
  differentiate(g, ir_reduce(g, x, IR_COMBINE_MAX, 1), &x, 1, &gradient);
  ASSERT_VALUE(g, gradient, 0, 1, 0, 0);
  differentiate(g, ir_stencil(g, x, &(ir_stencil_attributes){IR_COMBINE_MAX, {2}}), &x, 1, &gradient);
  ASSERT_VALUE(g, gradient, 0, 2, 1, 0);
  differentiate(g, ir_cast(g, ir_cast(g, x, TN_TYPE_F16), TN_TYPE_F64), &x, 1, &gradient);
  ASSERT_VALUE(g, gradient, 1, 1, 1, 1);
}

static void a_large_mean_costs_the_variance_nothing(ir_graph *g) {
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(4, 1), (float[]){10001, 10003, 10005, 10007});
  ASSERT_VALUE(g, ir_batch_statistics_of(g, x).variance, 5);
}

static void a_floats_bits_are_refused(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(3)), gradient;
  ir_begin_layer(g, "trick", "Bits");
  ir_value bits = by_number(g, IR_ADD, ir_bitcast(g, x, TN_TYPE_I32), 1 << 23);
  differentiate(g, ir_bitcast(g, bits, TN_TYPE_F32), &x, 1, &gradient);
  assert_refused(g, "layer \"trick\" (Bits): a number that is made from a float's bits has no gradient");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(every_scalar_operation),
      GRAPH_TEST(selects_limits_and_casts),
      GRAPH_TEST(views),
      GRAPH_TEST(gathers),
      GRAPH_TEST(matmuls),
      GRAPH_TEST(convolutions),
      GRAPH_TEST(stencils_reductions_scans_and_scatters),
      GRAPH_TEST(softmax_normalisations_and_attention),
      GRAPH_TEST(a_gradient_has_a_gradient),
      GRAPH_TEST(kinks_and_ties),
      GRAPH_TEST(a_large_mean_costs_the_variance_nothing),
      GRAPH_TEST(a_floats_bits_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

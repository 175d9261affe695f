// Softmax, normalisation and attention, spelled out. Each compile also checks the values.
#include "graphs.h"

#include <float.h>
#include <math.h>

enum { BATCH = 2, HEADS = 3, QUERIES = 4, KEYS = 4, WIDTH = 8, LAST_OF_3 = 1 << 2 };

typedef ir_value spelling(ir_graph *g, ir_value x);

// How many of `op` each spelling must come to.
static void assert_recognised(ir_graph *g, spelling *const *spellings, size_t count, ir_op op, int expected) {
  for (size_t i = 0; i < count; i++) {
    ir_graph *h = another_graph(g);
    compile_checked(h, spellings[i](h, float_input(h, SHAPE(2, 6, 6))), TN_PRECISION_MODEL);
    if (count_op(h, op) != expected || (expected && count_op(h, IR_REDUCE))) fail_msg("spelling %zu", i);
  }
}

#define ASSERT_RECOGNISED(g, op, expected, ...)                                                      \
  assert_recognised((g), (spelling *[]){__VA_ARGS__}, COUNT_OF(((spelling *[]){__VA_ARGS__})), (op), \
                    (expected))

static ir_value inverse(ir_graph *g, ir_value x) { return ir_div(g, ir_number_like(g, x, 1), x); }
static ir_value sum(ir_graph *g, ir_value x) { return ir_reduce(g, x, IR_COMBINE_SUM, LAST_OF_3); }
static ir_value mean(ir_graph *g, ir_value x) { return ir_mean(g, x, LAST_OF_3); }
static ir_value square(ir_graph *g, ir_value x) { return with_number(g, IR_POW, x, 2); }
static ir_value shifted(ir_graph *g, ir_value x) {
  return ir_sub(g, x, ir_reduce(g, x, IR_COMBINE_MAX, LAST_OF_3));
}
static ir_value centred(ir_graph *g, ir_value x) { return ir_sub(g, x, mean(g, x)); }
static ir_value variance(ir_graph *g, ir_value x) { return mean(g, square(g, centred(g, x))); }
static ir_value guarded(ir_graph *g, ir_value x) { return with_number(g, IR_ADD, x, 0.01); }
static ir_value root(ir_graph *g, ir_value x) { return ir_unary(g, IR_SQRT, guarded(g, x)); }
static ir_value gain(ir_graph *g) { return float_weights(g, SHAPE(6)); }

static ir_value bare_softmax(ir_graph *g, ir_value x) {
  return ir_div(g, ir_unary(g, IR_EXP, x), sum(g, ir_unary(g, IR_EXP, x)));
}
static ir_value safe_softmax(ir_graph *g, ir_value x) { return bare_softmax(g, shifted(g, x)); }
static ir_value softmax_by_inverse(ir_graph *g, ir_value x) {
  ir_value powers = ir_unary(g, IR_EXP, shifted(g, x));
  return ir_mul(g, inverse(g, sum(g, powers)), powers);
}
static ir_value log_softmax(ir_graph *g, ir_value x) {
  return ir_sub(g, shifted(g, x), ir_unary(g, IR_LOG, sum(g, ir_unary(g, IR_EXP, shifted(g, x)))));
}
static ir_value over_another_sum(ir_graph *g, ir_value x) {
  return ir_div(g, ir_unary(g, IR_EXP, x), sum(g, ir_unary(g, IR_EXP, shifted(g, x))));
}

static void softmax_is_found(ir_graph *g) {
  ASSERT_RECOGNISED(g, IR_SOFTMAX, 1, safe_softmax, softmax_by_inverse, log_softmax);
  ASSERT_RECOGNISED(g, IR_SOFTMAX, 0, bare_softmax, over_another_sum);
}

static ir_value layer_norm(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x), root(g, variance(g, x)));
}
static ir_value by_inverse(ir_graph *g, ir_value x) {
  return ir_mul(g, inverse(g, root(g, variance(g, x))), centred(g, x));
}
static ir_value by_half_power(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x), with_number(g, IR_POW, guarded(g, variance(g, x)), 0.5));
}
static ir_value gain_first(ir_graph *g, ir_value x) {
  return ir_div(g, ir_mul(g, gain(g), centred(g, x)), root(g, variance(g, x)));
}
static ir_value unbiased(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x),
                root(g, with_number(g, IR_DIV, with_number(g, IR_MUL, variance(g, x), 6), 5)));
}
static ir_value one_pass(ir_graph *g, ir_value x) {
  ir_value spread = with_number(g, IR_MAX, ir_sub(g, mean(g, square(g, x)), square(g, mean(g, x))), 0);
  return ir_mul(g, centred(g, x), ir_mul(g, inverse(g, root(g, spread)), gain(g)));
}
static ir_value distributed(ir_graph *g, ir_value x) {
  ir_value factor = ir_mul(g, inverse(g, root(g, variance(g, x))), gain(g));
  return ir_add(g, ir_mul(g, x, factor), ir_sub(g, gain(g), ir_mul(g, mean(g, x), factor)));
}
static ir_value without_kept_axes(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x), ir_unsqueeze(g, root(g, ir_squeeze(g, variance(g, x), LAST_OF_3)), 2));
}
static ir_value in_halves(ir_graph *g, ir_value x) { return layer_norm(g, ir_cast(g, x, TN_TYPE_F16)); }
static ir_value rms_norm(ir_graph *g, ir_value x) { return ir_div(g, x, root(g, mean(g, ir_mul(g, x, x)))); }
static ir_value rms_by_power(ir_graph *g, ir_value x) {
  return ir_mul(g, x, with_number(g, IR_POW, guarded(g, mean(g, square(g, x))), -0.5));
}
static ir_value unit_length(ir_graph *g, ir_value x) {
  return ir_div(g, x, ir_unary(g, IR_SQRT, sum(g, square(g, x))));
}

static void normalisation_is_found(ir_graph *g) {
  ASSERT_RECOGNISED(g, IR_NORMALIZE, 1, layer_norm, by_inverse, by_half_power, gain_first, unbiased, one_pass,
                    distributed, without_kept_axes, in_halves, rms_norm, rms_by_power, unit_length);
}

static ir_value not_centred(ir_graph *g, ir_value x) { return ir_div(g, x, root(g, variance(g, x))); }
static ir_value epsilon_outside(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x), guarded(g, ir_unary(g, IR_SQRT, variance(g, x))));
}
static ir_value across_rows(ir_graph *g, ir_value x) {
  return ir_div(g, centred(g, x), ir_reshape(g, root(g, variance(g, x)), SHAPE(2, 1, 6)));
}
static ir_value mean_of_columns(ir_graph *g, ir_value x) {
  return rms_norm(g, ir_sub(g, x, ir_mean(g, x, 2)));
}

static void near_misses_of_normalisation_keep_their_values(ir_graph *g) {
  ASSERT_RECOGNISED(g, IR_NORMALIZE, 0, not_centred, epsilon_outside, across_rows);
  compile_checked(g, mean_of_columns(g, float_input(g, SHAPE(2, 6, 6))), TN_PRECISION_MODEL);
  assert_false(find_op(g, IR_NORMALIZE)->normalize.centre);
}

static ir_value heads(ir_graph *g, int64_t rows) { return float_input(g, SHAPE(BATCH, HEADS, rows, WIDTH)); }

static ir_value raw_scores(ir_graph *g) {
  ir_value q = heads(g, QUERIES);
  return ir_matmul(g, q, ir_swap_axes(g, heads(g, KEYS), -1, -2));
}

static ir_value attend(ir_graph *g, ir_value scores) {
  return ir_matmul(g, ir_softmax(g, scores, -1, false), ir_cast(g, heads(g, KEYS), ir_type(g, scores)));
}

// The second sequence is all padding.
static ir_value padding(ir_graph *g) {
  return fed_input(g, TN_TYPE_BOOL, SHAPE(BATCH, 1, 1, KEYS), (bool[]){0, 0, 1, 0, 1, 1, 1, 1});
}

static ir_value fill_padding(ir_graph *g, ir_value x, double fill) {
  return ir_select(g, padding(g), ir_number_like(g, x, fill), x);
}

static ir_value padding_bias(ir_graph *g, double fill) {
  return fill_padding(g, ir_number(g, TN_TYPE_F32, 0), fill);
}

static const ir_node *assert_one_attention(ir_graph *g, ir_value y) {
  compile_checked(g, y, TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_MATMUL) + count_op(g, IR_SOFTMAX), 0);
  return find_op(g, IR_ATTENTION);
}

static void assert_no_attention(ir_graph *g, ir_value y) {
  compile_checked(g, y, TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_ATTENTION), 0);
}

static void scales_and_the_views_of_k_go_into_the_kernel(ir_graph *g) {
  ir_value q = heads(g, QUERIES), k = heads(g, KEYS);
  ir_value flat = ir_swap_axes(g, ir_reshape(g, k, SHAPE(BATCH * HEADS, KEYS, WIDTH)), 1, 2);
  ir_value transposed = with_number(g, IR_MUL, ir_reshape(g, flat, SHAPE(BATCH, HEADS, WIDTH, KEYS)), 0.75);
  ir_value scores = with_number(g, IR_DIV, ir_matmul(g, with_number(g, IR_MUL, q, 1.5), transposed), 3);
  const ir_node *attention = assert_one_attention(g, attend(g, scores));
  assert_int_equal(attention->operands[0], q);
  assert_int_equal(attention->operands[1], k);
  assert_true(fabs(attention->attention.scale - 0.375) < 1e-12);
}

static void several_masks_become_one_bias(ir_graph *g) {
  ir_value scores = ir_add(g, float_weights(g, SHAPE(HEADS, QUERIES, KEYS)), raw_scores(g));
  scores = ir_sub(g, with_number(g, IR_MUL, scores, 0.3), float_input(g, SHAPE(QUERIES, KEYS)));
  scores = ir_add(g, fill_padding(g, scores, -FLT_MAX), padding_bias(g, -FLT_MAX));
  assert_one_attention(g, attend(g, with_number(g, IR_MAX, scores, -FLT_MAX)));
}

static void heads_may_be_folded_into_the_batch(ir_graph *g) {
  ir_value q = float_input(g, SHAPE(BATCH * HEADS, QUERIES, WIDTH)),
           k = float_input(g, SHAPE(1, WIDTH, KEYS));
  ir_value scores = ir_add(g, ir_matmul(g, q, k), float_input(g, SHAPE(BATCH * HEADS, 1, KEYS)));
  scores = ir_add(g, ir_reshape(g, scores, SHAPE(BATCH, HEADS, QUERIES, KEYS)), padding_bias(g, -FLT_MAX));
  ir_value weights = ir_softmax(g, ir_reshape(g, scores, SHAPE(BATCH * HEADS * QUERIES, KEYS)), 1, false);
  weights = ir_reshape(g, weights, SHAPE(HEADS, BATCH, QUERIES, KEYS));
  assert_one_attention(g, ir_matmul(g, weights, float_input(g, SHAPE(HEADS, 1, KEYS, 5))));
}

static void a_guard_against_nan_zeroes_masked_rows(ir_graph *g) {
  ir_value weights = ir_softmax(g, ir_add(g, raw_scores(g), padding_bias(g, -INFINITY)), -1, false);
  weights = ir_select(g, ir_unary(g, IR_IS_NAN, weights), ir_number_like(g, weights, 0), weights);
  assert_true(assert_one_attention(g, ir_matmul(g, weights, heads(g, KEYS)))->attention.rules &
              IR_ZEROES_MASKED_ROWS);
}

static void a_weak_fill_is_taken_only_where_it_is_exact(ir_graph *g) {
  assert_one_attention(g, attend(g, fill_padding(g, raw_scores(g), -1e9)));
  ir_graph *h = another_graph(g);
  assert_no_attention(
      h, attend(h, ir_add(h, fill_padding(h, raw_scores(h), -1e9), float_input(h, SHAPE(KEYS)))));
  h = another_graph(g);
  assert_no_attention(h, attend(h, fill_padding(h, raw_scores(h), -1e4)));
}

static void a_softmax_in_fp32_between_halves_is_seen_through(ir_graph *g) {
  ir_value x = ir_cast(g, heads(g, KEYS), TN_TYPE_F16);
  ir_value scores =
      ir_cast(g, with_number(g, IR_MUL, ir_matmul(g, x, ir_swap_axes(g, x, 2, 3)), 0.25), TN_TYPE_F32);
  ir_value weights = ir_softmax(g, ir_add(g, scores, padding_bias(g, -FLT_MAX)), -1, false);
  plan *p = compile_checked(g, ir_matmul(g, ir_cast(g, weights, TN_TYPE_F16), x), TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_ATTENTION), 1);
  assert_int_equal(count_steps(p, TN_UNIT_MATRIX), 1);
}

static void a_bias_of_zeros_is_dropped(ir_graph *g) {
  ir_value zeros = with_number(g, IR_MUL, float_weights(g, SHAPE(QUERIES, KEYS)), 0);
  assert_int_equal(assert_one_attention(g, attend(g, ir_add(g, raw_scores(g), zeros)))->operand_count, 3);
}

static void near_misses_of_attention_stay_spelled(ir_graph *g) {
  ir_value weights = ir_softmax(g, raw_scores(g), -1, false);
  ir_output(g, "weights", weights);
  ir_output(g, "columns", ir_matmul(g, ir_softmax(g, raw_scores(g), -2, false), heads(g, KEYS)));
  ir_output(g, "logarithms", ir_matmul(g, ir_softmax(g, raw_scores(g), -1, true), heads(g, KEYS)));
  ir_output(g, "negated", attend(g, ir_sub(g, float_input(g, SHAPE(KEYS)), raw_scores(g))));
  ir_output(g, "spread", attend(g, ir_add(g, raw_scores(g), float_input(g, SHAPE(2, 1, 1, 1, KEYS)))));
  assert_no_attention(g, ir_matmul(g, weights, heads(g, KEYS)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(softmax_is_found),
      GRAPH_TEST(normalisation_is_found),
      GRAPH_TEST(near_misses_of_normalisation_keep_their_values),
      GRAPH_TEST(scales_and_the_views_of_k_go_into_the_kernel),
      GRAPH_TEST(several_masks_become_one_bias),
      GRAPH_TEST(heads_may_be_folded_into_the_batch),
      GRAPH_TEST(a_guard_against_nan_zeroes_masked_rows),
      GRAPH_TEST(a_weak_fill_is_taken_only_where_it_is_exact),
      GRAPH_TEST(a_softmax_in_fp32_between_halves_is_seen_through),
      GRAPH_TEST(a_bias_of_zeros_is_dropped),
      GRAPH_TEST(near_misses_of_attention_stay_spelled),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

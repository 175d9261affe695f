// Algebra, folding into weights, and the sizes that anchors are given. Each compile also checks the values.
#include "graphs.h"

#include <math.h>

static ir_value convolved(ir_graph *g, ir_value x, int64_t channels, int64_t window) {
  return ir_conv(g, x, float_weights(g, SHAPE(channels, ir_dim(g, x, 1), window, window)),
                 &(ir_conv_attributes){0});
}

static ir_value per_channel(ir_graph *g) {
  return with_number(g, IR_ADD, float_weights(g, SHAPE(6, 1, 1)), 1);
}

static ir_value special_floats(ir_graph *g) {
  return fed_input(g, TN_TYPE_F32, SHAPE(7), (float[]){-INFINITY, -2, -0.0F, 0, 49, INFINITY, NAN});
}

static void batch_norm_folds_into_the_weights(ir_graph *g) {
  ir_value y = ir_add(g, convolved(g, float_input(g, SHAPE(2, 3, 8, 8)), 6, 3), per_channel(g));
  y = ir_div(g, ir_sub(g, y, per_channel(g)), per_channel(g));
  compile_checked(g, ir_add(g, ir_mul(g, per_channel(g), y), per_channel(g)), TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_ADD), 1);
  assert_int_equal(count_map(g, IR_MUL) + count_map(g, IR_DIV) + count_map(g, IR_SUB), 0);
}

static void a_matmul_takes_the_scales_of_its_columns_only(ir_graph *g) {
  ir_value y = ir_mul(g, dense_layer(g, float_input(g, SHAPE(2, 6, 6)), 6), float_weights(g, SHAPE(6)));
  compile_checked(g, ir_mul(g, y, float_weights(g, SHAPE(6, 1))), TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_MUL), 1);
}

static void extreme_scales_and_shared_products_are_not_folded(ir_graph *g) {
  const double scales[] = {INFINITY, NAN, 1e-20, 1e20};
  ir_value x = float_input(g, SHAPE(4, 6));
  for (size_t i = 0; i < COUNT_OF(scales); i++)
    ir_output(g, "y", with_number(g, IR_MUL, dense_layer(g, x, 5), scales[i]));
  ir_value shared = dense_layer(g, x, 5);
  ir_output(g, "shared", shared);
  compile_checked(g, with_number(g, IR_MUL, shared, 3), TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_MUL), 5);
  assert_int_equal(count_op(g, IR_MATMUL), 5);
}

static void rounding_by_a_large_term_survives(ir_graph *g) {
  ir_value y = ir_matmul(g, float_input(g, SHAPE(4, 6)), float_weights(g, SHAPE(6, 5)));
  compile_checked(g, with_number(g, IR_SUB, with_number(g, IR_ADD, y, 0x1.8p23), 0x1.8p23),
                  TN_PRECISION_FP16);
  assert_int_equal(count_map(g, IR_SUB), 1);
}

static void identities_go_only_where_they_are_exact(ir_graph *g) {
  ir_value x = special_floats(g);
  ir_value same = with_number(g, IR_SUB, with_number(g, IR_POW, with_number(g, IR_MUL, x, 1), 1), 0);
  ir_output(g, "same", same);
  ir_output(g, "signed", ir_div(g, ir_number_like(g, x, 1), with_number(g, IR_ADD, x, 0)));
  ir_output(g, "floor", ir_unary(g, IR_FLOOR, with_number(g, IR_DIV, x, 49)));
  ir_output(g, "nothing", with_number(g, IR_MUL, x, 0));
  compile_checked(g, with_number(g, IR_DIV, x, -8), TN_PRECISION_MODEL);
  assert_int_equal(ir_at(g, g->outputs.items[0].value)->operands[0], x);
  assert_int_equal(count_map(g, IR_ADD), 1);
  assert_int_equal(count_map(g, IR_DIV), 2);
}

static void small_powers_keep_their_special_values(ir_graph *g) {
  ir_value x = special_floats(g), root = with_number(g, IR_POW, x, 0.5);
  ir_output(g, "square", with_number(g, IR_POW, x, 2));
  ir_output(g, "cube", with_number(g, IR_POW, x, 3));
  ir_output(g, "root", root);
  compile_checked(g, ir_div(g, ir_number_like(g, x, 7), root), TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_POW), 0);
  ASSERT_VALUE(g, g->outputs.items[2].value, INFINITY, NAN, 0, 0, 7, INFINITY, NAN);
  ASSERT_VALUE(g, g->outputs.items[3].value, 0, NAN, INFINITY, INFINITY, 1, 0, NAN);
}

static void a_uniform_condition_picks_its_branch(ir_graph *g) {
  ir_value never = ir_full(g, TN_TYPE_BOOL, SHAPE(3), 0);
  compile_checked(g, ir_select(g, never, float_input(g, SHAPE(2, 3)), float_input(g, SHAPE(1, 3))),
                  TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_SELECT), 0);
}

static void only_a_widening_cast_is_skipped(ir_graph *g) {
  ir_value half = ir_cast(g, float_input(g, SHAPE(9)), TN_TYPE_F16);
  ir_output(g, "rounded", ir_cast(g, half, TN_TYPE_F32));
  compile_checked(g, ir_cast(g, ir_cast(g, half, TN_TYPE_F64), TN_TYPE_F16), TN_PRECISION_MODEL);
  assert_int_equal(count_map(g, IR_CAST), 2);
}

static void only_a_spatial_zero_pad_joins_a_conv(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 2, 5, 5));
  const int64_t before[] = {0, 0, 1, 2}, after[] = {0, 0, 3, 0}, channels[] = {0, 1, 0, 0};
  ir_output(g, "ones",
            convolved(g, ir_pad(g, x, before, after, IR_EDGE_FILL, ir_number_like(g, x, 1)), 3, 3));
  ir_output(g, "edge", convolved(g, ir_pad(g, x, before, after, IR_EDGE_CLAMP, IR_NONE), 3, 3));
  ir_output(g, "channels", convolved(g, ir_pad(g, x, before, channels, IR_EDGE_FILL, IR_NONE), 3, 3));
  compile_checked(g, convolved(g, ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE), 3, 3),
                  TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_PAD), 3);
}

static void q_k_and_v_are_one_step_with_their_biases(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2, 5, 16)), q = dense_layer(g, x, 16);
  ir_value k = ir_matmul(g, x, float_weights(g, SHAPE(16, 16))), v = dense_layer(g, x, 8);
  plan *p = compile_checked(g, ir_attention(g, q, k, v, IR_NONE, 0.25, 0), TN_PRECISION_FP16);
  assert_int_equal(p->steps.count, 2);
  assert_int_equal(count_map(g, IR_ADD), 1);
  assert_int_equal(ir_at(g, p->steps.items[0].root)->scalar, IR_ADD);
}

static void convs_merge_only_with_one_geometry_and_no_store_to_lose(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 4, 6, 6));
  ir_output(g, "pair", ir_matmul(g, convolved(g, x, 8, 1), convolved(g, x, 8, 1)));
  ir_output(g, "wider", ir_softmax(g, convolved(g, x, 8, 3), 1, false));
  compile_checked(g, with_number(g, IR_MAX, convolved(g, x, 8, 1), 0), TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_CONV), 3);
}

static void long_reductions_are_split(ir_graph *g) {
  const ir_combine ways[] = {IR_COMBINE_SUM, IR_COMBINE_MIN, IR_COMBINE_MAX, IR_COMBINE_PRODUCT};
  for (size_t i = 0; i < COUNT_OF(ways); i++) {
    ir_graph *h = another_graph(g);
    // Odd numbers of one sign, so that padding with anything but the identity shows.
    ir_value bits = ir_input(h, "x", TN_TYPE_I64, SHAPE(2, 2341, 3, 7));
    ir_value x = with_number(h, IR_ADD, with_number(h, IR_MUL, bits, 2), ways[i] == IR_COMBINE_MAX ? -5 : 3);
    ir_value y = ir_reduce(h, x, ways[i], 0xA);
    compile_checked(h, with_number(h, IR_REM, y, 1000003), TN_PRECISION_MODEL);
    assert_int_equal(count_op(h, IR_REDUCE), 2);
    assert_int_equal(count_op(h, IR_PAD), 1);
  }
  compile_checked(g, ir_reduce(g, float_input(g, SHAPE(256, 17000)), IR_COMBINE_MAX, 2), TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_REDUCE), 1);
}

static void a_split_search_finds_the_first_extreme_or_nan(ir_graph *g) {
  enum { LENGTH = 20011 };
  float (*rows)[LENGTH] = arena_alloc(g->memory, 3, sizeof *rows);
  rows[0][9000] = rows[0][9001] = rows[0][19000] = rows[1][5] = 1;
  rows[1][12345] = rows[1][20000] = NAN;
  for (int i = 0; i < LENGTH; i++) rows[2][i] = -INFINITY;
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(3, LENGTH), rows);
  compile_checked(g, ir_reduce(g, x, IR_COMBINE_ARG_MAX, 2), TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_REDUCE), 3);
  ASSERT_VALUE(g, g->outputs.items[0].value, 9000, 12345, 0);
}

static void a_huge_normalize_is_split(ir_graph *g) {
  ir_value x = with_number(g, IR_ADD, float_input(g, SHAPE(1, 2, 160, 160)), 30);
  compile_checked(g, ir_normalize(g, x, 0xC, true, 1e-5), TN_PRECISION_FP16);
  assert_int_equal(count_op(g, IR_NORMALIZE), 0);
  assert_int_equal(count_op(g, IR_MOMENTS), 2);

  // A prime length has no equal parts.
  ir_graph *h = another_graph(g);
  compile_checked(h, ir_normalize(h, float_input(h, SHAPE(2, 20011)), 2, true, 1e-5), TN_PRECISION_FP16);
  assert_int_equal(count_op(h, IR_REDUCE), 4);
}

static void group_normalisation_runs_on_the_axes_of_its_image(ir_graph *g) {
  ir_value image = float_input(g, SHAPE(2, 6, 4, 5));
  compile_checked(g, ir_normalize(g, ir_reshape(g, image, SHAPE(2, 3, 40)), 4, true, 1e-5),
                  TN_PRECISION_MODEL);
  assert_true(shape_equal(&find_op(g, IR_NORMALIZE)->shape, SHAPE(2, 3, 2, 4, 5)));

  // Rows that cut across the image's axes, or that are not last.
  ir_graph *h = another_graph(g);
  image = float_input(h, SHAPE(2, 6, 4, 5));
  ir_output(h, "across", ir_normalize(h, ir_reshape(h, image, SHAPE(8, 30)), 2, true, 1e-5));
  ir_output(h, "between", ir_normalize(h, ir_reshape(h, image, SHAPE(3, 80)), 2, true, 1e-5));
  compile_checked(h, ir_normalize(h, ir_reshape(h, image, SHAPE(40, 6)), 1, true, 1e-5), TN_PRECISION_MODEL);
  assert_int_equal(count_op(h, IR_NORMALIZE), 3);
}

static void attention_that_no_kernel_holds_is_spelled_out(ir_graph *g) {
  ir_value mask = fed_input(g, TN_TYPE_F32, SHAPE(2, 2), (float[]){-INFINITY, -INFINITY, 0, 1});
  ir_value wide = float_input(g, SHAPE(2, 129)), narrow = float_input(g, SHAPE(2, 8));
  ir_value exact = ir_cast(g, narrow, TN_TYPE_F64);
  ir_output(g, "keys", ir_attention(g, wide, wide, narrow, mask, 0.01, IR_ZEROES_MASKED_ROWS));
  ir_output(g, "values", ir_attention(g, narrow, narrow, wide, mask, 0.5, 0));
  compile_checked(g, ir_attention(g, exact, exact, exact, IR_NONE, 1, 0), TN_PRECISION_MODEL);
  assert_int_equal(count_op(g, IR_ATTENTION), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(batch_norm_folds_into_the_weights),
      GRAPH_TEST(a_matmul_takes_the_scales_of_its_columns_only),
      GRAPH_TEST(extreme_scales_and_shared_products_are_not_folded),
      GRAPH_TEST(rounding_by_a_large_term_survives),
      GRAPH_TEST(identities_go_only_where_they_are_exact),
      GRAPH_TEST(small_powers_keep_their_special_values),
      GRAPH_TEST(a_uniform_condition_picks_its_branch),
      GRAPH_TEST(only_a_widening_cast_is_skipped),
      GRAPH_TEST(only_a_spatial_zero_pad_joins_a_conv),
      GRAPH_TEST(q_k_and_v_are_one_step_with_their_biases),
      GRAPH_TEST(convs_merge_only_with_one_geometry_and_no_store_to_lose),
      GRAPH_TEST(long_reductions_are_split),
      GRAPH_TEST(a_split_search_finds_the_first_extreme_or_nan),
      GRAPH_TEST(a_huge_normalize_is_split),
      GRAPH_TEST(group_normalisation_runs_on_the_axes_of_its_image),
      GRAPH_TEST(attention_that_no_kernel_holds_is_spelled_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Which values are stored as fp16, and which products reach the matrix unit.
#include "graphs.h"

#include "compiler/passes.h"

#include <float.h>
#include <string.h>

static compilation precision_of(ir_graph *g, const compile_options *options) {
  compilation c = {.graph = g,
                   .options = options,
                   .on_device = true,
                   .layer_keeps_fp32 = ARENA_NEW(g->memory, bool, g->layers.count)};
  assert_int_equal(pass_isolate_outputs(&c), TN_OK);
  assert_int_equal(pass_precision(&c), TN_OK);
  arena_free(&c.scratch);
  return c;
}

// Makes `v` an output, and runs the pass alone, so that values keep their ids.
static const bool *halves(ir_graph *g, ir_value v, tn_precision precision) {
  ir_output(g, "y", v);
  compile_options options = device_options(precision);
  return precision_of(g, &options).is_half;
}

static ir_value activation(ir_graph *g) { return dense_layer(g, float_input(g, SHAPE(4, 32)), 32); }

static ir_value from_integers(ir_graph *g, tn_type type) {
  return ir_cast(g, ir_input(g, "i", type, SHAPE(4, 32)), TN_TYPE_F32);
}

static void activations_and_weights_are_half_and_biases_wide(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(4, 32)), weights = float_weights(g, SHAPE(32, 32));
  ir_value bias = float_weights(g, SHAPE(1, 32)), y = ir_add(g, ir_matmul(g, x, weights), bias);
  ir_value is_negative = with_number(g, IR_LESS, y, 0),
           elu = ir_select(g, is_negative, ir_unary(g, IR_EXPM1, y), y);
  ir_value normal = ir_normalize(g, dense_layer(g, elu, 32), 2, true, 1e-5);
  ir_value gelu = ir_mul(g, normal, ir_unary(g, IR_TANH, ir_mul(g, normal, ir_mul(g, normal, normal))));
  ir_value pooled = ir_mean(g, gelu, 2);
  const bool *is_half = halves(g, dense_layer(g, pooled, 8), TN_PRECISION_FP16);
  assert_true(is_half[x] && is_half[weights] && is_half[y] && is_half[elu] && is_half[gelu] &&
              is_half[pooled]);
  assert_false(is_half[bias]);
}

static void the_precision_decides_for_each_type(ir_graph *g) {
  for (tn_precision precision = TN_PRECISION_MODEL; precision <= TN_PRECISION_FP16; precision++) {
    ir_graph *h = another_graph(g);
    ir_value single = activation(h), half = dense_layer(h, ir_cast(h, single, TN_TYPE_F16), 8);
    ir_begin_layer(h, "squares", "Mul");
    ir_value squares = ir_mul(h, half, half), twice = ir_unary(h, IR_NEG, ir_cast(h, squares, TN_TYPE_F64));
    const bool *is_half = halves(h, twice, precision);
    assert_int_equal(is_half[single], precision == TN_PRECISION_FP16);
    assert_int_equal(is_half[half], precision != TN_PRECISION_FP32);
    assert_false(is_half[squares] || is_half[twice]);
  }
}

static void a_mask_stays_wide_until_its_softmax(ir_graph *g) {
  ir_value mask = with_number(g, IR_MUL, from_integers(g, TN_TYPE_BOOL), -FLT_MAX);
  ir_value scores = ir_swap_axes(g, ir_add(g, activation(g), mask), 0, 1);
  ir_value weights = ir_softmax(g, scores, 1, false);
  ir_value given = ir_add(g, activation(g), float_input(g, SHAPE(4, 32)));
  ir_value clipped = with_number(g, IR_MAX, with_number(g, IR_MIN, activation(g), FLT_MAX), -FLT_MAX);
  ir_output(g, "given", ir_softmax(g, given, 1, false));
  ir_output(g, "clipped", clipped);
  const bool *is_half = halves(g, weights, TN_PRECISION_FP16);
  assert_false(is_half[mask] || is_half[scores] || is_half[given]);
  assert_true(is_half[weights] && is_half[clipped]);
}

static void what_stretches_is_stored_wide_unless_a_product_takes_it(ir_graph *g) {
  for (int has_product = 0; has_product < 2; has_product++) {
    ir_graph *h = another_graph(g);
    ir_value x = activation(h);
    const ir_value stretched[] = {ir_mul(h, x, x),
                                  with_number(h, IR_POW, x, 4),
                                  ir_reduce(h, x, IR_COMBINE_SUM, 2),
                                  ir_scan(h, x, IR_COMBINE_SUM, 1),
                                  ir_div(h, ir_number_like(h, x, 1), x),
                                  with_number(h, IR_MUL, x, 1e3),
                                  with_number(h, IR_ADD, from_integers(h, TN_TYPE_I32), 0.5)};
    for (size_t i = 0; i < COUNT_OF(stretched); i++)
      ir_output(h, "y", has_product ? dense_layer(h, stretched[i], 8) : ir_add(h, stretched[i], x));
    const bool *is_half = halves(h, x, TN_PRECISION_FP16);
    for (size_t i = 0; i < COUNT_OF(stretched); i++)
      if (is_half[stretched[i]] != has_product) fail_msg("value %zu, with %d products", i, has_product);
  }
}

static void what_cannot_fit_is_split_for_the_matrix_unit(ir_graph *g) {
  for (int has_bf16 = 0; has_bf16 < 2; has_bf16++) {
    ir_graph *h = another_graph(g);
    ir_value x = ir_unary(h, IR_ABS, float_input(h, SHAPE(4, 32)));
    ir_output(h, "y", dense_layer(h, ir_unary(h, IR_EXP, x), 8));
    ir_output(h, "z", dense_layer(h, with_number(h, IR_MUL, x, 1e5), 8));
    compile_options options = device_options(TN_PRECISION_FP16);
    options.target.matrix_takes_bf16 = has_bf16;
    const plan *p = compile_with(h, &options);
    assert_int_equal(count_steps(p, TN_UNIT_MATRIX), 2);
    for (const plan_step *step = p->steps.items; step < p->steps.items + p->steps.count; step++)
      if (step->unit == TN_UNIT_MATRIX)
        assert_int_equal(step->factors, has_bf16 ? PLAN_TWO_BFLOATS : PLAN_TWO_HALVES);
  }
}

static void the_default_precision_splits_large_products_into_bf16(ir_graph *g) {
  const struct {
    int64_t rows;
    tn_precision precision;
    bool has_bf16;
    plan_factors factors;
  } cases[] = {{512, TN_PRECISION_MODEL, true, PLAN_THREE_BFLOATS},
               {512, TN_PRECISION_MODEL, false, PLAN_WHOLE},
               {512, TN_PRECISION_FP32, true, PLAN_WHOLE},
               {1, TN_PRECISION_MODEL, true, PLAN_WHOLE}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    ir_graph *h = another_graph(g);
    ir_output(h, "y", dense_layer(h, float_input(h, SHAPE(cases[i].rows, 256)), 256));
    compile_options options = device_options(cases[i].precision);
    options.target.matrix_takes_bf16 = cases[i].has_bf16;
    const plan *p = compile_with(h, &options);
    assert_int_equal(p->steps.items->factors, cases[i].factors);
    assert_int_equal(count_steps(p, TN_UNIT_MATRIX), cases[i].factors != PLAN_WHOLE);
    assert_int_equal(p->watches.count, 0);
  }
}

static void small_integers_and_masked_activations_reach_the_matrix_unit(ir_graph *g) {
  ir_value quantised = ir_cast(g, ir_input(g, "q", TN_TYPE_U8, SHAPE(4, 32)), TN_TYPE_I32);
  ir_value real =
      with_number(g, IR_MUL, ir_cast(g, with_number(g, IR_SUB, quantised, 128), TN_TYPE_F32), 0.02);
  ir_value masked = ir_mul(g, dense_layer(g, real, 32), from_integers(g, TN_TYPE_I64));
  assert_int_equal(
      count_steps(compile_checked(g, dense_layer(g, masked, 8), TN_PRECISION_FP16), TN_UNIT_MATRIX), 2);
}

static void what_leads_to_a_rounding_or_a_phase_stays_wide(ir_graph *g) {
  ir_value rounded = activation(g), indexed = activation(g), sorted = activation(g), compared = activation(g);
  ir_output(g, "rounded", ir_unary(g, IR_FLOOR, ir_swap_axes(g, with_number(g, IR_MUL, rounded, 3), 0, 1)));
  ir_output(g, "indexed", ir_cast(g, indexed, TN_TYPE_I32));
  ir_output(g, "sorted", ir_sort(g, sorted, 1, false));
  ir_output(g, "compared", with_number(g, IR_LESS, compared, 0.5));
  ir_value time = float_input(g, SHAPE(4, 1)), rates = float_weights(g, SHAPE(1, 32));
  ir_value phase = ir_matmul(g, time, rates), wave = ir_unary(g, IR_SIN, phase);
  const bool *is_half = halves(g, wave, TN_PRECISION_FP16);
  assert_false(is_half[rounded] || is_half[indexed] || is_half[sorted] || is_half[compared]);
  assert_false(is_half[time] || is_half[rates] || is_half[phase]);
  assert_true(is_half[wave]);
}

static void a_scale_made_from_data_stays_wide(ir_graph *g) {
  ir_value scale = with_number(g, IR_MUL, ir_reduce(g, activation(g), IR_COMBINE_MAX, 3), 0.01);
  assert_false(halves(g, ir_mul(g, activation(g), scale), TN_PRECISION_FP16)[scale]);
}

static void weights_are_half_only_if_they_fit(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(4, 128)), base = float_weights(g, SHAPE(128, 128));
  ir_value large = with_number(g, IR_MUL, base, 1e6), tiny = with_number(g, IR_MUL, base, 1e-6);
  ir_value cancelled = ir_sub(g, large, with_number(g, IR_ADD, large, 1)),
           table = float_weights(g, SHAPE(128, 128));
  ir_output(g, "large", ir_matmul(g, x, large));
  ir_output(g, "tiny", ir_matmul(g, x, tiny));
  ir_output(g, "cancelled", ir_matmul(g, x, cancelled));
  const bool *is_half =
      halves(g, ir_take(g, table, ir_input(g, "i", TN_TYPE_I64, SHAPE(3)), 0), TN_PRECISION_FP16);
  assert_false(is_half[large] || is_half[tiny]);
  assert_true(is_half[cancelled] && is_half[table]);
}

// The weights change behind the cache's back, which shows whether they are read.
static void a_second_compile_does_not_read_the_weights_again(ir_graph *g) {
  float *elements = ARENA_NEW(g->memory, float, 128 * 128);
  compile_options options = device_options(TN_PRECISION_FP16);
  options.constant_magnitudes = &(hash_table){.memory = g->memory};
  for (int64_t rows = 1; rows <= 3; rows++) {
    ir_graph *h = another_graph(g);
    ir_value weights = ir_swap_axes(h, ir_constant_borrowed(h, TN_TYPE_F32, SHAPE(128, 128), elements), 0, 1);
    ir_output(h, "y", ir_matmul(h, float_input(h, SHAPE(rows, 128)), weights));
    assert_int_equal(precision_of(h, &options).is_half[weights], rows < 3);
    elements[5] = 1e9F;
    if (rows == 2) options.constant_magnitudes = NULL;
  }
}

static uint32_t watches_of(ir_graph *g, ir_value v) {
  const plan *p = compile_checked(g, dense_layer(g, v, 8), TN_PRECISION_FP16);
  return p->steps.items[p->steps.count - 2].watched & (1U << WATCH_ROOT | 1U << WATCH_CEILING);
}

static ir_value plain_product(ir_graph *g) {
  return ir_matmul(g, float_input(g, SHAPE(4, 32)), float_weights(g, SHAPE(32, 32)));
}

static void a_root_is_watched_for_what_its_step_does_not_rule_out(ir_graph *g) {
  ir_graph *h = another_graph(g);
  assert_int_equal(watches_of(h, with_number(h, IR_MAX, plain_product(h), 0)), 1U << WATCH_ROOT);
  h = another_graph(g);
  assert_int_equal(watches_of(h, with_number(h, IR_ADD, plain_product(h), 1e-9)), 1U << WATCH_ROOT);
  h = another_graph(g);
  assert_int_equal(watches_of(h, with_number(h, IR_MAX, activation(h), 0)), 1U << WATCH_CEILING);
  h = another_graph(g);
  assert_int_equal(watches_of(h, with_number(h, IR_MIN, with_number(h, IR_MAX, activation(h), 0), 6)), 0);
  h = another_graph(g);
  // Along columns, since the product would take over a normalisation of its rows.
  assert_int_equal(watches_of(h, ir_normalize(h, activation(h), 1, true, 1e-5)), 0);
  h = another_graph(g);
  assert_int_equal(watches_of(h, ir_normalize(h, float_input(h, SHAPE(4, 32)), 2, true, 1e-5)),
                   1U << WATCH_ROOT);
}

static ir_graph *named_attention(ir_graph *g) {
  ir_graph *h = another_graph(g);
  ir_value x = float_input(h, SHAPE(4, 32)), parts[3];
  const char *const names[] = {"q", "k", "v"};
  for (int i = 0; i < 3; i++) {
    ir_begin_layer(h, names[i], "Gemm");
    parts[i] = dense_layer(h, ir_unary(h, i == 1 ? IR_NEG : IR_ABS, x), 32);
  }
  ir_begin_layer(h, "scores", "MatMul");
  ir_value scores = ir_matmul(h, parts[0], ir_swap_axes(h, parts[1], 0, 1));
  ir_begin_layer(h, "softmax", "Softmax");
  ir_value weights = ir_softmax(h, scores, 1, false);
  ir_begin_layer(h, "mix", "MatMul");
  ir_output(h, "y", ir_matmul(h, weights, parts[2]));
  return h;
}

static void a_named_layer_keeps_fp32_through_rewrites(ir_graph *g) {
  compile_options options = device_options(TN_PRECISION_FP16);
  assert_int_equal(count_steps(compile_with(named_attention(g), &options), TN_UNIT_MATRIX), 3);
  options.fp32_layer_count = 1;
  options.fp32_layers = (const char *[]){"softmax"};
  plan *p = compile_with(named_attention(g), &options);
  const plan_step *attention = &p->steps.items[p->steps.count - 1];
  assert_int_equal(attention->unit, TN_UNIT_GPU);
  for (int i = 0; i < attention->read_count; i++)
    assert_int_equal(p->tensor_of[attention->reads[i]]->type, TN_TYPE_F32);

  options.fp32_layers = (const char *[]){"v"};
  p = compile_with(named_attention(g), &options);
  // Q, K and V, and the two of an attention that has a wide operand.
  assert_int_equal(count_op(p->graph, IR_MATMUL), 5);

  options.fp32_layers = (const char *[]){"missing"};
  assert_int_equal(compile_graph(named_attention(g), &options, &p), TN_ERROR_ARGUMENT);
  assert_non_null(strstr(tn_last_error(), "\"missing\""));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(activations_and_weights_are_half_and_biases_wide),
      GRAPH_TEST(the_precision_decides_for_each_type),
      GRAPH_TEST(a_mask_stays_wide_until_its_softmax),
      GRAPH_TEST(what_stretches_is_stored_wide_unless_a_product_takes_it),
      GRAPH_TEST(what_cannot_fit_is_split_for_the_matrix_unit),
      GRAPH_TEST(the_default_precision_splits_large_products_into_bf16),
      GRAPH_TEST(small_integers_and_masked_activations_reach_the_matrix_unit),
      GRAPH_TEST(what_leads_to_a_rounding_or_a_phase_stays_wide),
      GRAPH_TEST(a_scale_made_from_data_stays_wide),
      GRAPH_TEST(weights_are_half_only_if_they_fit),
      GRAPH_TEST(a_second_compile_does_not_read_the_weights_again),
      GRAPH_TEST(a_root_is_watched_for_what_its_step_does_not_rule_out),
      GRAPH_TEST(a_named_layer_keeps_fp32_through_rewrites),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

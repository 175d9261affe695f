// Folding constants, and values that only a run can tell.
#include "graphs.h"

typedef struct counted_folder {
  ir_folder inner;
  int calls;
} counted_folder;

static tn_status count_call(void *context, const ir_graph *g, ir_value v, const void *const *operands,
                            void *result) {
  counted_folder *counted = context;
  counted->calls++;
  return counted->inner.fold(counted->inner.context, g, v, operands, result);
}

static const int *count_evaluations(ir_graph *g) {
  counted_folder *counted = ARENA_NEW(g->memory, counted_folder, 1);
  counted->inner = g->folder;
  g->folder = (ir_folder){count_call, counted};
  return &counted->calls;
}

static void folding_is_lazy_and_a_reshape_is_an_alias(ir_graph *g) {
  const int *calls = count_evaluations(g);
  ir_value weights = float_weights(g, SHAPE(64, 64)), flat = ir_reshape(g, weights, SHAPE(4096));
  ir_value negated = ir_unary(g, IR_NEG, flat), twice = ir_add(g, negated, negated);
  assert_ptr_equal(ir_constant_data(g, flat), ir_at(g, weights)->data);
  assert_int_equal(*calls, 0);

  const void *data;
  assert_int_equal(ir_constant_compute(g, twice, g->memory, &data), TN_OK);
  assert_int_equal(*calls, 2);
  assert_true(((const float *)data)[4095] == -2 * ((const float *)ir_at(g, weights)->data)[4095]);
  assert_null(ir_at(g, twice)->data);

  assert_memory_equal(ir_constant_data(g, twice), data, 4096 * sizeof(float));
  ir_constant_data(g, twice);
  assert_int_equal(*calls, 4);
  assert_null(ir_at(g, negated)->data);
}

static void a_long_chain_folds_without_recursion(ir_graph *g) {
  const int *calls = count_evaluations(g);
  ir_value sum = ir_integer(g, TN_TYPE_I64, 0), halfway = IR_NONE;
  for (int i = 0; i < 100000; i++) {
    if (i == 50000) halfway = sum;
    sum = with_number(g, IR_ADD, sum, 1);
  }
  assert_int_equal(*(const int64_t *)ir_constant_data(g, sum), 100000);
  assert_int_equal(*(const int64_t *)ir_constant_data(g, halfway), 50000);
  assert_int_equal(*calls, 100000);
}

static void keys_of_constants_hold_between_graphs(ir_graph *g) {
  static const float large[2][100] = {{1}, {1}};
  ir_graph *h = another_graph(g);
  float_input(h, SHAPE(3));
  ir_value here = ir_unary(g, IR_EXP, ir_constant_borrowed(g, TN_TYPE_F32, SHAPE(100), large[0]));
  ir_value there = ir_unary(h, IR_EXP, ir_constant_borrowed(h, TN_TYPE_F32, SHAPE(100), large[0]));
  assert_true(hash_equal(ir_at(g, here)->key, ir_at(h, there)->key));
  assert_int_not_equal(ir_constant_borrowed(g, TN_TYPE_F32, SHAPE(100), large[1]),
                       ir_at(g, here)->operands[0]);
  assert_int_equal(ir_constant_borrowed(g, TN_TYPE_F32, SHAPE(2), large[0]),
                   ir_constant(g, TN_TYPE_F32, SHAPE(2), large[1]));
}

static void a_uniform_constant_is_read_without_its_elements(ir_graph *g) {
  ir_value huge = ir_full(g, TN_TYPE_F32, SHAPE(1 << 20, 1 << 20), 3);
  ir_value viewed =
      ir_swap_axes(g, ir_reshape(g, ir_narrow(g, huge, 0, 5, 1024), SHAPE(1 << 15, 1 << 15)), 0, 1);
  double number = 0;
  assert_true(ir_uniform_number(g, with_number(g, IR_MUL, viewed, 2), &number));
  assert_true(number == 6);
  assert_false(ir_uniform_number(g, ir_iota(g, 2), &number));
  assert_false(ir_uniform_number(g, float_input(g, SHAPE(1)), &number));
  assert_false(ir_uniform_number(g, ir_seed(g), &number));
}

static void a_fault_while_folding_fails_the_graph(ir_graph *g) {
  ir_value taken = ir_gather(g, float_weights(g, SHAPE(3)), ir_iota(g, 4), 0);
  assert_null(ir_constant_data(g, taken));
  assert_refused(g, "out of range");
}

static void each_unknown_value_takes_one_answer(ir_graph *g) {
  static const int64_t answer[] = {4, 5};
  ir_value first = ir_input(g, "a", TN_TYPE_I64, SHAPE(2)), second = ir_input(g, "b", TN_TYPE_I64, SHAPE(2));
  ARRAY_PUSH(g->memory, g->answers, answer);
  assert_int_equal(*(const int64_t *)ir_known_data(g, ir_integer(g, TN_TYPE_I64, 9)), 9);
  assert_ptr_equal(ir_known_data(g, first), answer);
  assert_ptr_equal(ir_known_data(g, ir_unsqueeze(g, first, 0)), answer);
  assert_null(ir_known_data(g, second));
  assert_int_equal(g->status, TN_ERROR_UNSUPPORTED);
  assert_int_equal(g->question, second);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(folding_is_lazy_and_a_reshape_is_an_alias),
      GRAPH_TEST(a_long_chain_folds_without_recursion),
      GRAPH_TEST(keys_of_constants_hold_between_graphs),
      GRAPH_TEST(a_uniform_constant_is_read_without_its_elements),
      GRAPH_TEST(a_fault_while_folding_fails_the_graph),
      GRAPH_TEST(each_unknown_value_takes_one_answer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

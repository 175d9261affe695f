// Branches, loops, variables and custom nodes: what the builder refuses, what plans cost, and how loops end.
#include "plans.h"

#include <math.h>
#include <string.h>

static ir_value flag_input(ir_graph *g) { return ir_input(g, "flag", TN_TYPE_BOOL, SCALAR_SHAPE); }

static ir_value below(ir_graph *g, ir_value x, double limit) { return with_number(g, IR_LESS, x, limit); }

static ir_value end_loop(ir_graph *g, ir_value again, ir_value next) {
  return ir_end_loop(g, &(ir_loop_tail){again, &next}).finals[0];
}

static ir_value begin_loop(ir_graph *g, int64_t count, int64_t bound, ir_value initial) {
  ir_value carried, trips = count ? ir_integer(g, TN_TYPE_I64, count) : IR_NONE;
  ir_begin_loop(g, &(ir_loop_head){.count = trips, .bound = bound, .initial = &initial, .carried_count = 1},
                &carried);
  return carried;
}

static ir_value end_if(ir_graph *g, ir_value then_value, ir_value else_value) {
  ir_value result;
  ir_begin_else(g, &then_value, 1);
  ir_end_if(g, &else_value, 1, &result);
  return result;
}

static void assert_message(const char *words) {
  if (!strstr(tn_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", tn_last_error(), words);
}

static void mismatches_are_refused_with_both_shapes(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2, 3));
  ir_begin_if(g, flag_input(g));
  assert_int_equal(end_if(g, ir_reshape(g, x, SHAPE(6)), x), IR_NONE);
  assert_refused(g, "result 0 is fp32[6] in one, and fp32[2, 3] in the other");

  g = another_graph(g);
  x = begin_loop(g, 3, 0, float_input(g, SHAPE(2)));
  assert_int_equal(end_loop(g, IR_NONE, ir_cast(g, x, TN_TYPE_I32)), IR_NONE);
  assert_refused(g, "starts as fp32[2], but a trip gives int32[2]");

  g = another_graph(g);
  ir_assign(g, ir_variable(g, 0, TN_TYPE_F32, SHAPE(2)), float_input(g, SHAPE(3)));
  assert_refused(g, "a variable of fp32[2] can't be assigned fp32[3]");
}

static void misused_blocks_are_refused(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2));
  ir_begin_if(g, flag_input(g));
  ir_value inner = ir_unary(g, IR_NEG, x);
  end_if(g, inner, x);
  ir_add(g, inner, x);
  assert_refused(g, "is used outside its block");

  g = another_graph(g);
  x = begin_loop(g, 3, 0, float_input(g, SHAPE(2)));
  end_if(g, x, x);
  assert_refused(g, "out of order");

  g = another_graph(g);
  x = begin_loop(g, 0, 0, float_input(g, SHAPE(2)));
  ir_end_loop(g, &(ir_loop_tail){IR_NONE, &x, &x, 1});
  assert_refused(g, "needs a bound or a constant count");

  g = another_graph(g);
  ir_value flag = flag_input(g);
  for (int depth = 0; depth <= IR_MAX_NESTING; depth++) ir_begin_if(g, flag);
  assert_refused(g, "nested more than 32 deep");

  g = another_graph(g);
  ir_output(g, "y", float_input(g, SHAPE(2)));
  ir_begin_if(g, flag_input(g));
  compile_options options = device_options(TN_PRECISION_FP32);
  plan *p;
  assert_int_not_equal(compile_graph(g, &options, &p), TN_OK);
  assert_message("not ended");
}

static void a_constant_condition_makes_no_block(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2)), variable = ir_variable(g, 0, TN_TYPE_F32, SHAPE(2)), y;
  ir_begin_if(g, ir_integer(g, TN_TYPE_BOOL, 0));
  ir_assign(g, variable, x);
  ir_begin_else(g, &x, 1);
  ir_end_if(g, (ir_value[]){ir_unary(g, IR_NEG, x)}, 1, &y);
  assert_int_equal(y, ir_unary(g, IR_NEG, x));
  assert_int_equal(ir_read(g, variable), variable);
}

static void rewinding_forgets_a_block_and_its_failure(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2)), variable = ir_variable(g, 0, TN_TYPE_F32, SHAPE(2));
  ir_mark mark = ir_set_mark(g);
  ir_value carried = begin_loop(g, 3, 0, x);
  ir_assign(g, variable, carried);
  assert_null(ir_known_data(g, carried));
  assert_refused(g, "a branch or a loop computes");
  assert_true(ir_rewind(g, mark));
  assert_int_equal(ir_read(g, variable), variable);
  assert_int_equal(compile_checked(g, x, TN_PRECISION_FP32)->steps.count, 1);
}

static plan *device_plan(ir_graph *g, tn_precision precision) {
  return test_plan_create(g, PLANNED_ONLY, precision)->plan;
}

static const plan_block *first_block(const plan *p) {
  for (size_t i = 0; i < p->steps.count; i++)
    if (p->steps.items[i].block) return p->steps.items[i].block;
  fail_msg("the plan has no block");
  return NULL;
}

static int steps_in_a_trip(const plan *p) {
  return (int)(first_block(p)->middle - first_block(p)->begin - 1);
}

// Sweeps until the largest change is small.
static plan *plan_of_jacobi(ir_graph *g) {
  ir_value b = float_input(g, SHAPE(512, 512)), x = begin_loop(g, 0, 100, b);
  ir_value padded = ir_pad(g, x, (int64_t[]){1, 1}, (int64_t[]){1, 1}, IR_EDGE_FILL, IR_NONE);
  ir_value sum = ir_stencil(g, padded, &(ir_stencil_attributes){.window = {3, 3}});
  ir_value next = with_number(g, IR_MUL, ir_add(g, ir_sub(g, sum, x), ir_unary(g, IR_EXP, b)), 0.125);
  ir_value change = ir_reduce(g, ir_unary(g, IR_ABS, ir_sub(g, next, x)), IR_COMBINE_MAX, 3);
  ir_output(g, "x", end_loop(g, ir_less(g, ir_number_like(g, x, 1e-3), change), next));
  return device_plan(g, TN_PRECISION_FP32);
}

static void a_solver_trip_is_a_sweep_and_two_reductions(ir_graph *g) {
  const plan *p = plan_of_jacobi(g);
  assert_int_equal(steps_in_a_trip(p), 3);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_at(g, v)->op == IR_MAP && ir_at(g, v)->scalar == IR_EXP)
      assert_true(ir_at(g, v)->scope == 0 && p->tensor_of[v]);
}

static void a_total_runs_beside_the_step_that_stores_its_terms(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(256, 128)), y = ir_add(g, ir_flip(g, x, 0), x);
  ir_assign(g, ir_variable(g, 0, TN_TYPE_F32, SHAPE(256, 128)), y);
  const plan *p = compile_checked(g, ir_reduce(g, ir_mul(g, y, y), IR_COMBINE_SUM, 3), TN_PRECISION_FP32);
  assert_int_equal(p->steps.count, 3);
  assert_int_equal(count_barriers(p), 1);
}

static void a_carried_number_makes_no_reader_wait(ir_graph *g) {
  ir_value initial[] = {float_input(g, SHAPE(64)), float_input(g, SHAPE(1))}, state[2];
  ir_begin_loop(g, &(ir_loop_head){ir_integer(g, TN_TYPE_I32, 5), .initial = initial, .carried_count = 2},
                state);
  state[1] = with_number(g, IR_MUL, state[1], 0.9);
  state[0] = ir_mul(g, state[0], state[1]);
  ir_output(g, "y", ir_end_loop(g, &(ir_loop_tail){IR_NONE, state}).finals[0]);
  const plan *p = device_plan(g, TN_PRECISION_FP32);
  assert_int_equal(steps_in_a_trip(p), 2);
  assert_false(p->steps.items[first_block(p)->begin + 2].barrier);
}

static void a_body_keeps_its_weights_and_the_matrix_unit(ir_graph *g) {
  ir_value h = begin_loop(g, 10, 0, float_input(g, SHAPE(64, 64)));
  ir_output(g, "h",
            end_loop(g, IR_NONE, ir_unary(g, IR_TANH, with_number(g, IR_MUL, dense_layer(g, h, 64), 3))));
  const plan *p = device_plan(g, TN_PRECISION_FP16);
  assert_int_equal(steps_in_a_trip(p), 1);
  const plan_step *step = &p->steps.items[first_block(p)->begin + 1];
  assert_int_equal(step->unit, TN_UNIT_MATRIX);
  assert_int_equal(p->tensor_of[ir_at(g, step->anchor)->operands[1]]->type, TN_TYPE_F16);
  assert_int_equal(p->tensor_of[step->root]->type, TN_TYPE_F32);
}

static void a_stack_of_a_carried_value_costs_no_barrier(ir_graph *g) {
  ir_value h = dense_layer(g, begin_loop(g, 10, 0, float_input(g, SHAPE(4, 8))), 8);
  ir_output(g, "all", ir_end_loop(g, &(ir_loop_tail){IR_NONE, &h, &h, 1}).stacks[0]);
  const plan *p = device_plan(g, TN_PRECISION_FP32);
  for (size_t i = first_block(p)->begin + 2; i < first_block(p)->middle; i++)
    assert_false(p->steps.items[i].barrier);
}

static void a_scatter_into_a_variable_copies_nothing(ir_graph *g) {
  ir_value cache = ir_variable(g, 0, TN_TYPE_F32, SHAPE(4, 8, 16)),
           place = ir_input(g, "place", TN_TYPE_I32, SHAPE(1, 1));
  ir_value rows = ir_scatter(g, ir_reshape(g, cache, SHAPE(32, 16)), place, float_input(g, SHAPE(1, 16)), 0,
                             IR_COMBINE_REPLACE);
  ir_assign(g, cache, ir_reshape(g, rows, SHAPE(4, 8, 16)));
  const plan *p = device_plan(g, TN_PRECISION_FP32);
  assert_true(p->steps.count == 1 && plan_scatters_in_place(p, p->steps.items));
}

enum { LAYERS = 20 };

static void update_with_momentum(ir_graph *g, ir_value gradient) {
  for (uint64_t i = 0; i < LAYERS; i++) {
    ir_value weights = ir_variable(g, 2 * i, TN_TYPE_F32, SHAPE(8, 8)),
             speed = ir_variable(g, 2 * i + 1, TN_TYPE_F32, SHAPE(8, 8));
    ir_assign(g, speed, ir_add(g, with_number(g, IR_MUL, ir_read(g, speed), 0.9), gradient));
    ir_assign(g, weights, ir_sub(g, ir_read(g, weights), ir_read(g, speed)));
  }
}

static void updates_are_in_place_and_share_barriers(ir_graph *g) {
  update_with_momentum(g, float_input(g, SHAPE(8, 8)));
  const plan *p = device_plan(g, TN_PRECISION_FP32);
  assert_int_equal(p->steps.count, 2 * LAYERS);
  assert_int_equal(count_barriers(p), 1);
  assert_int_equal(p->heap_bytes, 0);
}

static void updates_in_a_branch_copy_nothing(ir_graph *g) {
  ir_value gradient = float_input(g, SHAPE(8, 8));
  ir_begin_if(g, flag_input(g));
  update_with_momentum(g, gradient);
  ir_begin_else(g, NULL, 0);
  ir_end_if(g, NULL, 0, NULL);
  enum { CONDITION_AND_MARKERS = 4 };
  assert_int_equal(device_plan(g, TN_PRECISION_FP32)->steps.count, 2 * LAYERS + CONDITION_AND_MARKERS);
}

static void assert_unsound(const plan *p, const char *words) {
  assert_int_not_equal(plan_verify(p, p->graph->memory), TN_OK);
  assert_message(words);
}

static void the_verifier_sees_hazards_between_trips(ir_graph *g) {
  plan *p = plan_of_jacobi(g);
  plan_step *sweep = &p->steps.items[first_block(p)->begin + 1];
  sweep->barrier = false;
  assert_unsound(p, "a marker needs a barrier");
  sweep->barrier = true;

  // The sweep is the last to read the hoisted value in a trip, but the next trip reads it again.
  plan_tensor *partial = p->tensor_of[sweep[1].root], *hoisted = partial;
  for (int i = 0; i < sweep->read_count; i++)
    if (ir_at(g, sweep->reads[i])->scope == 0) hoisted = p->tensor_of[sweep->reads[i]];
  uint64_t offset = partial->offset;
  partial->offset = hoisted->offset;
  assert_unsound(p, "overlaps");
  partial->offset = offset;

  // A stencil can't write over what it reads.
  plan_tensor *next = p->tensor_of[sweep->root];
  next->home = next->twin;
  next->space = PLAN_SHARED;
  sweep->replaces = next->home->value;
  assert_unsound(p, "can't write over");
}

static void the_verifier_orders_a_write_after_the_reads(ir_graph *g) {
  ir_value variable = ir_variable(g, 0, TN_TYPE_F32, SHAPE(8));
  ir_output(g, "old", variable);
  ir_assign(g, variable, with_number(g, IR_ADD, variable, 1));
  plan *p = device_plan(g, TN_PRECISION_FP32);
  assert_int_equal(p->steps.count, 2);
  p->steps.items[1].barrier = false;
  assert_unsound(p, "no barrier lies between it and the last use");
}

// Counts up in the first of two elements, which trade places at each trip, until it reaches the input.
static ir_value count_up(ir_graph *g, ir_value limit, int64_t bound) {
  ir_value x = begin_loop(g, 0, bound, ir_full(g, TN_TYPE_F32, SHAPE(2), 0));
  ir_value next = ir_add(g, ir_flip(g, x, 0), ir_constant(g, TN_TYPE_F32, SHAPE(2), (float[]){1, 0}));
  return end_loop(g, ir_less(g, ir_reduce(g, next, IR_COMBINE_SUM, 1), limit), next);
}

static void assert_counts_to(test_plan *t, float limit) {
  float y[2];
  assert_int_equal(test_plan_run(t, &(test_data){{&limit}, {y}}), TN_OK);
  assert_true(y[0] == ceilf(limit / 2) && y[1] == floorf(limit / 2));
}

static test_plan *counter(const ir_graph *like, test_side side, int64_t bound) {
  ir_graph *g = another_graph(like);
  ir_output(g, "y", count_up(g, float_input(g, SCALAR_SHAPE), bound));
  return test_plan_create(g, side, TN_PRECISION_FP32);
}

#define EACH_SIDE for (test_side side = ON_CPU; side <= ON_GPU_INDIRECT; side++)

static void a_loop_stops_in_any_round_and_faults_past_its_bound(ir_graph *g) {
  EACH_SIDE {
    test_plan *t = counter(g, side, 125);
    assert_false(t->program.is_streamed);
    static const float limits[] = {1, 2, 61, 62, 63, 124, 125};
    for (size_t i = 0; i < COUNT_OF(limits); i++) assert_counts_to(t, limits[i]);
    float y[2];
    assert_int_equal(test_plan_run(t, &(test_data){{&(float){126}}, {y}}), TN_ERROR_ARGUMENT);
    test_plan_destroy(t);
  }
}

static void an_endless_loop_times_out_and_the_unit_goes_on(ir_graph *g) {
  EACH_SIDE {
    test_plan *t = counter(g, side, 0);
    float y[2];
    assert_int_equal(test_plan_run(t, &(test_data){{&(float){INFINITY}}, {y}, .timeout_ns = 20000000}),
                     TN_ERROR_TIMEOUT);
    assert_counts_to(t, 1);
    assert_counts_to(t, side == ON_GPU ? 5001 : 301);
    if (side != ON_CPU) {
      assert_int_equal(vulkan_program_check(&t->program, &t->pass), TN_ERROR_UNSUPPORTED);
      assert_message("needs a bound");
    }
    test_plan_destroy(t);
  }
}

// Adds the inner loop's count, which is the total so far, until that reaches the input.
static void endless_loops_nest(ir_graph *like) {
  EACH_SIDE {
    ir_graph *g = another_graph(like);
    ir_value limit = float_input(g, SCALAR_SHAPE), total = begin_loop(g, 0, 0, ir_number_like(g, limit, 1));
    ir_value counted = ir_reshape(g, ir_reduce(g, count_up(g, total, 0), IR_COMBINE_SUM, 1), SCALAR_SHAPE);
    ir_value next = ir_add(g, total, counted);
    ir_output(g, "y", end_loop(g, ir_less(g, next, limit), next));
    test_plan *t = test_plan_create(g, side, TN_PRECISION_FP32);
    float y;
    assert_int_equal(test_plan_run(t, &(test_data){{&(float){100}}, {&y}}), TN_OK);
    assert_true(y == 128);
    test_plan_destroy(t);
  }
}

static void a_later_loop_does_not_swap_an_earlier_ones_result(ir_graph *like) {
  EACH_SIDE {
    ir_graph *g = another_graph(like);
    ir_value first = count_up(g, float_input(g, SCALAR_SHAPE), 9), x = begin_loop(g, 2, 0, first);
    ir_output(g, "y", end_loop(g, IR_NONE, ir_add(g, ir_flip(g, x, 0), first)));
    test_plan *t = test_plan_create(g, side, TN_PRECISION_FP32);
    float y[2];
    assert_int_equal(test_plan_run(t, &(test_data){{&(float){4}}, {y}}), TN_OK);
    assert_true(y[0] == 6 && y[1] == 6);
    test_plan_destroy(t);
  }
}

static void a_side_that_is_not_taken_raises_no_fault(ir_graph *like) {
  EACH_SIDE {
    ir_graph *g = another_graph(like);
    ir_value index = ir_input(g, "index", TN_TYPE_I32, SHAPE(1));
    ir_begin_if(g, below(g, index, 2));
    ir_value table = ir_constant(g, TN_TYPE_I32, SHAPE(2), (int32_t[]){5, 6});
    ir_output(g, "y", end_if(g, ir_gather(g, table, index, 0), index));
    test_plan *t = test_plan_create(g, side, TN_PRECISION_FP32);
    int32_t y;
    assert_true(test_plan_run(t, &(test_data){{&(int32_t){1}}, {&y}}) == TN_OK && y == 6);
    assert_true(test_plan_run(t, &(test_data){{&(int32_t){9}}, {&y}}) == TN_OK && y == 9);
    assert_int_equal(test_plan_run(t, &(test_data){{&(int32_t){-9}}, {&y}}), TN_ERROR_ARGUMENT);
    test_plan_destroy(t);
  }
}

static void a_heap_without_the_usage_is_refused(ir_graph *g) {
  test_plan *t = counter(g, ON_GPU, 125);
  t->heap.usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  assert_int_equal(vulkan_program_check(&t->program, &t->pass), TN_ERROR_ARGUMENT);
  assert_message("VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT");
  t->heap.usage |= VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
  assert_counts_to(t, 7);
  test_plan_destroy(t);
}

static tn_status sum_and_difference(const ir_graph *g, const ir_custom *custom, const void *const *operands,
                                    void *const *results) {
  (void)g;
  (void)custom;
  float a = *(const float *)operands[0], b = *(const float *)operands[1];
  *(float *)results[0] = a + b;
  *(float *)results[1] = a - b;
  return TN_OK;
}

// (a, b) becomes (a + b, a - b), which doubles both in two trips.
static void a_custom_node_runs_in_a_loop(ir_graph *g) {
  ir_value initial[] = {float_input(g, SCALAR_SHAPE), ir_number(g, TN_TYPE_F32, 1)}, carried[2], next[2];
  ir_begin_loop(g, &(ir_loop_head){ir_integer(g, TN_TYPE_I32, 5), .initial = initial, .carried_count = 2},
                carried);
  const ir_custom_result results[] = {{TN_TYPE_F32}, {TN_TYPE_F32}};
  ir_custom_call(
      g, &(ir_custom){"butterfly", .units = TN_UNIT_CPU, sum_and_difference, carried, 2, results, 2}, next);
  ir_output(g, "y", ir_end_loop(g, &(ir_loop_tail){IR_NONE, next}).finals[1]);
  float y;
  assert_int_equal(
      test_plan_run(test_plan_create(g, ON_CPU, TN_PRECISION_FP32), &(test_data){{&(float){3}}, {&y}}),
      TN_OK);
  assert_true(y == 8);
}

// The body is x * scale, three times in an inner loop, plus the trip.
static void a_copied_body_takes_other_parameters_and_captures(ir_graph *g) {
  ir_value scale = float_input(g, SCALAR_SHAPE), x;
  ir_value trip = ir_begin_loop(
      g, &(ir_loop_head){ir_integer(g, TN_TYPE_I64, 2), .initial = &scale, .carried_count = 1}, &x);
  ir_value scaled = end_loop(g, IR_NONE, ir_mul(g, begin_loop(g, 3, 0, x), scale));
  ir_value y = end_loop(g, IR_NONE, ir_add(g, scaled, ir_cast(g, trip, TN_TYPE_F32)));
  ir_loop_parts loop = ir_read_loop(g, ir_at(g, y)->operands[0]);
  assert_true(loop.most_trips == 2 && loop.body.captures.count == 1 && loop.body.captures.items[0] == scale);
  ir_value copies[2];
  ir_copy_body(g, &loop.body, (ir_value[]){scale, ir_integer(g, TN_TYPE_I64, 7)},
               (ir_value[]){ir_number_like(g, x, 10)}, copies);
  ir_output(g, "y", y);
  ir_output(g, "copy", copies[0]);
  float results[2];
  test_data data = {{&(float){2}}, {results, results + 1}};
  assert_int_equal(test_plan_run(test_plan_create(g, ON_CPU, TN_PRECISION_FP32), &data), TN_OK);
  assert_true(results[0] == 129 && results[1] == 2007);
}

static void each_trip_has_its_own_seed(ir_graph *g) {
  ir_begin_loop(g, &(ir_loop_head){ir_integer(g, TN_TYPE_I64, 3)}, NULL);
  ir_value seed = ir_seed(g);
  ir_output(g, "seeds", ir_end_loop(g, &(ir_loop_tail){.rows = &seed, .row_count = 1}).stacks[0]);
  uint32_t seeds[3];
  assert_int_equal(
      test_plan_run(test_plan_create(g, ON_CPU, TN_PRECISION_FP32), &(test_data){.outputs = {seeds}}), TN_OK);
  assert_true(seeds[0] != seeds[1] && seeds[1] != seeds[2] && seeds[0] != seeds[2]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(mismatches_are_refused_with_both_shapes),
      GRAPH_TEST(misused_blocks_are_refused),
      GRAPH_TEST(a_constant_condition_makes_no_block),
      GRAPH_TEST(rewinding_forgets_a_block_and_its_failure),
      GRAPH_TEST(a_solver_trip_is_a_sweep_and_two_reductions),
      GRAPH_TEST(a_total_runs_beside_the_step_that_stores_its_terms),
      GRAPH_TEST(a_carried_number_makes_no_reader_wait),
      GRAPH_TEST(a_body_keeps_its_weights_and_the_matrix_unit),
      GRAPH_TEST(a_stack_of_a_carried_value_costs_no_barrier),
      GRAPH_TEST(a_scatter_into_a_variable_copies_nothing),
      GRAPH_TEST(updates_are_in_place_and_share_barriers),
      GRAPH_TEST(updates_in_a_branch_copy_nothing),
      GRAPH_TEST(the_verifier_sees_hazards_between_trips),
      GRAPH_TEST(the_verifier_orders_a_write_after_the_reads),
      GRAPH_TEST(a_loop_stops_in_any_round_and_faults_past_its_bound),
      GRAPH_TEST(an_endless_loop_times_out_and_the_unit_goes_on),
      GRAPH_TEST(endless_loops_nest),
      GRAPH_TEST(a_later_loop_does_not_swap_an_earlier_ones_result),
      GRAPH_TEST(a_side_that_is_not_taken_raises_no_fault),
      GRAPH_TEST(a_heap_without_the_usage_is_refused),
      GRAPH_TEST(a_custom_node_runs_in_a_loop),
      GRAPH_TEST(a_copied_body_takes_other_parameters_and_captures),
      GRAPH_TEST(each_trip_has_its_own_seed),
  };
  return cmocka_run_group_tests(tests, NULL, release_test_devices);
}

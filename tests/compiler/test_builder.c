// The builder's checks and identities, and the operations composed of it.
#include "graphs.h"

#include <math.h>
#include <string.h>

// 0, 1, 2, ... as an input.
static ir_value counting(ir_graph *g, const tn_shape *shape) {
  float *elements = ARENA_NEW(g->memory, float, shape_elements(shape));
  for (int64_t i = 0; i < shape_elements(shape); i++) elements[i] = (float)i;
  return fed_input(g, TN_TYPE_F32, shape, elements);
}

#define INDICES(g, ...) \
  ir_constant((g), TN_TYPE_I64, SHAPE(COUNT_OF(((int64_t[]){__VA_ARGS__}))), (int64_t[]){__VA_ARGS__})

static void equal_computations_are_one_value_in_their_first_layer(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2, 3));
  ir_begin_layer(g, "first", "Add");
  ir_value sum = with_number(g, IR_ADD, x, 1);
  ir_begin_layer(g, "second", "Add");
  assert_int_equal(with_number(g, IR_ADD, x, 1), sum);
  assert_string_equal(g->layers.items[ir_at(g, sum)->layer].name, "first");
  assert_int_not_equal(with_number(g, IR_ADD, x, 2), sum);
  assert_int_not_equal(float_input(g, SHAPE(2, 3)), x);
  assert_int_not_equal(ir_number(g, TN_TYPE_F32, 0.0), ir_number(g, TN_TYPE_F32, -0.0));
  assert_int_not_equal(ir_softmax(g, x, 0, false), ir_softmax(g, x, 1, false));
  assert_int_not_equal(ir_normalize(g, x, 2, true, 1e-5), ir_normalize(g, x, 2, true, 1e-6));
}

static void views_merge_and_cancel(ir_graph *g) {
  ir_value x = counting(g, SHAPE(2, 3, 4));
  assert_int_equal(ir_reshape(g, ir_reshape(g, x, SHAPE(24)), SHAPE(2, 3, 4)), x);
  assert_int_equal(ir_move_axis(g, ir_move_axis(g, x, 0, 2), 2, 0), x);
  assert_int_equal(ir_swap_axes(g, ir_swap_axes(g, x, 0, 1), 1, 2), ir_transpose(g, x, (int[]){1, 2, 0}));
  assert_int_equal(ir_flip(g, ir_flip(g, x, 2), 2), x);
  assert_int_equal(ir_cast(g, ir_narrow(g, x, 1, 0, 3), TN_TYPE_F32), x);
  assert_int_equal(ir_pad(g, x, (int64_t[3]){0}, (int64_t[3]){0}, IR_EDGE_WRAP, IR_NONE), x);
  assert_int_equal(ir_at(g, ir_swap_axes(g, ir_unsqueeze(g, x, 0), 0, 1))->op, IR_RESHAPE);

  ir_value line = counting(g, SHAPE(10));
  ir_value back = ir_slice(g, line, (int64_t[]){9}, (int64_t[]){-2}, SHAPE(5));
  ir_value twice = ir_slice(g, back, (int64_t[]){1}, (int64_t[]){2}, SHAPE(2));
  assert_int_equal(ir_at(g, twice)->operands[0], line);
  ASSERT_VALUE(g, twice, 7, 3);
}

static void a_map_reads_the_operand_of_a_broadcast(ir_graph *g) {
  ir_value column = counting(g, SHAPE(2, 1)), row = counting(g, SHAPE(3));
  ir_value wide = ir_broadcast(g, column, SHAPE(2, 3));
  assert_int_equal(ir_add(g, wide, row), ir_add(g, column, row));
  ir_value negated = ir_unary(g, IR_NEG, wide);
  assert_int_equal(ir_at(g, negated)->op, IR_BROADCAST);
  ASSERT_VALUE(g, negated, 0, 0, 0, -1, -1, -1);
}

static void a_concat_of_many_parts_is_a_tree(ir_graph *g) {
  ir_value x = counting(g, SHAPE(100)), parts[200];
  double expected[100];
  for (int i = 0; i < 100; i++) {
    parts[2 * i] = ir_narrow(g, x, 0, 99 - i, 1);
    parts[2 * i + 1] = ir_narrow(g, x, 0, 0, 0);
    expected[i] = 99 - i;
  }
  assert_elements(evaluate(g, ir_concat(g, parts, 200, 0)), expected, 100, 0);
  assert_int_equal(ir_concat(g, (ir_value[]){parts[1], x}, 2, -1), x);
}

static void a_gather_by_a_progression_in_range_is_a_slice(ir_graph *g) {
  ir_value x = counting(g, SHAPE(10));
  ir_value falling = ir_gather(g, x, INDICES(g, -1, 6, 3), 0);
  assert_int_equal(ir_at(g, falling)->op, IR_SLICE);
  ASSERT_VALUE(g, falling, 9, 6, 3);
  ASSERT_VALUE(g, ir_gather(g, x, INDICES(g, 4, 4, 4), 0), 4, 4, 4);
  ASSERT_VALUE(g, ir_gather(g, x, INDICES(g, -2, -1, 0), 0), 8, 9, 0);
  assert_int_equal(ir_at(g, ir_gather(g, x, INDICES(g, 8, 9, 10), 0))->op, IR_GATHER);
  ASSERT_VALUE(g, ir_take(g, counting(g, SHAPE(2, 3)), ir_integer(g, TN_TYPE_I32, -1), 1), 2, 5);
}

static void a_negative_pad_crops_first(ir_graph *g) {
  ir_value x = counting(g, SHAPE(4)), seven = ir_number(g, TN_TYPE_F32, 7);
  ASSERT_VALUE(g, ir_pad(g, x, (int64_t[]){-1}, (int64_t[]){2}, IR_EDGE_FILL, seven), 1, 2, 3, 7, 7);
  ASSERT_VALUE(g, ir_pad(g, x, (int64_t[]){-1}, (int64_t[]){2}, IR_EDGE_WRAP, IR_NONE), 1, 2, 3, 1, 2);
  ASSERT_VALUE(g, ir_pad(g, x, (int64_t[]){-6}, (int64_t[]){4}, IR_EDGE_FILL, seven), 7, 7);
  ASSERT_VALUE(g, ir_pad(g, x, (int64_t[]){-3}, (int64_t[]){2}, IR_EDGE_REFLECT, IR_NONE), 3, 3, 3);
}

static void anchors_over_one_element_or_none_need_no_kernel(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(2, 1)), empty = float_input(g, SHAPE(2, 0));
  assert_int_equal(ir_reduce(g, x, IR_COMBINE_SUM, 2), x);
  assert_int_equal(ir_scan(g, x, IR_COMBINE_SUM, 1), x);
  assert_int_equal(ir_stencil(g, x, &(ir_stencil_attributes){IR_COMBINE_MAX}), x);
  assert_int_equal(ir_stencil(g, x, &(ir_stencil_attributes){IR_COMBINE_MAX, {2}}),
                   ir_reduce(g, x, IR_COMBINE_MAX, 1));
  assert_int_equal(ir_at(g, ir_unary(g, IR_EXP, empty))->op, IR_CONSTANT);
  ASSERT_VALUE(g, ir_reduce(g, x, IR_COMBINE_ARG_MAX, 2), 0, 0);
  ASSERT_VALUE(g, ir_reduce(g, empty, IR_COMBINE_PRODUCT, 2), 1, 1);
  ASSERT_VALUE(g, ir_reduce(g, empty, IR_COMBINE_MAX, 2), -INFINITY, -INFINITY);
  ASSERT_VALUE(g, ir_reduce(g, ir_cast(g, empty, TN_TYPE_I8), IR_COMBINE_MAX, 3), -128);
  ASSERT_VALUE(g, ir_reduce(g, ir_cast(g, empty, TN_TYPE_U16), IR_COMBINE_MIN, 3), 65535);
  ASSERT_VALUE(g, ir_matmul(g, empty, float_input(g, SHAPE(0, 1))), 0, 0);
}

static void a_mean_of_halves_does_not_overflow(ir_graph *g) {
  ASSERT_VALUE(g, ir_mean(g, ir_full(g, TN_TYPE_F16, SHAPE(100000), 3), 1), 3);
}

#define ASSERT_BUILD_FAILS(call, words)                                        \
  do {                                                                         \
    ir_graph *h = another_graph(g);                                            \
    ir_value a = float_input(h, SHAPE(2, 3)), b = float_input(h, SHAPE(4, 5)); \
    assert_int_equal(call, IR_NONE);                                           \
    assert_int_equal(ir_add(h, a, a), IR_NONE);                                \
    assert_int_equal(ir_softmax(h, b, 7, false), IR_NONE);                     \
    assert_refused(h, words);                                                  \
  } while (0)

static void bad_operands_are_refused_and_the_first_failure_stays(ir_graph *g) {
  ASSERT_BUILD_FAILS(ir_add(h, a, b), "add can't take [2, 3] with [4, 5]");
  ASSERT_BUILD_FAILS(ir_matmul(h, a, b), "matmul can't take [2, 3] with [4, 5]");
  ASSERT_BUILD_FAILS(ir_concat(h, (ir_value[]){a, b}, 2, 0), "concat can't take [2, 3] with [4, 5]");
  ASSERT_BUILD_FAILS(ir_attention(h, a, b, b, IR_NONE, 1, 0), "[2, 3] with [4, 5]");
  ASSERT_BUILD_FAILS(ir_scatter(h, a, INDICES(h, 0), b, 0, IR_COMBINE_SUM), "[2, 3] with [4, 5]");
  ASSERT_BUILD_FAILS(ir_reshape(h, a, SHAPE(7)), "[2, 3] to [7]");
  ASSERT_BUILD_FAILS(ir_broadcast(h, a, SHAPE(3)), "[2, 3] to [3]");
  ASSERT_BUILD_FAILS(ir_add(h, a, ir_cast(h, a, TN_TYPE_I32)), "fp32 and int32");
  ASSERT_BUILD_FAILS(ir_unary(h, IR_NOT, a), "not can't take the type fp32");
  ASSERT_BUILD_FAILS(ir_gather(h, a, a, 0), "indices");
  ASSERT_BUILD_FAILS(ir_transpose(h, a, (int[]){0, 0}), "each of its axes once");
  ASSERT_BUILD_FAILS(ir_narrow(h, a, 1, 2, 2), "runs off axis 1");
  ASSERT_BUILD_FAILS(ir_sort(h, a, -3, false), "axis -3");
  ASSERT_BUILD_FAILS(ir_add(h, a, IR_NONE), "missing");
  ASSERT_BUILD_FAILS(ir_stencil(h, a, &(ir_stencil_attributes){.window = {3}}), "larger than");
}

static void sizes_that_would_overflow_are_refused(ir_graph *g) {
  const int64_t big = (int64_t)1 << 40;
  ASSERT_BUILD_FAILS(float_input(h, SHAPE(big, big)), "limit");
  ASSERT_BUILD_FAILS(float_input(h, SHAPE(big, 0, big)), "limit");
  ASSERT_BUILD_FAILS(ir_add(h, float_input(h, SHAPE(big, 1)), float_input(h, SHAPE(big))), "limit");
  ASSERT_BUILD_FAILS(ir_pad(h, a, (int64_t[]){INT64_MAX, 0}, (int64_t[]){INT64_MAX, 0}, IR_EDGE_FILL, 0),
                     "limit");
  ASSERT_BUILD_FAILS(ir_slice(h, a, (int64_t[]){0, 0}, (int64_t[]){1, INT64_MIN}, SHAPE(2, 3)), "runs off");
  ASSERT_BUILD_FAILS(ir_repeat(h, a, 0, INT64_MAX), "limit");
  ASSERT_BUILD_FAILS(ir_unsqueeze(h, float_input(h, &(tn_shape){TN_MAX_RANK}), 0), "17 axes");
  ASSERT_BUILD_FAILS(ir_conv_transpose(h, float_input(h, SHAPE(1, 1, big)), float_input(h, SHAPE(1, 1, 1)),
                                       &(ir_conv_attributes){.stride = {big}}),
                     "limit");
}

static void the_verifier_finds_a_wrong_shape(ir_graph *g) {
  ir_value y = dense_layer(g, float_input(g, SHAPE(2, 3)), 5);
  ir_output(g, "y", y);
  assert_int_equal(ir_verify(g), TN_OK);
  g->nodes.items[y]->shape.dims[0] = 4;
  assert_int_not_equal(ir_verify(g), TN_OK);
  assert_non_null(strstr(tn_last_error(), "[4, 5]"));
}

// By the definition: each product of an element and a weight is added at its place, if the crop keeps that.
static double *scatter_products(ir_graph *g, ir_value x, ir_value w, const ir_conv_attributes *conv,
                                const tn_shape *shape) {
  double *y = ARENA_NEW(g->memory, double, shape_elements(shape));
  const double *xs = evaluate(g, x), *ws = evaluate(g, w);
  int64_t channels = ir_dim(g, x, 1), outs = ir_dim(g, w, 1), strides[TN_MAX_RANK];
  int64_t places = shape_span(ir_shape(g, x), 2, shape->rank),
          taps = shape_span(ir_shape(g, w), 2, shape->rank);
  shape_strides(shape, strides);
  for (int64_t i = 0; i < ir_elements(g, x); i++) {
    int64_t batch = i / places / channels, channel = i / places % channels;
    for (int64_t k = 0; k < outs * taps; k++) {
      int64_t at = batch * strides[0] + (channel / (channels / conv->groups) * outs + k / taps) * strides[1];
      bool is_kept = true;
      for (int64_t axis = shape->rank - 1, place = i, tap = k; axis >= 2; axis--) {
        int64_t size = ir_shape(g, x)->dims[axis], window = ir_shape(g, w)->dims[axis];
        int64_t to = place % size * conv->stride[axis - 2] + tap % window * conv->dilation[axis - 2] -
                     conv->before[axis - 2];
        is_kept &= to >= 0 && to < shape->dims[axis];
        at += to * strides[axis];
        place /= size;
        tap /= window;
      }
      if (is_kept) y[at] += xs[i] * ws[channel * outs * taps + k];
    }
  }
  return y;
}

static void a_transposed_conv_follows_its_definition(ir_graph *g) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 600; trial++) {
    ir_graph *h = another_graph(g);
    ir_conv_attributes conv = {.groups = random_between(&seed, 1, 3)};
    int rank = 3 + trial % 3;
    tn_shape x_shape = {rank, {2, conv.groups * random_between(&seed, 1, 2)}};
    tn_shape w_shape = {rank, {x_shape.dims[1], random_between(&seed, 1, 2)}};
    tn_shape y_shape = {rank, {2, conv.groups * w_shape.dims[1]}};
    for (int i = 0; i < rank - 2; i++) {
      int64_t size = x_shape.dims[2 + i] = random_between(&seed, 1, 4);
      int64_t window = w_shape.dims[2 + i] = random_between(&seed, 1, 4);
      conv.stride[i] = random_between(&seed, 1, 4);
      conv.dilation[i] = random_between(&seed, 1, 3);
      int64_t full = (size - 1) * conv.stride[i] + (window - 1) * conv.dilation[i] + 1;
      conv.before[i] = random_between(&seed, -4, full);
      conv.after[i] = random_between(&seed, -4, full - conv.before[i] - 1);
      y_shape.dims[2 + i] = full - conv.before[i] - conv.after[i];
    }
    ir_value x = float_input(h, &x_shape), w = float_weights(h, &w_shape),
             y = ir_conv_transpose(h, x, w, &conv);
    assert_true(shape_equal(ir_shape(h, y), &y_shape));
    assert_elements(evaluate(h, y), scatter_products(h, x, w, &conv, &y_shape), shape_elements(&y_shape),
                    1e-5);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(equal_computations_are_one_value_in_their_first_layer),
      GRAPH_TEST(views_merge_and_cancel),
      GRAPH_TEST(a_map_reads_the_operand_of_a_broadcast),
      GRAPH_TEST(a_concat_of_many_parts_is_a_tree),
      GRAPH_TEST(a_gather_by_a_progression_in_range_is_a_slice),
      GRAPH_TEST(a_negative_pad_crops_first),
      GRAPH_TEST(anchors_over_one_element_or_none_need_no_kernel),
      GRAPH_TEST(a_mean_of_halves_does_not_overflow),
      GRAPH_TEST(bad_operands_are_refused_and_the_first_failure_stays),
      GRAPH_TEST(sizes_that_would_overflow_are_refused),
      GRAPH_TEST(the_verifier_finds_a_wrong_shape),
      GRAPH_TEST(a_transposed_conv_follows_its_definition),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

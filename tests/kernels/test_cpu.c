// What models can't ask of the cpu unit, or ask only of some types. Values are computed by folding constants.
#include "base/number.h"
#include "base/type.h"
#include "ir/compose.h"
#include "ir/constant.h"
#include "units/cpu/portable/cpu.h"

#include <math.h>
#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define VECTOR(g, type, c_type, ...) \
  ir_constant(g, type, SHAPE(sizeof((c_type[]){__VA_ARGS__}) / sizeof(c_type)), (c_type[]){__VA_ARGS__})
#define INTEGERS(g, type, ...) ir_cast(g, VECTOR(g, TN_TYPE_I64, int64_t, __VA_ARGS__), type)
#define FLOATS(g, ...) VECTOR(g, TN_TYPE_F32, float, __VA_ARGS__)

static const void *data_of(ir_graph *g, ir_value v) {
  const void *data = ir_constant_data(g, v);
  if (!data) fail_msg("%s", tn_last_error());
  return data;
}

static void assert_same(ir_graph *g, ir_value actual, ir_value expected) {
  const void *actual_data = data_of(g, actual);
  assert_int_equal(ir_type(g, actual), ir_type(g, expected));
  assert_int_equal(ir_elements(g, actual), ir_elements(g, expected));
  assert_memory_equal(actual_data, data_of(g, expected),
                      (size_t)ir_elements(g, actual) * tn_type_size(ir_type(g, actual)));
}

// Whole numbers from -3 to 3, times `unit`.
static ir_value scattered(ir_graph *g, tn_type type, const tn_shape *shape, double unit) {
  double *numbers = ARENA_NEW(g->memory, double, shape_elements(shape));
  uint32_t state = (uint32_t)shape_elements(shape);
  for (int64_t i = 0; i < shape_elements(shape); i++) {
    state = state * 1664525U + 1013904223U;
    numbers[i] = ((int)(state >> 16) % 7 - 3) * unit;
  }
  ir_value v = ir_constant_borrowed(g, TN_TYPE_F64, shape, numbers);
  return ir_cast(g, type_is_float(type) ? v : ir_cast(g, v, TN_TYPE_I64), type);
}

static void integer_edges_are_defined(ir_graph *g) {
  static const struct {
    tn_type type;
    int64_t least, width;
  } types[] = {{TN_TYPE_I8, INT8_MIN, 8},
               {TN_TYPE_I16, INT16_MIN, 16},
               {TN_TYPE_I32, INT32_MIN, 32},
               {TN_TYPE_I64, INT64_MIN, 64}};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    tn_type t = types[i].type;
    int64_t least = types[i].least;
    ir_value x = INTEGERS(g, t, least, -7, 7, -1);
    ir_value y = INTEGERS(g, t, -1, 2, 0, -3);
    ir_value places = INTEGERS(g, t, 1, types[i].width, -1, 2);
    assert_same(g, ir_div(g, x, y), INTEGERS(g, t, least, -3, 0, 0));
    assert_same(g, ir_binary(g, IR_REM, x, y), INTEGERS(g, t, 0, -1, 0, -1));
    assert_same(g, ir_binary(g, IR_POW, x, y), INTEGERS(g, t, 0, 49, 1, -1));
    assert_same(g, ir_add(g, x, y), INTEGERS(g, t, ~least, -5, 7, -4));
    assert_same(g, ir_unary(g, IR_ABS, x), INTEGERS(g, t, least, 7, 7, 1));
    assert_same(g, ir_binary(g, IR_SHIFT_LEFT, x, places), INTEGERS(g, t, 0, 0, 0, -4));
    assert_same(g, ir_binary(g, IR_SHIFT_RIGHT, x, places), INTEGERS(g, t, least / 2, -1, 0, -1));
  }
  ir_value large = INTEGERS(g, TN_TYPE_U64, 1, -1, INT64_MIN);
  assert_same(g, ir_reduce(g, large, IR_COMBINE_MAX, 1), INTEGERS(g, TN_TYPE_U64, -1));
  assert_same(g, ir_sort(g, large, 0, false), INTEGERS(g, TN_TYPE_I64, 0, 2, 1));
  assert_same(g, ir_div(g, large, INTEGERS(g, TN_TYPE_U64, 2)),
              INTEGERS(g, TN_TYPE_U64, 0, INT64_MAX, (int64_t)1 << 62));
}

static void nan_is_the_extreme_and_ties_keep_their_order(ir_graph *g) {
  ir_value x = FLOATS(g, 0.0F, INFINITY, NAN, -0.0F, -NAN, -1);
  assert_same(g, ir_sort(g, x, 0, false), INTEGERS(g, TN_TYPE_I64, 5, 0, 3, 1, 2, 4));
  assert_same(g, ir_sort(g, x, 0, true), INTEGERS(g, TN_TYPE_I64, 2, 4, 1, 0, 3, 5));
  assert_same(g, ir_reduce(g, x, IR_COMBINE_ARG_MIN, 1), INTEGERS(g, TN_TYPE_I64, 2));
  assert_same(g, ir_reduce(g, x, IR_COMBINE_ARG_MAX, 1), INTEGERS(g, TN_TYPE_I64, 2));
  ir_value pooled = ir_stencil(g, x, &(ir_stencil_attributes){IR_COMBINE_MIN, .window = {2}});
  assert_same(g, ir_unary(g, IR_IS_NAN, pooled), INTEGERS(g, TN_TYPE_BOOL, 0, 1, 1, 1, 1));
}

static void long_sums_stay_accurate(ir_graph *g) {
  enum { COUNT = 1 << 20 };
  float *tenths = ARENA_NEW(g->memory, float, COUNT);
  for (int i = 0; i < COUNT; i++) tenths[i] = 0.1F;
  ir_value x = ir_constant_borrowed(g, TN_TYPE_F32, SHAPE(COUNT), tenths);
  assert_same(g, ir_reduce(g, x, IR_COMBINE_SUM, 1), FLOATS(g, 0.1F * COUNT));
  assert_same(g, ir_narrow(g, ir_scan(g, x, IR_COMBINE_SUM, 0), 0, COUNT - 1, 1), FLOATS(g, 0.1F * COUNT));
}

// Small whole numbers make every sum exact, so the blocked product must equal the spelled-out one.
static void products_are_exact_in_every_type(ir_graph *g) {
  static const int64_t sizes[][3] = {{1, 70, 531}, {7, 259, 17}, {13, 5, 230}, {101, 3, 1}};
  for (tn_type t = TN_TYPE_F32; t < TYPE_COUNT; t++) {
    for (size_t i = 0; i < COUNT_OF(sizes) && t != TN_TYPE_BOOL; i++) {
      ir_value a = scattered(g, t, SHAPE(2, 1, sizes[i][0], sizes[i][1]), 1);
      ir_value b = scattered(g, t, SHAPE(1, 2, sizes[i][1], sizes[i][2]), 1);
      ir_value terms = ir_mul(g, ir_unsqueeze(g, a, 4), ir_unsqueeze(g, b, 2));
      assert_same(g, ir_matmul(g, a, b), ir_reduce(g, terms, IR_COMBINE_SUM, 1 << 3));
    }
  }
}

static void sixteen_axes_transpose(ir_graph *g) {
  tn_shape twos = {TN_MAX_RANK};
  int reversed[TN_MAX_RANK];
  for (int axis = 0; axis < TN_MAX_RANK; axis++) {
    twos.dims[axis] = 2;
    reversed[axis] = TN_MAX_RANK - 1 - axis;
  }
  const int64_t *result = data_of(g, ir_transpose(g, ir_reshape(g, ir_iota(g, 1 << 16), &twos), reversed));
  for (int i = 0; i < 1 << 16; i++)
    for (int bit = 0; bit < 16; bit++) assert_true((result[i] >> bit & 1) == (i >> (15 - bit) & 1));
}

static void padding_may_be_wider_than_the_tensor(ir_graph *g) {
  ir_value x = FLOATS(g, 1, 2, 3);
  const int64_t five[] = {5};
  const int64_t two[] = {2};
  assert_same(g, ir_pad(g, x, five, two, IR_EDGE_REFLECT, IR_NONE), FLOATS(g, 2, 1, 2, 3, 2, 1, 2, 3, 2, 1));
  assert_same(g, ir_pad(g, x, five, two, IR_EDGE_WRAP, IR_NONE), FLOATS(g, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2));
  assert_same(g, ir_pad(g, x, two, two, IR_EDGE_CLAMP, IR_NONE), FLOATS(g, 1, 1, 1, 2, 3, 3, 3));
}

static void a_bad_index_names_its_layer(ir_graph *g) {
  ir_begin_layer(g, "embed", "Gather");
  assert_null(ir_constant_data(g, ir_gather(g, FLOATS(g, 1, 2, 3), INTEGERS(g, TN_TYPE_I32, -3, 2, -4), 0)));
  assert_int_equal(g->status, TN_ERROR_ARGUMENT);
  assert_non_null(strstr(tn_last_error(), "\"embed\""));
  assert_non_null(strstr(tn_last_error(), "-4"));
}

static void weights_take_their_type_layout_and_zero_padding(ir_graph *g) {
  enum { OUT = 5, IN = 75, PITCH = 80, TAPS = 9 };
  ir_value count = ir_cast(g, ir_reshape(g, ir_iota(g, OUT * IN * TAPS), SHAPE(OUT, IN, 3, 3)), TN_TYPE_F32);
  ir_value scaled = ir_mul(g, count, ir_along(g, FLOATS(g, 1, 2, 3, 4, 5), 0, 4));
  uint16_t packed[OUT * TAPS * PITCH];
  memset(packed, 0xFF, sizeof packed);
  plan_tensor weight = {scaled, PLAN_WEIGHT, TN_TYPE_F16, {1, PITCH}, .bytes = sizeof packed};
  assert_int_equal(cpu_pack_weight(NULL, &(plan){g}, &weight, packed), TN_OK);
  for (int i = 0; i < OUT * TAPS * PITCH; i++) {
    int out = i / PITCH / TAPS;
    int number = ((out * IN + i % PITCH) * TAPS + i / PITCH % TAPS) * (out + 1);
    assert_int_equal(packed[i], i % PITCH < IN ? float_to_half((float)number) : 0);
  }
}

static ir_value mixed_network(ir_graph *g) {
  ir_value x = scattered(g, TN_TYPE_F32, SHAPE(1, 30, 23, 19), 0.37);
  x = ir_conv(g, x, scattered(g, TN_TYPE_F32, SHAPE(203, 30, 3, 3), 0.11),
              &(ir_conv_attributes){.before = {1, 1}});
  x = ir_conv(g, x, scattered(g, TN_TYPE_F32, SHAPE(203, 1, 3, 3), 0.13),
              &(ir_conv_attributes){.groups = 203});
  x = ir_stencil(g, x, &(ir_stencil_attributes){IR_COMBINE_SUM, .window = {1, 1, 2, 3}});
  x = ir_normalize(g, ir_reshape(g, x, SHAPE(203, 19 * 14)), 1, true, 1e-5);
  x = ir_attention(g, x, x, x, IR_NONE, 0.01, 0);
  return ir_scan(g, ir_softmax(g, ir_matmul(g, x, ir_swap_axes(g, x, 0, 1)), 0, true), IR_COMBINE_SUM, 1);
}

static void results_ignore_the_thread_count(ir_graph *g) {
  ir_value alone = mixed_network(g);
  const void *expected = data_of(g, alone);
  for (int threads = 2; threads <= 7; threads += 5) {
    thread_pool *pool;
    assert_int_equal(thread_pool_create(threads, &pool), TN_OK);
    ir_graph *threaded = ir_graph_create(g->memory, cpu_folder(pool));
    assert_memory_equal(data_of(threaded, mixed_network(threaded)), expected,
                        (size_t)ir_elements(g, alone) * sizeof(float));
    thread_pool_destroy(pool);
  }
}

typedef struct graph_test {
  void (*body)(ir_graph *g);
  arena memory;
} graph_test;

static tn_status run_body(void *context) {
  graph_test *test = context;
  test->body(ir_graph_create(&test->memory, cpu_folder(NULL)));
  return TN_OK;
}

static void run_on_new_graph(void **state) {
  graph_test *test = *state;
  assert_int_equal(arena_guard(run_body, test), TN_OK);
  arena_free(&test->memory);
}

#define GRAPH_TEST(body)                                             \
  {                                                                  \
    #body, run_on_new_graph, .initial_state = &(graph_test) { body } \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(integer_edges_are_defined),
      GRAPH_TEST(nan_is_the_extreme_and_ties_keep_their_order),
      GRAPH_TEST(long_sums_stay_accurate),
      GRAPH_TEST(products_are_exact_in_every_type),
      GRAPH_TEST(sixteen_axes_transpose),
      GRAPH_TEST(padding_may_be_wider_than_the_tensor),
      GRAPH_TEST(a_bad_index_names_its_layer),
      GRAPH_TEST(weights_take_their_type_layout_and_zero_padding),
      GRAPH_TEST(results_ignore_the_thread_count),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The builder as C sees it: failures that are remembered, blocks that are misused, and records that are
// damaged.
#include "api.h"

#include "formats/package_graph.h"
#include "units/cpu/portable/cpu.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>

static tn_graph *create_graph(void) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  return g;
}

static void the_first_failure_is_remembered(void **state) {
  (void)state;
  tn_graph *g = create_graph();
  tn_pipeline *pipeline;
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(TN_OPEN, 3));
  tn_value y = tn_matmul(g, x, tn_full(g, TN_TYPE_F32, TN_SHAPE(4, 5), 1));
  tn_if(g, y);
  tn_end_loop(g, y, &y, 1);
  tn_output(g, "y", tn_relu(g, x));
  const char *message = "tn_matmul: can't take fp32 [?, 3] with fp32 [4, 5]";
  assert_true(y == TN_NO_VALUE && tn_neg(g, x) == TN_NO_VALUE);
  REFUSED(tn_graph_check(g), message);
  REFUSED(tn_compile(cpu_device, g, NULL, &pipeline), message);
  REFUSED(tn_evaluate(cpu_device, g, TN_DESC(tn_evaluate_desc, .targets = &x, .target_count = 1), NULL),
          message);
  REFUSED(tn_graph_clear_error(g), message);
  OK(tn_graph_check(g));
  tn_graph_release(g);
}

#define MISUSE(call, words) ((void)(call), REFUSED(tn_graph_clear_error(g), (words)))

static void bad_arguments_are_refused(void **state) {
  (void)state;
  tn_graph *g = create_graph(), *loaded = load_edges();
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(2, 2));
  MISUSE(tn_mul(g, x, 2), "not a value of this graph");
  MISUSE(tn_add(g, x, TN_NO_VALUE), "TN_NO_VALUE");
  MISUSE(tn_input(g, NULL, TN_TYPE_F32, NULL), "name");
  MISUSE(tn_input(g, "y", (tn_type)99, NULL), "99");
  MISUSE(tn_variable(g, "v", TN_TYPE_F32, &(tn_shape){.rank = 17}, NULL), "rank");
  MISUSE(tn_variable(g, "v", TN_TYPE_F32, TN_SHAPE(TN_OPEN), NULL), "negative");
  MISUSE(tn_constant(g, TN_TYPE_F32, NULL, NULL), "NULL");
  MISUSE(tn_cast(g, x, (tn_type)-1), "type");
  MISUSE(tn_reshape(g, x, &(tn_shape){.rank = 99}), "rank");
  MISUSE(tn_transpose(g, x, NULL, 2), "NULL");
  MISUSE(tn_concat(g, NULL, 2, 0), "NULL");
  MISUSE(tn_concat(g, &x, 0, 0), "at least one");
  MISUSE(tn_slice(g, x, INT64_MIN, 0, 1, 1), "out of range");
  MISUSE(tn_reduce(g, x, TN_REDUCE_REPLACE, NULL, 0, false), "reduction");
  MISUSE(tn_pad(g, x, 0, 1, 1, (tn_edge)6, 0), "edge");
  MISUSE(tn_stencil(g, x, x, TN_DESC(tn_stencil_desc, .offset = {INT64_MIN})), "limit");
  MISUSE(tn_conv(g, x, x, &(tn_conv_desc){0}), "struct_size");
  MISUSE(tn_assign(g, x, x), "not a variable");
  MISUSE(tn_operator(g, NULL, &x, 1, NULL), "name");
  MISUSE(tn_call(g, g, NULL, NULL), "loaded");
  MISUSE(tn_call(g, loaded, TN_DESC(tn_call_desc, .output_count = 9), NULL), "9 outputs");
  assert_true(tn_neg(NULL, x) == TN_NO_VALUE && tn_neg(loaded, x) == TN_NO_VALUE);
  assert_true(tn_do(NULL, 0, &x, 1) == TN_NO_VALUE && tn_end_if(loaded, NULL, 0) == TN_NO_VALUE);
  assert_true(tn_variable(g, "v", TN_TYPE_F32, NULL, NULL) == tn_find(g, "v") && tn_variable_count(g) == 1);
  tn_graph_release(loaded);
  tn_graph_release(g);
}

static void blocks_must_pair_up(void **state) {
  (void)state;
  tn_graph *g = create_graph();
  tn_value yes = tn_input(g, "yes", TN_TYPE_BOOL, NULL), carried = yes;
  MISUSE(tn_else(g, NULL, 0), "not the first branch");
  MISUSE(tn_end_loop(g, yes, NULL, 0), "not a loop");
  MISUSE(tn_do(g, -1, NULL, 0), "bound");
  MISUSE(tn_for(g, yes, 0, NULL, 0), "one int32 or int64");
  tn_do(g, 0, &carried, 1);
  REFUSED(tn_graph_check(g), "the block of tn_do has not ended");
  MISUSE(tn_end_if(g, NULL, 0), "not a branch");
  MISUSE(tn_end_loop(g, TN_NO_VALUE, &carried, 1), "needs the condition");
  tn_abandon_block(g);
  MISUSE(tn_not(g, carried), "outside the block");
  for (int i = 0; i < 100; i++) tn_if(g, yes);
  REFUSED(tn_graph_clear_error(g), "nest at most");
  tn_graph_release(g);
}

// Adds its input to a variable, doubles that until it is past 10, and gives it.
static tn_graph *create_accumulator(void) {
  tn_graph *g = create_graph();
  tn_value total = tn_variable(g, "total", TN_TYPE_F32, NULL, NULL), limit = tn_scalar(g, TN_TYPE_F32, 10);
  tn_value x = tn_add(g, total, tn_input(g, "x", TN_TYPE_F32, NULL));
  tn_while(g, tn_less(g, x, limit), 8, &x, 1);
  x = tn_add(g, x, x);
  tn_end_loop(g, tn_less(g, x, limit), &x, 1);
  tn_output(g, "y", tn_assign(g, total, x));
  return g;
}

static void a_built_graph_is_an_ordinary_pass(void **state) {
  tn_device *device = device_of(state);
  tn_graph *g = create_accumulator();
  edge_pass pass = {0};
  float y = 3;
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .data_home = TN_DATA_DEVICE), &pass.pipeline));
  tn_graph_release(g);
  OK(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .data = &y), &pass.image));
  OK(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32), &pass.edges));
  OK(tn_heap_create(device, tn_pipeline_heap_size(pass.pipeline), &pass.heap));
  OK(tn_arguments_create(pass.pipeline, &pass.arguments));
  OK(tn_arguments_set(pass.arguments, "x", pass.image));
  OK(tn_arguments_set(pass.arguments, "y", pass.edges));
  for (int i = 0; i < 3; i++) OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap)));
  OK(tn_device_wait(device, TN_FOREVER));
  OK(tn_tensor_read(pass.edges, NULL, &y, sizeof y));
  assert_true(y == 12 + 3 + 3);
  release_edge_pass(&pass);
}

static void a_graph_outlives_the_device_that_it_ran_on(void **state) {
  (void)state;
  tn_graph *g = create_accumulator();
  tn_value y = tn_find(g, "y");
  tn_feed feed = {tn_find(g, "x"), .data = &(float){11}};
  for (int i = 0; i < 2; i++) {
    tn_device *device;
    tn_result *result;
    OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device));
    OK(tn_evaluate(device, g, TN_DESC(tn_evaluate_desc, &feed, 1, &y, 1), &result));
    tn_device_release(device);
    assert_true(*(const float *)tn_result_output(result, 0)->data == 11);
    tn_result_release(result);
  }
  tn_graph_release(g);
}

typedef struct stored {
  tn_graph *graph;
  arena memory;
  const void *data;
  size_t bytes;
} stored;

static tn_status store(void *context) {
  stored *s = context;
  return graph_save_record(s->graph, &s->memory, &s->data, &s->bytes);
}

static tn_status lower(void *context) {
  stored *s = context;
  tn_shape *shapes = ARENA_NEW(&s->memory, tn_shape, s->graph->info.input_count);
  return graph_lower(s->graph, &(onnx_request){shapes}, ir_graph_create(&s->memory, cpu_folder(NULL)));
}

static tn_status load_and_lower(const void *data, size_t bytes) {
  stored s = {0};
  TRY(graph_load_record(data, bytes, NULL, &s.graph));
  tn_status status = arena_guard(lower, &s);
  arena_free(&s.memory);
  tn_graph_release(s.graph);
  return status;
}

static void a_damaged_record_is_refused_or_is_another_graph(void **state) {
  (void)state;
  tn_graph *g = create_accumulator();
  tn_value x = tn_broadcast(g, tn_find(g, "y"), TN_SHAPE(1, 1, 4));
  tn_value weights = tn_constant(g, TN_TYPE_F32, TN_SHAPE(2), (float[]){1, 2});
  tn_if(g, tn_is_nan(g, tn_sum(g, x)));
  tn_else(g, &x, 1);
  x = tn_stencil(g, tn_random_normal(g, x, 0, 1), weights, TN_DESC(tn_stencil_desc, .window.same = true));
  tn_end_if(g, &x, 1);
  tn_output(g, "z", tn_max_pool(g, tn_flip(g, tn_concat(g, TN_VALUES(x, x), 0), 0), TN_SHAPE(2), NULL));
  stored s = {0};
  OK(graph_settle(g, &s.graph));
  OK(arena_guard(store, &s));
  uint8_t *copy = aligned_alloc(RECORD_ALIGNMENT, (s.bytes / RECORD_ALIGNMENT + 1) * RECORD_ALIGNMENT);
  memcpy(copy, s.data, s.bytes);
  OK(load_and_lower(copy, s.bytes));
  size_t refusals = 0;
  for (size_t at = 0; at < s.bytes; at++) {
    assert_int_not_equal(load_and_lower(copy, at), TN_OK);
    for (int change = 1; change < 256; change += 254) {
      copy[at] += change;
      refusals += load_and_lower(copy, s.bytes) != TN_OK;
      copy[at] -= change;
    }
  }
  assert_true(refusals > s.bytes / 2);
  free(copy);
  arena_free(&s.memory);
  tn_graph_release(s.graph);
  tn_graph_release(g);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_first_failure_is_remembered),
      cmocka_unit_test(bad_arguments_are_refused),
      cmocka_unit_test(blocks_must_pair_up),
      ON_BOTH_DEVICES(a_built_graph_is_an_ordinary_pass),
      cmocka_unit_test(a_graph_outlives_the_device_that_it_ran_on),
      cmocka_unit_test(a_damaged_record_is_refused_or_is_another_graph),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

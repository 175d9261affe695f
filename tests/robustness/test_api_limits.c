// Limits through the C API: who has them, and how they are set by name. test_limits.py has each limit.
#include "api.h"

#include <tenon/tenon.h>

#define PAST(call, name) FAILS(call, TN_ERROR_LIMIT, "past the limit \"" name "\"")

static tn_graph *build_exp(const tn_limits *limits, int64_t size, tn_value *y) {
  tn_graph *g;
  OK(tn_graph_create_with_limits(limits, &g));
  *y = tn_exp(g, tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(size)));
  tn_output(g, "y", *y);
  return g;
}

static tn_status load_edges_with(const tn_limits *limits, tn_graph **graph) {
  tn_graph *edges = load_edges();
  tn_package *package;
  OK(tn_package_create(NULL, edges, TN_DESC(tn_compile_desc, .just_in_time = true), &package));
  const tn_package_info *info = tn_package_get_info(package);
  tn_status status = tn_graph_load_memory_with_limits(info->data, info->bytes, limits, graph);
  tn_package_release(package);
  tn_graph_release(edges);
  return status;
}

static tn_status run_on_zeros(tn_pipeline *pipeline, const tn_shape *shape) {
  static const float zeros[1024];
  tn_result *result;
  tn_host_tensor x = {NULL, TN_TYPE_F32, *shape, zeros};
  tn_status status = tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &x, .input_count = 1), &result);
  tn_result_release(result);
  return status;
}

// A refusal leaves the pipeline working.
static void expect_limited(tn_device *device, tn_graph *graph, const tn_shape *within, const tn_shape *past) {
  tn_pipeline *pipeline;
  OK(tn_compile(device, graph, TN_DESC(tn_compile_desc, .just_in_time = true), &pipeline));
  PAST(run_on_zeros(pipeline, past), "elements");
  OK(run_on_zeros(pipeline, within));
  tn_pipeline_release(pipeline);
}

static void a_built_graph_hands_its_limits_on(void **state) {
  tn_value y;
  tn_graph *g = build_exp(TN_DESC(tn_limits, .elements = 100), TN_OPEN, &y), *part;
  OK(tn_graph_extract(g, TN_DESC(tn_extract_desc, .targets = &y, .target_count = 1), &part));
  tn_package *package;
  OK(tn_package_create(NULL, g, TN_DESC(tn_compile_desc, .just_in_time = true), &package));
  tn_graph *graphs[] = {g, part, tn_package_get_info(package)->graph};
  for (size_t i = 0; i < COUNT_OF(graphs); i++)
    expect_limited(device_of(state), graphs[i], TN_SHAPE(100), TN_SHAPE(101));
  tn_package_release(package);
  tn_graph_release(part);
  tn_graph_release(g);
}

static void a_raised_limit_holds_while_building(void **state) {
  (void)state;
  tn_value y;
  tn_graph *g = build_exp(NULL, INT64_C(1) << 41, &y);
  PAST(tn_graph_check(g), "elements");
  tn_graph_release(g);
  g = build_exp(TN_DESC(tn_limits, .elements = UINT64_C(1) << 41), INT64_C(1) << 41, &y);
  OK(tn_graph_check(g));
  tn_graph_release(g);
}

static void a_package_in_memory_takes_limits(void **state) {
  tn_value y;
  tn_graph *g = build_exp(NULL, TN_OPEN, &y), *loaded;
  tn_package *made, *package;
  OK(tn_package_create(NULL, g, TN_DESC(tn_compile_desc, .just_in_time = true), &made));
  const tn_package_info *info = tn_package_get_info(made);
  const tn_limits *too_short = TN_DESC(tn_limits, .file_bytes = info->bytes - 1);
  PAST(tn_package_load_memory_with_limits(info->data, info->bytes, 0, too_short, &package), "file_bytes");
  assert_null(package);
  PAST(tn_graph_load_memory_with_limits(info->data, info->bytes, too_short, &loaded), "file_bytes");
  OK(tn_graph_load_memory_with_limits(info->data, info->bytes, TN_DESC(tn_limits, .elements = 100), &loaded));
  expect_limited(device_of(state), loaded, TN_SHAPE(100), TN_SHAPE(101));
  tn_graph_release(loaded);
  tn_package_release(made);
  tn_graph_release(g);
}

static void a_view_of_a_model_has_its_limits(void **state) {
  tn_graph *graph, *view;
  OK(load_edges_with(TN_DESC(tn_limits, .elements = 1000), &graph));
  OK(tn_graph_with_lengths(graph, NULL, 0, &view));
  expect_limited(device_of(state), view, TN_SHAPE(1, 1, 4, 4), TN_SHAPE(1, 1, 32, 32));
  tn_graph_release(view);
  tn_graph_release(graph);
}

// Wherever the memory ends, the call fails with the limit, and the next one knows nothing of it.
static void any_limit_on_memory_gives_a_pipeline_or_a_refusal(void **state) {
  tn_input_shape shape = {"image", {4, {1, 1, SIDE, SIDE}}};
  tn_pipeline *pipeline = NULL;
  for (uint64_t bytes = 1; !pipeline; bytes += 2048 + bytes / 8) {
    tn_graph *graph;
    tn_status status = load_edges_with(TN_DESC(tn_limits, .host_bytes = bytes), &graph);
    if (status == TN_OK)
      status = tn_compile(device_of(state), graph,
                          TN_DESC(tn_compile_desc, .shapes = &shape, .shape_count = 1), &pipeline);
    if (!pipeline) PAST(status, "host_bytes");
    tn_graph_release(graph);
  }
  tn_pipeline_release(pipeline);
}

static void limits_are_set_by_name(void **state) {
  (void)state;
  tn_limits limits = {sizeof limits};
  size_t count = 0;
  for (const char *name; (name = tn_limit_name(count)); count++) {
    assert_true(tn_limits_get(NULL, name) >= TN_MAX_RANK);
    OK(tn_limits_set(&limits, name, count + 1));
    assert_int_equal(tn_limits_get(&limits, name), count + 1);
    OK(tn_limits_check(&limits, name, count + 1));
    FAILS(tn_limits_check(&limits, name, count + 2), TN_ERROR_LIMIT, name);
  }
  assert_int_equal(limits.file_bytes, 1);
  assert_int_equal(limits.device_bytes, count);
  assert_int_equal(tn_limits_get(&limits, "size"), 0);
  REFUSED(tn_limits_set(&limits, NULL, 1), "no limit");
  REFUSED(tn_limits_set(NULL, "nodes", 1), "NULL");
  REFUSED(tn_limits_set(&(tn_limits){offsetof(tn_limits, nodes)}, "nodes", 1), "no room");
  tn_graph *graph;
  REFUSED(load_edges_with(TN_DESC(tn_limits, .rank = TN_MAX_RANK + 1), &graph), "The most is 16");
}

int main(void) {
  const struct CMUnitTest tests[] = {ON_BOTH_DEVICES(a_built_graph_hands_its_limits_on),
                                     cmocka_unit_test(a_raised_limit_holds_while_building),
                                     ON_BOTH_DEVICES(a_package_in_memory_takes_limits),
                                     ON_BOTH_DEVICES(a_view_of_a_model_has_its_limits),
                                     ON_BOTH_DEVICES(any_limit_on_memory_gives_a_pipeline_or_a_refusal),
                                     cmocka_unit_test(limits_are_set_by_name)};
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

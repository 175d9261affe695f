// Where a pipeline's data lives, and the search for the fastest assignment.
#include "api.h"

#include "runtime/placement/placement.h"

static tn_pipeline *compile_with(tn_compile_desc desc) {
  tn_graph *graph = load_edges();
  tn_pipeline *pipeline;
  desc.struct_size = sizeof desc;
  desc.shapes = &(tn_input_shape){"image", {4, {1, 1, SIDE, SIDE}}};
  desc.shape_count = 1;
  OK(tn_compile(gpu_device, graph, &desc, &pipeline));
  tn_graph_release(graph);
  return pipeline;
}

static tn_units units_of_a_run(tn_pipeline *pipeline) {
  float pixels[PIXELS];
  fill_ramp(pixels, 3);
  tn_result *result;
  OK(tn_run(pipeline, EDGES_RUN(pixels, SIDE), &result));
  expect_edges(tn_result_output(result, 0)->data, 3);
  tn_units units = tn_result_units(result);
  tn_result_release(result);
  return units;
}

// Releases the pipeline.
static void expect_a_right_submit(tn_pipeline *pipeline) {
  edge_pass pass = create_edge_pass(gpu_device, pipeline, 2);
  OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap)));
  expect_pass_output(&pass, 2);
  release_edge_pass(&pass);
}

static void a_small_model_runs_on_the_cpu_and_is_still_a_pass(void **state) {
  (void)state;
  tn_device_kind kind = gpu_device->info.kind;
  gpu_device->info.kind = TN_DEVICE_DISCRETE;
  tn_pipeline *pipeline = compile_with((tn_compile_desc){0});
  gpu_device->info.kind = kind;
  assert_int_equal(tn_pipeline_get_info(pipeline)->units, TN_UNIT_GPU);
  assert_true(pipeline->profiles[0]->on_device);
  assert_int_equal(units_of_a_run(pipeline), TN_UNIT_CPU);
  expect_a_right_submit(pipeline);
}

static void the_home_of_the_data_decides(void **state) {
  (void)state;
  tn_pipeline *on_host = compile_with((tn_compile_desc){.data_home = TN_DATA_HOST});
  tn_pipeline *on_device = compile_with((tn_compile_desc){.data_home = TN_DATA_DEVICE});
  assert_int_equal(tn_pipeline_get_info(on_host)->units, TN_UNIT_CPU);
  assert_int_equal(units_of_a_run(on_device), TN_UNIT_GPU);
  expect_a_right_submit(on_host);
  expect_a_right_submit(on_device);
}

static void a_split_plan_takes_tensors(void **state) {
  (void)state;
  const tn_pin pins[] = {{"*", TN_UNIT_CPU}, {"op:Conv", TN_UNIT_GPU}};
  tn_pipeline *pipeline = compile_with((tn_compile_desc){.pins = pins, .pin_count = 2});
  assert_int_equal(units_of_a_run(pipeline), TN_UNIT_CPU | TN_UNIT_GPU);
  expect_a_right_submit(pipeline);
}

static void bad_options_are_named(void **state) {
  (void)state;
  tn_graph *graph = load_edges();
  tn_pipeline *pipeline;
#define COMPILE(...) tn_compile(gpu_device, graph, TN_DESC(tn_compile_desc, __VA_ARGS__), &pipeline)
  REFUSED(COMPILE(.placement = (tn_placement)9), "9 is not a way of placement");
  REFUSED(COMPILE(.data_home = (tn_data_home)9), "9 is not a home");
  REFUSED(COMPILE(.pin_count = 1), "pin 0");
  REFUSED(COMPILE(.pins = &(tn_pin){"x", (tn_unit)3}, .pin_count = 1), "0x3, which is not one unit");
  FAILS(COMPILE(.units = TN_UNIT_NPU), TN_ERROR_UNSUPPORTED, "plug-in");
  tn_graph_release(graph);
}

#define LAYERS 9

static uint32_t draw(uint32_t *seed, uint32_t count) {
  *seed = *seed * 1664525U + 1013904223U;
  return (*seed >> 16) % count;
}

// The time of the assignment in which layer i is on the gpu if bit i is set, added up by hand.
static double time_of(const placement *p, unsigned on_gpu) {
  double ms = 0;
  bool was_on_gpu = false;
  for (int i = 0; i <= LAYERS; i++) {
    bool is_on_gpu = on_gpu >> i & 1;
    double bytes = (double)(i < LAYERS ? p->layers[i].cut_bytes : p->output_bytes);
    if (is_on_gpu != was_on_gpu) ms += bytes / 2 + (is_on_gpu ? 3 : 0);
    if (i < LAYERS) ms += p->layers[i].times.ms[is_on_gpu ? AT_GPU : AT_CPU];
    was_on_gpu = is_on_gpu;
  }
  return ms;
}

static tn_status compare_with_every_assignment(void *context) {
  placement *p = context;
  double least = time_of(p, 0);
  for (unsigned on_gpu = 1; on_gpu < 1U << LAYERS; on_gpu++)
    if (time_of(p, on_gpu) < least) least = time_of(p, on_gpu);
  assert_true(assignment_describe(p, assignment_find(p, 0)).estimated_ms == least);
  return TN_OK;
}

static void the_search_finds_the_fastest_assignment(void **state) {
  (void)state;
  uint32_t seed = 1;
  for (int trial = 0; trial < 200; trial++) {
    placed_layer layers[LAYERS];
    placement p = {.layers = layers,
                   .layer_count = LAYERS,
                   .allowed = TN_UNIT_CPU | TN_UNIT_GPU,
                   .output_bytes = draw(&seed, 9),
                   .crossings[AT_GPU] = {3, 0.5}};
    for (int i = 0; i < LAYERS; i++) {
      layers[i] = (placed_layer){.is_live = true, .units = p.allowed, .cut_bytes = draw(&seed, 9)};
      for (int unit = AT_CPU; unit <= AT_GPU; unit++) layers[i].times.ms[unit] = draw(&seed, 20);
    }
    OK(arena_guard(compare_with_every_assignment, &p));
    arena_free(&p.memory);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_model_runs_on_the_cpu_and_is_still_a_pass),
      cmocka_unit_test(the_home_of_the_data_decides),
      cmocka_unit_test(a_split_plan_takes_tensors),
      cmocka_unit_test(bad_options_are_named),
      cmocka_unit_test(the_search_finds_the_fastest_assignment),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

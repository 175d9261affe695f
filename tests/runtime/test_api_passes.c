// Argument tables, heaps, submits, events, runs and reports.
#include "api.h"

#include "base/jobs.h"

#include <string.h>

#define MILLISECOND 1000000

static void bindings_are_reflected(void **state) {
  tn_pipeline *pipeline = compile_edges(device_of(state));
  const tn_binding *output = tn_pipeline_find_binding(pipeline, "edges");
  assert_ptr_equal(output, tn_pipeline_binding(pipeline, 1));
  assert_int_equal(output->layout, TN_LAYOUT_DENSE);
  assert_true(output->index == 1 && output->is_output && output->type == TN_TYPE_F32);
  assert_true(output->shape.rank == 4 && output->shape.dims[3] == SIDE &&
              output->bytes == PIXELS * sizeof(float));
  assert_string_equal(tn_pipeline_profile_binding(pipeline, 0, 0)->name, "image");
  assert_null(tn_pipeline_binding(pipeline, 2));
  assert_null(tn_pipeline_profile_binding(pipeline, 1, 0));
  assert_null(tn_pipeline_find_binding(pipeline, "corners"));
  assert_string_equal(tn_last_error(),
                      "the pipeline has no binding \"corners\". It has \"image\", \"edges\".");
  tn_pipeline_release(pipeline);
}

static void bad_tensors_are_named(void **state) {
  tn_device *device = device_of(state);
  edge_pass pass = create_edge_pass(device, compile_edges(device), 1);
  tn_tensor *small = create_image(device, 4, NULL), *bytes;
  tn_tensor *foreign = create_image(device == cpu_device ? gpu_device : cpu_device, SIDE, NULL);
  OK(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {4, {1, 1, SIDE, SIDE}}),
                      &bytes));
  REFUSED(tn_arguments_set(pass.arguments, "image", small),
          "input \"image\" was compiled with the shape [1, 1, 8, 8], but the tensor has [1, 1, 4, 4]");
  REFUSED(tn_arguments_set(pass.arguments, "image", bytes),
          "input \"image\" is uint8, but the model takes fp32");
  REFUSED(tn_arguments_set(pass.arguments, "edges", bytes),
          "output \"edges\" is fp32, but the tensor is uint8");
  REFUSED(tn_arguments_set(pass.arguments, "edges", foreign),
          "output \"edges\": the tensor belongs to another device");
  REFUSED(tn_arguments_set_at(pass.arguments, 2, small), "no binding 2");
  const tn_submit_desc *submit = SUBMIT_DESC(pass, .heap = pass.heap);
  OK(tn_arguments_set(pass.arguments, "edges", pass.image));
  REFUSED(tn_submit(device, submit), "output \"edges\" overlaps input \"image\"");
  OK(tn_arguments_set(pass.arguments, "edges", NULL));
  REFUSED(tn_submit(device, submit), "output \"edges\" has no tensor");
  OK(tn_arguments_set(pass.arguments, "image", NULL));
  REFUSED(tn_submit(device, submit), "input \"image\" has no tensor");
  tn_tensor_release(foreign);
  tn_tensor_release(bytes);
  tn_tensor_release(small);
  release_edge_pass(&pass);
}

static void bad_heaps_are_named(void **state) {
  tn_device *device = device_of(state);
  edge_pass pass = create_edge_pass(device, compile_edges(device), 1);
  tn_heap *small, *overlapping;
  tn_tensor *room = create_image(device, 100, NULL), *start;
  OK(tn_heap_create(device, tn_pipeline_heap_size(pass.pipeline) - 1, &small));
  OK(tn_heap_from_tensor(room, &overlapping));
  OK(tn_tensor_view(room, 0, &tn_tensor_get_info(pass.edges)->shape, &start));
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = small)), "the heap is too small");
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = NULL)), "needs a heap");
  OK(tn_arguments_set(pass.arguments, "edges", start));
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = overlapping)), "the heap overlaps output \"edges\"");
  tn_tensor_release(start);
  tn_tensor_release(room);
  tn_heap_release(overlapping);
  tn_heap_release(small);
  release_edge_pass(&pass);
}

static void pipelines_share_a_heap(void **state) {
  tn_device *device = device_of(state);
  edge_pass first = create_edge_pass(device, compile_edges(device), 1);
  edge_pass second = create_edge_pass(device, compile_edges(device), 5);
  OK(tn_submit(device, SUBMIT_DESC(first, .heap = first.heap)));
  OK(tn_submit(device, SUBMIT_DESC(second, .heap = first.heap)));
  expect_pass_output(&first, 1);
  expect_pass_output(&second, 5);
  REFUSED(
      tn_submit(device, TN_DESC(tn_submit_desc, .pipeline = second.pipeline, .arguments = first.arguments)),
      "made for another pipeline");
  OK(tn_device_wait(device, TN_FOREVER));
  release_edge_pass(&first);
  release_edge_pass(&second);
}

static void one_tensor_serves_every_profile(void **state) {
  tn_device *device = device_of(state);
  tn_graph *graph = load_edges();
  tn_dim dims[] = {{"height", (int64_t[]){SIDE, 2 * SIDE}, 2}, {"width", (int64_t[]){SIDE}, 1}};
  tn_pipeline *pipeline;
  OK(tn_compile(device, graph, TN_DESC(tn_compile_desc, .dims = dims, .dim_count = 2), &pipeline));
  tn_graph_release(graph);
  edge_pass pass = create_edge_pass(device, pipeline, 3);
  tn_tensor *large;
  OK(tn_tensor_create(
      device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = tn_pipeline_binding(pipeline, 1)->shape),
      &large));
  OK(tn_arguments_set(pass.arguments, "edges", large));
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap)));
  assert_int_equal(tn_arguments_binding(pass.arguments, 1)->shape.dims[2], SIDE);
  float pixels[2 * PIXELS];
  OK(tn_tensor_read(large, NULL, pixels, sizeof pixels));
  expect_edges(pixels, 3);
  OK(tn_arguments_set(pass.arguments, "image", large));
  OK(tn_arguments_set(pass.arguments, "edges", pass.edges));
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap)), "is fp32 [1, 1, 16, 8] for these inputs");
  OK(tn_device_wait(device, TN_FOREVER));
  tn_tensor_release(large);
  release_edge_pass(&pass);
}

static void events_only_rise(void **state) {
  tn_device *device = device_of(state);
  edge_pass pass = create_edge_pass(device, compile_edges(device), 1);
  tn_event *event;
  OK(tn_event_create(device, &event));
  FAILS(tn_event_wait(event, 1, MILLISECOND), TN_ERROR_TIMEOUT, "1 ms");
  OK(tn_event_signal(event, 2));
  OK(tn_event_wait(event, 1, 0));
  REFUSED(tn_event_signal(event, 2), "only rises");
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .signal = event, .signal_value = 2)),
          "must be above 2");
  REFUSED(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = event, .wait_value = 5,
                                        .signal = event, .signal_value = 5)),
          "must be above 5");
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = event, .wait_value = 2, .signal = event,
                                   .signal_value = 3)));
  OK(tn_event_wait(event, 3, TN_FOREVER));
  expect_pass_output(&pass, 1);
  OK(tn_device_wait(device, TN_FOREVER));
  tn_event_release(event);
  release_edge_pass(&pass);
}

static tn_host_tensor host_image(const float *pixels) {
  return (tn_host_tensor){NULL, TN_TYPE_F32, {4, {1, 1, SIDE, SIDE}}, pixels};
}

static void a_stall_is_not_success_and_keeps_its_pass_alive(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 4);
  tn_event *gate;
  OK(tn_event_create(gpu_device, &gate));
  OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = gate, .wait_value = 1, .signal = gate,
                                       .signal_value = 2)));
  FAILS(tn_event_wait(gate, 2, 20 * MILLISECOND), TN_ERROR_TIMEOUT, "may still finish");
  FAILS(tn_device_wait(gpu_device, 0), TN_ERROR_TIMEOUT, "");
  REFUSED(tn_event_signal(gate, 2), "a pass is yet to set it");
  float pixels[PIXELS] = {0};
  tn_host_tensor input = host_image(pixels);
  FAILS(tn_run(pass.pipeline,
               TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1, .timeout_ns = MILLISECOND), NULL),
        TN_ERROR_TIMEOUT, "");

  uint64_t in_use = tn_device_counter(gpu_device, TN_COUNTER_MEMORY_USED_BYTES);
  edge_pass kept = {.edges = pass.edges};
  tn_tensor_retain(kept.edges);
  release_edge_pass(&pass);
  assert_int_equal(tn_device_counter(gpu_device, TN_COUNTER_MEMORY_USED_BYTES), in_use);
  OK(tn_event_signal(gate, 1));
  OK(tn_event_wait(gate, 2, TN_FOREVER));
  expect_pass_output(&kept, 4);
  OK(tn_device_wait(gpu_device, TN_FOREVER));
  assert_int_equal(tn_device_counter(gpu_device, TN_COUNTER_MEMORY_USED_BYTES), PIXELS * sizeof(float));
  tn_event_release(gate);
  release_edge_pass(&kept);
}

static void a_run_checks_its_arguments_and_submits_once(void **state) {
  tn_device *device = device_of(state);
  tn_pipeline *pipeline = compile_edges(device);
  float ramp[PIXELS], edges[PIXELS];
  fill_ramp(ramp, 2);
  tn_host_tensor inputs[] = {host_image(ramp), host_image(ramp)};
  tn_host_buffer room = {edges, sizeof edges};
  tn_run_desc run = {sizeof run, inputs, 1, &room, 1};
  uint64_t submits = tn_device_counter(device, TN_COUNTER_SUBMITS);
  tn_result *result;
  OK(tn_run(pipeline, &run, &result));
  assert_int_equal(tn_device_counter(device, TN_COUNTER_SUBMITS) - submits, device == gpu_device);
  assert_ptr_equal(tn_result_find(result, "edges")->data, edges);
  expect_edges(edges, 2);
  tn_result_release(result);
  room.bytes--;
  REFUSED(tn_run(pipeline, &run, &result), "takes 256 bytes, but has room for 255");
  assert_null(result);
  room = (tn_host_buffer){ramp, sizeof ramp};
  REFUSED(tn_run(pipeline, &run, NULL), "overlaps \"image\"");
  REFUSED(tn_run(pipeline, NULL, NULL), "input \"image\" was not given");
  run.input_count = 2;
  REFUSED(tn_run(pipeline, &run, NULL), "2 inputs were given");
  inputs[1].name = "image";
  REFUSED(tn_run(pipeline, &run, NULL), "given twice");
  tn_pipeline_release(pipeline);
}

typedef struct shared_runs {
  tn_pipeline *pipeline;
  float edges[40][PIXELS];
} shared_runs;

static tn_status run_one(void *context, size_t index, int worker) {
  (void)worker;
  shared_runs *runs = context;
  float ramp[PIXELS];
  fill_ramp(ramp, (float)index + 1);
  tn_host_tensor input = host_image(ramp);
  tn_host_buffer room = {runs->edges[index], sizeof ramp};
  return tn_run(runs->pipeline, &(tn_run_desc){sizeof(tn_run_desc), &input, 1, &room, 1}, NULL);
}

static void threads_run_one_pipeline(void **state) {
  shared_runs runs = {compile_edges(device_of(state))};
  thread_pool *threads;
  OK(thread_pool_create(4, &threads));
  OK(jobs_run(threads, COUNT_OF(runs.edges), run_one, &runs));
  thread_pool_destroy(threads);
  for (size_t i = 0; i < COUNT_OF(runs.edges); i++) expect_edges(runs.edges[i], (float)i + 1);
  tn_pipeline_release(runs.pipeline);
}

static tn_status submit_one(void *context, size_t index, int worker) {
  (void)worker;
  const edge_pass *pass = (const edge_pass *)context + index;
  return tn_submit(((object *)pass->pipeline)->device, SUBMIT_DESC(*pass, .heap = pass->heap));
}

static void threads_submit_with_their_own_arguments_and_heaps(void **state) {
  tn_pipeline *pipeline = compile_edges(device_of(state));
  edge_pass passes[16];
  for (size_t i = 0; i < COUNT_OF(passes); i++)
    passes[i] = create_edge_pass(device_of(state), object_retain(pipeline), (float)i + 1);
  thread_pool *threads;
  OK(thread_pool_create(4, &threads));
  OK(jobs_run(threads, COUNT_OF(passes), submit_one, passes));
  thread_pool_destroy(threads);
  OK(tn_device_wait(device_of(state), TN_FOREVER));
  for (size_t i = 0; i < COUNT_OF(passes); i++) {
    expect_pass_output(&passes[i], (float)i + 1);
    release_edge_pass(&passes[i]);
  }
  tn_pipeline_release(pipeline);
}

static void a_report_counts_and_times_the_steps(void **state) {
  bool on_gpu = device_of(state) == gpu_device;
  tn_pipeline *pipeline = compile_edges(device_of(state));
  float pixels[PIXELS] = {0};
  tn_host_tensor input = host_image(pixels);
  tn_run_desc run = {sizeof run, &input, 1};
  tn_plan *report;
  REFUSED(tn_explain(pipeline, TN_DESC(tn_explain_desc, .timed_runs = 3), &report), "timing needs inputs");
  OK(tn_explain(pipeline, TN_DESC(tn_explain_desc, .run = &run, .timed_runs = 3, .time_steps = true),
                &report));
  tn_pipeline_release(pipeline);
  const tn_plan_info *info = tn_plan_get_info(report);
  assert_true(on_gpu ? info->gpu_ms > 0 && info->encode_us > 0 : info->gpu_ms < 0);
  assert_true(on_gpu ? info->dispatches >= 2 && info->barriers >= 1 : info->dispatches == 0);
  const tn_step *blur = tn_plan_step(report, 0);
  assert_int_equal(blur->flops, 2 * 9 * PIXELS);
  assert_string_equal(blur->layer_kinds[0], "Conv");
  for (size_t i = 0; i < info->step_count; i++) assert_true(!on_gpu || tn_plan_step(report, i)->ms > 0);
  assert_null(tn_plan_step(report, info->step_count));
  tn_plan_release(report);
}

static void note_progress(void *user, const char *stage, size_t done, size_t total) {
  *(int *)user += strcmp(stage, "graph") == 0 && done == total;
}

static void the_cpu_unit_works_on_a_vulkan_device_but_is_not_encoded(void **state) {
  (void)state;
  tn_graph *graph = load_edges();
  tn_input_shape shape = {"image", {4, {1, 1, SIDE, SIDE}}};
  int finished = 0;
  tn_pipeline *pipeline;
  OK(tn_compile(gpu_device, graph,
                TN_DESC(tn_compile_desc, .units = TN_UNIT_CPU, .shapes = &shape, .shape_count = 1,
                        .on_progress = note_progress, .user = &finished),
                &pipeline));
  assert_int_equal(finished, 1);
  tn_graph_release(graph);
  edge_pass pass = create_edge_pass(gpu_device, pipeline, 6);
  OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap)));
  expect_pass_output(&pass, 6);
  vulkan_commands *commands;
  OK(vulkan_commands_take(gpu_device->vulkan, &commands));
  FAILS(tn_vulkan_encode(commands->buffer, pipeline, pass.arguments, pass.heap), TN_ERROR_UNSUPPORTED,
        "runs on the cpu unit");
  vulkan_commands_return(gpu_device->vulkan, commands);
  OK(tn_device_wait(gpu_device, TN_FOREVER));
  release_edge_pass(&pass);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH_DEVICES(bindings_are_reflected),
      ON_BOTH_DEVICES(bad_tensors_are_named),
      ON_BOTH_DEVICES(bad_heaps_are_named),
      ON_BOTH_DEVICES(pipelines_share_a_heap),
      ON_BOTH_DEVICES(one_tensor_serves_every_profile),
      ON_BOTH_DEVICES(events_only_rise),
      cmocka_unit_test(a_stall_is_not_success_and_keeps_its_pass_alive),
      ON_BOTH_DEVICES(a_run_checks_its_arguments_and_submits_once),
      ON_BOTH_DEVICES(threads_run_one_pipeline),
      ON_BOTH_DEVICES(threads_submit_with_their_own_arguments_and_heaps),
      ON_BOTH_DEVICES(a_report_counts_and_times_the_steps),
      cmocka_unit_test(the_cpu_unit_works_on_a_vulkan_device_but_is_not_encoded),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

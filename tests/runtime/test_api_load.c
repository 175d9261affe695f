// Eight threads on one device and one pipeline get the bits that one thread got from a pipeline of its own.
// scripts/check_reliability runs this under ThreadSanitizer.
#include "api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>
#include <tenon/explain.h>
#include <tenon/package.h>

#define THREADS 8
#define TURNS 24
#define WIDTH 48
#define SHAPES 3
#define MOST_ROWS (16 * SHAPES)
#define SEED 7

typedef struct workload {
  tn_device *device;
  tn_compile_desc options;
  tn_graph *graph;
  tn_pipeline *pipeline;
  tn_package *package;
  tn_stream *stream;
  tn_kernel *adder;
  float inputs[THREADS][MOST_ROWS * WIDTH], expected[THREADS][SHAPES][MOST_ROWS * WIDTH];
  atomic_int failures;
} workload;

// One thread's part in one run.
typedef struct task {
  workload *all;
  int thread;
  tn_host_tensor input;
  tn_host_buffer output;
  tn_run_desc run;
  tn_tensor *x, *y;
  tn_heap *heap;
  tn_arguments *arguments;
  tn_sequence *sequence;
  tn_stream *stream;
  tn_event *event;
  tn_pipeline *pipeline;
  tn_result *result;
} task;

static void fill_noise(float *values, size_t count, uint32_t state) {
  for (size_t i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    values[i] = (float)(state >> 8) * 0x1p-23F - 1;
  }
}

// It has sums, whose bits depend on their order, a variable, a loop and random numbers.
static tn_graph *create_network(void) {
  static float weights[WIDTH * WIDTH];
  fill_noise(weights, COUNT_OF(weights), 1);
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(TN_OPEN, WIDTH));
  x = tn_matmul(g, x, tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(WIDTH, WIDTH), weights));
  tn_for(g, tn_scalar(g, TN_TYPE_I32, 2), 0, &x, 1);
  x = tn_softmax(g, x, -1);
  tn_end_loop(g, TN_NO_VALUE, &x, 1);
  tn_output(g, "y", tn_add(g, tn_sum(g, x), tn_mul(g, x, tn_random_uniform(g, x, 1, 2))));
  return g;
}

static tn_status take_result(task *t) {
  memcpy(t->output.data, tn_result_output(t->result, 0)->data, t->output.bytes);
  return TN_OK;
}

static tn_status by_run(task *t) { return tn_run(t->all->pipeline, &t->run, NULL); }

static tn_status by_explaining(task *t) {
  tn_plan *plan;
  TRY(tn_explain(t->all->pipeline, TN_DESC(tn_explain_desc, .timed_runs = 1, .run = &t->run), &plan));
  tn_plan_release(plan);
  return TN_OK;
}

static tn_status fill_table(task *t, const void *data) {
  tn_device *device = t->all->device;
  TRY(tn_tensor_create(device, TN_DESC(tn_tensor_desc, TN_TYPE_F32, t->input.shape, data), &t->x));
  TRY(tn_tensor_create(device, TN_DESC(tn_tensor_desc, TN_TYPE_F32, t->input.shape), &t->y));
  TRY(tn_arguments_create(t->all->pipeline, &t->arguments));
  TRY(tn_arguments_set(t->arguments, "x", t->x));
  TRY(tn_arguments_set(t->arguments, "y", t->y));
  TRY(tn_arguments_set_seed(t->arguments, SEED));
  TRY(tn_arguments_prepare(t->arguments));
  return tn_heap_create(device, tn_arguments_heap_size(t->arguments), &t->heap);
}

static tn_status by_table(task *t) {
  TRY(fill_table(t, t->input.data));
  TRY(tn_event_create(t->all->device, &t->event));
  TRY(tn_submit(t->all->device, TN_DESC(tn_submit_desc, t->all->pipeline, t->arguments, t->heap,
                                        .signal = t->event, .signal_value = 1)));
  TRY(tn_event_wait(t->event, 1, TN_FOREVER));
  return tn_tensor_read(t->y, NULL, t->output.data, t->output.bytes);
}

// The shared kernel only spoils the input, after the pass.
static tn_status by_sequence(task *t) {
  TRY(fill_table(t, NULL));
  TRY(tn_sequence_create(t->all->device, &t->sequence));
  tn_sequence_upload(t->sequence, t->x, t->input.data, t->output.bytes);
  tn_sequence_pass(t->sequence, t->all->pipeline, t->arguments, t->heap);
  if (t->all->adder) tn_sequence_dispatch(t->sequence, ADD_DESC(t->all->adder, t->y, t->x));
  return tn_sequence_evaluate(tn_sequence_download(t->sequence, t->output.data, t->y, t->output.bytes));
}

static tn_status by_shared_stream(task *t) {
  TRY(tn_stream_run(t->all->stream, t->all->pipeline, &t->run, NULL));
  return tn_stream_wait(t->all->stream, TN_FOREVER);
}

static tn_status by_own_stream(task *t) {
  TRY(tn_stream_create(t->all->device, &t->stream));
  for (int i = 0; i < 3; i++) TRY(tn_stream_run(t->stream, t->all->pipeline, &t->run, NULL));
  return tn_stream_wait(t->stream, TN_FOREVER);
}

static tn_status by_evaluating(task *t) {
  tn_graph *g = t->all->graph;
  tn_feed feed = {tn_find(g, "x"), t->input.shape, t->input.data};
  TRY(tn_evaluate(t->all->device, g,
                  TN_DESC(tn_evaluate_desc, &feed, 1, TN_VALUES(tn_find(g, "y")),
                          .units = t->all->options.units, .seed = SEED),
                  &t->result));
  return take_result(t);
}

static tn_status by_compiling(task *t) {
  TRY(t->thread % 2 ? tn_compile(t->all->device, t->all->graph, &t->all->options, &t->pipeline)
                    : tn_package_compile(t->all->device, t->all->package, NULL, &t->pipeline));
  return tn_run(t->pipeline, &t->run, NULL);
}

static tn_status by_run_and_operator(task *t) {
  TRY(by_run(t));
  tn_host_tensor y = {NULL, TN_TYPE_F32, t->input.shape, t->output.data};
  TRY(tn_operator_run(
      t->all->device,
      TN_DESC(tn_operator_run_desc, TN_DESC(tn_operator_desc, "Abs"), &y, NULL, 1, t->all->options.units),
      &t->result));
  return take_result(t);
}

static tn_status (*const ways[])(task *t) = {by_run,           by_table,      by_sequence,
                                             by_shared_stream, by_own_stream, by_evaluating,
                                             by_compiling,     by_explaining, by_run_and_operator};

static tn_status compute(workload *all, int thread, int shape, size_t way, void *output) {
  int64_t rows = 16 * (shape + 1);
  task t = {all,
            thread,
            {NULL, TN_TYPE_F32, {2, {rows, WIDTH}}, all->inputs[thread]},
            {output, rows * WIDTH * sizeof(float)}};
  t.run = (tn_run_desc){sizeof t.run, &t.input, 1, &t.output, 1, SEED};
  tn_status status = ways[way](&t);
  tn_result_release(t.result);
  tn_pipeline_release(t.pipeline);
  tn_stream_release(t.stream);
  tn_event_release(t.event);
  tn_sequence_release(t.sequence);
  tn_arguments_release(t.arguments);
  tn_heap_release(t.heap);
  tn_tensor_release(t.x), tn_tensor_release(t.y);
  return status;
}

// In the first round all threads go each way together, while nothing is cached. Then they go different ways.
static void work(void *context) {
  const task *own = context;
  workload *all = own->all;
  for (size_t turn = 0; turn < TURNS; turn++) {
    float output[MOST_ROWS * WIDTH] = {0};
    int shape = (int)(turn / 2 + own->thread) % SHAPES;
    size_t way = (turn + (turn < COUNT_OF(ways) ? 0 : own->thread)) % COUNT_OF(ways);
    tn_status status = compute(all, own->thread, shape, way, output);
    if (status == TN_OK && !memcmp((void *)output, (void *)all->expected[own->thread][shape], sizeof output))
      continue;
    fprintf(stderr, "thread %d, way %zu: %s\n", own->thread, way,
            status ? tn_last_error() : "the bits differ");
    all->failures++;
  }
}

// The cache holds fewer shapes than are used, so they are compiled and dropped all the time.
static void set_up(workload *all, tn_units units, uint32_t threads, uint32_t hide) {
  all->options =
      (tn_compile_desc){sizeof all->options, units, .just_in_time = true, .cache_capacity = SHAPES - 1};
  OK(tn_device_create(TN_DESC(tn_device_desc, 0, units, threads, hide), &all->device));
  all->graph = create_network();
  OK(tn_compile(all->device, all->graph, &all->options, &all->pipeline));
  OK(tn_package_create(all->device, all->graph, &all->options, &all->package));
  OK(tn_stream_create(all->device, &all->stream));
  all->adder = units == TN_UNIT_GPU ? create_adder(all->device) : NULL;
}

static void tear_down(workload *all) {
  tn_kernel_release(all->adder);
  tn_stream_release(all->stream);
  tn_package_release(all->package);
  tn_pipeline_release(all->pipeline);
  tn_graph_release(all->graph);
  OK(tn_device_wait(all->device, TN_FOREVER));
  tn_device_release(all->device);
}

static void compare_with_one_thread(tn_units units, uint32_t hide) {
  static workload all;
  memset(&all, 0, sizeof all);
  set_up(&all, units, 1, hide);
  for (int thread = 0; thread < THREADS; thread++) {
    fill_noise(all.inputs[thread], COUNT_OF(all.inputs[thread]), thread + 2);
    for (int shape = 0; shape < SHAPES; shape++)
      OK(compute(&all, thread, shape, 0, all.expected[thread][shape]));
    // Each row of a softmax sums to 1.
    assert_true(all.expected[thread][0][0] > 16 && all.expected[thread][0][0] < 16.2F);
  }
  tear_down(&all);
  set_up(&all, units, 4, hide);
  task tasks[THREADS];
  thread_handle *threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    tasks[i] = (task){&all, i};
    OK(thread_start(work, &tasks[i], &threads[i]));
  }
  for (int i = 0; i < THREADS; i++) thread_join(threads[i]);
  tear_down(&all);
  assert_int_equal(all.failures, 0);
}

static void on_the_cpu(void **state) {
  (void)state;
  compare_with_one_thread(TN_UNIT_CPU, 0);
}

static void on_the_gpu(void **state) {
  (void)state;
  compare_with_one_thread(TN_UNIT_GPU, 0);
}

static void with_staged_tensors_and_descriptor_sets(void **state) {
  (void)state;
  compare_with_one_thread(TN_UNIT_GPU, TN_HIDE_MAPPING | TN_HIDE_PUSH_DESCRIPTORS);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_the_gpu),
                                     cmocka_unit_test(with_staged_tensors_and_descriptor_sets)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

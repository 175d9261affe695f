// Streams: how their jobs end, what orders them, and the queues that they use.
#include "api.h"

#include "base/system.h"

#include <tenon/build.h>

#define LONG_WAIT (60 * 1000000000ULL)
#define RUNS 9

static tn_stream *create_stream(tn_device *device) {
  tn_stream *stream;
  OK(tn_stream_create(device, &stream));
  return stream;
}

static tn_event *create_event(tn_device *device) {
  tn_event *event;
  OK(tn_event_create(device, &event));
  return event;
}

typedef struct endings {
  tn_stream *stream;
  tn_result *results[RUNS];
  tn_status statuses[RUNS], waited;
  atomic_int count;
} endings;

static void keep_result(void *user, tn_status status, tn_result *result) {
  endings *ends = user;
  tn_result_retain(result);
  ends->results[ends->count] = result;
  ends->statuses[ends->count] = status;
  if (ends->stream) ends->waited = tn_stream_wait(ends->stream, TN_FOREVER);
  ends->count++;
}

static void callbacks_come_in_order_once_the_gate_opens(void **state) {
  tn_device *device = device_of(state);
  tn_pipeline *pipeline = compile_edges(device);
  tn_event *gate = create_event(device), *done = create_event(device);
  endings ends = {create_stream(device)};
  static float ramps[RUNS][PIXELS];
  for (int i = 0; i < RUNS; i++) {
    fill_ramp(ramps[i], (float)i + 1);
    OK(tn_stream_run(ends.stream, pipeline, EDGES_RUN(ramps[i], SIDE),
                     TN_DESC(tn_async_desc, .wait = i ? NULL : gate, .wait_value = 1, .signal = done,
                             .signal_value = i + 1, .on_done = keep_result, .user = &ends)));
  }
  REFUSED(tn_stream_run(ends.stream, pipeline, EDGES_RUN(ramps[0], SIDE),
                        TN_DESC(tn_async_desc, .signal = done, .signal_value = RUNS)),
          "must be above 9");
  // The gate holds up no other work.
  OK(tn_run(pipeline, EDGES_RUN(ramps[0], SIDE), NULL));
  tn_pipeline_release(pipeline);
  FAILS(tn_stream_flush(ends.stream, 1000000), TN_ERROR_TIMEOUT, "after 1 ms");
  FAILS(tn_event_wait(done, 1, 0), TN_ERROR_TIMEOUT, "");
  OK(tn_event_signal(gate, 1));
  OK(tn_event_wait(done, RUNS, LONG_WAIT));
  assert_int_equal(ends.count, RUNS);
  assert_int_equal(ends.waited, TN_ERROR_ARGUMENT);
  for (int i = 0; i < RUNS; i++) {
    expect_edges(tn_result_output(ends.results[i], 0)->data, (float)i + 1);
    tn_result_release(ends.results[i]);
  }
  OK(tn_stream_wait(ends.stream, LONG_WAIT));
  tn_stream_release(ends.stream);
  tn_event_release(gate), tn_event_release(done);
}

// Each evaluation uploads what the last one downloaded, and doubles it.
static void a_sequence_is_in_flight_many_times(void **state) {
  (void)state;
  float value = 1;
  tn_tensor *a = create_image(gpu_device, 1, NULL), *b = create_image(gpu_device, 1, NULL),
            *total = create_image(gpu_device, 1, &(float){0});
  tn_kernel *add = create_adder(gpu_device);
  tn_sequence *s;
  OK(tn_sequence_create(gpu_device, &s));
  tn_sequence_copy(tn_sequence_upload(s, a, &value, sizeof value), b, a);
  tn_sequence_download(tn_sequence_dispatch(s, ADD_DESC(add, a, b)), &value, b, sizeof value);
  tn_stream *stream = create_stream(gpu_device);
  for (int i = 0; i < RUNS; i++) OK(tn_stream_evaluate(stream, s, NULL));
  tn_sequence_dispatch(tn_sequence_clear(s), ADD_DESC(add, b, total));
  for (int i = 0; i < RUNS; i++) OK(tn_stream_evaluate(stream, s, NULL));
  OK(tn_stream_evaluate(stream, tn_sequence_download(tn_sequence_clear(s), &value, total, sizeof value),
                        NULL));
  tn_sequence_release(s);
  tn_kernel_release(add);
  tn_tensor_release(a), tn_tensor_release(b), tn_tensor_release(total);
  OK(tn_stream_wait(stream, LONG_WAIT));
  assert_true(value == RUNS << RUNS);
  tn_stream_release(stream);
}

static tn_status dawdle(void *user) {
  (void)user;
  sleep_seconds(0.01);
  return TN_OK;
}

// First through tn_submit, and then as an application that shares the queue does.
static void the_queue_waits_for_a_jobs_semaphore(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 0);
  tn_event *uploaded = create_event(gpu_device);
  tn_stream *stream = create_stream(gpu_device);
  float ramp[PIXELS];
  tn_sequence *s;
  OK(tn_sequence_create(gpu_device, &s));
  tn_sequence_upload(tn_sequence_add(s, TN_DESC(tn_sequence_step_desc, .before = dawdle)), pass.image, ramp,
                     sizeof ramp);
  for (uint64_t value = 1; value <= 2; value++) {
    fill_ramp(ramp, (float)value);
    OK(tn_stream_evaluate(stream, s, TN_DESC(tn_async_desc, .signal = uploaded, .signal_value = value)));
    if (value == 2) {
      vulkan_work work = {.wait.value = value};
      uint64_t ticket;
      OK(tn_vulkan_event_semaphore(uploaded, &work.wait.semaphore));
      OK(tn_stream_flush(stream, LONG_WAIT));
      OK(vulkan_submit(gpu_device->vulkan, &work, &ticket));
    }
    OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = value == 1 ? uploaded : NULL,
                                         .wait_value = value)));
    expect_pass_output(&pass, (float)value);
  }
  OK(tn_stream_wait(stream, LONG_WAIT));
  OK(tn_device_wait(gpu_device, LONG_WAIT));
  tn_sequence_release(s);
  tn_stream_release(stream);
  tn_event_release(uploaded);
  release_edge_pass(&pass);
}

static atomic_int locks, unlocks;
static void lock_queue(void *lock) {
  mutex_lock(lock);
  locks++;
}
static void unlock_queue(void *lock) {
  unlocks++;
  mutex_unlock(lock);
}

// One queue stands for all three, since a software driver has no more.
static void large_copies_go_on_the_transfer_queues_under_the_lock(void **state) {
  (void)state;
  enum { WIDE = 256 };
  tn_vulkan_desc lent = lend_gpu_device();
  lent.options = TN_DESC(tn_device_desc, .hide = TN_HIDE_MAPPING, .cache_dir = "");
  lent.transfer_queue = lent.queue;
  lent.transfer_family = 99;
  lent.lock_queue = lock_queue;
  lent.unlock_queue = unlock_queue;
  mutex *lock;
  OK(mutex_create(&lock));
  lent.user = lock;
  tn_device *device;
  REFUSED(tn_device_import_vulkan(&lent, &device), "no queue family 99");
  lent.transfer_family = lent.queue_family;
  OK(tn_device_import_vulkan(&lent, &device));
  assert_int_equal(tn_device_get_info(device)->transfer_queues, 1);
  vulkan_lane *lanes = device->vulkan->lanes;
  lanes[LANE_DOWN].queue = lent.queue;
  OK(vulkan_timeline_create(device->vulkan, &lanes[LANE_DOWN].progress));
  tn_graph *graph = load_edges();
  tn_pipeline *pipeline;
  OK(tn_compile(device, graph, TN_DESC(tn_compile_desc, .just_in_time = true), &pipeline));
  endings ends = {0};
  tn_stream *stream = create_stream(device);
  static float ramps[RUNS][WIDE * WIDE];
  for (int i = 0; i < RUNS; i++) {
    for (int at = 0; at < WIDE * WIDE; at++) ramps[i][at] = (float)((i + 1) * (at % WIDE));
    OK(tn_stream_run(stream, pipeline, EDGES_RUN(ramps[i], WIDE),
                     TN_DESC(tn_async_desc, .on_done = keep_result, .user = &ends)));
  }
  OK(tn_stream_wait(stream, LONG_WAIT));
  for (int i = 0; i < RUNS; i++) {
    const float *edges = tn_result_output(ends.results[i], 0)->data;
    assert_float_equal(edges[(WIDE - 3) * WIDE + 9], 2 * (i + 1), 1e-3);
    tn_result_release(ends.results[i]);
  }
  assert_true(lanes[LANE_UP].submits == RUNS && lanes[LANE_DOWN].submits == RUNS);
  assert_true(locks == unlocks &&
              (uint64_t)locks == 2 * (uint64_t)RUNS + tn_device_counter(device, TN_COUNTER_SUBMITS));
  tn_stream_release(stream);
  tn_pipeline_release(pipeline);
  tn_graph_release(graph);
  tn_device_release(device);
  mutex_destroy(lock);
}

// The second stream waits for the first, and the third for an event that nothing signals.
static void the_devices_release_ends_every_job(void **state) {
  (void)state;
  tn_device *device;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device));
  tn_event *first = create_event(device), *never = create_event(device);
  tn_sequence *s;
  OK(tn_sequence_create(device, &s));
  tn_sequence_add(s, TN_DESC(tn_sequence_step_desc, .before = dawdle));
  endings ends[3] = {0};
  for (int i = 0; i < 3; i++) {
    tn_stream *stream = create_stream(device);
    tn_async_desc async = {
        sizeof async, (tn_event *[]){NULL, first, never}[i], 1, i ? NULL : first, 1, keep_result, &ends[i]};
    for (int job = 0; job < 3; job++, async.signal = NULL) OK(tn_stream_evaluate(stream, s, &async));
    tn_stream_release(stream);
  }
  tn_device_release(device);
  for (int i = 0; i < 3; i++) {
    assert_int_equal(ends[i].count, 3);
    assert_int_equal(ends[i].statuses[2], i == 2 ? TN_ERROR_ARGUMENT : TN_OK);
  }
  tn_sequence_release(s);
  tn_event_release(first), tn_event_release(never);
}

static void release_both(void *stream, tn_status status, tn_result *result) {
  (void)status, (void)result;
  tn_device *device = ((object *)stream)->device;
  tn_stream_release(stream);
  tn_device_release(device);
}

static void a_callback_may_release_its_stream_and_its_device(void **state) {
  (void)state;
  tn_device *device;
  tn_sequence *s;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device));
  OK(tn_sequence_create(device, &s));
  tn_stream *stream = create_stream(device);
  tn_event *gate = create_event(device);
  OK(tn_stream_evaluate(
      stream, s,
      TN_DESC(tn_async_desc, .wait = gate, .wait_value = 1, .on_done = release_both, .user = stream)));
  OK(tn_event_signal(gate, 1));
  tn_event_release(gate);
  for (int i = 0; i < 60000 && device->handles; i++) sleep_seconds(0.001);
  REFUSED(tn_sequence_evaluate(s), "has been destroyed");
  tn_sequence_release(s);
}

// More runs than there are slots are stuck behind a pass that waits for an event.
static void runs_time_out_and_the_stream_goes_on(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 1);
  tn_event *gate = create_event(gpu_device);
  float ramp[PIXELS], abandoned[PIXELS] = {0}, edges[PIXELS];
  fill_ramp(ramp, 2);
  tn_run_desc run = *EDGES_RUN(ramp, SIDE);
  run.output_count = 1;
  for (uint64_t round = 1; round <= 2; round++) {
    endings ends = {0};
    tn_stream *stream = create_stream(gpu_device);
    OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = gate, .wait_value = round)));
    run.outputs = &(tn_host_buffer){abandoned, sizeof abandoned};
    run.timeout_ns = 1000000;
    for (int i = 0; i < RUNS; i++)
      OK(tn_stream_run(stream, pass.pipeline, &run,
                       TN_DESC(tn_async_desc, .on_done = keep_result, .user = &ends)));
    OK(tn_stream_wait(stream, LONG_WAIT));
    for (int i = 0; i < RUNS; i++) assert_int_equal(ends.statuses[i], TN_ERROR_INTERRUPTED);
    // Releasing it does not wait for what it left on the device.
    if (round == 1) tn_stream_release(stream), stream = create_stream(gpu_device);
    run.outputs = &(tn_host_buffer){edges, sizeof edges};
    run.timeout_ns = 0;
    OK(tn_stream_run(stream, pass.pipeline, &run, NULL));
    OK(tn_event_signal(gate, round));
    OK(tn_stream_wait(stream, LONG_WAIT));
    expect_edges(edges, 2);
    tn_stream_release(stream);
  }
  assert_memory_equal(abandoned, (float[PIXELS]){0}, sizeof abandoned);
  OK(tn_device_wait(gpu_device, LONG_WAIT));
  tn_event_release(gate);
  release_edge_pass(&pass);
  for (int i = 0; i < 60000 && tn_device_counter(gpu_device, TN_COUNTER_MEMORY_BYTES); i++)
    sleep_seconds(0.001);
}

static void an_endless_loop_ends_at_its_timeout(void **state) {
  tn_device *device = device_of(state);
  tn_graph *g;
  tn_pipeline *pipeline;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, NULL);
  tn_do(g, 0, &x, 1);
  x = tn_neg(g, x);
  tn_end_loop(g, tn_not(g, tn_is_nan(g, x)), &x, 1);
  tn_output(g, "y", x);
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .data_home = TN_DATA_DEVICE), &pipeline));
  tn_stream *stream = create_stream(device);
  tn_host_tensor input = {.type = TN_TYPE_F32, .data = &(float){1}};
  tn_event *done = create_event(device);
  const tn_run_desc *run = TN_DESC(tn_run_desc, &input, 1, .timeout_ns = 20000000);
  OK(tn_stream_run(stream, pipeline, run, TN_DESC(tn_async_desc, .signal = done, .signal_value = 1)));
  FAILS(tn_stream_wait(stream, TN_FOREVER), TN_ERROR_INTERRUPTED, "20 ms");
  FAILS(tn_event_wait(done, 1, LONG_WAIT), TN_ERROR_INTERRUPTED, "20 ms");
  // A job that waits for it fails too, and does not wait on.
  OK(tn_stream_run(stream, pipeline, run, TN_DESC(tn_async_desc, .wait = done, .wait_value = 1)));
  FAILS(tn_stream_wait(stream, LONG_WAIT), TN_ERROR_INTERRUPTED, "20 ms");
  tn_event_release(done);
  tn_stream_release(stream);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
}

static VkResult refuse_signal(VkDevice device, const VkSemaphoreSignalInfo *info) {
  (void)device, (void)info;
  return VK_ERROR_OUT_OF_HOST_MEMORY;
}

static void a_signal_that_never_works_loses_the_device(void **state) {
  (void)state;
  tn_vulkan_desc lent = lend_gpu_device();
  tn_device *device;
  tn_sequence *s;
  OK(tn_device_import_vulkan(&lent, &device));
  OK(tn_sequence_create(device, &s));
  device->vulkan->vk.SignalSemaphore = refuse_signal;
  tn_stream *stream = create_stream(device);
  tn_event *done = create_event(device);
  OK(tn_stream_evaluate(stream, s, TN_DESC(tn_async_desc, .signal = done, .signal_value = 1)));
  FAILS(tn_event_wait(done, 1, LONG_WAIT), TN_ERROR_DEVICE, "lost");
  FAILS(tn_device_wait(device, LONG_WAIT), TN_ERROR_DEVICE, "lost");
  FAILS(vulkan_queue_finish(device->vulkan), TN_ERROR_DEVICE, "lost");
  tn_event_release(done);
  tn_stream_release(stream);
  tn_sequence_release(s);
  tn_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH_DEVICES(callbacks_come_in_order_once_the_gate_opens),
      ON_BOTH_DEVICES(an_endless_loop_ends_at_its_timeout),
      cmocka_unit_test(runs_time_out_and_the_stream_goes_on),
      cmocka_unit_test(a_signal_that_never_works_loses_the_device),
      cmocka_unit_test(a_sequence_is_in_flight_many_times),
      cmocka_unit_test(the_queue_waits_for_a_jobs_semaphore),
      cmocka_unit_test(large_copies_go_on_the_transfer_queues_under_the_lock),
      cmocka_unit_test(the_devices_release_ends_every_job),
      cmocka_unit_test(a_callback_may_release_its_stream_and_its_device),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

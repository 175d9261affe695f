#include "api.h"

static bool stop_at_once(void *user) {
  (void)user;
  return true;
}

static void an_interrupt_is_no_timeout(void **state) {
  tn_graph *g;
  tn_pipeline *pipeline;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, NULL);
  tn_do(g, 0, &x, 1);
  x = tn_neg(g, x);
  tn_end_loop(g, tn_not(g, tn_is_nan(g, x)), &x, 1);
  tn_output(g, "y", x);
  OK(tn_compile(device_of(state), g, TN_DESC(tn_compile_desc, .data_home = TN_DATA_DEVICE), &pipeline));
  tn_host_tensor input = {.type = TN_TYPE_F32, .data = &(float){1}};
  FAILS(tn_run(pipeline, TN_DESC(tn_run_desc, &input, 1, .timeout_ns = 20000000), NULL), TN_ERROR_TIMEOUT,
        "20 ms");
  tn_set_interrupt(stop_at_once, NULL);
  tn_status status = tn_run(pipeline, TN_DESC(tn_run_desc, &input, 1), NULL);
  tn_set_interrupt(NULL, NULL);
  FAILS(status, TN_ERROR_INTERRUPTED, "interrupted");
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  OK(tn_device_wait(device_of(state), TN_FOREVER));
}

static void a_run_that_waits_for_the_queue_is_interrupted(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 1);
  tn_event *gate;
  float ramp[PIXELS];
  fill_ramp(ramp, 1);
  OK(tn_event_create(gpu_device, &gate));
  OK(tn_submit(gpu_device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = gate, .wait_value = 1)));
  tn_set_interrupt(stop_at_once, NULL);
  tn_status status = tn_run(pass.pipeline, EDGES_RUN(ramp, SIDE), NULL);
  tn_set_interrupt(NULL, NULL);
  FAILS(status, TN_ERROR_INTERRUPTED, "interrupted");
  OK(tn_event_signal(gate, 1));
  OK(tn_device_wait(gpu_device, TN_FOREVER));
  expect_pass_output(&pass, 1);
  tn_event_release(gate);
  release_edge_pass(&pass);
}

int main(void) {
  const struct CMUnitTest tests[] = {ON_BOTH_DEVICES(an_interrupt_is_no_timeout),
                                     cmocka_unit_test(a_run_that_waits_for_the_queue_is_interrupted)};
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}

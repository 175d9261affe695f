#include "commands/timing.h"
#include "support/array.h"

#include <math.h>
#include <stdlib.h>

// An idle GPU takes about this long to raise its clocks.
#define WARMUP_MS 1000.0
#define TIMED_MS 500.0

static uint32_t runs_within(double budget_ms, double run_ms, double fewest, double most) {
  return (uint32_t)fmin(fmax(budget_ms / fmax(run_ms, 1e-3), fewest), most);
}

static uint32_t runs_to_time(double run_ms, int64_t asked) {
  return asked ? (uint32_t)asked : runs_within(TIMED_MS, run_ms, 3, 200);
}

tn_plan *time_on_device(tn_pipeline *pipeline, const tn_run_desc *run, int64_t runs, bool time_steps) {
  tn_plan *plan = NULL;
  progress("Warming up");
  require(tn_explain(pipeline, TN_DESC(tn_explain_desc, .run = run, .timed_runs = 1), &plan));
  double estimate_ms = tn_plan_get_info(plan)->gpu_ms;
  if (estimate_ms < 0) return plan;
  tn_plan_release(plan);
  progress("Timing on the device");
  require(tn_explain(pipeline,
                     TN_DESC(tn_explain_desc, .run = run,
                             .warmup_runs = runs_within(WARMUP_MS, estimate_ms, 0, 5000),
                             .timed_runs = runs_to_time(estimate_ms, runs), .time_steps = time_steps),
                     &plan));
  return plan;
}

// Room for the outputs, so that no timed run allocates it.
static tn_host_buffer *create_buffers(const tn_result *first) {
  tn_host_buffer *buffers = keep(tn_result_count(first), sizeof *buffers);
  for (size_t i = 0; i < tn_result_count(first); i++) {
    array output = array_view(tn_result_output(first, i));
    buffers[i] = (tn_host_buffer){allocate(array_bytes(&output), 1), array_bytes(&output)};
  }
  return buffers;
}

static double time_one_run(tn_pipeline *pipeline, const tn_run_desc *run) {
  double start = now_ms();
  require(tn_run(pipeline, run, NULL));
  return now_ms() - start;
}

double time_on_host(tn_pipeline *pipeline, const tn_run_desc *run, const tn_result *first, int64_t runs) {
  tn_run_desc buffered = *run;
  buffered.outputs = create_buffers(first);
  buffered.output_count = tn_result_count(first);
  progress("Timing from the host");
  uint32_t count = runs_to_time(time_one_run(pipeline, &buffered), runs);
  double *times = allocate(count, sizeof *times);
  for (uint32_t i = 0; i < count; i++) times[i] = time_one_run(pipeline, &buffered);
  double typical = median(times, count);
  free(times);
  for (size_t i = 0; i < buffered.output_count; i++) free(buffered.outputs[i].data);
  return typical;
}

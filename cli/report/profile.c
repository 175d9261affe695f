#include "report/profile.h"
#include "report/steps.h"
#include "report/table.h"

#include <math.h>

static bool is_timed_on_gpu(const tn_step *step) {
  return step->ms >= 0 && !step->is_copy && step->unit & (TN_UNIT_GPU | TN_UNIT_MATRIX);
}

// A step that was not timed counts as taking no time.
static double step_ms(const tn_step *step) { return fmax(step->ms, 0); }
static double tflops(const tn_step *step) { return (double)step->flops / 1e9 / step_ms(step); }
static double gbytes_per_s(const tn_step *step) { return (double)step->bytes / 1e6 / step_ms(step); }

void profile_print(const tn_plan *plan, const peaks *best) {
  size_t count = tn_plan_get_info(plan)->step_count;
  double total_ms = 0;
  for (size_t i = 0; i < count; i++) total_ms += step_ms(tn_plan_step(plan, i));
  table rows = {.alignment = "rrrrrrlll"};
  TABLE_ROW(&rows, "#", "us", "time", "TFLOP/s", "GB/s", "roofline", "unit", "kernel", "layers");
  for (size_t i = 0; i < count; i++) {
    const tn_step *step = tn_plan_step(plan, i);
    TABLE_ROW(&rows, text_of("%zu", i), text_of("%.1f", 1e3 * step_ms(step)),
              text_of("%.1f%%", 100 * step_ms(step) / total_ms), text_of("%.3f", tflops(step)),
              text_of("%.1f", gbytes_per_s(step)),
              is_timed_on_gpu(step) ? text_of("%.0f%%", 100 * roofline_share(best, step)) : "",
              tn_unit_name(step->unit), step->kernel, step_layers_text(step));
  }
  table_print(&rows);
  printf("\nWith a barrier after each, the steps take %.3f ms.\nRoofline: %.4g GB/s; %.3g TFLOP/s on gpu",
         total_ms, best->gbytes_per_s, best->gpu_tflops);
  if (best->matrix_tflops) printf(", %.3g on matrix", best->matrix_tflops);
  puts(".\n");
}

static void json_timed_step(json *out, const char *key, const tn_step *step, const peaks *best) {
  json_object(out, key);
  json_number(out, "gpu_ms", is_timed_on_gpu(step) ? step->ms : NAN);
  json_number(out, "tflops", tflops(step));
  json_number(out, "gbytes_per_s", gbytes_per_s(step));
  json_number(out, "roofline", is_timed_on_gpu(step) ? roofline_share(best, step) : NAN);
  json_step_fields(out, step);
  json_object_end(out);
}

void profile_json(json *out, const tn_plan *plan, const peaks *best) {
  json_object(out, "peaks");
  json_number(out, "gbytes_per_s", best->gbytes_per_s);
  json_number(out, "gpu_tflops", best->gpu_tflops);
  if (best->matrix_tflops) json_number(out, "matrix_tflops", best->matrix_tflops);
  json_object_end(out);
  json_list(out, "steps");
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++)
    json_timed_step(out, NULL, tn_plan_step(plan, i), best);
  json_list_end(out);
}

void profile_write_trace(const char *path, const tn_plan *plan, const peaks *best) {
  json out = {.stream = draft_open(path)};
  json_object(&out, NULL);
  json_list(&out, "traceEvents");
  // Whole nanoseconds, so that rounding can't make one event overlap the next.
  int64_t start_ns = 0;
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++) {
    const tn_step *step = tn_plan_step(plan, i);
    int64_t length_ns = llround(step_ms(step) * 1e6);
    json_object(&out, NULL);
    json_string(&out, "name", step->kernel);
    json_string(&out, "cat", tn_unit_name(step->unit));
    json_string(&out, "ph", "X");
    json_integer(&out, "pid", 1);
    json_integer(&out, "tid", 1);
    json_number(&out, "ts", (double)start_ns / 1e3);
    json_number(&out, "dur", (double)length_ns / 1e3);
    json_timed_step(&out, "args", step, best);
    json_object_end(&out);
    start_ns += length_ns + 1;
  }
  json_list_end(&out);
  json_object_end(&out);
  draft_close();
  drafts_publish();
}

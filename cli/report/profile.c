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

static json_t *timed_step_json(const tn_step *step, const peaks *best) {
  return WITH(step_json(step), {"gpu_ms", json_figure(is_timed_on_gpu(step) ? step->ms : NAN)},
              {"tflops", json_figure(tflops(step))}, {"gbytes_per_s", json_figure(gbytes_per_s(step))},
              {"roofline", json_figure(is_timed_on_gpu(step) ? roofline_share(best, step) : NAN)});
}

void add_profile(json_t *report, const tn_plan *plan, const peaks *best) {
  json_t *rates = OBJECT({"gbytes_per_s", json_figure(best->gbytes_per_s)},
                         {"gpu_tflops", json_figure(best->gpu_tflops)});
  if (best->matrix_tflops) WITH(rates, {"matrix_tflops", json_figure(best->matrix_tflops)});
  json_t *steps = json_array();
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++)
    json_push(steps, timed_step_json(tn_plan_step(plan, i), best));
  WITH(report, {"peaks", rates}, {"steps", steps});
}

void profile_write_trace(const char *path, const tn_plan *plan, const peaks *best) {
  json_t *events = json_array();
  // Whole nanoseconds, so that rounding can't make one event overlap the next.
  int64_t start_ns = 0;
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++) {
    const tn_step *step = tn_plan_step(plan, i);
    int64_t length_ns = llround(step_ms(step) * 1e6);
    json_push(events,
              OBJECT({"name", json_text(step->kernel)}, {"cat", json_text(tn_unit_name(step->unit))},
                     {"ph", json_text("X")}, {"pid", json_integer(1)}, {"tid", json_integer(1)},
                     {"ts", json_figure((double)start_ns / 1e3)},
                     {"dur", json_figure((double)length_ns / 1e3)}, {"args", timed_step_json(step, best)}));
    start_ns += length_ns + 1;
  }
  json_print(draft_open(path), OBJECT({"traceEvents", events}), JSON_INDENTED);
  draft_close();
  drafts_publish();
}

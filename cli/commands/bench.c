#include "commands/commands.h"
#include "commands/sweep.h"
#include "commands/timing.h"
#include "report/profile.h"
#include "report/steps.h"
#include "report/table.h"
#include "support/job.h"

#include <math.h>

typedef struct measurements {
  double first_run_ms, wall_ms;
  tn_plan *plan;
  bool profiled;
  peaks best;
} measurements;

static measurements measure(job *work, tn_pipeline *pipeline) {
  const options *given = work->given;
  tn_run_desc run = inputs_complete(&work->inputs, given);
  measurements found = {.profiled = given->profile || given->trace, .best = given->peaks};
  double start = now_ms();
  tn_result *first = job_run(work, pipeline);
  found.first_run_ms = now_ms() - start;
  found.plan = time_on_device(pipeline, &run, given->runs, found.profiled);
  const tn_plan_info *plan = tn_plan_get_info(found.plan);
  if (found.profiled && plan->gpu_ms < 0)
    quit(EXIT_BAD_INPUT,
         "a profile needs a GPU's timestamps, and this run on \"%s\" has none. Give --units gpu,matrix.",
         units_text(plan->units));
  found.wall_ms = time_on_host(pipeline, &run, first, given->runs);
  tn_result_release(first);
  if (found.profiled && !found.best.gbytes_per_s) found.best = measure_peaks(work->device, plan->units);
  return found;
}

static void print_json(const job *work, const measurements *found) {
  const tn_plan_info *plan = tn_plan_get_info(found->plan);
  json_t *report =
      WITH(job_json(work, plan->units), {"gpu_ms", json_time(plan->gpu_ms)},
           {"wall_ms", json_figure(found->wall_ms)}, {"encode_us", json_time(plan->encode_us)},
           {"load_ms", json_figure(work->load_ms)}, {"compile_ms", json_figure(work->compile_ms)},
           {"first_run_ms", json_figure(found->first_run_ms)});
  add_plan_totals(report, plan);
  if (found->profiled) add_profile(report, found->plan, &found->best);
  json_print(stdout, report, JSON_INDENTED);
}

static void print_table(const job *work, const measurements *found) {
  const tn_plan_info *plan = tn_plan_get_info(found->plan);
  if (found->profiled) profile_print(found->plan, &found->best);
  table rows = {.alignment = "lrl"};
  if (plan->gpu_ms >= 0) TABLE_ROW(&rows, "On the device", text_of("%.3f", plan->gpu_ms), "ms");
  TABLE_ROW(&rows, "Host to host", text_of("%.3f", found->wall_ms), "ms");
  if (plan->encode_us >= 0) TABLE_ROW(&rows, "Encoding", text_of("%.1f", plan->encode_us), "us");
  TABLE_ROW(&rows, "Loading", text_of("%.1f", work->load_ms), "ms");
  TABLE_ROW(&rows, "Compiling", text_of("%.1f", work->compile_ms), "ms");
  TABLE_ROW(&rows, "First run", text_of("%.1f", found->first_run_ms), "ms");
  table_print(&rows);
  putchar('\n');
  print_plan_totals(plan);
}

exit_status bench_command(const options *given) {
  if (given->as_sweep) return sweep_command(given);
  if (given->more_models.count)
    quit(EXIT_BAD_INPUT, "\"%s\" was not expected here. Only --matrix takes several models.",
         given->more_models.words[0]);
  job work = job_open(given);
  job_read_inputs(&work, assign_input_files(given, work.graph));
  tn_compile_desc desc = job_compile_desc(&work);
  // A profile needs timestamps, so it is of the GPU's plan even where the cpu unit is faster.
  if ((given->profile || given->trace) && tn_device_get_info(job_device(&work))->kind != TN_DEVICE_SOFTWARE)
    desc.data_home = TN_DATA_DEVICE;
  tn_pipeline *pipeline = job_compile(&work, &desc);
  measurements found = measure(&work, pipeline);
  if (given->trace) profile_write_trace(given->trace, found.plan, &found.best);
  job_note_device(&work, tn_plan_get_info(found.plan)->units);
  note_widenings(pipeline);
  (given->json ? print_json : print_table)(&work, &found);
  tn_plan_release(found.plan);
  tn_pipeline_release(pipeline);
  job_close(&work);
  return EXIT_DONE;
}

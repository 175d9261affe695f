#include "commands/commands.h"
#include "report/layers.h"
#include "report/steps.h"
#include "report/table.h"
#include "support/files.h"
#include "support/job.h"

#include <string.h>

// The template's text, which the build embeds.
extern const char explain_page[];

#define PAGE_DATA "@DATA@"
#define TIMED_RUNS 5

static json_t *with_plan(json_t *report, const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  json_t *steps = json_array();
  for (size_t i = 0; i < info->step_count; i++) json_push(steps, step_json(tn_plan_step(plan, i)));
  add_plan_totals(report, info);
  WITH(report, {"partial", json_boolean(info->is_partial)}, {"steps", steps});
  add_placement(report, plan);
  return report;
}

static void write_page(const job *work, const tn_plan *plan) {
  json_t *report = OBJECT({"model", json_text(work->given->model)},
                          {"device", json_text(tn_device_get_info(work->device)->name)});
  const char *place = strstr(explain_page, PAGE_DATA);
  FILE *page = draft_open(work->given->html);
  fwrite(explain_page, 1, (size_t)(place - explain_page), page);
  json_print(page, with_plan(report, plan), JSON_IN_SCRIPT);
  fputs(place + strlen(PAGE_DATA), page);
  draft_close();
  drafts_publish();
}

static void print_steps(const tn_plan *plan) {
  table rows = {.alignment = "rlllll"};
  TABLE_ROW(&rows, "#", "unit", "kernel", "result", "layers", "reason");
  for (size_t i = 0; i < tn_plan_get_info(plan)->step_count; i++) {
    const tn_step *step = tn_plan_step(plan, i);
    TABLE_ROW(&rows, text_of("%zu", i), tn_unit_name(step->unit),
              text_of("%*s%s", 2 * (int)step->depth, "", step->kernel),
              text_of("%s %s", tn_type_name(step->type), shape_text(&step->shape)), step_layers_text(step),
              text_of("%s%s", step->reason, step->host_wait ? "; the host waits for it" : ""));
  }
  table_print(&rows);
  putchar('\n');
}

static void print_obstacle(void *user, const tn_obstacle *obstacle) {
  (void)user;
  note("%s: layer \"%s\" (%s) %s. To fix it, %s.", tn_unit_name(obstacle->unit), obstacle->layer,
       obstacle->layer_kind, obstacle->cause, obstacle->fix);
}

// Where generated inputs don't run, the times are those of placement.
static tn_plan *explain(job *work, tn_pipeline *pipeline) {
  if (!work->given->layers && !work->given->html) return job_explain(work, pipeline);
  tn_plan *plan = NULL;
  tn_run_desc run = inputs_complete(&work->inputs, work->given);
  progress("Timing the steps");
  tn_status status =
      tn_explain(pipeline,
                 TN_DESC(tn_explain_desc, .run = &run, .warmup_runs = 1, .timed_runs = TIMED_RUNS,
                         .time_steps = true, .flags = work->explain_flags),
                 &plan);
  progress_clear();
  if (status == TN_ERROR_ARGUMENT && work->inputs.lacks_files) return job_explain(work, pipeline);
  require_of(work->given->model, status);
  return plan;
}

exit_status explain_command(const options *given) {
  job work = job_open(given);
  job_read_inputs(&work, assign_input_files(given, work.graph));
  tn_compile_desc desc = job_compile_desc(&work);
  if (given->layers) desc.on_obstacle = print_obstacle;
  tn_pipeline *pipeline = job_compile(&work, &desc);
  if (given->json) work.explain_flags = TN_EXPLAIN_REGISTERS;
  tn_plan *plan = explain(&work, pipeline);
  const tn_plan_info *info = tn_plan_get_info(plan);
  if (given->html) write_page(&work, plan);
  job_note_device(&work, info->units);
  note_widenings(pipeline);
  if (given->json) {
    json_print(stdout, with_plan(job_json(&work, info->units), plan), JSON_INDENTED);
  } else {
    if (!given->html || given->layers) (given->layers ? print_layers : print_steps)(plan);
    print_plan_totals(info);
    print_placement(plan);
  }
  if (info->is_partial)
    note("The steps stop at a size that depends on data. Give every input a file, with -i, to see the rest.");
  else if (tn_pipeline_get_info(pipeline)->needs_host && work.inputs.lacks_files)
    note("Sizes that depend on data are those for generated inputs. To choose the inputs, give -i.");
  tn_plan_release(plan);
  tn_pipeline_release(pipeline);
  job_close(&work);
  return EXIT_DONE;
}

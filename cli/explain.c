#include "commands.h"
#include "job.h"
#include "steps.h"
#include "table.h"

static void print_json(const job *work, const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  json out = job_json(work, info->units);
  json_plan_fields(&out, info);
  json_bool(&out, "partial", info->is_partial);
  json_list(&out, "steps");
  for (size_t i = 0; i < info->step_count; i++) {
    json_object(&out, NULL);
    json_step_fields(&out, tn_plan_step(plan, i));
    json_object_end(&out);
  }
  json_list_end(&out);
  json_object_end(&out);
}

static void print_table(const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  table rows = {.alignment = "rlllll"};
  TABLE_ROW(&rows, "#", "unit", "kernel", "result", "layers", "reason");
  for (size_t i = 0; i < info->step_count; i++) {
    const tn_step *step = tn_plan_step(plan, i);
    TABLE_ROW(&rows, text_of("%zu", i), tn_unit_name(step->unit), step->kernel,
              text_of("%s %s", tn_type_name(step->type), shape_text(&step->shape)), step_layers_text(step),
              text_of("%s%s", step->reason, step->host_wait ? "; the host waits for it" : ""));
  }
  table_print(&rows);
  putchar('\n');
  print_plan_totals(info);
}

exit_status explain_command(const options *given) {
  job work = job_open(given);
  job_read_inputs(&work, assign_input_files(given, work.graph));
  tn_compile_desc desc = job_compile_desc(&work);
  tn_pipeline *pipeline = job_compile(&work, &desc);

  // Only a run picks among profiles, or tells a size that depends on data.
  const tn_pipeline_info *compiled = tn_pipeline_get_info(pipeline);
  bool runs =
      compiled->profile_count > 1 || (compiled->needs_host && given->inputs.count == work.inputs.count);
  tn_run_desc run = runs ? inputs_complete(&work.inputs, given) : (tn_run_desc){0};
  tn_plan *plan = NULL;
  require_of(given->model, tn_explain(pipeline, TN_DESC(tn_explain_desc, .run = runs ? &run : NULL), &plan));

  job_note_device(&work, tn_plan_get_info(plan)->units);
  if (given->json)
    print_json(&work, plan);
  else
    print_table(plan);
  if (tn_plan_get_info(plan)->is_partial)
    note("The steps stop at a size that depends on data. Give every input a file, with -i, to see the rest.");
  tn_plan_release(plan);
  tn_pipeline_release(pipeline);
  job_close(&work);
  return EXIT_DONE;
}

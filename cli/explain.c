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
  tn_plan *plan = job_explain(&work, pipeline);
  job_note_device(&work, tn_plan_get_info(plan)->units);
  if (given->json)
    print_json(&work, plan);
  else
    print_table(plan);
  if (tn_plan_get_info(plan)->is_partial)
    note("The steps stop at a size that depends on data. Give every input a file, with -i, to see the rest.");
  else if (tn_pipeline_get_info(pipeline)->needs_host && work.inputs.lacks_files)
    note("Sizes that depend on data are those for generated inputs. To choose the inputs, give -i.");
  tn_plan_release(plan);
  tn_pipeline_release(pipeline);
  job_close(&work);
  return EXIT_DONE;
}

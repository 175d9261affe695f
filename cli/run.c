#include "classes.h"
#include "commands.h"
#include "job.h"
#include "model.h"
#include "npy.h"
#include "table.h"

enum { DEFAULT_TOP = 5, VALUES_SHOWN = 6 };

static const char *output_path(const char *folder, size_t index) {
  return text_of("%s/output_%zu.npy", folder, index);
}

static void require_all_files(const job *work, const char *const *files) {
  for (size_t i = 0; i < tn_graph_get_info(work->graph)->input_count; i++) {
    const tn_port *port = tn_graph_input(work->graph, i);
    if (!files[i])
      quit(EXIT_BAD_INPUT, "%s: input \"%s\" (%s, %s) has no file. Give -i %s=FILE.", work->given->model,
           port->name, tn_type_name(port->type), port_shape_text(port), port->name);
  }
}

static void write_outputs(const char *folder, const tn_result *result) {
  make_folder(folder);
  for (size_t i = 0; i < tn_result_count(result); i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    array values = array_view(output), widened = {0};
    if (values.type == TN_TYPE_BF16) {
      note("NumPy has no bf16, so output \"%s\" is written as fp32.", output->name);
      widened = array_copy(output);
      array_convert(&widened, TN_TYPE_F32, output->name);
    }
    FILE *stream = draft_open(output_path(folder, i));
    npy_write(stream, widened.data ? &widened : &values);
    draft_close();
    array_free(&widened);
  }
  drafts_publish();
}

// A classifier may give its best class first, and then the scores.
static const tn_host_tensor *scores_of(const tn_result *result) {
  for (size_t i = 0; i < tn_result_count(result); i++)
    if (is_float(tn_result_output(result, i)->type)) return tn_result_output(result, i);
  quit(EXIT_BAD_INPUT, "the model has no float output to rank. Leave out --top and --labels.");
}

static const char *first_values(const tn_host_tensor *output) {
  array values = array_view(output);
  size_t count = array_count(&values);
  const char *text = "";
  for (size_t i = 0; i < count && i < VALUES_SHOWN; i++) text = listed(text, array_text(&values, i));
  return count > VALUES_SHOWN ? listed(text, "...") : text;
}

static void print_outputs(const char *folder, const tn_result *result) {
  table rows = {.alignment = "llll"};
  for (size_t i = 0; i < tn_result_count(result); i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    TABLE_ROW(&rows, output->name, tn_type_name(output->type), shape_text(&output->shape),
              folder ? output_path(folder, i) : first_values(output));
  }
  table_print(&rows);
}

static void json_outputs(json *out, const char *folder, const tn_result *result) {
  json_list(out, "outputs");
  for (size_t i = 0; i < tn_result_count(result); i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    json_object(out, NULL);
    json_string(out, "name", output->name);
    json_string(out, "type", tn_type_name(output->type));
    json_shape(out, "shape", &output->shape);
    json_string(out, "file", folder ? output_path(folder, i) : NULL);
    json_object_end(out);
  }
  json_list_end(out);
}

exit_status run_command(const options *given) {
  job work = job_open(given);
  const char **files = assign_input_files(given, work.graph);
  require_all_files(&work, files);
  job_read_inputs(&work, files);
  labels names = given->labels ? labels_read(given->labels) : (labels){0};
  tn_compile_desc desc = job_compile_desc(&work);
  tn_pipeline *pipeline = job_compile(&work, &desc);
  double start = now_ms();
  tn_result *result = job_run(&work, pipeline);
  double wall_ms = now_ms() - start;

  ranking top = {0};
  bool ranks = given->top || given->labels;
  if (ranks) top = rank_classes(scores_of(result), given->top ? (size_t)given->top : DEFAULT_TOP, names);
  if (given->output_folder) write_outputs(given->output_folder, result);
  tn_units units = tn_result_units(result);
  job_note_device(&work, units);
  note("Compiled in %.0f ms. Ran in %.2f ms, from host memory to host memory.", work.compile_ms, wall_ms);
  if (given->json) {
    json out = job_json(&work, units);
    json_number(&out, "compile_ms", work.compile_ms);
    json_number(&out, "wall_ms", wall_ms);
    json_outputs(&out, given->output_folder, result);
    if (ranks) ranking_json(&out, "top", &top);
    json_object_end(&out);
  } else if (ranks) {
    ranking_print(&top);
  } else {
    print_outputs(given->output_folder, result);
  }
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  job_close(&work);
  return EXIT_DONE;
}

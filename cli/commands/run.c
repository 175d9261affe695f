#include "commands/commands.h"
#include "commands/folder.h"
#include "commands/run_pictures.h"
#include "report/classes.h"
#include "report/outputs.h"
#include "support/model.h"
#include "support/ports.h"

static void require_all_files(const job *work, const char *const *files) {
  for (size_t i = 0; i < tn_graph_get_info(work->graph)->input_count; i++) {
    const tn_port *port = tn_graph_input(work->graph, i);
    if (!files[i] && !(tn_graph_input_kind(work->graph, i) & TN_PORT_OPTIONAL))
      quit(EXIT_BAD_INPUT, "%s: input \"%s\" (%s, %s) has no file. Give -i %s=FILE.", work->given->model,
           port->name, tn_type_name(port->type), port_shape_text(port), port->name);
  }
}

// The input that is given a folder; `count` if none is.
static size_t folder_input(const tn_graph *graph, const char *const *files, size_t count) {
  size_t found = count;
  bool only_tensors = true;
  for (size_t i = 0; i < count; i++) {
    only_tensors &= !tn_graph_input_kind(graph, i);
    if (tn_graph_input_kind(graph, i) || !is_folder(files[i])) continue;
    if (found < count)
      quit(EXIT_BAD_INPUT, "%s and %s are both folders. Give one input a folder.", files[found], files[i]);
    found = i;
  }
  if (found < count && !only_tensors)
    quit(EXIT_BAD_INPUT,
         "%s is a folder, and the model has a sequence or an optional input. Run one file at a time.",
         files[found]);
  return found;
}

static exit_status run_once(job *work, const char *const *files) {
  const options *given = work->given;
  if (given->batch) quit(EXIT_BAD_INPUT, "--batch applies to a folder, and no input is one. Leave it out.");
  labels names = given->labels ? labels_read(given->labels) : (labels){0};
  tn_graph *declared = work->graph;
  work->graph = expand_ports(given->model, declared, &files);
  tn_graph_release(declared);
  work->inputs = inputs_read_on(work, given, work->graph, files);
  work->may_tile = work->inputs.has_images;
  tn_compile_desc desc = job_compile_desc(work);
  tn_pipeline *pipeline = job_compile(work, &desc);
  double start = now_ms();
  tn_result *result = job_run(work, pipeline);
  double wall_ms = now_ms() - start;

  outputs all = outputs_of(result);
  ranking top = {0};
  bool ranks = given->top || given->labels;
  if (ranks) top = rank_classes(pipeline, outputs_scores(all), top_count(given), names);
  if (given->output_folder) outputs_write(all, given->output_folder);
  tn_units units = tn_result_units(result);
  job_note_device(work, units);
  note_widenings(pipeline);
  note("Compiled in %.0f ms. Ran in %.2f ms, from host memory to host memory.", work->compile_ms, wall_ms);
  if (given->json) {
    json_t *report =
        WITH(job_json(work, units), {"compile_ms", json_figure(work->compile_ms)},
             {"wall_ms", json_figure(wall_ms)}, {"outputs", outputs_json(all, given->output_folder)});
    if (ranks) WITH(report, {"top", ranking_json(&top)});
    json_print(stdout, report, JSON_INDENTED);
  } else if (ranks) {
    ranking_print(&top);
  } else {
    outputs_print(all, given->output_folder);
  }
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  return EXIT_DONE;
}

exit_status run_command(const options *given) {
  job work = job_open(given);
  const char **files = assign_input_files(given, work.graph);
  require_all_files(&work, files);
  size_t count = tn_graph_get_info(work.graph)->input_count, folder = folder_input(work.graph, files, count);
  exit_status status = writes_pictures(&work, files, folder) ? run_pictures(&work, files, folder)
                       : folder < count                      ? run_folder(&work, files, folder)
                                                             : run_once(&work, files);
  job_close(&work);
  return status;
}

#include "commands/commands.h"
#include "report/table.h"
#include "support/job.h"
#include "support/model.h"
#include "support/ports.h"
#include "support/samples.h"

#include <math.h>
#include <string.h>
#include <tenon/quantize.h>

typedef struct samples {
  job *work;
  word_list paths;
} samples;

static tn_status read_sample(void *user, size_t index, tn_host_tensor *tensors) {
  const samples *all = user;
  job *work = all->work;
  inputs_free(&work->inputs);
  work->inputs = inputs_read(work->given, work->graph, files_of_sample(work->graph, all->paths.words[index]));
  tn_run_desc run = inputs_complete(&work->inputs, work->given);
  memcpy(tensors, run.inputs, run.input_count * sizeof *tensors);
  return TN_OK;
}

static void show_progress(void *user, const char *stage, size_t done, size_t total) {
  (void)user;
  progress("Running the %s: %zu of %zu", stage, done, total);
}

static void print_json(const options *given, const tn_quantized *made, size_t sample_count) {
  const tn_quantized_info *info = tn_quantized_get_info(made);
  json_t *layers = json_array();
  for (size_t i = 0; i < info->layer_count; i++) {
    const tn_quantized_layer *layer = tn_quantized_layer_at(made, i);
    json_push(layers, OBJECT({"name", json_text(layer->name)}, {"kind", json_text(layer->kind)},
                             {"weight_error", json_figure(layer->weight_error)},
                             {"input_error", json_figure(layer->input_error)},
                             {"output_error", json_figure(layer->output_error)}));
  }
  json_t *report =
      OBJECT({"model", json_text(given->model)}, {"file", json_text(given->output_file)},
             {"bytes", json_size(info->bytes)}, {"samples", json_size(sample_count)},
             {"compared", json_size(info->compared_count)}, {"per_channel", json_boolean(info->per_channel)},
             {"output_error", json_figure(info->output_error)}, {"layers", layers});
  json_print(stdout, report, JSON_INDENTED);
}

static const char *percent(double share) { return isnan(share) ? "-" : text_of("%.2f%%", 100 * share); }

static void print_table(const options *given, const tn_quantized *made) {
  const tn_quantized_info *info = tn_quantized_get_info(made);
  table rows = {.alignment = "llrrr"};
  TABLE_ROW(&rows, "layer", "operator", "weights", "input", "result");
  for (size_t i = 0; i < info->layer_count; i++) {
    const tn_quantized_layer *layer = tn_quantized_layer_at(made, i);
    TABLE_ROW(&rows, layer->name, layer->kind, percent(layer->weight_error), percent(layer->input_error),
              percent(layer->output_error));
  }
  table_print(&rows);
  if (info->compared_count)
    printf("\nThese are root mean square errors against fp32, on %zu of the samples. A result's includes all "
           "before it.\nThe model's outputs are off by %s. ",
           info->compared_count, percent(info->output_error));
  else
    printf("\nThese are root mean square errors. Give --samples for those of the results.\n");
  printf("Wrote %s (%s).\n", printable(given->output_file), bytes_text(info->bytes));
}

static void check_flags(const options *given) {
  if (!given->samples && !given->weight_bits)
    quit(EXIT_BAD_INPUT, "quantize needs samples to calibrate on. Give --samples DIR, or --weight-bits 4.");
  if (!given->output_file) quit(EXIT_BAD_INPUT, "quantize needs a file to write. Give -o FILE.onnx.");
  if (is_folder(given->output_file))
    quit(EXIT_BAD_INPUT, "%s is a folder. Give -o FILE.onnx.", given->output_file);
  if (given->inputs.count) quit(EXIT_BAD_INPUT, "quantize reads its inputs from --samples. Leave out -i.");
  if (given->tolerance) quit(EXIT_BAD_INPUT, "quantize has no tolerance to meet. Leave out --tolerance.");
  if (given->precision)
    quit(EXIT_BAD_INPUT, "quantize calibrates in the model's own precision. Leave out --precision.");
}

exit_status quantize_command(const options *given) {
  check_flags(given);
  job work = job_open(given);
  samples all = {&work, given->samples ? sample_paths(given, work.graph) : (word_list){0}};
  // Opened first, so that a path that can't be written is refused before the long part.
  FILE *stream = draft_open(given->output_file);
  require(tn_device_create(TN_DESC(tn_device_desc, .index = (uint32_t)given->device, .units = given->units,
                                   .threads = (uint32_t)given->threads, .validate = given->validate),
                           &work.device));
  tn_quantize_desc desc = {.struct_size = sizeof desc,
                           .sample = read_sample,
                           .sample_count = all.paths.count,
                           .units = given->units,
                           .calibration = given->min_max ? TN_CALIBRATION_MIN_MAX : TN_CALIBRATION_MSE,
                           .symmetric = given->symmetric,
                           .fp32_layers = given->fp32_layers.words,
                           .fp32_layer_count = given->fp32_layers.count,
                           .on_progress = show_progress,
                           .user = &all,
                           .weight_bits = given->weight_bits};
  tn_quantized *made = NULL;
  require_of(given->model, tn_quantize(work.device, work.graph, &desc, &made));
  progress_clear();
  const tn_quantized_info *info = tn_quantized_get_info(made);
  fwrite(info->data, 1, info->bytes, stream);
  draft_close();
  drafts_publish();
  if (!info->per_channel)
    note("Before opset 13 a layer's weights have one scale. For one a channel, export the model with a newer "
         "opset.");
  if (given->json)
    print_json(given, made, all.paths.count);
  else
    print_table(given, made);
  tn_quantized_release(made);
  job_close(&work);
  return EXIT_DONE;
}

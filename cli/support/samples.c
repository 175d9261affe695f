#include "support/samples.h"
#include "support/files.h"
#include "support/ports.h"

#include <string.h>
#include <tenon/ports.h>

word_list sample_paths(const options *given, const tn_graph *graph) {
  word_list entries = folder_entries(given->samples, "*"), paths = {entries.words};
  for (size_t i = 0; i < entries.count; i++) {
    const char *ending = strrchr(entries.words[i], '.');
    if (!ending || strcmp(ending, ".onnx") != 0) paths.words[paths.count++] = entries.words[i];
  }
  for (size_t i = 0; i < paths.count; i++) protect_file(paths.words[i]);
  if (!paths.count)
    quit(EXIT_BAD_INPUT, "%s has no samples. Put images, .npy or .pb files in it.", given->samples);
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++)
    if (tn_graph_input_kind(graph, i) & TN_PORT_SEQUENCE)
      quit(EXIT_BAD_INPUT,
           "%s: input \"%s\" is a sequence, which samples can't give. Call the library on a graph with "
           "lengths.",
           given->model, tn_graph_input(graph, i)->name);
  return paths;
}

// A folder's file for an input has its name, or is input_N as in the ONNX test-data layout.
static const char *file_for(const char *folder, word_list entries, const tn_port *port, size_t index) {
  const char *stems[] = {text_of("%s.", port->name), text_of("input_%zu.", index)};
  for (size_t i = 0; i < COUNT_OF(stems); i++)
    for (size_t at = 0; at < entries.count; at++) {
      const char *name = strrchr(entries.words[at], '/') + 1;
      size_t length = strlen(stems[i]);
      if (strncmp(name, stems[i], length) == 0 && !strchr(name + length, '.')) return entries.words[at];
    }
  quit(EXIT_BAD_INPUT, "%s has no file for input \"%s\". Name it %s.npy or input_%zu.npy.", folder,
       port->name, port->name, index);
}

const char **files_of_sample(const tn_graph *graph, const char *path) {
  size_t count = tn_graph_get_info(graph)->input_count;
  const char **files = keep(count, sizeof *files);
  if (is_folder(path)) {
    word_list entries = folder_entries(path, "*");
    for (size_t i = 0; i < count; i++) files[i] = file_for(path, entries, tn_graph_input(graph, i), i);
  } else if (count == 1) {
    files[0] = path;
  } else {
    quit(EXIT_BAD_INPUT,
         "%s is one file, and the model has %zu inputs. Make each sample a folder, with a file for each "
         "input.",
         path, count);
  }
  return files;
}

sample_set samples_read(const options *given, const tn_graph *graph) {
  if (!given->samples) return (sample_set){0};
  if (given->precision < TN_PRECISION_FP16)
    quit(EXIT_BAD_INPUT, "--samples shows where fp16 does not serve. Give --precision fp16 too.");
  word_list paths = sample_paths(given, graph);
  sample_set all = {keep(paths.count, sizeof *all.each), keep(paths.count, sizeof *all.samples), paths.count};
  // A sample may have any shape.
  options open = *given;
  open.shape_count = open.dim_count = open.range_count = 0;
  for (size_t i = 0; i < all.count; i++) {
    all.each[i] = inputs_read(&open, graph, files_of_sample(graph, paths.words[i]));
    tn_run_desc run = inputs_complete(&all.each[i], &open);
    all.samples[i] = (tn_sample){run.inputs, run.input_count};
  }
  return all;
}

void samples_free(sample_set *all) {
  for (size_t i = 0; i < all->count; i++) inputs_free(&all->each[i]);
}

#include "formats/test_data.h"
#include "support/model.h"
#include "support/ports.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/run.h>

const char *test_data_model(const char *folder) {
  word_list models = folder_entries(folder, "model.onnx");
  if (!models.count) models = folder_entries(folder, "*.onnx");
  if (models.count != 1)
    quit(EXIT_BAD_INPUT, "%s has no model.onnx. Give a model, or a folder in the ONNX test-data layout.",
         folder);
  return models.words[0];
}

word_list test_data_sets(const char *folder) {
  word_list sets = folder_entries(folder, "test_data_set_*");
  if (!sets.count)
    quit(EXIT_BAD_INPUT, "%s has no test_data_set_0. To compare with the cpu unit, give the model's file.",
         folder);
  return sets;
}

// Empty for a file that holds no tensor, which is refused when it is read.
static const char *tensor_name(const char *path) {
  file_bytes file = read_file(path);
  tn_result *tensor = NULL;
  bool is_tensor = tn_result_from_onnx_tensor(file.data, file.size, &tensor) == TN_OK;
  const char *name = text_of("%s", is_tensor ? tn_result_output(tensor, 0)->name : "");
  tn_result_release(tensor);
  free(file.data);
  return name;
}

word_list test_data_input_names(const char *set) {
  word_list names = folder_entries(set, "input_*.pb");
  for (size_t i = 0; i < names.count; i++) names.words[i] = tensor_name(names.words[i]);
  return names;
}

static const char **by_name(const char **paths, const tn_graph *graph, port_getter *get, size_t count) {
  const char **named = keep(count, sizeof *named);
  for (size_t i = 0; i < count; i++) {
    const char *name = tensor_name(paths[i]);
    size_t port = 0;
    while (port < count && (named[port] || strcmp(get(graph, port)->name, name) != 0)) port++;
    if (port == count) return paths;
    named[port] = paths[i];
  }
  return named;
}

static const char **files_of(const char *set, const char *role, const tn_graph *graph, port_getter *get,
                             size_t count) {
  size_t present = folder_entries(set, text_of("%s_*.pb", role)).count;
  if (present != count)
    quit(EXIT_BAD_INPUT, "%s: the model needs %zu %s_N.pb, and there are %zu", set, count, role, present);
  const char **paths = keep(count, sizeof *paths);
  for (size_t i = 0; i < count; i++) paths[i] = text_of("%s/%s_%zu.pb", set, role, i);
  return count > 1 ? by_name(paths, graph, get, count) : paths;
}

const char **test_data_inputs(const char *set, const tn_graph *graph) {
  return files_of(set, "input", graph, tn_graph_input, tn_graph_get_info(graph)->input_count);
}

const char **test_data_outputs(const char *set, const tn_graph *graph) {
  return files_of(set, "output", graph, tn_graph_output, tn_graph_get_info(graph)->output_count);
}

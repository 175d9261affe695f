// Loads a graph from any of the formats that hold one.
#include "formats/package.h"
#include "runtime/objects/graph.h"

static tn_status take_graph(tn_package *package, tn_graph **graph) {
  *graph = object_retain(tn_package_get_info(package)->graph);
  tn_package_release(package);
  return TN_OK;
}

static tn_status read_start(const char *path, file_start *start) {
  readable_file file;
  TRY(file_open(path, &file));
  tn_status status = file_read_start(&file, start);
  file_close(&file);
  return status;
}

tn_status tn_graph_load(const char *path, tn_graph **graph) {
  CLEAR_RESULT(graph);
  if (!path) return fail(TN_ERROR_ARGUMENT, "the model's path is NULL");
  file_start start;
  TRY(read_start(path, &start));
  if (format_is_package(start.data, start.bytes)) {
    tn_package *package;
    TRY(tn_package_load(path, 0, &package));
    return take_graph(package, graph);
  }
  onnx_model *model;
  TRY(onnx_load_file(path, &model));
  return graph_from_onnx(model, NULL, graph);
}

tn_status tn_graph_load_memory(const void *data, size_t bytes, tn_graph **graph) {
  CLEAR_RESULT(graph);
  if (!data && bytes) return fail(TN_ERROR_ARGUMENT, "the model's data is NULL");
  TRY(limit_check(LIMIT_FILE_BYTES, bytes, "the model has"));
  if (format_is_package(data, bytes)) {
    tn_package *package;
    TRY(tn_package_load_memory(data, bytes, 0, &package));
    return take_graph(package, graph);
  }
  onnx_model *model;
  TRY(onnx_load_memory(data ? data : "", bytes, &model));
  return graph_from_onnx(model, NULL, graph);
}

// Graphs: models, tied to no device. To write one in code, see <tenon/build.h>.
#ifndef TENON_GRAPH_H
#define TENON_GRAPH_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_graph tn_graph;

// Loads an ONNX file. A model with unsupported operators loads, so that it can be inspected. The file and its
// side files are read into memory, and may change or go once this returns. If one is written meanwhile, that
// is TN_ERROR_FILE. Of a package, these two take only the graph: see <tenon/package.h>.
TN_API tn_status tn_graph_load(const char *path, tn_graph **graph);
// Keeps no pointer to `data`. Such a model can't have side files.
TN_API tn_status tn_graph_load_memory(const void *data, size_t bytes, tn_graph **graph);
TN_API void tn_graph_retain(tn_graph *graph);
TN_API void tn_graph_release(tn_graph *graph);

typedef struct tn_graph_info {
  size_t input_count, output_count;
  size_t operator_count; // of distinct operators
  int64_t opset;
  const char *producer;
  uint64_t weight_bytes;
} tn_graph_info;

// An input or an output, as the model declares it. Callers may fill one in, so it never gains fields.
typedef struct tn_port {
  const char *name;
  tn_type type;                       // TN_TYPE_NONE if it is undeclared or unsupported
  tn_shape shape;                     // -1 for an open dimension; rank -1 if no shape is declared
  const char *dim_names[TN_MAX_RANK]; // of open dimensions; NULL for one without a name
} tn_port;

typedef struct tn_operator_use {
  const char *name; // with its domain, unless that is the default one
  size_t count;
  bool supported;
} tn_operator_use;

TN_API const tn_graph_info *tn_graph_get_info(const tn_graph *graph);
TN_API const tn_port *tn_graph_input(const tn_graph *graph, size_t index);
TN_API const tn_port *tn_graph_output(const tn_graph *graph, size_t index);
// Sorted by name.
TN_API const tn_operator_use *tn_graph_operator(const tn_graph *graph, size_t index);
// The real path of a file that tn_graph_load took weights from, other than the model's own. NULL after the
// last.
TN_API const char *tn_graph_side_file(const tn_graph *graph, size_t index);

// Fails if no compile could succeed, whatever the shapes, and names all the unsupported operators, or else an
// input or output of an unsupported type. Such an operator in a branch of an If is left for the compile to
// judge, since a constant condition may avoid it. For a graph that is written in code, this gives the first
// call that failed.
TN_API tn_status tn_graph_check(const tn_graph *graph);

#ifdef __cplusplus
}
#endif

#endif

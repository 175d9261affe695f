// Reads ONNX files, and lowers them to primitives.
#pragma once

#include "ir/graph.h"

#include <tenon/ports.h>
#include <tenon/run.h>

// Never changes once loaded, so many threads may lower it at once. It must outlive the graphs lowered from
// it.
typedef struct onnx_model onnx_model;

// An input or an output as the file declares it.
typedef struct onnx_port {
  const char *name;
  tn_type type;                       // TN_TYPE_NONE if it is undeclared or unsupported
  tn_shape shape;                     // -1 for an open dimension; rank -1 if no shape is declared
  const char *dim_names[TN_MAX_RANK]; // of open dimensions; NULL for one without a name
  const char *unsupported;            // what it is, if that has no type here: "a map"; otherwise NULL
  tn_port_kind kind; // the type and shape are those of an input's tensors, and of an output's length
} onnx_port;

typedef struct onnx_operator_use {
  const char *name; // with its domain, unless that is the default one
  size_t count;
  bool supported;
} onnx_operator_use;

// A floating-point initializer that the model reads, in any of its graphs.
typedef struct onnx_weight {
  tn_host_tensor tensor;
  // Training would change it: it is not a scalar, nor a setting such as a running mean or a resize's scales.
  bool is_learned;
} onnx_weight;

typedef struct onnx_summary {
  const onnx_port *inputs, *outputs; // an input that has an initializer is a weight, and is not listed
  size_t input_count, output_count;
  const onnx_port *defaults; // those that have one
  size_t default_count;
  const onnx_operator_use *operators; // sorted by name
  size_t operator_count;
  int64_t opset;
  const char *producer;
  uint64_t weight_bytes;
  const onnx_weight *weights; // in the file's order; two graphs of one model may use the same name
  size_t weight_count;
} onnx_summary;

// A model with unsupported operators loads, so that it can be inspected. These need no arena guard.
// All that the model needs of the file and its side files is read now.
tn_status onnx_load_file(const char *path, onnx_model **model);
// Keeps no pointer to `data`. Such a model can't have side files.
tn_status onnx_load_memory(const void *data, size_t bytes, onnx_model **model);
// These three share the model's memory, and keep it alive. They need no arena guard.
// As tn_graph_with_lengths, with one length for each input, which is 1 for a plain tensor.
tn_status onnx_with_lengths(onnx_model *model, const int64_t *lengths, onnx_model **result);
// As tn_graph_with_inputs, with places among the summary's `defaults`.
tn_status onnx_with_inputs(onnx_model *model, const int64_t *places, size_t count, onnx_model **result);
// The model with other outputs: any values of its main graph that lead to its own. It has the same list of
// weights. Its image is that of the whole model.
tn_status onnx_with_outputs(onnx_model *model, const char *const *names, size_t count, onnx_model **result);
void onnx_free(onnx_model *model); // takes NULL
const onnx_summary *onnx_summarise(const onnx_model *model);
// As tn_graph_side_file.
const char *onnx_side_file(const onnx_model *model, size_t index);
// As tn_graph_check. It needs no arena guard.
tn_status onnx_check(const onnx_model *model);

typedef struct onnx_request {
  const tn_shape *input_shapes; // one for each input, already checked against its port
  // An output whose size depends on data but has a bound takes the bound's shape, and gains an int64 output
  // named "<output>.count" after the model's own. Otherwise its size is a question: see ir_known_data.
  bool bounded_outputs;
  // Each layer's first result, if it is a float tensor that is not constant, is also an output, named after
  // the layer, after all others.
  bool layer_outputs;
  const struct onnx_extension *extension; // see frontend/onnx/call.h; may be NULL
} onnx_request;

// Fills an empty graph with the model's inputs and outputs, in its order, and a layer for each node. All
// unsupported operators are named in one message. Needs an arena guard.
tn_status onnx_lower(const onnx_model *model, const onnx_request *request, ir_graph *g);

// Reads a serialised TensorProto into `memory`, and keeps no pointer to `data`. Needs an arena guard.
tn_status onnx_read_tensor(const void *data, size_t bytes, arena *memory, tn_host_tensor *result);
// As tn_split_onnx_value.
tn_status onnx_split_value(const void *data, size_t bytes, tn_port_kind kind, tn_onnx_tensor_bytes *tensors,
                           size_t capacity, int64_t *length);

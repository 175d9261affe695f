// Inputs and outputs of an ONNX model that are sequences or optionals. Pipelines take and give only tensors,
// so those that such a value holds have bindings of their own.
//
// An input gets its length from tn_graph_with_lengths, and becomes the inputs "x[0]", "x[1]" and so on.
// An output "y" is an int64 scalar: its length, or TN_ABSENT. Its tensors are the outputs "y[0]", "y[1]" and
// so on, which follow the model's own. An optional tensor that is present has the length 1.
#ifndef TENON_PORTS_H
#define TENON_PORTS_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

// The length of an optional that holds nothing.
#define TN_ABSENT (-1)

typedef enum tn_port_kind {
  TN_PORT_TENSOR = 0,
  TN_PORT_SEQUENCE = 1,
  TN_PORT_OPTIONAL = 2,
  TN_PORT_OPTIONAL_SEQUENCE = 3, // both bits
} tn_port_kind;

// As the model declares it. An input's tn_port describes each tensor that it holds.
TN_API tn_port_kind tn_graph_input_kind(const tn_graph *graph, size_t index);
TN_API tn_port_kind tn_graph_output_kind(const tn_graph *graph, size_t index);

typedef struct tn_input_length {
  const char *name; // of an input
  int64_t length;   // or TN_ABSENT
} tn_input_length;

// The same model with inputs that are all tensors, in the same order. Every sequence needs an entry. An
// optional tensor keeps its name, and is present unless its entry says otherwise. The two graphs share the
// model's memory, and either may be released first.
TN_API tn_status tn_graph_with_lengths(tn_graph *graph, const tn_input_length *lengths, size_t count,
                                       tn_graph **result);

// An ONNX input that has an initializer is a weight, unless you ask to feed it. This gives their names, and
// NULL past the last.
TN_API const char *tn_graph_default_input(const tn_graph *graph, size_t index);
// The loaded model with some of those as inputs, after its own and in the order given. The two graphs share
// the model's memory, and either may be released first.
TN_API tn_status tn_graph_with_inputs(tn_graph *graph, const char *const *names, size_t count,
                                      tn_graph **result);

typedef struct tn_onnx_tensor_bytes {
  const void *data;
  size_t bytes;
} tn_onnx_tensor_bytes;

// Finds the tensors in a serialised SequenceProto or OptionalProto, the content of a `.pb` file. The first
// `capacity` go to `tensors`, as parts of `data` for tn_result_from_onnx_tensor. `length` may be more.
TN_API tn_status tn_split_onnx_value(const void *data, size_t bytes, tn_port_kind kind,
                                     tn_onnx_tensor_bytes *tensors, size_t capacity, int64_t *length);

#ifdef __cplusplus
}
#endif

#endif

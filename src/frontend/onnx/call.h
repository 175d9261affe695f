// ONNX inside another graph: a whole model or one operator on given values, and operators that the caller
// lowers. All follow the rules of ir/build.h: after a failure the outputs are IR_NONE. They need an arena
// guard, and a size that depends on data is a question, as in onnx_lower.
#pragma once

#include "frontend/onnx/model.h"

// The numbers are those of AttributeProto.AttributeType.
typedef enum attribute_type {
  ATTRIBUTE_FLOAT = 1,
  ATTRIBUTE_INT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_TENSOR,
  ATTRIBUTE_GRAPH, // never in an onnx_attribute
  ATTRIBUTE_FLOATS,
  ATTRIBUTE_INTS,
  ATTRIBUTE_STRINGS,
  ATTRIBUTE_SPARSE_TENSOR = 11, // read as a dense one
} attribute_type;

typedef struct onnx_attribute {
  const char *name;
  attribute_type type;
  size_t count; // of a list; a single number or string is a list of one
  union {
    const double *floats;
    const int64_t *ints;
    const char *const *strings;
    const tn_host_tensor *tensor; // its elements outlive the graph, and never change
  };
} onnx_attribute;

// One use of an operator.
typedef struct onnx_operation {
  const char *kind;       // "Conv"; outside the default domain, "com.microsoft.Gelu"
  int64_t opset;          // of its own domain; 0 means the newest in which it is supported
  const ir_value *inputs; // IR_NONE for one that is left out
  const onnx_attribute *attributes;
  size_t input_count, attribute_count, output_count;
} onnx_operation;

// Adds the operator's primitives to the current layer, and fills `outputs`. Messages don't name the operator.
// Lists, optionals and graph attributes can't pass this way.
void onnx_lower_operation(ir_graph *g, const onnx_operation *operation, ir_value *outputs);

// Operators that the caller lowers, in place of a refusal or of Tenon's own lowering.
typedef struct onnx_extension {
  bool (*takes)(void *context, const char *kind);
  // Fills `outputs`, or fails the graph; the driver has begun the layer, and adds the node's name to a
  // message. `g` may be the body of a block. An output that nothing reads may stay IR_NONE.
  void (*lower)(void *context, ir_graph *g, const onnx_operation *operation, ir_value *outputs);
  void *context;
} onnx_extension;

// As onnx_check, for a model that will be lowered with `extension`, which may be NULL.
tn_status onnx_check_extended(const onnx_model *model, const onnx_extension *extension);

typedef struct onnx_call {
  const ir_value *inputs; // one for each of the summary's; types and declared sizes are checked here
  // NULL, or one for each of the summary's `weights`: a value of the same type and shape that takes the
  // initializer's place, or IR_NONE.
  const ir_value *weights;
  const char *prefix;              // layers are named "<prefix>/<node>"; may be NULL
  const onnx_extension *extension; // may be NULL
} onnx_call;

// Adds a layer for each node, and fills `outputs`, one for each of the summary's. It adds no input or output
// to the graph, and the caller's layer is the current one again afterwards. The model must outlive the graph.
void onnx_lower_call(ir_graph *g, const onnx_model *model, const onnx_call *call, ir_value *outputs);

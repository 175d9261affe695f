// A model as its file has it: nodes in any order, which refer to values and functions by name. No string is
// NULL unless a comment says so.
#pragma once

#include "frontend/onnx/call.h"
#include "frontend/onnx/tensor.h"

typedef struct source_attribute {
  const char *name;
  const char *reference; // in a function, the caller's attribute that it stands for; otherwise NULL
  int type;
  size_t count; // of a list; a single number or string is a list of one
  union {
    const double *floats;
    const int64_t *ints;
    const char *const *strings;
    const onnx_tensor *tensor;
    const struct source_graph *graph;
  };
} source_attribute;

typedef struct source_names {
  const char *const *items; // an empty name is an input or output that is left out
  size_t count;
} source_names;

typedef struct source_node {
  const char *name;
  const char *domain; // empty for the default one
  const char *kind;   // the operator, after its domain if it has one
  const char *overload;
  source_names inputs, outputs;
  const source_attribute *attributes;
  size_t attribute_count;
} source_node;

typedef struct source_graph {
  const source_node *nodes;
  const onnx_tensor *initializers;
  const onnx_port *inputs, *outputs;
  size_t node_count, initializer_count, input_count, output_count;
} source_graph;

typedef struct source_function {
  const char *kind, *overload;
  source_names inputs, outputs;
  const source_attribute *defaults;
  const source_node *nodes;
  size_t default_count, node_count;
  hash_table opsets; // versions, by the hash of their domain
} source_function;

typedef struct source_model {
  const char *producer;
  source_graph graph;
  const source_function *functions;
  size_t function_count;
  hash_table opsets;
  int64_t ir_version;
} source_model;

// Frees the reader's scratch arena as it goes. Needs an arena guard.
tn_status source_parse(tensor_reader *reader, wire_span file, source_model *model);

// 0 if the domain is not imported.
int64_t source_opset(const hash_table *opsets, const char *domain);
// The node's name, or failing that its first output's, or its operator's.
const char *source_node_label(const source_node *node);

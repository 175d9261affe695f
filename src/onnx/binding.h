// What the driver keeps while it lowers a model, and how a node reaches it.
#pragma once

#include "onnx/program.h"

typedef struct lowered_slot {
  ir_value value;                // IR_NONE until it is lowered
  ir_value count;                // the true size of a padded value; otherwise IR_NONE
  onnx_element widened;          // what it stands for, if that is not its own type
  const onnx_sequence *sequence; // in place of `value`; otherwise NULL
} lowered_slot;

typedef struct lowering {
  const onnx_model *model;
  const onnx_request *request;
  ir_graph *graph;
  lowered_slot *slots;
  ARRAY(ir_port) layer_outputs;
} lowering;

typedef struct onnx_binding {
  lowering *lowering;
  const program_step *step;
} onnx_binding;

// Fails the graph for a type that nothing holds.
lowered_slot onnx_lower_tensor(ir_graph *g, const onnx_tensor *tensor);
// An initializer is lowered when it is first read.
lowered_slot onnx_read_slot(lowering *l, slot_id id);
// NULL if the node has none of that name.
const program_attribute *onnx_find_attribute(const onnx_node *node, const char *name);
// Lowers a graph attribute that takes no inputs, and makes its outputs the node's.
void onnx_inline_graph(onnx_node *node, const char *attribute);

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
  const onnx_model *model; // NULL for a single operator
  const program *program;
  const onnx_request *request;
  ir_graph *graph;
  lowered_slot *slots;
  const char *prefix; // of the layers' names, or NULL
  ARRAY(ir_port) layer_outputs;
} lowering;

typedef struct onnx_binding {
  lowering *lowering;
  const program_step *step;
} onnx_binding;

lowering onnx_begin_lowering(ir_graph *g, const onnx_model *model, const program *p,
                             const onnx_request *request);
void onnx_lower_steps(lowering *l, const program_block *block);
// Lowers a step in the current layer.
void onnx_apply_step(lowering *l, const program_step *step);
void onnx_lower_by_extension(onnx_node *node);
// The model's output, checked against its port.
ir_value onnx_read_result(lowering *l, size_t index);

// Fails the graph for a type that nothing holds.
lowered_slot onnx_lower_tensor(ir_graph *g, const onnx_tensor *tensor);
// An initializer is lowered when it is first read.
lowered_slot onnx_read_slot(lowering *l, slot_id id);
// NULL if the node has none of that name.
const program_attribute *onnx_find_attribute(const onnx_node *node, const char *name);
// Lowers a graph attribute that takes no inputs, and makes its outputs the node's.
void onnx_inline_graph(onnx_node *node, const char *attribute);

// What the driver keeps while it lowers a model, and how a node reaches it.
#pragma once

#include "frontend/onnx/program.h"
#include "ir/block.h"

// A tensor or a list. An optional is the value that it holds, or is absent.
typedef struct onnx_value {
  ir_value value;        // IR_NONE until it is lowered
  ir_value count;        // the true size of a padded value; otherwise IR_NONE
  onnx_element widened;  // what it stands for, if that is not its own type
  const onnx_list *list; // in place of `value`; otherwise NULL
  bool is_absent;
} onnx_value;

// The trip of a loop that is being lowered, and those of the loops around it.
typedef struct onnx_trip_link {
  ir_value number;
  const struct onnx_trip_link *outer;
} onnx_trip_link;

typedef struct lowering {
  const onnx_model *model; // NULL for a single operator
  const program *program;
  const onnx_request *request;
  ir_graph *graph;
  onnx_value *slots;
  const char *prefix; // of the layers' names, or NULL
  int depth;          // of graph attributes
  size_t spent;       // see onnx_spend
  // A trip may be lowered several times, in a block or not, and must draw the same numbers each time. So
  // draws in a graph attribute go by the trips, and by the seed and the layer of the outermost node.
  const onnx_trip_link *trips;
  ir_value outer_seed;
  uint32_t outer_layer;
  ARRAY(ir_port) layer_outputs;
  bool asker_needs_no_inputs; // see onnx_hold_instead
  struct growth *growth;      // NULL unless the length of a past is data
} lowering;

typedef struct onnx_binding {
  lowering *lowering;
  const program_step *step;
} onnx_binding;

lowering onnx_begin_lowering(ir_graph *g, const onnx_model *model, const program *p,
                             const onnx_request *request);
void onnx_lower_steps(lowering *l, const program_block *block);
// ir_hold, for each tensor in the value.
void onnx_hold(ir_graph *g, onnx_value value);
// Lowers a step in the current layer.
void onnx_apply_step(lowering *l, const program_step *step);
void onnx_lower_by_extension(onnx_node *node);
// Counts work in graph attributes, and fails once nested loops and second tries have made too much.
void onnx_spend(lowering *l, size_t work);
// Fails the graph if an input is a list of no known length.
void onnx_require_lengths(const lowering *l);
// `tensors` has one for each of the summary's inputs, and stays in the graph's arena.
void onnx_bind_inputs(lowering *l, const ir_value *tensors);
// The model's output, checked against its port. An optional tensor comes as a list.
onnx_value onnx_read_result(lowering *l, size_t index);

// Fails the graph for a type that nothing holds.
onnx_value onnx_lower_tensor(ir_graph *g, const onnx_tensor *tensor);
// An initializer is lowered when it is first read.
onnx_value onnx_read_slot(lowering *l, slot_id id);
// NULL if the node has none of that name.
const program_attribute *onnx_find_attribute(const onnx_node *node, const char *name);

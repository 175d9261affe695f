// What the lowerings of If, Loop, Scan and the recurrent layers share. Each is a block of the graph if it can
// be. If a shape differs between branches or trips, or depends on what the block computes, the host decides
// instead, and only the work that will be done is lowered.
#pragma once

#include "frontend/onnx/binding.h"

// Values of any kind.

// Fails if the input is left out.
onnx_value onnx_any_input(onnx_node *node, int index);
// Its inputs from `first` on.
onnx_value *onnx_any_inputs(onnx_node *node, int first);
void onnx_output_any(onnx_node *node, int index, onnx_value result);
// Fails unless it is a tensor. `role` is for the message.
ir_value onnx_tensor_of(onnx_node *node, onnx_value value, const char *role);
// The same for one element of the given type, which becomes a scalar.
ir_value onnx_scalar_of(onnx_node *node, onnx_value value, tn_type type, const char *role);

// The tensors in some values, in order.
ir_values onnx_tensors_in(ir_graph *g, const onnx_value *values, size_t count);
// Values like `models`, which hold `tensors`.
onnx_value *onnx_values_like(ir_graph *g, const onnx_value *models, size_t count, const ir_value *tensors);
// They have the same kinds, lengths, types and shapes.
bool onnx_values_agree(const ir_graph *g, const onnx_value *a, const onnx_value *b, size_t count);

// Graph attributes.

// Fails, and gives NULL, unless the attribute is a graph with so many inputs and outputs.
const program_block *onnx_body(onnx_node *node, const char *name, size_t inputs, size_t outputs);
// Lowers it in the current scope, and gives its outputs.
onnx_value *onnx_lower_body(onnx_node *node, const program_block *body, const onnx_value *inputs);
// Constants are computed ahead of a run, so a bad index among them would stop even a run that avoids it. This
// fails the graph for one in the nodes from `first` on.
void onnx_check_constants(ir_graph *g, ir_value first);

// Loops.

typedef struct onnx_trip {
  const onnx_value *next; // for each carried value
  const ir_value *rows;   // IR_NONE for one that is not wanted
  ir_value again;         // a bool scalar; IR_NONE means true
} onnx_trip;

typedef struct onnx_loop {
  onnx_node *node;
  // `number` is an int64 scalar. It may be called many times, and not all that it adds is kept.
  onnx_trip (*trip)(const struct onnx_loop *loop, ir_value number, const onnx_value *carried);
  const void *context;
  ir_value count, enter; // an int64 and a bool scalar; either may be IR_NONE
  const onnx_value *initial;
  size_t carried_count, row_count;
  int64_t most_unrolled; // a constant count up to this is unrolled, which is then faster
  bool may_pad;          // stacks may have room for `count` rows, if that saves a wait
} onnx_loop;

typedef struct onnx_loop_results {
  const onnx_value *finals;
  // [trips, the row's shape..]. IR_NONE if it is not wanted, or if there is no trip and none can be lowered.
  ir_value *stacks;
  ir_value padded_trips; // the true length of padded stacks; otherwise IR_NONE
} onnx_loop_results;

// The arrays are there even if the graph has failed.
onnx_loop_results onnx_run_loop(const onnx_loop *loop);

// The loop as its trips in a row. It may ask the host how many there are.
onnx_loop_results onnx_unroll(const onnx_loop *loop);
// The number of trips, if constants alone decide it; otherwise -1.
int64_t onnx_foresee_trips(const onnx_loop *loop);

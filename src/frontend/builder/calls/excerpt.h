// The calls that some outputs and operations need. It never changes, so many threads may replay it.
#pragma once

#include "frontend/builder/calls/record.h"

// Its values have numbers of their own, from 1. The inputs come first and have no calls.
typedef struct excerpt {
  object base;
  record *record;
  arena memory;
  ARRAY(call) calls;
  size_t value_count, input_count;
  const value_id *drafted_inputs; // their ids in the draft; NULL for an excerpt from a file
  value_list outputs;
  tn_port *ports; // the inputs, then the outputs
} excerpt;

// Returns NULL, and sets the message, when memory runs out.
excerpt *excerpt_create(record *r);
// Makes the graph whose context it is, with the variables that its record has now.
tn_status excerpt_to_graph(excerpt *e, tn_graph **graph);
// Of all inputs, and what tn_output and tn_perform were given.
tn_status excerpt_of_outputs(tn_graph *g, tn_graph **graph);
// A graph_lowering.
tn_status excerpt_replay(void *context, const onnx_request *request, ir_graph *g);

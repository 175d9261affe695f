// The model behind tn_graph.
#pragma once

#include "onnx/model.h"
#include "runtime/object.h"

#include <tenon/graph.h>

struct tn_graph {
  object base;
  onnx_model *model;
  tn_graph_info info;
  tn_port *ports; // the inputs, then the outputs
  tn_operator_use *operators;
};

// Lowers the graph for one set of input shapes, as onnx_lower does. Needs an arena guard.
tn_status graph_lower(const tn_graph *graph, const onnx_request *request, ir_graph *g);

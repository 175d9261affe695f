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

// Names every unsupported operator, and else the first input of an unsupported type. Needs an arena guard.
tn_status graph_check_support(const tn_graph *graph, arena *scratch);

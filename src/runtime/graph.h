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

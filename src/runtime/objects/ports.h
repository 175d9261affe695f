// Graphs of a model's views: see onnx_with_lengths and onnx_with_outputs.
#pragma once

#include "runtime/objects/graph.h"

// Takes the view over, even on failure. The new graph has the kernels of `source`, and keeps it alive.
tn_status graph_of_view(tn_graph *source, onnx_model *view, tn_graph **graph);

// A graph's inputs and outputs: finding and checking them, and views of a model that has others.
#pragma once

#include "runtime/objects/graph.h"

// "[batch, 3, ?]".
phrase port_spell_shape(const tn_port *port);
// These name the input when they fail.
tn_status input_find(const tn_graph *graph, const char *name, size_t *index);
tn_status input_check(const tn_port *port, tn_type type, const tn_shape *shape, uint64_t *bytes);

// For onnx_with_lengths and onnx_with_outputs. Takes the view over, even on failure. The new graph has the
// kernels of `source`, and keeps it alive.
tn_status graph_of_view(tn_graph *source, onnx_model *view, tn_graph **graph);

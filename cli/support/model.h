// A model's file and its declared inputs and outputs.
#pragma once

#include "support/options.h"

#include <tenon/graph.h>

// tn_graph_input or tn_graph_output.
typedef const tn_port *port_getter(const tn_graph *graph, size_t index);

tn_graph *load_model(const options *given);
// With open dimensions by name, as in "batch x 3 x 224 x 224".
const char *port_shape_text(const tn_port *port);
// Whether an open dimension has this name, which may be NULL.
bool port_has_dim(const tn_port *port, const char *name);
bool inputs_have_dim(const tn_graph *graph, const char *name);

// Which of a model's outputs replace which of its inputs.
#pragma once

#include "runtime/objects/graph.h"

#include <tenon/state.h>

#define NO_OUTPUT SIZE_MAX

// For each input of a loaded model, its output's place or NO_OUTPUT. Needs an arena guard.
tn_status pairs_find(const tn_graph *graph, const tn_state_pair *pairs, size_t count, arena *memory,
                     size_t **outputs);
// What a pass reads at first, and may assign, for the state in an input's tensor.
ir_value pairs_variable(ir_graph *g, ir_value input);

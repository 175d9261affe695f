#pragma once

#include "ir/graph.h"

// True if clamps or a short table prove that each of the integers is from 0 to count - 1. It folds nothing,
// so threads may ask at once.
bool ir_indices_fit(const ir_graph *g, ir_value indices, int64_t count);

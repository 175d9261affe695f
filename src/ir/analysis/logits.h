// Tells a classifier's raw scores from its probabilities.
#pragma once

#include "ir/graph.h"

// True if a linear layer gives the value, with no function after it that bounds it. False where that is
// unsure.
bool ir_is_linear_score(const ir_graph *g, ir_value v);

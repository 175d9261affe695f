// Where a small error turns into a large one.
#pragma once

#include "ir/graph.h"

// Whether the node magnifies small errors in this operand, as a floor or a comparison does.
bool magnifies_errors(ir_graph *g, const ir_node *node, int operand);
// For each value: it reaches such an operand through maps and views alone.
bool *find_magnified_values(ir_graph *g, arena *memory);
// For each value: it reaches such an operand or a softmax by any way, or is kept for a later trip, pass or
// stage.
bool *find_sensitive_values(ir_graph *g, arena *memory);

#pragma once

#include "ir/graph.h"

// The matmul `v` as a sum of products over parts of its depth. IR_NONE if it is better left whole.
ir_value split_depth(ir_graph *g, ir_value v);

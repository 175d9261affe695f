#pragma once

#include "ir/graph.h"

// The length that cuts an axis into about this many parts. It prefers one that needs no padding: a multiple
// of a vector, or else any if the parts `may_be_unaligned`.
int64_t part_length(int64_t length, int64_t parts, bool may_be_unaligned);

// The matmul `v` as a sum of products over parts of its depth. IR_NONE if it is better left whole.
ir_value split_depth(ir_graph *g, ir_value v);

// Finds weights that are unpacked from integers of a few bits, so that a unit can keep them packed.
#pragma once

#include "ir/graph.h"

// weight[n, k] = (code[n, k] - zeros[n, k / block]) * scales[n, k / block]. All are constants.
typedef struct packed_weights {
  ir_value bytes;  // the codes of each n in a row, lowest bits first
  ir_value scales; // of a float type
  ir_value zeros;  // of any type; IR_NONE if all are `zero`
  double zero;
  int64_t columns, depth, block; // whole blocks make the depth
  int bits;
} packed_weights;

// `right` is a product's fp32 operand, [1.., depth, columns].
bool packed_weights_match(ir_graph *g, ir_value right, packed_weights *found);

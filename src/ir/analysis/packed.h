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

// `right` is a product's constant operand, [1.., depth, columns].
bool packed_weights_match(ir_graph *g, ir_value right, packed_weights *found);
// The same, through views that join or reorder columns. It adds nodes for the tables.
bool packed_weights_match_views(ir_graph *g, ir_value right, packed_weights *found);
// Adds to a key what packed weights must share to be joined.
hash128 hash_packing(hash128 key, ir_graph *g, ir_value right);

// The operand again, from isolated copies of the three tables. So nothing folds it, and a kernel can unpack
// it as it loads it. Whole blocks of codes must fill whole bytes.
ir_value packed_weights_keep(ir_graph *g, ir_value right, const packed_weights *weights);
// True for such an operand. The tables that it finds have a row for each column.
bool packed_weights_are_kept(const ir_graph *g, ir_value right, packed_weights *found);

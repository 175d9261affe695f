// Weights that are ready for the matrix unit: they lie as its fragments, in the order of its lanes.
//
// Seen as [columns, depth], they are cut into squares, and the squares of one run of columns follow each
// other along the depth. In a square, each lane has a word of 16 bytes: four elements of the depth for each
// of two columns. Those columns are such that each lane's sums are four neighbours.
#pragma once

#include "plan/plan.h"

// Writes one run of columns, from the `count` of them that exist, which lie as the rest of the layout says.
void fragments_write(plan_layout layout, const uint16_t *columns, int64_t count, uint16_t *out);

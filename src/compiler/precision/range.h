// Finds the values that fp16 is known not to hold: from a constant, from an operation, or from what a run has
// shown. All others are taken to fit, and the kernels watch whether they do.
#pragma once

#include "compiler/precision/magnitude.h"

typedef enum range {
  RANGE_FITS,
  RANGE_OUTSIDE, // and so are its views
  RANGE_ABOVE,   // and so is all that is made of it, up to a product or a function with bounded results
} range;

// One for each value, in the compilation's scratch.
range *find_ranges(compilation *c, magnitudes *constants);
// True if a factor of a product or an attention does not fit, or its layer was found to need more.
bool factors_need_range(const ir_graph *g, const range *ranges, const ir_node *node);
// True for a map whose results are of ordinary size, whatever its operand's.
bool map_is_bounded(const ir_node *node);

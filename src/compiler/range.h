// Estimates from the graph's structure which values fp16 can hold. Nothing is known of the data, so inputs,
// normalisations and ordinary products of those are taken to fit, and the rest is judged against them.
#pragma once

#include "compiler/magnitude.h"

typedef enum range_kind {
  RANGE_BOUNDED,  // about -1 to 1, or a constant of ordinary size
  RANGE_ORDINARY, // an activation
  RANGE_DOUBTFUL, // probably fits: worth the risk only to reach the matrix unit
  // The rest don't fit.
  RANGE_EXACT, // made of wide integers, where each unit counts
  RANGE_TINY,
  RANGE_RECIPROCAL,
  RANGE_GROWN, // a square, a power or an exponential
  RANGE_HUGE,  // made of a constant beyond fp16, as a mask is
} range_kind;

typedef struct range {
  range_kind kind;
  // For a float, how many times larger than a value of its kind sums and scales have made it. For an integer,
  // a bound on its magnitude.
  double gain;
} range;

typedef struct range_estimator {
  ir_graph *graph;
  magnitudes constants;
  range *of; // for each value that is not constant
} range_estimator;

// The range of a value that is not constant, from those of its operands.
range range_estimate(range_estimator *e, ir_value v);
// Of a constant that a product reads.
range_kind range_of_weight(range_estimator *e, ir_value weight);
// Of a float: it may overflow or underflow fp16.
bool range_is_outside_half(range r);
// The operands of a matmul, a conv or an attention that are multiplied come first. 0 for any other node.
int range_factor_count(const ir_node *node);

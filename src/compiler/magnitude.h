// How large the elements of constants are, found without folding the weights.
#pragma once

#include "compiler/passes.h"

// Above this, adding an ordinary number to a value may overflow fp16.
#define HALF_SAFE_MAX 32768.0
// From this size on, a scale or a weight may take an activation out of fp16.
#define LARGE_FACTOR 512.0
// The smallest normal fp16.
#define HALF_NORMAL_MIN 0x1p-14

typedef struct magnitudes {
  ir_graph *graph;
  hash_table known;  // by key
  hash_table *saved; // the options', for large constants; may be NULL
} magnitudes;

magnitudes magnitudes_start(compilation *c);

// The largest finite magnitude among a constant's elements. For a large one that is made of others, it may
// be a bound instead, if that is below LARGE_FACTOR. A failure is the graph's.
double magnitude_of(magnitudes *m, ir_value v);

// How large the elements of constants are.
#pragma once

#include "compiler/passes.h"

// From this size on, a scale or an offset leaves too few of fp16's digits.
#define LARGE_FACTOR 512.0

typedef struct magnitudes {
  ir_graph *graph;
  hash_table known;  // by key
  hash_table *saved; // for large constants; it outlives the pass
} magnitudes;

magnitudes magnitudes_start(compilation *c);

// The largest finite magnitude among a constant's elements. For a large one that is made of others, it may
// be a bound instead, if that is below LARGE_FACTOR. A failure is the graph's.
double magnitude_of(magnitudes *m, ir_value v);
// fp16 holds the largest as a normal number, or all are 0.
bool magnitude_fits_half(magnitudes *m, ir_value v);
// Of an fp32 constant.
bool constant_is_finite(magnitudes *m, ir_value v);

typedef enum weight_spread {
  WEIGHTS_EVEN,   // fp16 serves each channel as it is
  WEIGHTS_UNEVEN, // a channel is outside its range, or some inputs count far more than others
  WEIGHTS_LEVELLED,
} weight_spread;

typedef struct weight_sizes {
  weight_spread spread;
  const float *largest; // of uneven ones: for each channel of the product's result
} weight_sizes;

// The operand of a matmul or a conv that holds constant fp32 weights; -1 if it has none.
int weights_operand(const ir_graph *g, const ir_node *product);
// Of the weights as they are folded.
weight_sizes weights_measure(magnitudes *m, const ir_node *product);
void weights_note_levelled(magnitudes *m, const ir_node *product);

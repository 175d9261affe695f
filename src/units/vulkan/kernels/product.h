// Matmul and convolution as one problem: for each batch, [rows, depth] times [columns, depth].
// A convolution's batches are its groups, its rows its output pixels, and its depth its window's channels.
#pragma once

#include "units/vulkan/kernels/generators.h"

typedef struct product_problem {
  int64_t batches, rows, columns, depth;
  int lanes; // of a load
  int result_lanes;
  int packed; // the elements along the depth that a template counts as one; more than 1 only for int8
  bool bytes; // the factors are loaded as int8, along the depth
  // Each operand's neighbours in memory lie along the depth, or else along its rows or columns.
  bool along_depth[2];
  int left_loads;      // that a vector of the left operand takes
  bool in_pairs;       // the shader cores take them as fp16
  bool is_ready;       // the right one lies as fragments, and has no load_right: see plan/fragments.h
  bool has_depthwise;  // the left one's load is such a convolution
  const ir_node *norm; // the left one, if its kernel must normalise the rows: see ir_normalize_folded
  walk batch_walk, row_walk, depth_walk;
} product_problem;

typedef struct product_tile {
  int64_t rows, columns, depth;
} product_tile;

product_problem product_of(shader *s, int lanes);
// For a product of int8 factors.
product_problem product_of_bytes(shader *s, int lanes, int packed);
const char *product_describe(shader *s, const product_problem *p);

// Writes load_left and load_right(batch, line, k), where `line` is a row or a column; whichever of `line`
// and `k` the lanes lie along counts vectors. They give zero past the depth. Writes the epilogue for
// (batch, row, column), where `column` counts vectors. Returns the number of tiles.
int64_t product_emit(shader *s, const product_problem *p, product_tile tile);

// Writes a function that gives one load's lanes as a word of 16 bytes, or as floats if they are to be split.
void product_emit_word(shader *s, const product_problem *p, int factor, const char *name,
                       const char *parameters, expr *const *values);

// All zeros unless its weights are ready.
plan_fragments product_fragments(const shader *s);
// Sets WEIGHTS to their address, and DEPTH_FRAGMENTS for the `depth` of one tap.
void product_define_ready_weights(shader *s, int64_t depth);

// How far along `axis` an operand can be read with no mask: a weight's padding is zero.
int64_t product_readable(const shader *s, int operand, int axis);
// The same for the columns of a convolution.
int64_t product_readable_columns(const shader *s, const product_problem *p);

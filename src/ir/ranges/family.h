// One graph for many sizes. A family is the graphs that a model gives for a range of sizes, as far as they
// differ from the largest only in dimensions, offsets and constants. The largest then computes any of them,
// if each value holds the member's at the start of its axes, and the rest is masked wherever it could count.
//
// Nothing is inferred about a size. Its own graph is compared with the largest, and what differs is written
// in a table, which is all that the compiled graph needs.
#pragma once

#include "ir/graph.h"

// How one of the largest graph's nodes differs among the members. Numbers are places in the table, or 0.
typedef struct family_node {
  bool is_compared;            // its key differs in some member,
  bool varies;                 // and so do its elements or its shape
  bool is_listed;              // a constant whose elements are in the table,
  uint64_t listed_at;          // from this byte on
  ir_extents dims;             // the number of each dimension
  ir_extents offsets;          // the same for a slice's start, or a pad's `before`
  struct family_trace *traces; // while it grows: of each dimension, and then of each offset
} family_node;

typedef struct ir_family {
  ir_graph *largest;
  arena *memory;
  family_node *nodes;
  size_t node_count, member_count;
  // Once it is settled. A table starts with the numbers as int32s, of which the first is unused.
  ARRAY(int32_t) most, multiple; // each number in the largest graph, and what always divides it
  uint64_t table_bytes;
} ir_family;

// What a graph for a family keeps of it. Its inputs end in the parts of the table.
typedef struct ir_sizing {
  const int32_t *most, *multiple; // as in ir_family
  size_t number_count;
  const ir_extents *bindings; // the model's inputs, then its outputs
  size_t input_count;         // the model's
  const uint64_t *offsets;    // in the table, for each further input
  const void *table;          // the largest member's
  uint64_t table_bytes;
} ir_sizing;

// All need an arena guard, and graphs that compile_prepare has run on.

// The graph must outlive the family.
ir_family *family_create(ir_graph *largest, arena *memory);
// Both fail with TN_ERROR_UNSUPPORTED, and name the layer, if `g` can't be a member or is none.
tn_status family_admit(ir_family *family, ir_graph *g);
tn_status family_fill_table(const ir_family *family, ir_graph *g, void *table);
// Comes between those two.
void family_settle(ir_family *family);

// Makes a graph that equals the largest into the one for the whole family, and sets its `sizing`. Fails with
// TN_ERROR_UNSUPPORTED for a layer that masks can't serve.
tn_status family_mask(const ir_family *family, ir_graph *g);

// Axes that hold the same elements on both sides of a reshape. Side 0 is its operand.
typedef struct reshape_run {
  int first[2], end[2];
} reshape_run;
// Moves on from a run, or from all zeros. False if there is no more.
bool reshape_next_run(const tn_shape *from, const tn_shape *to, reshape_run *run);

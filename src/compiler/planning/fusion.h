// What the parts of the fuse pass share.
#pragma once

#include "compiler/passes.h"

typedef struct fusion_value {
  bool needed; // an output depends on it, and not through a constant that is folded
  bool is_output;
  bool is_pinned;   // an output, or what a block or an assignment needs in memory
  bool is_fenced;   // stored in its own precision, so that no driver cancels it
  bool is_repeated; // a step would compute it at several places for one element
  bool is_in_load;  // each of its readers computes it, whatever that costs
  bool is_small;    // so small that computing it again costs less than waiting for it
  bool stored;
  ir_value root;   // for an anchor and its store expression: the value that their step writes
  ir_value anchor; // for such a root
  int gates;       // likewise: see plan_step
  plan_values users;
} fusion_value;

typedef struct fusion {
  const compilation *compilation;
  const ir_graph *graph;
  arena *scratch;
  fusion_value *values;
} fusion;

// Stores the values that a driver would cancel against their readers.
void fuse_fences(fusion *f);
// Finds what belongs in a product's loads: packed weights, and what leads up to few rows.
void fuse_into_products(fusion *f);
// How many more tensors than operands an anchor may read for that.
int fuse_extra_reads(const fusion *f, const ir_node *anchor);
// Gives each anchor the longest run of maps and views that nothing else looks into.
void fuse_stores(fusion *f);
// Finds the small maps that lead to the queries, and to a fresh key, of attention with few rows.
void fuse_into_attention(fusion *f);
// Stores the values that would cost more to compute where they are used.
void fuse_loads(fusion *f);
// On a device that can't store a bool: stores a uint32 in the place of each.
tn_status fuse_bools(fusion *f);

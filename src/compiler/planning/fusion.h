// What the parts of the fuse pass share.
#pragma once

#include "compiler/passes.h"

typedef struct fusion_value {
  bool needed; // an output depends on it, and not through a constant that is folded
  bool is_output;
  bool is_pinned;   // an output, or what a block or an assignment needs in memory
  bool is_fenced;   // stored in its own precision, so that no driver cancels it
  bool is_repeated; // a step would compute it at several places for one element
  bool stored;
  ir_value root;   // for an anchor and its store expression: the value that their step writes
  ir_value anchor; // for such a root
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
// Gives each anchor the longest run of maps, reshapes and transposes that nothing else looks into.
void fuse_stores(fusion *f);
// Stores the values that would cost more to compute where they are used.
void fuse_loads(fusion *f);
// On a device that can't store a bool: stores a uint32 in the place of each.
tn_status fuse_bools(fusion *f);

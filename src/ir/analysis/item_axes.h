// Where the items of a batch lie in a value, and how each primitive carries that to its operands.
#pragma once

#include "ir/graph.h"

// Along `axis`, each item has `run` neighbouring places in turn, as many times over as the axis is long. With
// a run of 0 the value has no items: all of them share it.
typedef struct item_axis {
  int axis;
  int64_t run;
} item_axis;

// A run among a value's flat elements is the same in every reshape of it. False if no one axis holds it.
bool item_axis_find(const tn_shape *shape, int64_t flat_run, int64_t count, item_axis *found);
int64_t item_flat_run(const tn_shape *shape, item_axis items);
// Of one item's part.
tn_shape item_shape(const tn_shape *shape, item_axis items, int64_t count);

// Where an operand must have its items, for each item of the node to come from its own alone. False if the
// node works across them.
bool item_axis_of_operand(const ir_graph *g, const ir_node *node, int operand, item_axis items, int64_t count,
                          item_axis *found);

// How a transpose, a slice, a broadcast or an unfold reads one item's part of its operand. Views that read
// alike have equal walks, whatever their axes of size 1.
typedef struct item_walk {
  int64_t source_elements, start, rank;
  int64_t lengths[TN_MAX_RANK], strides[TN_MAX_RANK];
} item_walk;

bool is_strided_view(const ir_node *node);
item_walk item_walk_of(const ir_graph *g, const ir_node *view, item_axis items, item_axis source_items,
                       int64_t count);
bool item_walk_changes_nothing(const item_walk *walk);

// The proof goes from the outputs back to the inputs, through both graphs at once. A claim on a value holds
// if its node is the same in both, and the claims that follow on its operands hold. A claim that comes round
// again, in a loop, holds by induction on the trips.
#pragma once

#include "ir/analysis/item_axes.h"

#define MIXES "may mix the items"
#define DIFFERS "may depend on the count of items, or on their places"

// Each item's part of `many` is what `one` gives for that item.
typedef struct claim {
  ir_value many, one;
  int64_t run;     // among the flat elements, as in item_axis
  ir_value reader; // in `many`; it takes the blame for an input or a constant
} claim;

typedef struct value_pair {
  ir_value many, one;
} value_pair;

typedef struct proof {
  ir_graph *many, *one;
  int64_t count;
  const bool *is_split;
  bool *has_items;   // for each value: it surely comes from a split input
  value_pair *loops; // for each scope
  ARRAY(claim) waiting;
  hash_table seen;
  arena folded;
  const char *obstacle;
} proof;

static inline bool is_fixed(const proof *p) { return p->many == p->one; }
static inline const ir_node *node_of_many(const proof *p, claim c) { return ir_at(p->many, c.many); }
static inline const ir_node *node_of_one(const proof *p, claim c) { return ir_at(p->one, c.one); }

void add_claim(proof *p, ir_value many, ir_value one, int64_t run, ir_value reader);
bool has_item_shape(const proof *p, ir_value many, ir_value one, item_axis items);
// The data lasts until the next call. A constant that can't be folded proves nothing.
bool fold_both(proof *p, ir_value many, ir_value one, const void *data[2]);
// Where the `one` graph has the element that lies here in `many`.
int64_t place_alone(const proof *p, int64_t place, int64_t run);

// These add the claims that follow, and return NULL, or else what the node does that is in the way.
const char *claim_operand(proof *p, claim c, int operand, item_axis items);
const char *check_flat_gather(proof *p, claim c, item_axis items);
const char *check_flat_scatter(proof *p, claim c, item_axis items);
const char *check_parameter(proof *p, claim c);
const char *check_result(proof *p, claim c);

// Proves that the items of a batch don't meet: each gets the result that it would get alone.
#pragma once

#include "ir/graph.h"

// `many` is a model lowered for `count` items, at least two, which lie along the first axis of every output
// and of each input that `is_split`. `one` is the same model for one item. If the model fixes its batch, it
// is `many` again, and the proof is that every place in the batch computes the same from its own item.
// Without a proof it fails with TN_ERROR_UNSUPPORTED, and names what is in the way. It allocates in `many`'s
// arena.
tn_status ir_prove_items_apart(ir_graph *many, ir_graph *one, int64_t count, const bool *is_split);

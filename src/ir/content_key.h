// Keys of constants that hold from one process to the next.
#pragma once

#include "ir/graph.h"

// A node's own key may stand for its data by an address. This one reads the data, though it folds nothing.
// Needs an arena guard.
hash128 ir_content_key(const ir_graph *g, ir_value constant, arena *scratch);

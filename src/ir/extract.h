// Copies some of a graph's nodes into a graph of their own.
#pragma once

#include "ir/build.h"

typedef struct ir_extraction {
  const ir_graph *whole;
  ir_graph *part;
  arena *scratch;
  hash_table copies;       // by the key in the whole
  hash_table layers;       // by the place in the whole
  ARRAY(ir_value) sources; // for each of the part's inputs, its value in the whole
} ir_extraction;

// The whole has no blocks and no variables, and must outlive the part, which is empty. The part takes
// only the layers that it needs, so that its cost does not grow with the whole.
ir_extraction ir_extraction_start(const ir_graph *whole, ir_graph *part, arena *scratch);
// Has the part compute a node that is neither an input nor constant.
void ir_extract_node(ir_extraction *e, ir_value v);
// The part's value for one of the whole's: a node that was extracted, a copy of a constant, or else an input.
ir_value ir_extract_value(ir_extraction *e, ir_value v);

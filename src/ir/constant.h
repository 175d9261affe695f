// The elements of values that are known before a run. Constants are folded only when something asks for
// them, so lowering a model again for a new shape does not touch its weights.
#pragma once

#include "ir/graph.h"

// The dense elements of a value whose node `is_constant`, kept in the graph. NULL once the graph has failed.
const void *ir_constant_data(ir_graph *g, ir_value v);

// The same for a weight: they and all that leads to them go in `scratch`, and the graph keeps nothing.
tn_status ir_constant_compute(const ir_graph *g, ir_value v, arena *scratch, const void **data);

// True if the value is a constant with one element, or views of one. Never computes a large tensor.
// `element` points at it, in the value's type.
bool ir_is_uniform(ir_graph *g, ir_value v, const void **element);
// The same, as a number.
bool ir_uniform_number(ir_graph *g, ir_value v, double *number);

// The elements of a value on which a shape depends. If it is not constant, they are the graph's next answer.
// When no answer is left, `question` is set to the value, the graph fails with TN_ERROR_UNSUPPORTED and NULL
// comes back: the runtime computes the question, and lowers again with one more answer.
const void *ir_known_data(ir_graph *g, ir_value v);
// Once there is a question, says that the rest of the lowering will read `v`, which may be IR_NONE. The run
// that answers keeps what it computes of such values. One that is left out is computed again.
void ir_hold(ir_graph *g, ir_value v);

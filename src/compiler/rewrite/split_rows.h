#pragma once

#include "ir/graph.h"

// Each gives a value that equals `v`, or IR_NONE to keep it.
ir_value split_reduction(ir_graph *g, ir_value v);
ir_value split_normalisation(ir_graph *g, ir_value v);

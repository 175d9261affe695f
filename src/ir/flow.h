// The blocks that are being built, and the assignments in them. Nothing outside this folder includes it.
#pragma once

#include "ir/block_node.h"

typedef ARRAY(size_t) variable_list; // places among the graph's variables

typedef struct open_block {
  ir_block block;
  bool is_loop, has_else;
  ir_scope outer;
  uint32_t layer;
  size_t first_change;
  ir_value condition; // or a loop's `enter`
  ir_value count;
  int taken;            // the side that a constant condition takes, or -1
  ir_values first;      // the first side's values, or the initial ones
  ir_values parameters; // for each initial value
  ir_value trip;
  variable_list variables; // whose values end `first`
} open_block;

// What a variable held before, so that it can be put back.
typedef struct variable_change {
  size_t variable;
  ir_variable_state before;
} variable_change;

typedef struct ir_flow {
  ARRAY(open_block *) open;
  ARRAY(variable_change) changes;
  hash_table joined; // by a loop's scope and a variable: the loop carries it
} ir_flow;

ir_flow *flow_of(ir_graph *g);
ir_value flow_current_value(ir_graph *g, size_t variable);
void flow_set_variable(ir_graph *g, size_t variable, ir_value value);
// Those that were set since the change `first`, each once.
variable_list flow_changed_variables(ir_graph *g, size_t first);
// Takes back the changes from `first` on.
void flow_undo(ir_graph *g, size_t first);

// Branches, loops, variables and custom nodes. These follow the rules of ir/build.h.
//
// A block's body is a scope of the one graph. Between a `begin` and its `end`, the ordinary builder calls add
// to the body, and may use any value of the scopes around it, so capturing takes no call and constants stay
// constants. A value that is used after its scope has ended fails the graph. What a loop does not change is
// put ahead of it as it is built, unless it can raise a fault. Inside a loop, ir_seed differs from trip to
// trip. Every array of results is filled in, with IR_NONE if the graph has failed.
#pragma once

#include "ir/build.h"

#define IR_MAX_NESTING 32
#define IR_MAX_TRIPS INT32_MAX

// `condition` is one bool. Both branches give `count` values that agree in type and shape. If the condition
// is constant, no block is made, and the results are those of the branch that it takes.
void ir_begin_if(ir_graph *g, ir_value condition);
void ir_begin_else(ir_graph *g, const ir_value *then_values, size_t count);
void ir_end_if(ir_graph *g, const ir_value *else_values, size_t count, ir_value *results);

// for (trip = 0, go = enter; go && trip < count; trip++) { carried = next; go = again; }
// A `while` builds its test twice, for `enter` and for `again`. A do-while has no `enter`.
typedef struct ir_loop_head {
  ir_value count; // one int32 or int64; IR_NONE means no end. A constant one is also a bound.
  ir_value enter; // one bool; IR_NONE means true
  // A loop that would go on after this many trips stops and raises the fault. 0 means the graph's
  // `loop_bound`, or none.
  int64_t bound;
  const ir_value *initial;
  size_t carried_count;
} ir_loop_head;

typedef struct ir_loop_tail {
  ir_value again;       // one bool; IR_NONE means true
  const ir_value *next; // for each carried value, with its type and shape
  const ir_value *rows; // values to keep from each trip, which needs a bound or a constant count
  size_t row_count;
} ir_loop_tail;

typedef struct ir_loop_results {
  const ir_value *finals; // the carried values after the last trip
  const ir_value *stacks; // [most trips, the row's shape..]; zeros past the trips that were made
  ir_value trips;         // an int64 scalar
  ir_value stopped;       // a bool scalar: its condition ended it, not its count or bound
} ir_loop_results;

// Fills in the values that the body sees, and returns the trip's number, an int64 scalar.
ir_value ir_begin_loop(ir_graph *g, const ir_loop_head *head, ir_value *carried);
// The arrays are in the graph's arena.
ir_loop_results ir_end_loop(ir_graph *g, const ir_loop_tail *tail);

// To try a lowering and take it back: rewinding abandons the blocks that were begun since the mark and the
// assignments, and forgets a failure, unless that is a question of ir_known_data. Returns true if the graph
// is then sound. ir_known_data of a value that is computed inside a block is a failure, and not a question.
typedef struct ir_mark {
  ir_scope scope;
  size_t open_blocks, changes;
  bool had_failed;
} ir_mark;
ir_mark ir_set_mark(const ir_graph *g);
bool ir_rewind(ir_graph *g, ir_mark mark);

// State that lasts between runs. The runtime gives its storage by `id`: dense, in its own type, and aligned
// as a binding is. The same id gives the same IR_VARIABLE node, which stands for its value as a run starts.
ir_value ir_variable(ir_graph *g, uint64_t id, tn_type type, const tn_shape *shape);
// Its value after the assignments so far. Those in a block are carried through it.
ir_value ir_read(ir_graph *g, ir_value variable);
// Every assignment is kept. The last value is in the storage when the run ends; earlier reads are unchanged.
void ir_assign(ir_graph *g, ir_value variable, ir_value value);

// Work that a unit does by `payload`, which must outlive the plan. Its operands and results are dense and in
// their own types, and no result shares memory with an operand. It is never folded, and is dropped if no
// result is used. Equal `key`s on equal operands are one node.
typedef struct ir_custom_result {
  tn_type type;
  tn_shape shape;
} ir_custom_result;

struct ir_custom {
  const char *name;
  hash128 key;
  const void *payload;
  tn_units units; // TN_UNIT_CPU, TN_UNIT_GPU or both
  // For the cpu unit. It may be called from many threads at once.
  tn_status (*run)(const ir_graph *g, const ir_custom *custom, const void *const *operands,
                   void *const *results);
  const ir_value *operands; // in a node's copy, these give types and shapes only: see ir_operands
  size_t operand_count;
  const ir_custom_result *results;
  size_t result_count;
};
// Copies the description and its arrays.
void ir_custom_call(ir_graph *g, const ir_custom *custom, ir_value *results);

// Reading back. An IR_RESULT's operand is an IR_IF, IR_LOOP or IR_CUSTOM, and `result` is its place among
// that node's results. A loop's results are its finals, its stacks, `trips` and `stopped`. Variables that a
// block assigns are among its values, after the caller's. The arrays are in the graph's arena.

typedef ARRAY(ir_value) ir_values;

// All operands of one of those three nodes, which holds them in IR_BUNDLEs.
ir_values ir_operands(const ir_graph *g, ir_value block);
// The node for a result, whether or not it was asked for before.
ir_value ir_result(ir_graph *g, ir_value block, size_t index);

typedef struct ir_body {
  ir_scope scope;
  ir_values parameters; // a loop's carried values, then its trip; none for a branch
  ir_values results;    // a branch's values; a loop's `next`, then its rows, then `again`
  ir_values captures;   // the values from outside that it uses or gives, but for constants
  ir_values nodes;      // all that it computes, in order, in the blocks within it too
} ir_body;

typedef struct ir_if_parts {
  ir_value condition;
  ir_body branches[2]; // then, else
} ir_if_parts;
ir_if_parts ir_read_if(const ir_graph *g, ir_value block);

typedef struct ir_loop_parts {
  ir_loop_head head;  // `enter` is never IR_NONE here, nor is the body's `again`
  int64_t most_trips; // by its bound or its constant count; -1 if it has neither
  size_t row_count;
  ir_body body;
} ir_loop_parts;
ir_loop_parts ir_read_loop(const ir_graph *g, ir_value block);

// Builds a body again in the current scope, on other parameters and captures, and fills in its results. NULL
// `captures` keeps them. To differentiate by a capture, pass ir_isolate of it, which costs nothing later.
void ir_copy_body(ir_graph *g, const ir_body *body, const ir_value *parameters, const ir_value *captures,
                  ir_value *results);

// How block nodes hold their parts, for the builder and the compiler.
#pragma once

#include "ir/block.h"

// The operands of a branch are its condition, one side's values, and the other's. Those of a loop are
// `enter`, the initial values, `again`, the next values, the rows, and its count if it has one.
typedef struct ir_block {
  ir_scope scopes[2];         // a loop has one
  size_t width;               // a branch's results, or a loop's carried values
  const ir_value *parameters; // for each carried value, and then the trip, an int32
  size_t row_count;
  bool has_count;
  int64_t bound;      // 0 if it has none
  int64_t most_trips; // -1 if nothing limits them
  // The compiler has made rows, trip and count into carried values. After the finals comes one more result, a
  // uint32 that is not 0 if the loop was still going at `most_trips`.
  bool is_lowered;
  bool is_counted; // of a lowered loop: it always makes `most_trips`
} ir_block;

static inline size_t block_first(size_t index) { return 1 + index; }
static inline size_t branch_second(const ir_block *block, size_t index) { return 1 + block->width + index; }
static inline size_t loop_again(const ir_block *block) { return 1 + block->width; }
// The rows follow the carried values here.
static inline size_t loop_next(const ir_block *block, size_t index) { return 2 + block->width + index; }
static inline size_t loop_count(const ir_block *block) { return 2 + 2 * block->width + block->row_count; }

static inline bool block_has_fixed_count(const ir_block *loop) {
  return loop->most_trips >= 0 && !loop->bound;
}
bool block_always_holds(ir_graph *g, ir_value condition);

ir_scope block_new_scope(ir_graph *g, ir_scope parent, bool is_loop);
ir_value block_operand(const ir_graph *g, ir_value block, size_t index);
// Adds an IR_IF or an IR_LOOP to the current scope. The description is copied.
ir_value block_add(ir_graph *g, ir_op op, const ir_block *block, const ir_value *operands, size_t count);
// Adds the node of a block again, on other operands.
ir_value block_with_operands(ir_graph *g, ir_value block, const ir_value *operands, size_t count);
// A parameter of a loop's scope, with the type and shape of `like`; an empty constant if that has no
// elements.
ir_value block_parameter(ir_graph *g, ir_scope scope, size_t index, ir_value like);
// What a stack of this row starts as.
ir_value block_empty_stack(ir_graph *g, ir_value row, int64_t trips);

// What the kernels share as a program is made and run.
//
// Going back from the outputs, each kind of kernel is offered each value that is needed. One that takes it
// says which values it reads. Going forward, it then adds its step.
#pragma once

#include "units/cpu/fast/fast.h"
#include "units/cpu/portable/task.h"

#define FAST_MAX_READS 12
#define FAST_ALIGNMENT 64
#define FAST_BLOCK 8

typedef enum fast_space { FAST_INPUT, FAST_OUTPUT, FAST_WEIGHT, FAST_HEAP } fast_space;

struct fast_buffer {
  fast_space space;
  uint32_t binding;
  uint64_t offset, bytes;
  size_t first_step, last_step; // in the heap: when it is written, and last read
  // A weight is a constant's dense elements, unless `pack` lays them out.
  ir_value constant;
  hash128 key;
  tn_status (*pack)(const void *packer, const void *dense, void *packed);
  const void *packer;
  const void *data;
  shared *owner; // of `data`; NULL if the graph holds it
};

struct fast_call {
  const fast_program *program;
  const void *in[FAST_MAX_READS]; // each view's first element
  void *out, *scratch;
  uint32_t seed;
};

typedef struct fast_builder fast_builder;
typedef void fast_emitter(fast_builder *b, ir_value v, void *match);

typedef struct fast_value {
  uint32_t uses;
  ir_value reader; // the root of the steps that read it, if `is_shared` is false
  bool is_needed, is_shared;
  fast_emitter *emit; // NULL if it is computed within another value's step
  void *match;
  fast_view view, blocked; // it has either or both: see blocks.c
} fast_value;

struct fast_builder {
  fast_program *program;
  ir_graph *graph;
  arena *memory, scratch; // the program's, and the builder's own
  fast_value *values;
  hash_table weights; // by key
  bool prefers_blocks;
  ir_value current;    // the one whose steps are being added
  plan_values pending; // computed or viewed since the last step
};

// Each of these returns true if it takes the value.
bool fast_match_product(fast_builder *b, ir_value v);
bool fast_match_map(fast_builder *b, ir_value v);
bool fast_match_view(fast_builder *b, ir_value v);
bool fast_match_join(fast_builder *b, ir_value v);
bool fast_match_pool(fast_builder *b, ir_value v);
bool fast_match_rows(fast_builder *b, ir_value v);
bool fast_match_attention(fast_builder *b, ir_value v);

// The step that writes `root` reads `v`.
void fast_need(fast_builder *b, ir_value root, ir_value v);
// Has `emit` compute the value from all of its operands. Returns true.
bool fast_take(fast_builder *b, ir_value v, fast_emitter *emit);
// Computes the value from dense operands, by the portable kernel.
fast_emitter fast_emit_portable;

// Axes from the outermost in memory to the innermost.
typedef struct fast_order {
  int axes[TN_MAX_RANK];
} fast_order;

fast_order fast_row_major(void);
// Row-major, but with one axis moved last.
fast_order fast_order_with_inner(int rank, int axis);
// The order in which the view lies, which is row-major where it leaves a choice.
fast_order fast_order_of(const fast_view *view);
cpu_strides fast_strides_in(const tn_shape *shape, const fast_order *order);
bool fast_is_dense_in(const fast_view *view, const fast_order *order);
// The same elements, with the axes in this order.
fast_view fast_permuted(const fast_view *view, const fast_order *order);
// False if strides can't express it.
bool fast_reshaped(const fast_view *view, const tn_shape *shape, fast_view *result);

fast_view fast_view_of(fast_builder *b, ir_value v);
// A view of the value that is dense in this order; it is copied if need be.
fast_view fast_view_in(fast_builder *b, ir_value v, const fast_order *order);
// A new tensor in the heap, of the value's type and shape.
fast_view fast_tensor_for(fast_builder *b, ir_value v, const fast_order *order);
fast_buffer *fast_weight(fast_builder *b, ir_value constant, hash128 key, uint64_t bytes);
void fast_add_copy(fast_builder *b, const fast_view *from, const fast_view *to);
// The step is valid until the next is added.
fast_step *fast_add_step(fast_builder *b, const fast_kernel *kernel, const fast_view *in, int in_count,
                         const fast_view *out);
void fast_add_scratch(fast_builder *b, fast_step *step, uint64_t bytes);
// Gives each tensor in the heap its offset.
tn_status fast_pack_heap(fast_program *program, arena *scratch);

extern const fast_order fast_blocked_order;
bool fast_blocks_pay(const ir_graph *g, const uint32_t *uses);
// For an image with one channel or whole blocks of them. No element moves.
fast_view fast_split_channels(const fast_view *image);
fast_view fast_blocked_tensor_for(fast_builder *b, ir_value v);
// These two copy the value if it does not lie so yet.
fast_view fast_blocked_view_of(fast_builder *b, ir_value v);
void fast_unblock(fast_builder *b, ir_value v, const fast_order *order);

// Runs a portable kernel's helper, which needs a task and an arena guard.
tn_status fast_run_task(const fast_step *step, const fast_call *call,
                        void (*work)(const cpu_task *task, const fast_step *step, const fast_call *call));
// How many items of this many elements make it worth waking a thread.
static inline int64_t fast_grain(int64_t item_elements) { return divide_up(8192, max_i64(item_elements, 1)); }

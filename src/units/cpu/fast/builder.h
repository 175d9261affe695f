// What the kernels share as a program is made and run.
//
// Going back through the turns, each kind of kernel is offered each value that is needed. One that takes it
// says which values it reads. Going forward, it then adds its step.
#pragma once

#include "units/cpu/fast/fast.h"
#include "units/cpu/portable/task.h"

#define FAST_MAX_READS 12
#define FAST_ALIGNMENT 64
#define FAST_BLOCK 8
// Fewer elements than this are not worth waking a thread for.
#define FAST_GRAIN 8192

typedef enum fast_space {
  FAST_INPUT,
  FAST_OUTPUT,
  FAST_VARIABLE,
  FAST_WEIGHT,
  FAST_HEAP,
  FAST_MOVED, // from the heap to its `place`
} fast_space;

struct fast_buffer {
  fast_space space;
  uint32_t binding; // a variable's is its tensor's index in the plan
  uint64_t offset, bytes;
  size_t first_step, last_step; // in the heap: when it is written, and last read
  fast_buffer *place;
  bool is_place;
  plan_values viewers; // of a place: the values that have lain in it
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
  bool is_captured;    // a block within its scope reads it, so it lies dense and stays so
  bool is_initial;     // a loop overwrites it
  size_t turn;         // when its steps are added
  ARRAY(size_t) reads; // the turns in which it is read
  fast_emitter *emit;  // NULL if it is computed within another value's step
  void *match;
  fast_view view, blocked; // it has either or both: see channel_blocks.c
} fast_value;

// A value, or else a block's marker.
typedef struct fast_turn {
  ir_value value;
  const plan_step *marker;
} fast_turn;

typedef struct fast_scope {
  size_t end_turn, first_step, first_rescue;
} fast_scope;

typedef struct fast_rescued {
  fast_value *value;
  fast_view view; // as it was
} fast_rescued;

struct fast_builder {
  fast_program *program;
  ir_graph *graph;
  arena *memory, scratch; // the program's, and the builder's own
  fast_value *values;
  fast_scope *scopes;
  ARRAY(fast_turn) turns;
  ARRAY(fast_rescued) rescued;
  hash_table weights; // by key
  bool prefers_blocks;
  int depth;
  ir_value current;    // the one whose steps are being added
  plan_values pending; // computed or viewed since the last step
};

// Each of these returns true if it takes the value.
bool fast_match_packed(fast_builder *b, ir_value v);
bool fast_match_product(fast_builder *b, ir_value v);
bool fast_match_map(fast_builder *b, ir_value v);
bool fast_match_view(fast_builder *b, ir_value v);
bool fast_match_join(fast_builder *b, ir_value v);
bool fast_match_pool(fast_builder *b, ir_value v);
bool fast_match_rows(fast_builder *b, ir_value v);
bool fast_match_attention(fast_builder *b, ir_value v);

bool fast_is_packed_product(const fast_builder *b, ir_value v);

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

fast_buffer *fast_new_buffer(fast_builder *b, fast_space space, uint64_t bytes);
static inline fast_buffer *fast_home(fast_buffer *buffer) { return buffer->place ? buffer->place : buffer; }
// The buffer must be alive at this step.
void fast_touch(fast_buffer *buffer, size_t step);
fast_view fast_dense_view(const ir_graph *g, ir_value v, fast_buffer *buffer);
fast_view fast_view_of(fast_builder *b, ir_value v);
// A view of the value that is dense in this order; it is copied if need be.
fast_view fast_view_in(fast_builder *b, ir_value v, const fast_order *order);
fast_view fast_copy_of(fast_builder *b, ir_value v, const fast_order *order);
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

void fast_find_places(fast_builder *b);
// Copies out what lies in the place and is read after this turn, up to the end of the scope.
void fast_rescue(fast_builder *b, const fast_buffer *place, size_t turn, ir_scope scope);
// Puts the source's elements in the place of `v`. If it can, it has them written there to begin with.
void fast_settle(fast_builder *b, ir_value v, ir_value source);

tn_status fast_order_turns(fast_builder *b);
void fast_add_marker(fast_builder *b, const plan_step *marker);

extern const fast_order fast_blocked_order;
bool fast_blocks_pay(const ir_graph *g, const uint32_t *uses);
// For an image with one channel or whole blocks of them. No element moves.
fast_view fast_split_channels(const fast_view *image);
fast_view fast_blocked_tensor_for(fast_builder *b, ir_value v);
// These two copy the value if it does not lie so yet.
fast_view fast_blocked_view_of(fast_builder *b, ir_value v);
void fast_unblock(fast_builder *b, ir_value v, const fast_order *order);

// How many items of this many elements make it worth waking a thread.
static inline int64_t fast_grain(int64_t item_elements) {
  return divide_up(FAST_GRAIN, max_i64(item_elements, 1));
}

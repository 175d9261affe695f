// A compiled graph as plain data: where each value lies, and the steps that compute them.
//
// A value with a tensor is in memory. Any other is computed where it is used, so the nodes between a step's
// anchor and the tensors that it reads are its load expressions, and those between the anchor and its root
// are its store expression.
#pragma once

#include "plan/extents.h"
#include "plan/target.h"
#include "plan/watch.h"

// What fits 128 bytes of push constants.
#define PLAN_MAX_READS 12
// Of every tensor in the heap and every weight. A binding on a device is aligned to 16 bytes.
#define PLAN_ALIGNMENT 256

typedef enum plan_space {
  PLAN_INPUT,
  PLAN_OUTPUT,
  PLAN_WEIGHT,
  PLAN_HEAP,
  PLAN_VARIABLE, // of an IR_VARIABLE: dense, in its own type, and given as a weight is
  PLAN_SHARED,   // it lies in the bytes of its `home`, with that one's type, and its layout unless both are
                 // dense
} plan_space;

// Axes lie in their logical order, but for `inner_axis`, which is moved last and takes `inner_pitch`
// elements. Channels-last is inner axis 1. A weight's padding is zero; in the heap it is anything.
typedef struct plan_layout {
  int inner_axis; // 0 for a scalar
  int64_t inner_pitch;
  // Where these are set, a weight that lay so is then cut into fragments. Only a product's kernel can read
  // it.
  plan_fragments fragments;
  int64_t fragment_depth; // of a column, with its padding
} plan_layout;

typedef struct plan_tensor {
  ir_value value;
  plan_space space;
  tn_type type; // as stored, which may differ from the value's
  plan_layout layout;
  uint32_t binding; // among the graph's inputs, or its outputs
  uint64_t offset;  // in the heap
  uint64_t bytes;
  struct plan_tensor *home; // of PLAN_SHARED; never shared itself
  struct plan_tensor *twin; // of a PLAN_CARRY's root's home and of its read's: the other
  bool is_exact;            // it must be dense, and have its value's type
  bool is_image;            // a binding that is one: see plan/texels.h
  uint32_t image_flags;
} plan_tensor;

typedef ARRAY(ir_value) plan_values;

// The steps of a block lie between its markers, which compute nothing and have a barrier on each side. The
// root of a marker or a custom step is its IR_IF, IR_LOOP or IR_CUSTOM, with a tensor of no bytes.
typedef enum plan_step_kind {
  PLAN_COMPUTE,
  // A plain copy that ends a trip, from a carried value's next to its parameter's home. A unit may instead
  // swap the twins after each trip, and copy only after the last, if their count is odd.
  PLAN_CARRY,
  PLAN_CUSTOM,
  PLAN_IF,
  PLAN_ELSE,
  PLAN_END_IF,
  PLAN_LOOP,
  PLAN_END_LOOP,
} plan_step_kind;

// Values that have one home. For a branch, `first` and `second` are what its two sides leave there. For a
// loop they are the initial value and what a trip leaves, and the body reads `parameter`.
typedef struct plan_link {
  ir_value first, second, parameter, result;
} plan_link;

// A branch takes its first side if `enter` is not 0. A loop is
//   for (trip = 0, going = enter; going && trip < most_trips; trip++) { the steps; going = again; }
// The three are uint32 scalars in the heap, and are IR_NONE in a loop that is only counted. No step reads
// `again`. A trip's number and the stacks are carried values like any other.
typedef struct plan_block {
  size_t begin, middle, end; // the steps: its first marker; PLAN_ELSE, or the first after a trip's computing
                             // steps; its last marker
  ir_value enter, again, going;
  int64_t most_trips;   // IR_MAX_TRIPS if it has no bound
  bool faults_at_bound; // if it is still going then
  ARRAY(plan_link) links;
  plan_values operands, results; // of a custom step, which has nothing else
} plan_block;

// How the matrix unit takes a product's floats. A split factor is a sum of 16-bit terms.
typedef enum plan_factors {
  PLAN_WHOLE,         // rounded to fp16; and any step that is not such a product
  PLAN_TWO_HALVES,    // 22 bits, under powers of two that each tile finds for itself
  PLAN_TWO_BFLOATS,   // 16 bits, with fp32's range
  PLAN_THREE_BFLOATS, // all of fp32
} plan_factors;

static inline int plan_terms(plan_factors factors) {
  return factors == PLAN_WHOLE ? 1 : factors == PLAN_THREE_BFLOATS ? 3 : 2;
}

typedef struct plan_step {
  tn_unit unit;
  const char *reason; // why this unit
  ir_value anchor;    // IR_NONE if the step only maps and moves elements
  ir_value root;      // the value that it writes
  ir_value reads[PLAN_MAX_READS];
  int read_count;
  int inner_axis; // of the anchor's first operand: the axis along which it lies closest in memory
  // Its store expression combines so many neighbours along the anchor's gate_axis: 2 or MOST_GATES; else 0.
  int gates;
  bool barrier; // every earlier step must finish before this one or a later one starts
  plan_step_kind kind;
  int depth;         // how many blocks are around it
  plan_block *block; // of a marker or a custom step
  // The value whose bytes the root takes, or IR_NONE. If the step reads it, it reads each element only for
  // that element of the root, or is a scatter that leaves the other elements alone.
  ir_value replaces;
  plan_factors factors;
  // On the shader cores, it may take its factors as fp16, and sum a few terms at a time in that.
  bool may_sum_pairs;
  uint32_t watched;     // bit `1 << subject` for each of its watches
  uint32_t first_watch; // among the plan's
  // It runs in a kernel for few rows. Such a product may have a normalisation of its rows in its load.
  bool has_few_rows;
  // Such an attention may cut its keys into parts. Their results lie in the heap, until a second kernel has
  // merged them.
  int key_parts;
  uint64_t parts_offset;
} plan_step;

typedef struct plan {
  ir_graph *graph;
  plan_tensor **tensor_of; // for each value; NULL if it is not in memory
  ARRAY(plan_tensor *) tensors;
  ARRAY(plan_step) steps;
  uint64_t heap_bytes;
  uint64_t
      piece_bytes; // nothing in the heap that is this small lies across a multiple of it; 0 if anything may
  // Where the heap's tensors end, and a device keeps its predicates: PLAN_LEVEL_BYTES for each of
  // the `levels` of nesting, and then PLAN_GATE_BYTES for each step. With no predicate, `levels` is 0.
  uint64_t control_offset;
  int levels;
  ARRAY(plan_watch) watches;   // in the order of their steps, and then of their subjects
  uint64_t marks_offset;       // in the heap: WATCH_MARKS_BYTES for each watch
  const bool *is_rounded;      // for each value: fp16 has had a part in it. NULL without watches.
  bool has_finite_keys;        // and values, where a bias of -infinity hides them: see `is_decoder`
  bool hides_nan;              // an output that is no float, such as an index, is made of rounded values
  const plan_extents *extents; // NULL unless it is for a range of sizes
} plan;

// The first offset from `offset` on at which `bytes` lie within one piece, unless they are larger than one.
static inline uint64_t plan_fit_in_piece(uint64_t piece_bytes, uint64_t offset, uint64_t bytes) {
  if (!piece_bytes || bytes > piece_bytes) return offset;
  uint64_t room = piece_bytes - offset % piece_bytes;
  return bytes <= room ? offset : offset + room;
}
// Takes room at the end of the heap, and returns its offset.
uint64_t plan_extend_heap(plan *p, uint64_t bytes);

static inline bool plan_step_watches(const plan_step *step, watch_subject subject) {
  return step->watched >> subject & 1;
}
// The place of a watch among its step's.
static inline int plan_watch_place(const plan_step *step, watch_subject subject) {
  return count_bits(step->watched & ((1U << subject) - 1));
}
// True for a map whose rounded operands may make it NaN or infinite.
bool plan_may_fail_by_rounding(const plan *p, const ir_node *node);

#define PLAN_LEVEL_BYTES 1280
#define PLAN_GATE_BYTES 32

static inline plan_tensor *plan_home(const plan_tensor *tensor) {
  return tensor->home ? tensor->home : (plan_tensor *)tensor;
}
static inline bool plan_step_has_kernel(const plan_step *step) { return step->kind <= PLAN_CARRY; }
// "loop", "else", a custom node's name, or the name of a kernel's root.
const char *plan_step_name(const plan *p, const plan_step *step);
// A scatter whose data is already where its result goes, so nothing is copied first.
bool plan_scatters_in_place(const plan *p, const plan_step *step);
// A product with the gates of a recurrent cell, and at most this much work.
bool plan_is_cell_within(const plan *p, const plan_step *step, uint64_t flops);
// True if the step may write its root over `old`: see `replaces`.
bool plan_can_replace(const plan *p, const plan_step *step, ir_value old, arena *scratch);

// Row-major with no padding: the layout of bindings, and of everything on the cpu unit.
plan_layout plan_dense_layout(const tn_shape *shape);
// Fills in each logical axis's stride, in elements, and returns the elements that the layout takes.
int64_t plan_strides(const tn_shape *shape, plan_layout layout, int64_t strides[TN_MAX_RANK]);
// Adds how a weight is stored to a key of its elements.
hash128 plan_storage_key(hash128 elements, const plan_tensor *weight);
// Equal for weights that hold the same bytes, among the plans of one model.
static inline hash128 plan_weight_key(const plan *p, const plan_tensor *weight) {
  return plan_storage_key(ir_at(p->graph, weight->value)->key, weight);
}

// A constant of one element that has no tensor. A kernel holds its value, and ignores its operands.
bool plan_is_literal(const plan *p, ir_value v);

// The values that a step computes, in order: its root, and those without a tensor that lead to it.
plan_values plan_step_values(const plan *p, const plan_step *step, arena *memory);

// Proves that each tensor is written before it is read and is intact until then, and that a barrier lies
// between any two steps that touch the same bytes when either writes.
tn_status plan_verify(const plan *p, arena *scratch);
void plan_print(const plan *p, text *out);

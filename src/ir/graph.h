// A graph of primitives with fixed shapes. Shapes are logical and row-major: where a value lies in memory,
// and in what order, is the plan's business. A model with open dimensions is lowered once for each shape.
#pragma once

#include "base/hash.h"
#include "base/text.h"
#include "ir/scalar.h"

#include <tenon/precision.h>

// A node and its one result. A node's operands have smaller ids, so ids are a topological order.
typedef uint32_t ir_value;

// No value. It reads as an fp32 scalar, so code may carry on after the builder has failed.
#define IR_NONE 0u
#define IR_MAX_OPERANDS 8
#define IR_MAX_SPATIAL 3

// The body of a branch or a loop: see ir/block.h. 0 is the graph outside every block.
typedef uint32_t ir_scope;
typedef struct ir_custom ir_custom;

// "Broadcast" below means: equal ranks, and each dimension equals the result's or is 1.
typedef enum ir_op {
  IR_INPUT,
  IR_CONSTANT,
  IR_IOTA, // int64 [n]: 0, 1, ...
  IR_SEED, // a uint32 scalar that differs from run to run

  // State and control: see ir/block.h.
  IR_VARIABLE,
  IR_PARAMETER, // what a trip of a loop starts with: a carried value, or the trip's number
  IR_BUNDLE,    // holds operands for the next three, which have any number; it has no value, nor have they
  IR_IF,
  IR_LOOP,
  IR_CUSTOM,
  IR_RESULT, // one result of those

  IR_MAP, // `scalar` on broadcast operands

  // Views.
  IR_RESHAPE,
  IR_TRANSPOSE, // the result's axis i is the operand's axis order[i]
  IR_SLICE,     // result[i] = operand[start + i * step] on each axis; a step may be negative
  IR_BROADCAST,
  IR_PAD,    // (x, scalar fill): `before` elements ahead of x on each axis, and the rest behind it
  IR_CONCAT, // along `axis`
  IR_UNFOLD, // result[.., i, .., k] = operand[.., i * stride + k * dilation, ..] along `axis`

  // (data, int32 or int64 indices): result[.., i, ..] = data[.., indices[.., i, ..], ..] along `axis`. The
  // other axes broadcast. A negative index counts from the end. One out of range reads 0 and raises the
  // fault.
  IR_GATHER,

  // Anchors: each needs a kernel of its own. Sums of 16-bit floats accumulate in fp32.
  IR_MATMUL,    // [.., M, K] x [.., K, N]; the leading axes broadcast
  IR_CONV,      // [N, C, spatial..] with [O, C / groups, window..], over zero padding
  IR_STENCIL,   // `combine` over a window on each axis; it has no padding of its own
  IR_REDUCE,    // `combine` over the set `axes`, which stay as 1
  IR_SOFTMAX,   // along `axis`
  IR_NORMALIZE, // over the set `axes`: (x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x^2) +
                // epsilon)
  // The mean and the standard deviation over the set `axes`. They lie along the first of those, and the
  // others stay as 1. Only the device's passes make it.
  IR_MOMENTS,
  // (q [.., S, D], k [.., T, D], v [.., T, E], optional bias [.., S, T]): softmax(scale * q k' + bias) v.
  // The leading axes broadcast, and so do the last two of the bias. A fifth operand is a hint for the device:
  // see ir_attention_up_to.
  IR_ATTENTION,
  IR_SCAN, // the inclusive running sum or product along `axis`
  IR_SORT, // the int64 indices of a stable sort along `axis`; NaN is the largest value
  // (data, indices, updates): data, with updates[.., i, ..] combined into [.., indices[.., i, ..], ..] along
  // `axis`, in the order of i. On other axes updates match data, and indices broadcast. Indices are read as
  // a gather's are; a bad one writes nothing.
  IR_SCATTER,
  // (fp32 boxes [B, N, 4] as low y, low x, high y, high x; bool candidates [B, N]; fp32 scalar limit) gives
  // bool [B, N]: a candidate stays unless its intersection over union with an earlier one that stayed is
  // above the limit. A box with no area overlaps nothing. Once `most` have stayed, the rest may go. Only the
  // first `strikers` count as earlier ones: all, or a multiple of 256.
  IR_SUPPRESS,
  IR_OP_COUNT
} ir_op;

// MIN and MAX give NaN if any element is. Over no elements, each gives its identity (an infinity for floats).
typedef enum ir_combine {
  IR_COMBINE_SUM,
  IR_COMBINE_PRODUCT,
  IR_COMBINE_MIN,
  IR_COMBINE_MAX,
  IR_COMBINE_ARG_MIN, // reductions over one axis only: the int64 index of the first extreme, or first NaN
  IR_COMBINE_ARG_MAX,
  IR_COMBINE_REPLACE, // scatter only
} ir_combine;

typedef enum ir_edge {
  IR_EDGE_FILL,
  IR_EDGE_CLAMP,
  IR_EDGE_REFLECT, // without repeating the edge, as often as needed
  IR_EDGE_WRAP,
  IR_EDGE_MASK, // adds nothing, and has the fill from `extents` on: see ir_mask
} ir_edge;

// For each axis, which of the lengths that vary in a range of sizes it has; 0 if it does not vary.
typedef struct ir_extents {
  uint32_t of[TN_MAX_RANK];
} ir_extents;

// Bit i stands for axis i.
typedef uint32_t ir_axes;

static inline int ir_first_axis(ir_axes axes) {
  int axis = 0;
  while (axis < TN_MAX_RANK - 1 && !(axes >> axis & 1)) axis++;
  return axis;
}

// What attention makes of scores that are not finite.
enum {
  IR_ZEROES_MASKED_ROWS = 1, // a row whose scores are all -infinity weighs nothing, and is not NaN
  IR_ZEROES_NAN_ROWS = 2,    // nor does any other whose weights would be NaN
  IR_BIAS_REPLACES = 4,      // a bias of IR_REPLACING_BIAS or less takes the score's place
};
typedef uint32_t ir_attention_rules;
#define IR_REPLACING_BIAS (-0x1p64)

typedef struct ir_conv_attributes {
  int64_t groups;
  int64_t stride[IR_MAX_SPATIAL], dilation[IR_MAX_SPATIAL], before[IR_MAX_SPATIAL], after[IR_MAX_SPATIAL];
} ir_conv_attributes;

typedef struct ir_stencil_attributes {
  ir_combine combine;
  int32_t window[TN_MAX_RANK], stride[TN_MAX_RANK], dilation[TN_MAX_RANK];
} ir_stencil_attributes;

typedef struct ir_node {
  ir_op op;
  tn_type type;
  tn_shape shape;
  int operand_count;
  ir_value operands[IR_MAX_OPERANDS];
  uint32_t layer;   // the first of the graph's layers that asked for this node
  ir_scope scope;   // where it is computed
  bool is_constant; // it depends on constants alone
  // Equal keys mean equal computations. A constant's key also holds among the graphs lowered from one model.
  hash128 key;
  const void *data; // dense elements: an IR_CONSTANT's, or those that ir_constant_data has kept
  union {
    uint32_t input; // IR_INPUT: its place among the graph's inputs
    struct {        // IR_MAP
      ir_scalar scalar;
      bool is_isolated; // made by ir_isolate
    };
    uint64_t variable;            // IR_VARIABLE: its id
    uint32_t result;              // IR_RESULT; and IR_PARAMETER, as the place among its loop's parameters
    const struct ir_block *block; // IR_IF, IR_LOOP
    const ir_custom *custom;
    size_t span; // IR_BUNDLE: above 1, its operands are bundles that hold this many each
    int axis;    // IR_CONCAT, IR_GATHER
    int order[TN_MAX_RANK];
    struct {
      int64_t start[TN_MAX_RANK], step[TN_MAX_RANK];
    } slice;
    struct {
      ir_edge edge;
      int64_t before[TN_MAX_RANK];
      ir_extents extents;
    } pad;
    struct {
      int axis;
      int64_t stride, dilation;
    } unfold;
    ir_conv_attributes conv;
    ir_stencil_attributes stencil;
    struct {
      ir_combine combine;
      ir_axes axes;
    } reduce; // IR_MOMENTS too
    struct {
      int axis;
      bool logarithm;
    } softmax;
    struct {
      ir_axes axes;
      bool centre;
      bool is_folded; // made by ir_normalize_folded
      double epsilon;
    } normalize;
    struct {
      double scale;
      ir_attention_rules rules;
    } attention;
    struct {
      int axis;
      ir_combine combine;
      bool is_unordered; // made by ir_put
    } scan, scatter;
    struct {
      int axis;
      bool descending;
    } sort;
    struct {
      int64_t most, strikers;
    } suppress;
  };
} ir_node;

typedef struct ir_port {
  const char *name;
  ir_value value;
} ir_port;

// What fp16 precision does with a layer's values.
typedef enum ir_layer_precision {
  IR_LAYER_ORDINARY,
  IR_LAYER_WIDE,   // as if it were among the options' fp32_layers
  IR_LAYER_SCALED, // gradients that a loss scale keeps in range
} ir_layer_precision;

typedef struct ir_layer {
  const char *name; // from the model, so any text; never empty
  const char *kind; // the model's name for the operator
  ir_layer_precision precision;
  uint32_t place; // among the layers of the whole graph, of which this one may be a part: see ir/extract.h
  uint32_t needs; // tn_need bits
} ir_layer;

typedef struct ir_scope_info {
  ir_scope parent;
  int depth;
  bool is_loop;
} ir_scope_info;

typedef struct ir_variable_state {
  ir_value source; // the IR_VARIABLE
  ir_value value;  // after the assignments so far
  size_t changes;  // how many assignments the graph had when it was last assigned
} ir_variable_state;

// A variable with this id, or a later one, lies in the tensor of the input at that distance.
#define IR_FIRST_BOUND_VARIABLE ((uint64_t)1 << 62)
static inline bool ir_is_bound(const ir_node *variable) {
  return variable->variable >= IR_FIRST_BOUND_VARIABLE;
}
static inline size_t ir_bound_input(const ir_node *variable) {
  return variable->variable - IR_FIRST_BOUND_VARIABLE;
}

static inline bool ir_is_assigned(ir_variable_state variable) { return variable.value != variable.source; }

typedef struct ir_graph ir_graph;

// Computes one node from dense operands. The runtime supplies the cpu unit's, to fold constants.
typedef struct ir_folder {
  tn_status (*fold)(void *context, const ir_graph *g, ir_value value, const void *const *operands,
                    void *result);
  void *context;
} ir_folder;

struct ir_graph {
  arena *memory;
  ir_folder folder;
  ARRAY(ir_node *) nodes;
  ARRAY(ir_port) inputs, outputs;
  ARRAY(ir_layer) layers;
  uint32_t current_layer; // given to new nodes
  ARRAY(ir_scope_info) scopes;
  ir_scope current_scope; // likewise
  ARRAY(ir_variable_state) variables;
  int64_t loop_bound;   // for loops that have none; set it before building
  bool is_for_proof;    // it will not run, so no lowering need choose its form by a size, for speed
  struct ir_flow *flow; // the blocks that are being built
  hash_table by_key;
  struct ir_shortcuts *shortcuts; // NULL unless it is for one of a range of sizes: see ir_takes_shortcut
  const struct ir_sizing *sizing; // NULL unless it is for a range of sizes: see ir/ranges/family.h
  tn_status status;               // the builder's first failure, whose message is in tn_last_error

  // What a lowering needs to know but only a run can tell: see ir_known_data.
  ARRAY(const void *) answers;
  size_t answers_used;
  ir_value question;
  ARRAY(ir_value) held; // see ir_hold
  size_t kept_inputs;   // so many of the last inputs are values that earlier stages of the run have kept
  bool is_partial;      // a question ended the lowering, so the model's later layers are missing
};

// Everything that takes a graph that is not const needs an arena guard.
ir_graph *ir_graph_create(arena *memory, ir_folder folder);
// Adds a layer and makes it the current one.
void ir_begin_layer(ir_graph *g, const char *name, const char *kind);
// The shortcuts that a model's layers had to pass up at some size in a range.
typedef struct ir_shortcuts {
  hash_table passed_up;
  bool is_learning; // else it does not change
} ir_shortcuts;
// For a simpler form that some sizes allow, as when a resizing is by a whole factor. Returns `applies`,
// unless the current layer can't take it along that axis at every size of a range, which then has one form
// for all.
bool ir_takes_shortcut(ir_graph *g, const char *name, int axis, bool applies);
// Keeps the first failure only. Returns IR_NONE.
ir_value ir_fail(ir_graph *g, tn_status status, const char *format, ...) PRINTF_LIKE(3, 4);

// Nodes never move.
static inline const ir_node *ir_at(const ir_graph *g, ir_value v) { return g->nodes.items[v]; }
static inline const tn_shape *ir_shape(const ir_graph *g, ir_value v) { return &ir_at(g, v)->shape; }
static inline tn_type ir_type(const ir_graph *g, ir_value v) { return ir_at(g, v)->type; }
static inline int ir_rank(const ir_graph *g, ir_value v) { return ir_at(g, v)->shape.rank; }
// A reshape has its operand's elements, and is never the operand of another.
static inline ir_value ir_skip_reshape(const ir_graph *g, ir_value v) {
  return ir_at(g, v)->op == IR_RESHAPE ? ir_at(g, v)->operands[0] : v;
}
// The value whose elements `v` has in another order.
static inline ir_value ir_skip_reordering(const ir_graph *g, ir_value v) {
  while (ir_at(g, v)->op == IR_RESHAPE || ir_at(g, v)->op == IR_TRANSPOSE) v = ir_at(g, v)->operands[0];
  return v;
}
static inline bool ir_was_kept(const ir_graph *g, ir_value v) {
  return ir_at(g, v)->op == IR_INPUT && ir_at(g, v)->input + g->kept_inputs >= g->inputs.count;
}
// A negative axis counts from the end. An axis that is not there reads as 1.
int64_t ir_dim(const ir_graph *g, ir_value v, int axis);
int64_t ir_elements(const ir_graph *g, ir_value v);

static inline bool ir_is_anchor(ir_op op) { return op >= IR_MATMUL; }
// No kernel computes these.
static inline bool ir_needs_memory(ir_op op) {
  return op <= IR_CONSTANT || (op >= IR_VARIABLE && op <= IR_RESULT);
}
static inline bool ir_is_block(ir_op op) { return op == IR_IF || op == IR_LOOP || op == IR_CUSTOM; }
bool ir_assigns_variables(const ir_graph *g);
// True if the node can raise the run's fault.
bool ir_can_fault(const ir_node *node);
// A slice that only cuts off the ends of axes.
bool node_is_crop(const ir_node *node);
// True if `inner` is `outer`, or lies within it.
bool ir_scope_within(const ir_graph *g, ir_scope inner, ir_scope outer);
// "conv", "add", "reshape".
const char *ir_node_name(const ir_node *node);

// For each value, how often the outputs, the assignments and the nodes that they need use it. 0 means dead.
uint32_t *ir_count_uses(const ir_graph *g, arena *memory);
// The live nodes, one a line.
void ir_print(const ir_graph *g, text *out);
// Checks the order, types and shapes of the live nodes again.
tn_status ir_verify(ir_graph *g);

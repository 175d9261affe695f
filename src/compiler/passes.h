// The passes, in the order in which they run.
#pragma once

#include "compiler/compile.h"

// What a product of floats needs of its factors.
typedef enum factor_need {
  FACTORS_EXACT,  // fp32
  FACTORS_DIGITS, // most of its digits
  FACTORS_RANGE,  // its range
  FACTORS_HALF,
} factor_need;

typedef struct compilation {
  ir_graph *graph;
  const compile_options *options;
  bool on_device; // else on the cpu unit
  // For each value, once the graph no longer changes.
  bool *is_half; // it is a float that is stored as fp16
  factor_need *factors;
  plan *plan;
  ARRAY(plan_step) blocks;      // a step for each branch, loop and custom node, in the order of their roots
  const bool *layer_keeps_fp32; // for each layer: the options name it
  hash_table magnitudes;        // stands in for the options' `constant_magnitudes`
  arena scratch;                // freed after each pass
} compilation;

// True if fp32 tensors are stored as fp16. In int8, those are what the model left unquantised.
static inline bool precision_narrows(tn_precision precision) {
  return precision == TN_PRECISION_FP16 || precision == TN_PRECISION_INT8;
}
static inline bool lacks_bools(const compilation *c) {
  return c->on_device && !(c->options->target.gpu_types >> TN_TYPE_BOOL & 1);
}
static inline bool layer_is_widened(const compilation *c, uint32_t layer) {
  return c->layer_keeps_fp32[layer] || c->graph->layers.items[layer].needs;
}
static inline bool layer_may_use_matrix(const compilation *c, uint32_t layer) {
  const tn_units *layer_units = c->options->layer_units;
  return c->options->target.units & TN_UNIT_MATRIX && !(layer_units && layer_units[layer] == TN_UNIT_GPU);
}
// True for a product or an attention that runs as one of few rows: see plan_step.
bool runs_as_few_rows(const compilation *c, const ir_node *node);
// True if every product of fp16 factors and many rows will be on the matrix unit, outside blocks.
bool halves_go_to_matrix(const compilation *c);
// What a move copies: see pass_isolate_blocks.
static inline ir_value source_of_move(const ir_graph *g, ir_value move) {
  return ir_skip_reshape(g, ir_at(g, move)->operands[0]);
}
// Gives the outputs and the assignments the values that theirs have become.
void replace_roots(ir_graph *g, const ir_value *new_of);

// These rewrite the graph.

// Drops the results and carried values that nothing uses, and makes a loop's other parts carried values.
tn_status pass_lower_blocks(compilation *c);
// In int8 precision: takes products of dequantised values on their integers.
tn_status pass_int8(compilation *c);
// Algebra, and folding scales into weights.
tn_status pass_simplify(compilation *c);
// Finds softmax, normalisation and attention where they are spelled out.
tn_status pass_recognise(compilation *c);
// On the device: makes the last of a replacing scatter's updates to one place win, and combines many updates
// side by side.
tn_status pass_scatters(compilation *c);
// On the device: sorts long lines by their digits, and scans them in pieces.
tn_status pass_long_lines(compilation *c);
// On a device that can't store a bool: passes each through a uint32.
tn_status pass_bool_words(compilation *c);
// On the device: reads the sign of an input or a variable from its bits.
tn_status pass_subnormal_signs(compilation *c);
// On the device: lets a total over a whole tensor run beside the step that stores that tensor.
tn_status pass_early_totals(compilation *c);
// On the device: merges products that share an operand, splits reductions that are too long for one
// workgroup, and spells out attention that is too wide for its kernel.
tn_status pass_shape_kernels(compilation *c);
// On the device: interleaves the channels of a product that maps combine, so that its store expression can.
tn_status pass_gates(compilation *c);
// On the host: keeps the values inside a layer of 16-bit floats in fp32.
tn_status pass_widen_layers(compilation *c);
// On the host, and for few queries: lets attention read the keys of grouped heads without repeating them.
tn_status pass_share_heads(compilation *c);
// In a decoder on the device: lets a token attend to its own key before that is in the cache, and a prompt
// stop where the cache's filled part ends.
tn_status pass_cached_keys(compilation *c);
// For the matrix unit: takes the sum of two large pointwise convolutions as one.
tn_status pass_summed_products(compilation *c);
// For the matrix unit: folds a normalisation's gain, shift and centring into the products that read it.
tn_status pass_fold_norms(compilation *c);
// On the device: keeps weights of 4 and 8 bits packed, for their products to unpack.
tn_status pass_packed_weights(compilation *c);
// On the device: takes the zero points out of integer products, so that their factors fit int8.
tn_status pass_bytes(compilation *c);
// Takes a wide convolution of a nearest upsampling on the small image.
tn_status pass_upsampled(compilation *c);
// For the matrix unit: turns a strided convolution of few channels into one of stride 1 over blocks of
// pixels.
tn_status pass_patches(compilation *c);
// Where weights are rounded to fp16: brings the channels of uneven ones to one size, by powers of two that
// the result gives back.
tn_status pass_level_weights(compilation *c);
// Ends each assignment, each side of a branch and each trip in moves, and lists the `blocks`. No later pass
// may rewrite the graph.
tn_status pass_isolate_blocks(compilation *c);
// Ends each output in an IR_COPY of its own.
tn_status pass_isolate_outputs(compilation *c);

// These fill in the plan.

// Computes the constants that very many weights are made from.
tn_status pass_keep_constants(compilation *c);
// Sets `is_half` and `factors`.
tn_status pass_precision(compilation *c);
// Makes the tensors, with their spaces and types, and the steps, in an order that is valid.
tn_status pass_fuse(compilation *c);
// Puts the steps of a block between its markers, and lets values take the places of those that they replace.
tn_status pass_order(compilation *c);
// Gives each step its unit.
tn_status pass_place(compilation *c);
// Says which products on the shader cores may sum a few terms at a time in fp16.
tn_status pass_pairs(compilation *c);
// Gives each tensor its layout and bytes.
tn_status pass_layout(compilation *c);
tn_status pass_ready_weights(compilation *c);
// Orders the steps so that independent ones run together, and sets the barriers.
tn_status pass_schedule(compilation *c);
// Gives each tensor in the heap its offset, by lifetime between barriers.
tn_status pass_memory(compilation *c);
// Cuts the keys of attention with few queries into parts, and gives their results a place in the heap.
tn_status pass_split_keys(compilation *c);
// Gives each step its watches, and those their place in the heap.
tn_status pass_watch(compilation *c);
// For a range of sizes: finds how much of each value is needed.
tn_status pass_extents(compilation *c);

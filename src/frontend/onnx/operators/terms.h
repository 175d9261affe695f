// Short forms for the arithmetic and the checks that lowerings are written in.
#pragma once

#include "frontend/onnx/operators/common.h"

static inline ir_value times(ir_graph *g, ir_value x, double factor) {
  return factor == 1 ? x : ir_mul(g, x, ir_number_like(g, x, factor));
}
static inline ir_value over(ir_graph *g, ir_value x, double divisor) {
  return divisor == 1 ? x : ir_div(g, x, ir_number_like(g, x, divisor));
}
static inline ir_value plus(ir_graph *g, ir_value x, double term) {
  return term == 0 ? x : ir_add(g, x, ir_number_like(g, x, term));
}
// x `scalar` number: with(g, IR_LESS, x, 0).
static inline ir_value with(ir_graph *g, ir_scalar scalar, ir_value x, double number) {
  return ir_binary(g, scalar, x, ir_number_like(g, x, number));
}
static inline ir_value at_least(ir_graph *g, ir_value x, double number) {
  return ir_binary(g, IR_LESS_EQUAL, ir_number_like(g, x, number), x);
}
static inline ir_value both(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_AND, x, y); }
static inline ir_value either(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_OR, x, y); }
// Both ends count. NaN is not within.
static inline ir_value within(ir_graph *g, ir_value x, double low, double high) {
  return both(g, at_least(g, x, low), with(g, IR_LESS_EQUAL, x, high));
}
// x where the condition holds, and the number elsewhere.
static inline ir_value kept_or(ir_graph *g, ir_value condition, ir_value x, double number) {
  return ir_select(g, condition, x, ir_number_like(g, x, number));
}
static inline ir_value add_optional(ir_graph *g, ir_value x, ir_value term) {
  return term ? ir_add(g, x, ir_cast(g, term, ir_type(g, x))) : x;
}

// int64 0, 1, ... along `axis` of a shape of `rank` ones.
static inline ir_value positions(ir_graph *g, int64_t count, int axis, int rank) {
  return ir_along(g, ir_iota(g, count), axis, rank);
}
static inline ir_value flattened(ir_graph *g, ir_value x) {
  return ir_reshape(g, x, SHAPE(ir_elements(g, x)));
}
// x[.., index, ..], without that axis, which counts from the front.
static inline ir_value item(ir_graph *g, ir_value x, int axis, int64_t index) {
  return ir_squeeze(g, ir_narrow(g, x, axis, index, 1), 1u << axis);
}
static inline ir_value joined(ir_graph *g, ir_value first, ir_value second, int axis) {
  return ir_concat(g, (ir_value[]){first, second}, 2, axis);
}

// Pads one axis, which counts from the front, with a number. A negative amount crops.
ir_value onnx_pad_axis(ir_graph *g, ir_value x, int axis, int64_t before, int64_t after, double fill);
// The int32 value of each run of `bits` bits (1, 2, 4 or 8) in the bytes along the last axis, lowest first.
ir_value onnx_unpack_bits(ir_graph *g, ir_value bytes, int bits);

// `name` is the input's name in the standard. These give true if nothing has failed so far.
bool onnx_require_rank(onnx_node *node, ir_value v, int rank, const char *name);
bool onnx_require_least_rank(onnx_node *node, ir_value v, int rank, const char *name);
// IR_NONE passes.
bool onnx_require_shape(onnx_node *node, ir_value v, const tn_shape *shape, const char *name);
// An input with one element, as a scalar; IR_NONE if it is left out.
ir_value onnx_scalar_input(onnx_node *node, int index, const char *name);

// A size from `least` to INT32_MAX. Anything else fails, and gives `least`.
int64_t onnx_size(onnx_node *node, int64_t size, int64_t least, const char *name);
// The same for an integer attribute. A `fallback` below `least` makes it required.
int64_t onnx_size_attribute(onnx_node *node, const char *name, int64_t fallback, int64_t least);
// The same for a list of `count` sizes. An empty list gives `least` for each.
void onnx_sizes(onnx_node *node, onnx_int_list list, int count, int64_t least, const char *name,
                int64_t *sizes);
// Fails on overflow, and gives 1.
int64_t onnx_size_product(onnx_node *node, int64_t a, int64_t b);

// The node's strides, dilations and pads, on any number of axes.
typedef struct onnx_steps {
  int64_t stride[TN_MAX_RANK], dilation[TN_MAX_RANK], before[TN_MAX_RANK], after[TN_MAX_RANK];
} onnx_steps;
onnx_steps onnx_read_steps(onnx_node *node, int axes);
// How many windows fit along one axis. Fails if none does.
int64_t onnx_count_steps(onnx_node *node, const onnx_steps *steps, int axis, int64_t size, int64_t window);

// Fails unless an operator that is unrolled over `steps` steps gives a graph of a workable size.
bool onnx_require_unrollable(onnx_node *node, int64_t steps);
// The same for an operator with no body, whose steps also count towards the model's unrolled nodes.
bool onnx_spend_steps(onnx_node *node, int64_t steps);

// Adds primitives to a graph; ir/graph.h says what each computes. Every call checks its operands, and after
// a failure every call returns IR_NONE, so callers check `status` once, at the end. Equal computations give
// the same value, and one that changes nothing gives its operand. A result with no elements is an empty
// constant, and an anchor that reads no elements is a constant too, so no kernel sees an empty tensor.
// An `axis` may count from the end.
#pragma once

#include "ir/graph.h"
#include "ir/shape.h"

ir_value ir_input(ir_graph *g, const char *name, tn_type type, const tn_shape *shape);
void ir_output(ir_graph *g, const char *name, ir_value v);

// Copies the elements.
ir_value ir_constant(ir_graph *g, tn_type type, const tn_shape *shape, const void *data);
// The elements, aligned for their type, outlive the graph and never change: their address stands for them.
ir_value ir_constant_borrowed(ir_graph *g, tn_type type, const tn_shape *shape, const void *data);
ir_value ir_number(ir_graph *g, tn_type type, double number);
ir_value ir_integer(ir_graph *g, tn_type type, int64_t number);
// A scalar of x's type.
ir_value ir_number_like(ir_graph *g, ir_value x, double number);
ir_value ir_iota(ir_graph *g, int64_t count);
ir_value ir_seed(ir_graph *g);

// These broadcast as NumPy does, adding leading axes. Types must already agree.
ir_value ir_unary(ir_graph *g, ir_scalar scalar, ir_value x);
ir_value ir_binary(ir_graph *g, ir_scalar scalar, ir_value x, ir_value y);
ir_value ir_select(ir_graph *g, ir_value condition, ir_value x, ir_value y);
ir_value ir_cast(ir_graph *g, ir_value x, tn_type type);
ir_value ir_bitcast(ir_graph *g, ir_value x, tn_type type);
static inline ir_value ir_add(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_ADD, x, y); }
static inline ir_value ir_sub(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_SUB, x, y); }
static inline ir_value ir_mul(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_MUL, x, y); }
static inline ir_value ir_div(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_DIV, x, y); }
static inline ir_value ir_min(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_MIN, x, y); }
static inline ir_value ir_max(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_MAX, x, y); }
static inline ir_value ir_less(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_LESS, x, y); }
static inline ir_value ir_equal(ir_graph *g, ir_value x, ir_value y) { return ir_binary(g, IR_EQUAL, x, y); }

ir_value ir_reshape(ir_graph *g, ir_value x, const tn_shape *shape);
ir_value ir_transpose(ir_graph *g, ir_value x, const int *order);
// Every element that it names must exist.
ir_value ir_slice(ir_graph *g, ir_value x, const int64_t *start, const int64_t *step, const tn_shape *shape);
// Adds leading axes as needed.
ir_value ir_broadcast(ir_graph *g, ir_value x, const tn_shape *shape);
// A negative amount crops. `fill` has one element; IR_NONE means 0. The node always has both operands.
ir_value ir_pad(ir_graph *g, ir_value x, const int64_t *before, const int64_t *after, ir_edge edge,
                ir_value fill);
// For the device, in a graph with a `sizing`: x, with the scalar `fill` wherever a place has reached the
// number of the table that `extents` names for its axis. It is never constant.
ir_value ir_mask(ir_graph *g, ir_value x, const ir_extents *extents, ir_value fill);
// Takes any number of parts.
ir_value ir_concat(ir_graph *g, const ir_value *parts, size_t count, int axis);
// Sliding windows: `axis` counts the windows that fit, and a new last axis runs along each.
ir_value ir_unfold(ir_graph *g, ir_value x, int axis, int64_t window, int64_t stride, int64_t dilation);
ir_value ir_gather(ir_graph *g, ir_value data, ir_value indices, int axis);

// Operands have rank 2 or more; leading axes are added as needed.
ir_value ir_matmul(ir_graph *g, ir_value a, ir_value b);
ir_value ir_conv(ir_graph *g, ir_value x, ir_value weights, const ir_conv_attributes *attributes);
// A window, stride or dilation of 0 means 1.
ir_value ir_stencil(ir_graph *g, ir_value x, const ir_stencil_attributes *attributes);
ir_value ir_reduce(ir_graph *g, ir_value x, ir_combine combine, ir_axes axes);
ir_value ir_softmax(ir_graph *g, ir_value x, int axis, bool logarithm);
ir_value ir_normalize(ir_graph *g, ir_value x, ir_axes axes, bool centre, double epsilon);
// Of the last axis. Only products may read it, and where it centres, their weights sum to 0 along the depth.
ir_value ir_normalize_folded(ir_graph *g, ir_value x, bool centre, double epsilon);
// There is at least one axis, and x has elements.
ir_value ir_moments(ir_graph *g, ir_value x, ir_axes axes);
// `bias` may be IR_NONE. Leading axes are added as needed.
ir_value ir_attention(ir_graph *g, ir_value q, ir_value k, ir_value v, ir_value bias, double scale,
                      ir_attention_rules rules);
// The same attention, with an int32 scalar: the keys from that one on weigh nothing, and may go unread.
ir_value ir_attention_up_to(ir_graph *g, ir_value attention, ir_value end);
ir_value ir_scan(ir_graph *g, ir_value x, ir_combine combine, int axis);
ir_value ir_sort(ir_graph *g, ir_value x, int axis, bool descending);
ir_value ir_scatter(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis,
                    ir_combine combine);
// A replacing scatter in any order: updates that meet are equal, or nothing reads their place.
ir_value ir_put(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis);
ir_value ir_suppress(ir_graph *g, ir_value boxes, ir_value candidates, ir_value limit, int64_t most,
                     int64_t strikers);

// For passes: the node of `v` again, in its layer, on other operands of the same shapes.
ir_value ir_rebuild(ir_graph *g, ir_value v, const ir_value *operands);
// An IR_COPY that is shared with nothing and is never constant, even if `x` is constant or empty.
ir_value ir_isolate(ir_graph *g, ir_value x);

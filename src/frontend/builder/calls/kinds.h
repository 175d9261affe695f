// The builder's own kinds of call, and what their files share.
#pragma once

#include "frontend/builder/calls/call.h"

// clang-format off
#define BUILDER_KINDS(X) \
  X(constant) X(full) X(full_like) X(positions) X(size) X(variable) X(assign) X(after) X(group) X(unary) \
  X(binary) X(select) X(cast) X(reduce) X(arg_extreme) X(reshape) X(reshape_like) X(flatten) X(squeeze) \
  X(unsqueeze) X(transpose) X(slice) X(broadcast) X(broadcast_like) X(concat) X(pad) X(take) X(gather) \
  X(scatter) X(matmul) X(conv) X(pool) X(stencil) X(softmax) X(normalize) X(batch_norm) X(attention) \
  X(if) X(else) X(end_if) X(loop) X(end_loop) X(operator) X(model) \
  X(from_yuv) X(to_luma) X(to_chroma) X(resize_chroma)
// clang-format on

#define DECLARE_KIND(name) extern const call_kind name##_call;
BUILDER_KINDS(DECLARE_KIND)
extern const call_kind input_call; // is never replayed

// Records a call that has one result.
#define RECORD(g, kind, ...) record_call((g), &(call_desc){&kind##_call, __func__, __VA_ARGS__}, NULL)

// NULL is a scalar's.
static inline tn_shape shape_or_scalar(const tn_shape *shape) { return shape ? *shape : (tn_shape){0}; }
// Fields of the type "axes". These fail the graph if the list is NULL or too long, or the rank is negative.
tn_attribute axes_field(tn_graph *g, const char *function, const char *name, const int64_t *axes,
                        size_t count);
tn_attribute shape_field(tn_graph *g, const char *function, const char *name, const tn_shape *shape);

// For lowerings. These fail the graph, and then give no axes, false or IR_NONE.
// The field "axis", among `rank` axes.
int axis_from(const call_site *site, int rank);
// The field "axes". An empty list means all.
ir_axes axes_from(const call_site *site, int rank);
bool check_choice(ir_graph *g, int64_t choice, int64_t last, const char *noun);
// A size or an offset that is small enough to multiply by another.
bool check_amount(ir_graph *g, int64_t amount, const char *noun);
// "can't take <a> with <b>: <why>"
ir_value fail_mismatch(ir_graph *g, ir_value a, ir_value b, const char *why);
// The mean's is a sum.
ir_combine combine_from(ir_graph *g, int64_t reduction, tn_reduction last);
// Along each axis, the positions from `start` on, of which those outside x come from the edge.
ir_value extend(ir_graph *g, ir_value x, const int64_t *start, const tn_shape *shape, int64_t edge,
                double constant);
// fp32 in place of a 16-bit float.
ir_value widen_half(ir_graph *g, ir_value x);

// tn_operator, on behalf of another public function.
tn_value record_operator(tn_graph *g, const char *function, const tn_operator_desc *desc,
                         const tn_value *inputs, size_t count, tn_value *outputs);
// tn_assign and tn_after, likewise.
tn_value record_assign(tn_graph *g, const char *function, tn_value target, tn_value x);
tn_value record_after(tn_graph *g, const char *function, tn_value x, const tn_value *operations,
                      size_t count);

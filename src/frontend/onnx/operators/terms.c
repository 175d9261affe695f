#include "frontend/onnx/operators/terms.h"

#include "base/limit.h"
#include "base/number.h"
#include "frontend/onnx/binding.h"

#include <inttypes.h>

ir_value onnx_pad_axis(ir_graph *g, ir_value x, int axis, int64_t before, int64_t after, double fill) {
  int64_t ahead[TN_MAX_RANK] = {0}, behind[TN_MAX_RANK] = {0};
  if (g->status != TN_OK) return IR_NONE;
  ahead[axis] = before;
  behind[axis] = after;
  return ir_pad(g, x, ahead, behind, IR_EDGE_FILL, ir_number_like(g, x, fill));
}

ir_value onnx_unpack_bits(ir_graph *g, ir_value bytes, int bits) {
  tn_shape shape = *ir_shape(g, bytes);
  if (shape.rank == 0) return ir_fail(g, TN_ERROR_MODEL, "packed bytes can't be a scalar");
  ir_value wide = ir_unsqueeze(g, ir_cast(g, bytes, TN_TYPE_I32), shape.rank);
  ir_value shifts = times(g, ir_cast(g, ir_iota(g, 8 / bits), TN_TYPE_I32), bits);
  ir_value codes = with(g, IR_AND, ir_binary(g, IR_SHIFT_RIGHT, wide, shifts), (1 << bits) - 1);
  shape.dims[shape.rank - 1] *= 8 / bits;
  return ir_reshape(g, codes, &shape);
}

bool onnx_require_rank(onnx_node *node, ir_value v, int rank, const char *name) {
  const tn_shape *shape = ir_shape(node->graph, v);
  return onnx_require(node, shape->rank == rank, "%s has the shape %s, but must have rank %d", name,
                      shape_describe(shape).chars, rank);
}

bool onnx_require_least_rank(onnx_node *node, ir_value v, int rank, const char *name) {
  const tn_shape *shape = ir_shape(node->graph, v);
  return onnx_require(node, shape->rank >= rank, "%s has the shape %s, but must have rank %d or more", name,
                      shape_describe(shape).chars, rank);
}

bool onnx_require_shape(onnx_node *node, ir_value v, const tn_shape *shape, const char *name) {
  const tn_shape *actual = ir_shape(node->graph, v);
  return onnx_require(node, !v || shape_equal(actual, shape), "%s has the shape %s, but must be %s", name,
                      shape_describe(actual).chars, shape_describe(shape).chars);
}

ir_value onnx_scalar_input(onnx_node *node, int index, const char *name) {
  ir_graph *g = node->graph;
  ir_value v = onnx_optional_input(node, index);
  if (!v) return IR_NONE;
  onnx_require(node, ir_elements(g, v) == 1, "%s has the shape %s, but must have one element", name,
               shape_describe(ir_shape(g, v)).chars);
  return ir_reshape(g, v, SCALAR_SHAPE);
}

int64_t onnx_size(onnx_node *node, int64_t size, int64_t least, const char *name) {
  bool fits = size >= least && size <= INT32_MAX;
  onnx_require(node, fits, "%s is %" PRId64 ", but must be from %" PRId64 " to %d", name, size, least,
               INT32_MAX);
  return fits ? size : least;
}

int64_t onnx_size_attribute(onnx_node *node, const char *name, int64_t fallback, int64_t least) {
  if (fallback < least) onnx_require_attribute(node, name);
  return onnx_size(node, onnx_int(node, name, fallback), least, name);
}

void onnx_sizes(onnx_node *node, onnx_int_list list, int count, int64_t least, const char *name,
                int64_t *sizes) {
  bool given = list.count == (size_t)count;
  onnx_require(node, given || !list.count, "%s has %zu numbers, but must have %d", name, list.count, count);
  for (int i = 0; i < count; i++) sizes[i] = given ? onnx_size(node, list.items[i], least, name) : least;
}

int64_t onnx_size_product(onnx_node *node, int64_t a, int64_t b) {
  int64_t product = 1;
  bool fits = checked_mul(a, b, &product);
  onnx_require(node, fits, "the size %" PRId64 " x %" PRId64 " is too large", a, b);
  return fits ? product : 1;
}

onnx_steps onnx_read_steps(onnx_node *node, int axes) {
  onnx_steps steps = {0};
  int64_t pads[2 * TN_MAX_RANK] = {0};
  onnx_sizes(node, onnx_ints(node, "strides"), axes, 1, "strides", steps.stride);
  onnx_sizes(node, onnx_ints(node, "dilations"), axes, 1, "dilations", steps.dilation);
  onnx_sizes(node, onnx_ints(node, "pads"), 2 * axes, 0, "pads", pads);
  for (int i = 0; i < axes; i++) {
    steps.before[i] = pads[i];
    steps.after[i] = pads[axes + i];
  }
  return steps;
}

int64_t onnx_count_steps(onnx_node *node, const onnx_steps *steps, int axis, int64_t size, int64_t window) {
  int64_t span = (onnx_size(node, window, 1, "the window") - 1) * steps->dilation[axis] + 1;
  int64_t padded = onnx_size(node, size, 0, "the image's size") + steps->before[axis] + steps->after[axis];
  if (!onnx_require(node, span <= padded,
                    "on spatial axis %d, the window spans %" PRId64 " but the padded image only %" PRId64,
                    axis, span, padded))
    return 1;
  return (padded - span) / steps->stride[axis] + 1;
}

bool onnx_require_unrollable(onnx_node *node, int64_t steps) {
  if (!onnx_failed(node) && steps > 0)
    node->graph->status =
        limit_check(LIMIT_UNROLLED_TRIPS, (uint64_t)steps, "it must be unrolled for at least");
  return !onnx_failed(node);
}

bool onnx_spend_steps(onnx_node *node, int64_t steps) {
  if (onnx_require_unrollable(node, steps)) onnx_spend(node->binding->lowering, (size_t)steps);
  return !onnx_failed(node);
}

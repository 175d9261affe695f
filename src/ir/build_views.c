// The primitives that only move elements.
#include <inttypes.h>
#include <string.h>

#include "base/number.h"
#include "base/type.h"
#include "ir/compose.h"
#include "ir/constant.h"
#include "ir/node.h"

// A gather's constant indices are searched for a progression up to this many.
#define MAX_PROGRESSION 65536

static ir_node view_of(const ir_graph *g, ir_op op, ir_value x, const tn_shape *shape) {
  return (ir_node){.op = op, .type = ir_type(g, x), .shape = *shape, .operand_count = 1, .operands = {x}};
}

// Any view of a tensor that repeats one element is a broadcast of that element.
static ir_value add_view(ir_graph *g, const ir_node *view) {
  const ir_node *operand = ir_at(g, view->operands[0]);
  if (operand->op == IR_BROADCAST && ir_elements(g, operand->operands[0]) == 1)
    return ir_broadcast(g, ir_reshape(g, operand->operands[0], SCALAR_SHAPE), &view->shape);
  return node_add(g, view);
}

ir_value ir_reshape(ir_graph *g, ir_value x, const tn_shape *shape) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_shape(g, shape)) return IR_NONE;
  if (shape_elements(shape) != ir_elements(g, x))
    return ir_fail(g, TN_ERROR_MODEL, "can't reshape %s to %s: the counts of elements differ",
                   shape_describe(ir_shape(g, x)).chars, shape_describe(shape).chars);
  if (ir_at(g, x)->op == IR_RESHAPE) x = ir_at(g, x)->operands[0];
  const ir_node *operand = ir_at(g, x);
  if (shape_equal(shape, &operand->shape)) return x;
  if (operand->op == IR_CONSTANT && shape_elements(shape) == 1)
    return ir_constant_borrowed(g, operand->type, shape, operand->data);
  ir_node node = view_of(g, IR_RESHAPE, x, shape);
  return add_view(g, &node);
}

static bool is_permutation(const int *order, int rank) {
  ir_axes seen = 0;
  for (int axis = 0; axis < rank; axis++)
    if (order[axis] >= 0 && order[axis] < rank) seen |= (ir_axes)1 << order[axis];
  return seen == node_first_axes(rank);
}

static bool keeps_element_order(const ir_node *transpose) {
  int last = -1;
  for (int axis = 0; axis < transpose->shape.rank; axis++) {
    if (transpose->shape.dims[axis] == 1) continue;
    if (transpose->order[axis] < last) return false;
    last = transpose->order[axis];
  }
  return true;
}

ir_value ir_transpose(ir_graph *g, ir_value x, const int *order) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  const ir_node *operand = ir_at(g, x);
  if (!is_permutation(order, operand->shape.rank))
    return ir_fail(g, TN_ERROR_MODEL, "a transpose of %s must name each of its axes once",
                   shape_describe(&operand->shape).chars);
  bool merges = operand->op == IR_TRANSPOSE;
  ir_node node = view_of(g, IR_TRANSPOSE, merges ? operand->operands[0] : x, &operand->shape);
  for (int axis = 0; axis < node.shape.rank; axis++) {
    unsigned from = (unsigned)order[axis];
    node.shape.dims[axis] = operand->shape.dims[from];
    node.order[axis] = merges ? operand->order[from] : order[axis];
  }
  return keeps_element_order(&node) ? ir_reshape(g, node.operands[0], &node.shape) : add_view(g, &node);
}

static bool slice_fits(int64_t size, int64_t start, int64_t step, int64_t count) {
  int64_t last;
  return start >= 0 && start < size && checked_mul(count - 1, step, &last) &&
         checked_add(last, start, &last) && last >= 0 && last < size;
}

// The slice's bounds are checked, and it has elements.
static ir_value add_slice(ir_graph *g, ir_value x, const int64_t *start, const int64_t *step,
                          const tn_shape *shape) {
  const ir_node *operand = ir_at(g, x);
  bool merges = operand->op == IR_SLICE;
  ir_node node = view_of(g, IR_SLICE, merges ? operand->operands[0] : x, shape);
  bool is_whole = true;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t inner_start = merges ? operand->slice.start[axis] : 0;
    int64_t inner_step = merges ? operand->slice.step[axis] : 1;
    if (step[axis] == 0) node.shape.dims[axis] = 1; // repeats its element, so it ends as a broadcast
    node.slice.start[axis] = inner_start + start[axis] * inner_step;
    node.slice.step[axis] = node.shape.dims[axis] == 1 ? 1 : step[axis] * inner_step;
    is_whole &= node.slice.step[axis] == 1 && node.shape.dims[axis] == ir_dim(g, node.operands[0], axis);
  }
  return ir_broadcast(g, is_whole ? node.operands[0] : add_view(g, &node), shape);
}

ir_value ir_slice(ir_graph *g, ir_value x, const int64_t *start, const int64_t *step, const tn_shape *shape) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_shape(g, shape)) return IR_NONE;
  const tn_shape *from = ir_shape(g, x);
  if (shape->rank != from->rank)
    return ir_fail(g, TN_ERROR_MODEL, "can't slice %s to %s: the ranks differ", shape_describe(from).chars,
                   shape_describe(shape).chars);
  if (shape_elements(shape) == 0) return ir_constant(g, ir_type(g, x), shape, NULL);
  for (int axis = 0; axis < shape->rank; axis++)
    if (!slice_fits(from->dims[axis], start[axis], step[axis], shape->dims[axis]))
      return ir_fail(g, TN_ERROR_MODEL,
                     "can't slice %s to %s: from %" PRId64 " in steps of %" PRId64 " runs off axis %d",
                     shape_describe(from).chars, shape_describe(shape).chars, start[axis], step[axis], axis);
  return add_slice(g, x, start, step, shape);
}

ir_value ir_broadcast(ir_graph *g, ir_value x, const tn_shape *shape) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_shape(g, shape)) return IR_NONE;
  const tn_shape *from = ir_shape(g, x);
  if (shape_equal(from, shape)) return x;
  int added = shape->rank - from->rank;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < shape->rank; axis++)
    fits = axis < added || from->dims[axis - added] == 1 || from->dims[axis - added] == shape->dims[axis];
  if (!fits)
    return ir_fail(g, TN_ERROR_MODEL, "can't broadcast %s to %s", shape_describe(from).chars,
                   shape_describe(shape).chars);
  if (ir_at(g, x)->op == IR_BROADCAST) x = ir_at(g, x)->operands[0];
  ir_node node = view_of(g, IR_BROADCAST, node_with_rank(g, x, shape->rank), shape);
  return shape_equal(ir_shape(g, node.operands[0]), shape) ? node.operands[0] : node_add(g, &node);
}

ir_value ir_unfold(ir_graph *g, ir_value x, int axis, int64_t window, int64_t stride, int64_t dilation) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  ir_node node = view_of(g, IR_UNFOLD, x, ir_shape(g, x));
  axis = ir_resolve_axis(g, axis, node.shape.rank);
  int last = node.shape.rank++;
  if (last >= TN_MAX_RANK) node_check_shape(g, &node.shape); // for its message
  if (last >= TN_MAX_RANK || g->status != TN_OK) return IR_NONE;
  if (window < 1 || stride < 1 || dilation < 1 || !slice_fits(node.shape.dims[axis], 0, dilation, window))
    return ir_fail(g, TN_ERROR_MODEL,
                   "a window of %" PRId64 " with stride %" PRId64 " and dilation %" PRId64
                   " does not fit axis %d of %s",
                   window, stride, dilation, axis, shape_describe(ir_shape(g, x)).chars);
  node.shape.dims[axis] = (node.shape.dims[axis] - (window - 1) * dilation - 1) / stride + 1;
  node.shape.dims[last] = window;
  if (window == 1 && stride == 1) return ir_reshape(g, x, &node.shape);
  // A step that is never taken may be of any size, but must still leave one window when the node is built
  // again.
  node.unfold.axis = axis;
  node.unfold.stride = node.shape.dims[axis] > 1 ? stride : ir_dim(g, x, axis) - (window - 1) * dilation;
  node.unfold.dilation = window > 1 ? dilation : 1;
  return node_check_shape(g, &node.shape) ? add_view(g, &node) : IR_NONE;
}

static bool padded_shape(ir_graph *g, ir_value x, const int64_t *before, const int64_t *after,
                         tn_shape *shape) {
  *shape = *ir_shape(g, x);
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!node_check_amount(g, "a pad", before[axis]) || !node_check_amount(g, "a pad", after[axis]))
      return false;
    shape->dims[axis] += before[axis] + after[axis];
    if (shape->dims[axis] < 0)
      ir_fail(g, TN_ERROR_MODEL, "can't pad axis %d of %s by %" PRId64 " and %" PRId64 ": it is too short",
              axis, shape_describe(ir_shape(g, x)).chars, before[axis], after[axis]);
  }
  return node_check_shape(g, shape);
}

// What the negative amounts of a pad leave.
static ir_value crop(ir_graph *g, ir_value x, const int64_t *before, const int64_t *after) {
  tn_shape shape = *ir_shape(g, x);
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK] = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    start[axis] = max_i64(-before[axis], 0);
    step[axis] = 1;
    shape.dims[axis] = max_i64(shape.dims[axis] - start[axis] - max_i64(-after[axis], 0), 0);
  }
  return ir_slice(g, x, start, step, &shape);
}

ir_value ir_pad(ir_graph *g, ir_value x, const int64_t *before, const int64_t *after, ir_edge edge,
                ir_value fill) {
  tn_shape shape;
  if (!NODE_OPERANDS_OK(g, x) || !padded_shape(g, x, before, after, &shape)) return IR_NONE;
  if (fill == IR_NONE || edge != IR_EDGE_FILL) fill = ir_number_like(g, x, 0);
  if (!NODE_OPERANDS_OK(g, fill) || !node_check_same_type(g, "pad", x, fill)) return IR_NONE;
  if (ir_elements(g, fill) != 1) return node_mismatch(g, "pad", x, fill, "the fill must be one element");
  fill = ir_reshape(g, fill, SCALAR_SHAPE);
  ir_value kept = crop(g, x, before, after);
  if (ir_elements(g, kept) == 0) {
    if (edge == IR_EDGE_FILL || shape_elements(&shape) == 0) return ir_broadcast(g, fill, &shape);
    return ir_fail(g, TN_ERROR_MODEL, "can't pad %s to %s from its edge: it has no elements",
                   shape_describe(ir_shape(g, kept)).chars, shape_describe(&shape).chars);
  }
  ir_node node = {.op = IR_PAD,
                  .type = ir_type(g, x),
                  .shape = shape,
                  .operand_count = 2,
                  .operands = {kept, fill},
                  .pad.edge = edge};
  for (int axis = 0; axis < shape.rank; axis++) {
    // Every edge but a fill repeats a lone element, so no kernel has to reflect about one.
    if (edge != IR_EDGE_FILL && ir_dim(g, kept, axis) == 1)
      node.shape.dims[axis] = 1;
    else
      node.pad.before[axis] = max_i64(before[axis], 0);
  }
  return ir_broadcast(g, shape_equal(&node.shape, ir_shape(g, kept)) ? kept : node_add(g, &node), &shape);
}

ir_value ir_mask(ir_graph *g, ir_value x, const ir_extents *extents, ir_value fill) {
  if (!NODE_OPERANDS_OK(g, x, fill) || !node_check_same_type(g, "mask", x, fill)) return IR_NONE;
  if (memcmp(extents, &(ir_extents){0}, sizeof *extents) == 0) return x;
  ir_node node = {.op = IR_PAD,
                  .type = ir_type(g, x),
                  .shape = *ir_shape(g, x),
                  .operand_count = 2,
                  .operands = {x, fill},
                  .pad = {IR_EDGE_MASK, .extents = *extents}};
  node.key = node_key(g, &node);
  return node_share_in_scope(g, &node);
}

static ir_value add_concat(ir_graph *g, const ir_value *parts, size_t count, int axis) {
  if (count == 1) return parts[0];
  ir_node node = {.op = IR_CONCAT,
                  .type = ir_type(g, parts[0]),
                  .shape = *ir_shape(g, parts[0]),
                  .operand_count = (int)count,
                  .axis = axis};
  node.shape.dims[axis] = 0;
  for (size_t i = 0; i < count; i++) {
    node.operands[i] = parts[i];
    node.shape.dims[axis] += ir_dim(g, parts[i], axis);
  }
  return node_add(g, &node);
}

static bool equal_but_for(const tn_shape *a, const tn_shape *b, int axis) {
  tn_shape same = *b;
  same.dims[axis] = a->dims[axis];
  return shape_equal(a, &same);
}

ir_value ir_concat(ir_graph *g, const ir_value *parts, size_t count, int axis) {
  if (count == 0) return ir_fail(g, TN_ERROR_MODEL, "concat needs at least one part");
  if (!node_check_operands(g, parts, count)) return IR_NONE;
  axis = ir_resolve_axis(g, axis, ir_rank(g, parts[0]));
  ir_value *level = ARENA_NEW(g->memory, ir_value, count);
  size_t width = 0;
  for (size_t i = 0; i < count; i++) {
    if (!node_check_same_type(g, "concat", parts[0], parts[i])) return IR_NONE;
    if (!equal_but_for(ir_shape(g, parts[0]), ir_shape(g, parts[i]), axis))
      return node_mismatch(g, "concat", parts[0], parts[i], "they may differ only along its axis");
    if (ir_dim(g, parts[i], axis) > 0) level[width++] = parts[i];
  }
  if (width == 0) return parts[0];
  while (width > 1 && g->status == TN_OK) {
    size_t joined = 0;
    for (size_t first = 0; first < width; first += IR_MAX_OPERANDS)
      level[joined++] =
          add_concat(g, level + first, (size_t)min_i64((int64_t)(width - first), IR_MAX_OPERANDS), axis);
    width = joined;
  }
  return g->status == TN_OK ? level[0] : IR_NONE;
}

// True if the indices are constant, in range and evenly spaced along the axis.
static bool is_progression(ir_graph *g, ir_value indices, int axis, int64_t size, int64_t *start,
                           int64_t *step) {
  int64_t count = ir_elements(g, indices);
  if (!ir_at(g, indices)->is_constant || count != ir_dim(g, indices, axis) || count > MAX_PROGRESSION)
    return false;
  const void *data = ir_constant_data(g, indices);
  if (!data) return false;
  for (int64_t i = 0; i < count; i++) {
    int64_t index = type_read_int(ir_type(g, indices), data, (size_t)i);
    if (index < -size || index >= size) return false;
    if (index < 0) index += size;
    if (i == 0) *start = index;
    if (i == 1) *step = index - *start;
    if (index != *start + i * *step) return false;
  }
  return true;
}

ir_value ir_gather(ir_graph *g, ir_value data, ir_value indices, int axis) {
  if (!NODE_OPERANDS_OK(g, data, indices) || !node_check_indices(g, "gather", indices)) return IR_NONE;
  int rank = ir_rank(g, data);
  axis = ir_resolve_axis(g, axis, rank);
  ir_value ranked = node_with_rank(g, indices, rank);
  ir_node node = {.op = IR_GATHER,
                  .type = ir_type(g, data),
                  .shape = *ir_shape(g, data),
                  .operand_count = 2,
                  .operands = {data, ranked},
                  .axis = axis};
  if (ir_rank(g, ranked) != rank ||
      !node_broadcast_axes(&node.shape, ir_shape(g, ranked), ~((ir_axes)1 << axis)))
    return node_mismatch(g, "gather", data, indices, "the other axes don't broadcast");
  node.shape.dims[axis] = ir_dim(g, ranked, axis);
  if (!node_check_shape(g, &node.shape) || shape_elements(&node.shape) == 0) return node_add(g, &node);
  if (ir_elements(g, data) == 0)
    return node_mismatch(g, "gather", data, indices, "every index is out of range, as the data is empty");
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) step[i] = 1;
  bool is_slice = is_progression(g, ranked, axis, ir_dim(g, data, axis), &start[axis], &step[axis]);
  if (ir_at(g, ranked)->is_constant && ir_takes_shortcut(g, "slice", axis, is_slice))
    return ir_slice(g, data, start, step, &node.shape);
  return node_add(g, &node);
}

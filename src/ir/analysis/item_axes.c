#include "ir/analysis/item_axes.h"

#include "ir/shape.h"

bool item_axis_find(const tn_shape *shape, int64_t flat_run, int64_t count, item_axis *found) {
  *found = (item_axis){0};
  if (!flat_run) return true;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t stride = shape_span(shape, axis + 1, shape->rank);
    if (flat_run % stride || stride * shape->dims[axis] % (flat_run * count)) continue;
    *found = (item_axis){axis, flat_run / stride};
    return true;
  }
  return false;
}

int64_t item_flat_run(const tn_shape *shape, item_axis items) {
  return items.run * shape_span(shape, items.axis + 1, shape->rank);
}

tn_shape item_shape(const tn_shape *shape, item_axis items, int64_t count) {
  tn_shape part = *shape;
  if (items.run) part.dims[items.axis] /= count;
  return part;
}

static bool works_across(const ir_graph *g, const ir_node *node, int axis, int64_t round) {
  int last = node->shape.rank - 1;
  switch (node->op) {
  case IR_MAP:
  case IR_TRANSPOSE:
  case IR_BROADCAST:
  case IR_CONCAT:
  case IR_GATHER:
  case IR_MATMUL: return false;
  case IR_SLICE: return node->slice.step[axis] != 1 || node->slice.start[axis] % round;
  case IR_PAD: return node->shape.dims[axis] != ir_dim(g, node->operands[0], axis);
  case IR_UNFOLD: return axis == node->unfold.axis || axis == last;
  case IR_CONV:
  case IR_SUPPRESS: return axis != 0;
  case IR_STENCIL: return node->stencil.window[axis] != 1 || node->stencil.stride[axis] != 1;
  case IR_REDUCE: return node->reduce.axes >> axis & 1;
  case IR_NORMALIZE: return node->normalize.axes >> axis & 1;
  case IR_SOFTMAX: return axis == node->softmax.axis;
  case IR_SCAN: return axis == node->scan.axis;
  case IR_SORT: return axis == node->sort.axis;
  case IR_SCATTER: return axis == node->scatter.axis;
  case IR_ATTENTION: return axis == last;
  default: return true;
  }
}

// True if every place along the result's axis reads the same of this operand.
static bool ignores_axis(const ir_node *node, int operand, int axis) {
  int rows = node->shape.rank - 2;
  switch (node->op) {
  case IR_PAD:
  case IR_CONV: return operand == 1;
  case IR_GATHER: return operand == 0 && axis == node->axis;
  case IR_MATMUL: return axis == (operand == 0 ? rows + 1 : rows);
  case IR_ATTENTION: return axis == rows && (operand == 1 || operand == 2);
  case IR_SUPPRESS: return operand == 2;
  default: return false;
  }
}

bool item_axis_of_operand(const ir_graph *g, const ir_node *node, int operand, item_axis items, int64_t count,
                          item_axis *found) {
  *found = (item_axis){0};
  if (!items.run) return true;
  int64_t round = items.run * count;
  if (works_across(g, node, items.axis, round)) return false;
  if (ignores_axis(node, operand, items.axis)) return true;
  int axis = node->op == IR_TRANSPOSE ? node->order[items.axis] : items.axis;
  int64_t length = ir_dim(g, node->operands[operand], axis);
  if (length == 1) return node->op != IR_CONCAT; // elsewhere it is broadcast
  *found = (item_axis){axis, items.run};
  return length % round == 0;
}

bool is_strided_view(const ir_node *node) {
  return node->op == IR_TRANSPOSE || node->op == IR_SLICE || node->op == IR_BROADCAST ||
         node->op == IR_UNFOLD;
}

static int64_t stride_along(const ir_node *view, int axis, const tn_shape *source, const int64_t *strides) {
  switch (view->op) {
  case IR_TRANSPOSE: return strides[view->order[axis]];
  case IR_SLICE: return strides[axis] * view->slice.step[axis];
  case IR_BROADCAST: return source->dims[axis] == 1 ? 0 : strides[axis];
  default:
    if (axis == source->rank) return strides[view->unfold.axis] * view->unfold.dilation;
    return strides[axis] * (axis == view->unfold.axis ? view->unfold.stride : 1);
  }
}

item_walk item_walk_of(const ir_graph *g, const ir_node *view, item_axis items, item_axis source_items,
                       int64_t count) {
  tn_shape source = item_shape(ir_shape(g, view->operands[0]), source_items, count);
  tn_shape result = item_shape(&view->shape, items, count);
  int64_t strides[TN_MAX_RANK];
  shape_strides(&source, strides);
  item_walk walk = {shape_elements(&source)};
  for (int axis = 0; axis < result.rank; axis++) {
    if (view->op == IR_SLICE)
      walk.start += view->slice.start[axis] / (items.run && axis == items.axis ? count : 1) * strides[axis];
    int64_t length = result.dims[axis];
    if (length == 1) continue;
    int64_t stride = stride_along(view, axis, &source, strides);
    if (!walk.rank || walk.strides[walk.rank - 1] != stride * length) walk.lengths[walk.rank++] = 1;
    walk.lengths[walk.rank - 1] *= length;
    walk.strides[walk.rank - 1] = stride;
  }
  return walk;
}

bool item_walk_changes_nothing(const item_walk *walk) {
  if (walk->rank == 0) return walk->source_elements == 1;
  return walk->rank == 1 && walk->strides[0] == 1 && walk->lengths[0] == walk->source_elements;
}

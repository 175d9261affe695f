// Orders of axes, and the strides that follow from them.
#include "units/cpu/fast/builder.h"

#include <stdlib.h>

fast_order fast_row_major(void) { return fast_order_with_inner(TN_MAX_RANK, TN_MAX_RANK - 1); }

fast_order fast_order_with_inner(int rank, int axis) {
  fast_order order = {0};
  for (int i = 0; i + 1 < rank; i++) order.axes[i] = i + (i >= axis);
  if (rank) order.axes[rank - 1] = axis;
  return order;
}

// Axes that don't move keep their places, and the others are sorted among theirs.
fast_order fast_order_of(const fast_view *view) {
  fast_order order = fast_row_major();
  const int64_t *strides = view->strides.of;
  for (int i = 0; i < view->shape.rank; i++)
    for (int j = i + 1; j < view->shape.rank && strides[order.axes[i]]; j++) {
      int outer = order.axes[i], inner = order.axes[j];
      if (llabs(strides[inner]) <= llabs(strides[outer])) continue;
      order.axes[i] = inner;
      order.axes[j] = outer;
    }
  return order;
}

fast_view fast_permuted(const fast_view *view, const fast_order *order) {
  fast_view result = *view;
  for (int i = 0; i < view->shape.rank; i++) {
    result.shape.dims[i] = view->shape.dims[order->axes[i]];
    result.strides.of[i] = view->strides.of[order->axes[i]];
  }
  return result;
}

cpu_strides fast_strides_in(const tn_shape *shape, const fast_order *order) {
  cpu_strides strides = {0};
  int64_t stride = 1;
  for (int i = shape->rank - 1; i >= 0; stride *= shape->dims[order->axes[i--]])
    if (shape->dims[order->axes[i]] != 1) strides.of[order->axes[i]] = stride;
  return strides;
}

bool fast_is_dense_in(const fast_view *view, const fast_order *order) {
  cpu_strides dense = fast_strides_in(&view->shape, order);
  for (int i = 0; i < view->shape.rank; i++)
    if (view->strides.of[i] != dense.of[i]) return false;
  return true;
}

// Each new axis must lie within one evenly strided run of the old ones.
bool fast_reshaped(const fast_view *view, const tn_shape *shape, fast_view *result) {
  cpu_walk runs = cpu_walk_create(&view->shape, 1, &view->strides);
  *result = (fast_view){view->buffer, view->type, *shape, view->offset};
  int run = runs.rank - 1;
  int64_t taken = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    int64_t dim = shape->dims[axis];
    if (dim == 1) continue;
    if (run < 0 || runs.dims[run] / taken % dim) return false;
    result->strides.of[axis] = runs.tracks[0].of[run] * taken;
    taken *= dim;
    if (taken < runs.dims[run]) continue;
    run--;
    taken = 1;
  }
  return true;
}

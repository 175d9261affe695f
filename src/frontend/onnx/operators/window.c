#include "frontend/onnx/operators/window.h"

#include "base/number.h"
#include "frontend/onnx/operators/terms.h"

void onnx_split_padding(onnx_window *window, int axis, int64_t total) {
  window->before[axis] = window->auto_pad == AUTO_PAD_SAME_UPPER ? total / 2 : total - total / 2;
  window->after[axis] = total - window->before[axis];
}

static void read_size(onnx_node *node, ir_value weights, onnx_window *window) {
  onnx_sizes(node, onnx_ints(node, "kernel_shape"), window->rank, 1, "kernel_shape", window->size);
  bool given = onnx_ints(node, "kernel_shape").count > 0;
  if (!weights) {
    onnx_require(node, given, "the attribute \"kernel_shape\" is missing");
    return;
  }
  const tn_shape *shape = ir_shape(node->graph, weights);
  bool fits = shape->rank == window->rank + 2;
  for (int i = 0; fits && i < window->rank; i++) {
    int64_t size = shape->dims[i + 2];
    fits = size >= 1 && size <= INT32_MAX && (!given || size == window->size[i]);
    if (fits) window->size[i] = size;
  }
  onnx_require(node, fits, "its weights %s don't match its input's rank and its \"kernel_shape\"",
               shape_describe(shape).chars);
}

bool onnx_read_window(onnx_node *node, ir_value x, ir_value weights, onnx_window *window) {
  const tn_shape *shape = ir_shape(node->graph, x);
  *window = (onnx_window){0};
  if (!onnx_require(node, shape->rank >= 3, "its input must have rank 3 or more, not the shape %s",
                    shape_describe(shape).chars)) {
    return false;
  }
  window->rank = shape->rank - 2;
  if (*onnx_string(node, "auto_pad", "")) {
    window->auto_pad = (onnx_auto_pad)onnx_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
  }
  read_size(node, weights, window);
  onnx_sizes(node, onnx_ints(node, "strides"), window->rank, 1, "strides", window->stride);
  onnx_sizes(node, onnx_ints(node, "dilations"), window->rank, 1, "dilations", window->dilation);
  int64_t pads[2 * TN_MAX_RANK] = {0};
  if (window->auto_pad == AUTO_PAD_NONE)
    onnx_sizes(node, onnx_ints(node, "pads"), 2 * window->rank, 0, "pads", pads);
  for (int i = 0; i < window->rank; i++) {
    int64_t extent = onnx_window_extent(window, i), size = shape->dims[i + 2], stride = window->stride[i];
    if (!onnx_require(node, extent <= INT32_MAX, "its window is too large")) return false;
    window->before[i] = pads[i];
    window->after[i] = pads[window->rank + i];
    if (window->auto_pad < AUTO_PAD_SAME_UPPER) continue;
    onnx_split_padding(window, i, max_i64((divide_up(size, stride) - 1) * stride + extent - size, 0));
  }
  return true;
}

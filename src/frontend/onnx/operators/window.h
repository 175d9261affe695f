// The attributes that convolutions and pools share.
#pragma once

#include "frontend/onnx/node.h"

typedef enum onnx_auto_pad {
  AUTO_PAD_NONE,
  AUTO_PAD_VALID,
  AUTO_PAD_SAME_UPPER,
  AUTO_PAD_SAME_LOWER
} onnx_auto_pad;

// Each array has an entry for each spatial axis, and every entry fits in 32 bits.
typedef struct onnx_window {
  int rank;
  onnx_auto_pad auto_pad;
  int64_t size[TN_MAX_RANK], stride[TN_MAX_RANK], dilation[TN_MAX_RANK], before[TN_MAX_RANK],
      after[TN_MAX_RANK];
} onnx_window;

// Reads auto_pad, dilations, kernel_shape, pads and strides for an `x` of [N, C, spatial..], and works out
// the pads that auto_pad gives a convolution or a pool. `weights` gives the size, or is IR_NONE. False on
// failure.
bool onnx_read_window(onnx_node *node, ir_value x, ir_value weights, onnx_window *window);

// Sets the pads of an axis to `total` in all. An odd one goes behind for SAME_UPPER, and otherwise ahead.
void onnx_split_padding(onnx_window *window, int axis, int64_t total);

// From a window's first element to its last.
static inline int64_t onnx_window_extent(const onnx_window *window, int axis) {
  return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

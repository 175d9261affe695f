// Reading an image between its pixels.
#pragma once

#include "frontend/onnx/operators/terms.h"

#define ONNX_MAX_TAPS 4

// The pixels that a coordinate reads along one axis.
typedef struct onnx_taps {
  int64_t size; // of the axis
  int count;
  ir_value index[ONNX_MAX_TAPS];  // int32, always in range
  ir_value weight[ONNX_MAX_TAPS]; // IR_NONE means 1
  ir_value inside[ONNX_MAX_TAPS]; // where it is false the pixel reads as 0; IR_NONE means true
} onnx_taps;

typedef enum onnx_filter { ONNX_FILTER_LINEAR, ONNX_FILTER_NEAREST, ONNX_FILTER_CUBIC } onnx_filter;

typedef enum onnx_outside {
  ONNX_OUTSIDE_ZERO,
  ONNX_OUTSIDE_CLAMP,
  ONNX_OUTSIDE_MIRROR,  // about the image's edge
  ONNX_OUTSIDE_REFLECT, // about the last pixel's centre
} onnx_outside;

// The centre of pixel i is at the coordinate i.
onnx_taps onnx_taps_at(ir_graph *g, ir_value coordinate, int64_t size, onnx_filter filter,
                       onnx_outside outside);

// The image's `count` axes lie flattened along `axis`, and its other axes broadcast with the taps. `combine`
// (IR_ADD or IR_MAX) joins the weighted pixels.
ir_value onnx_sample(onnx_node *node, ir_value image, int axis, const onnx_taps *taps, int count,
                     ir_scalar combine);

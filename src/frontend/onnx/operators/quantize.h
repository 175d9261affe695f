// Tensors of integers that stand for (values - zero) * scale.
#pragma once

#include "frontend/onnx/operators/terms.h"

typedef struct onnx_quantized {
  ir_value values;
  ir_value scale, zero; // they broadcast to the values; IR_NONE means 1 and 0
} onnx_quantized;

// Three of the node's inputs; an index may be -1. A scale or zero with one element becomes a scalar.
onnx_quantized onnx_quantized_input(onnx_node *node, int values, int scale, int zero);
// values - zero, in int32.
ir_value onnx_centred(ir_graph *g, onnx_quantized x);
// In fp32.
ir_value onnx_dequantize(ir_graph *g, onnx_quantized x);
// Rounds a float that counts steps of the scale, adds the zero point, and saturates.
ir_value onnx_saturate(onnx_node *node, ir_value steps, ir_value zero, onnx_element element);
// To uint8, over the range of its own elements.
onnx_quantized onnx_quantize_dynamically(ir_graph *g, ir_value x);
// Spreads a scale or a zero point over blocks of `block` elements, which cover `size` along the axis.
ir_value onnx_spread_blocks(ir_graph *g, ir_value x, int axis, int64_t block, int64_t size);

// NumPy's matmul, exact in int32. A vector of scales or zero points is for a's rows, or for b's columns.
onnx_quantized onnx_quantized_matmul(onnx_node *node, onnx_quantized a, onnx_quantized b);

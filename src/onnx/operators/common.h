// Pieces of lowerings that several families share.
#pragma once

#include "onnx/registry.h"

// From activation.c.

// Exact, or by the tanh approximation.
ir_value onnx_gelu(ir_graph *g, ir_value x, bool approximate);
ir_value onnx_softplus(ir_graph *g, ir_value x);
ir_value onnx_clamp(ir_graph *g, ir_value x, double low, double high);

// From contraction.c.

// NumPy's matmul: either operand may be a vector.
ir_value onnx_matmul(onnx_node *node, ir_value a, ir_value b);
// Conv without its bias, by the node's auto_pad, dilations, group, kernel_shape, pads and strides.
ir_value onnx_convolve(onnx_node *node, ir_value x, ir_value weights);

// From gather.c.

// Tuples of coordinates [.., k] into `k` axes of the sizes `dims`, as row-major int64 offsets [..]. A
// negative coordinate counts from the end, and one out of range raises the run's fault and gives an offset
// that is out of range too.
ir_value onnx_flatten_coordinates(ir_graph *g, ir_value tuples, const int64_t *dims);

// From normalization.c.

// The axes from `first` to the last of `rank`.
ir_axes onnx_axes_from(int first, int rank);
// fp32 for a 16-bit float; any other value as it is. Results go back with ir_cast.
ir_value onnx_widen_half(ir_graph *g, ir_value x);

// Pieces of lowerings that several families share.
#pragma once

#include "frontend/onnx/registry.h"

// From activation.c.

// Exact, or by the tanh approximation.
ir_value onnx_gelu(ir_graph *g, ir_value x, bool approximate);
ir_value onnx_softplus(ir_graph *g, ir_value x);
ir_value onnx_clamp(ir_graph *g, ir_value x, double low, double high);

// From contraction.c.

// NumPy's matmul: either operand may be a vector.
ir_value onnx_matmul(onnx_node *node, ir_value a, ir_value b);
// Gemm's product, by the node's transA and transB, without alpha or the bias.
ir_value onnx_transposed_product(onnx_node *node, ir_value a, ir_value b);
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
// The same, and an integer in a float type that is wide enough for it.
ir_value onnx_as_real(ir_graph *g, ir_value x);
typedef struct onnx_statistics {
  ir_value mean, inverse_deviation;
} onnx_statistics;
// What a normalisation saves for training, in fp32 or wider. The axes stay as 1.
onnx_statistics onnx_statistics_of(ir_graph *g, ir_value x, ir_axes axes, bool is_centred, double epsilon);
// An input with a value for each channel of `x`, in x's type and laid along its axis 1.
ir_value onnx_per_channel(onnx_node *node, int index, ir_value x);
// Fails if broadcasting with `what` has made `result` larger than `x`.
void onnx_require_shape_kept(onnx_node *node, ir_value result, ir_value x, const char *what);

// From pool.c.

// AveragePool, by the node's attributes.
ir_value onnx_average_pool(onnx_node *node, ir_value x);

// From shape.c.

// A list that is an attribute in older opsets, and an input in newer ones.
onnx_int_list onnx_ints_or_input(onnx_node *node, const char *name, int index);
// A matrix whose columns are the axes from `axis` on.
ir_value onnx_flatten(ir_graph *g, ir_value x, int axis);

// From slice.c.

// A position that may count from the end of `size`, brought into [low, high].
int64_t onnx_clamp_position(int64_t position, int64_t size, int64_t low, int64_t high);
// The axes that `count` values apply to: those named, or else the first ones. False on failure.
bool onnx_list_axes(onnx_node *node, onnx_int_list named, size_t count, int rank, int axes[TN_MAX_RANK]);
// Column minus row, for the last two axes of `x`.
ir_value onnx_diagonals(ir_graph *g, ir_value x);

// Matrix products and convolutions.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"
#include "base/type.h"
#include "frontend/onnx/operators/window.h"

#include <math.h>

ir_value onnx_matmul(onnx_node *node, ir_value a, ir_value b) {
  ir_graph *g = node->graph;
  if (!onnx_require(node, ir_rank(g, a) && ir_rank(g, b), "it can't multiply a scalar")) return IR_NONE;
  bool row = ir_rank(g, a) == 1, column = ir_rank(g, b) == 1;
  ir_value product = ir_matmul(g, row ? ir_unsqueeze(g, a, 0) : a, column ? ir_unsqueeze(g, b, 1) : b);
  int rank = ir_rank(g, product);
  if (onnx_failed(node)) return IR_NONE;
  return ir_squeeze(g, product, (ir_axes)row << (rank - 2) | (ir_axes)column << (rank - 1));
}

static void lower_matmul(onnx_node *node) {
  onnx_output(node, 0, onnx_matmul(node, onnx_input(node, 0), onnx_input(node, 1)));
}

ir_value onnx_transposed_product(onnx_node *node, ir_value a, ir_value b) {
  ir_graph *g = node->graph;
  bool fits = ir_rank(g, b) == 2 && (ir_rank(g, a) == 2 || node->opset >= 29);
  onnx_require(node, fits, "it multiplies matrices, not %s and %s", shape_describe(ir_shape(g, a)).chars,
               shape_describe(ir_shape(g, b)).chars);
  if (onnx_flag(node, "transA", false) && ir_rank(g, a) > 1) a = ir_swap_axes(g, a, -1, -2);
  if (onnx_flag(node, "transB", false)) b = ir_swap_axes(g, b, 0, 1);
  return onnx_matmul(node, a, b);
}

static ir_value scaled(ir_graph *g, ir_value x, double factor, tn_type type) {
  x = ir_cast(g, x, type);
  return factor == 1 ? x : ir_mul(g, x, ir_number(g, type, factor));
}

static void lower_gemm(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value product = onnx_transposed_product(node, onnx_input(node, 0), onnx_input(node, 1));
  ir_value c = onnx_optional_input(node, 2);
  double alpha = onnx_float(node, "alpha", 1), beta = onnx_float(node, "beta", 1);
  tn_type type = ir_type(g, product), working = type;
  if (!type_is_float(type) && (alpha != floor(alpha) || beta != floor(beta))) working = TN_TYPE_F64;
  ir_value y = scaled(g, product, alpha, working);
  if (c && beta != 0) y = ir_add(g, y, scaled(g, c, beta, working));
  onnx_require_shape_kept(node, y, product, "bias");
  onnx_output(node, 0, ir_cast(g, y, type));
}

static bool read_convolution(onnx_node *node, ir_value x, ir_value weights, onnx_window *window) {
  if (onnx_read_window(node, x, weights, window) && window->rank > IR_MAX_SPATIAL) {
    onnx_unsupported(node, "it has %d spatial axes, and the most is %d", window->rank, IR_MAX_SPATIAL);
  }
  return !onnx_failed(node);
}

static ir_conv_attributes conv_attributes(onnx_node *node, const onnx_window *window) {
  ir_conv_attributes conv = {.groups = onnx_int(node, "group", 1)};
  onnx_require(node, conv.groups >= 1, "\"group\" must be 1 or more");
  for (int i = 0; i < window->rank; i++) {
    conv.stride[i] = window->stride[i];
    conv.dilation[i] = window->dilation[i];
    conv.before[i] = window->before[i];
    conv.after[i] = window->after[i];
  }
  return conv;
}

ir_value onnx_convolve(onnx_node *node, ir_value x, ir_value weights) {
  onnx_window window;
  if (!read_convolution(node, x, weights, &window)) return IR_NONE;
  ir_conv_attributes conv = conv_attributes(node, &window);
  return ir_conv(node->graph, x, weights, &conv);
}

static void output_with_bias(onnx_node *node, ir_value y) {
  if (onnx_has_input(node, 2)) y = ir_add(node->graph, y, onnx_per_channel(node, 2, y));
  onnx_output(node, 0, y);
}

static void lower_conv(onnx_node *node) {
  output_with_bias(node, onnx_convolve(node, onnx_input(node, 0), onnx_input(node, 1)));
}

// Turns the pads into what is cropped from the full result. Growth goes behind it.
static void crop_transposed(onnx_node *node, const tn_shape *input, onnx_window *window) {
  int64_t growth[TN_MAX_RANK];
  onnx_sizes(node, onnx_ints(node, "output_padding"), window->rank, 0, "output_padding", growth);
  onnx_int_list asked = onnx_ints(node, "output_shape");
  if (asked.count == (size_t)input->rank) asked = (onnx_int_list){asked.items + 2, asked.count - 2};
  tn_shape sizes = onnx_shape_of(node, asked);
  for (int i = 0; i < sizes.rank; i++) onnx_size(node, sizes.dims[i], 0, "output_shape");
  onnx_require(node, !sizes.rank || sizes.rank == window->rank,
               "\"output_shape\" needs a size for each spatial axis");
  for (int i = 0; i < window->rank; i++) {
    int64_t same;
    if (!onnx_require(node, checked_mul(input->dims[i + 2], window->stride[i], &same) && same < INT64_MAX / 2,
                      "its result is too large"))
      return;
    if (sizes.rank || window->auto_pad >= AUTO_PAD_SAME_UPPER) {
      int64_t full = same - window->stride[i] + onnx_window_extent(window, i) + growth[i];
      int64_t excess = max_i64(full, 0) - (sizes.rank ? sizes.dims[i] : same);
      onnx_split_padding(window, i, max_i64(excess, 0));
      window->after[i] += min_i64(excess, 0);
    }
    window->after[i] -= growth[i];
  }
}

static void lower_conv_transpose(onnx_node *node) {
  ir_value x = onnx_input(node, 0), weights = onnx_input(node, 1);
  onnx_window window;
  if (!read_convolution(node, x, weights, &window)) return;
  crop_transposed(node, ir_shape(node->graph, x), &window);
  ir_conv_attributes conv = conv_attributes(node, &window);
  output_with_bias(node, ir_conv_transpose(node->graph, x, weights, &conv));
}

static const onnx_operator operators[] = {
    {"Conv", lower_conv, 1, 3, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", lower_conv_transpose, 1, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"Gemm", lower_gemm, 7, 3, "alpha beta transA transB"},
    {"MatMul", lower_matmul, 1, 2},
};
ONNX_DEFINE_FAMILY(contraction, operators);

// What ONNX Runtime's optimiser writes into diffusion models. Their images have the channels last.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/terms.h"

static ir_value channel_vector(onnx_node *node, int index, ir_value x, const char *name) {
  ir_value vector = onnx_optional_input(node, index);
  onnx_require_shape(node, vector, SHAPE(ir_dim(node->graph, x, -1)), name);
  return vector;
}

// A skip of the shape [N, C] is the same for every pixel.
static ir_value with_skip(onnx_node *node, ir_value x, bool is_last) {
  ir_graph *g = node->graph;
  ir_value skip = onnx_input(node, 3);
  if (ir_rank(g, skip) == 2)
    skip = ir_reshape(g, skip, SHAPE(ir_dim(g, skip, 0), 1, 1, ir_dim(g, skip, 1)));
  else if (!is_last)
    skip = ir_move_axis(g, skip, 1, ir_rank(g, skip) - 1);
  ir_value sum = add_optional(g, add_optional(g, x, skip), channel_vector(node, 4, x, "the bias"));
  onnx_require_shape_kept(node, sum, x, "skip");
  return sum;
}

enum { PLAIN, WITH_SKIP };

static void lower_group_norm(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), x = onnx_widen_half(g, input);
  int channels_at = onnx_flag(node, "channels_last", true) ? 3 : 1;
  int64_t groups = onnx_size_attribute(node, "groups", 0, 1), activation = onnx_int(node, "activation", 0);
  onnx_require(node, activation == 0 || activation == 1, "\"activation\" must be 0 or 1");
  onnx_require(node, onnx_has_input(node, 1) && onnx_has_input(node, 2), "it needs gamma and beta");
  if (!onnx_require_rank(node, x, 4, "X")) return;
  x = ir_move_axis(g, x, channels_at, 3);
  if (node->variant == WITH_SKIP) x = with_skip(node, x, channels_at == 3);
  const tn_shape *shape = ir_shape(g, x);
  if (!onnx_require(node, shape->dims[3] % groups == 0, "\"groups\" must divide the channels")) return;
  ir_value y =
      ir_reshape(g, x, SHAPE(shape->dims[0], shape_span(shape, 1, 3), groups, shape->dims[3] / groups));
  y = ir_reshape(g, ir_normalize(g, y, 1u << 1 | 1u << 3, true, onnx_float(node, "epsilon", 1e-5f)), shape);
  y = ir_mul(g, y, ir_cast(g, channel_vector(node, 1, x, "gamma"), ir_type(g, y)));
  y = add_optional(g, y, channel_vector(node, 2, x, "beta"));
  if (activation) y = onnx_activate_with(node, "Swish", y, 1);
  onnx_output(node, 0, ir_cast(g, ir_move_axis(g, y, 3, channels_at), ir_type(g, input)));
  if (node->variant == WITH_SKIP)
    onnx_output(node, 1, ir_cast(g, ir_move_axis(g, x, 3, channels_at), ir_type(g, input)));
}

static void lower_conv(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), weights = onnx_input(node, 1);
  int last = ir_rank(g, x) - 1;
  if (!onnx_require_least_rank(node, x, 3, "X") || !onnx_require_rank(node, weights, last + 1, "W")) return;
  ir_value y = onnx_convolve(node, ir_move_axis(g, x, last, 1), ir_move_axis(g, weights, last, 1));
  if (onnx_has_input(node, 2)) y = ir_add(g, y, onnx_per_channel(node, 2, y));
  if (!onnx_failed(node)) onnx_output(node, 0, ir_move_axis(g, y, 1, last));
}

static void lower_bias_add(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), skip = onnx_input(node, 2);
  onnx_require_shape(node, skip, ir_shape(g, x), "the skip");
  onnx_output(node, 0, ir_add(g, add_optional(g, x, channel_vector(node, 1, x, "the bias")), skip));
}

static void lower_bias_split_gelu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0);
  ir_value x = add_optional(g, onnx_widen_half(g, input), channel_vector(node, 1, input, "the bias"));
  int last = ir_rank(g, x) - 1;
  int64_t half = ir_dim(g, x, -1) / 2;
  if (!onnx_require(node, last >= 0 && ir_dim(g, x, -1) == 2 * half, "its last axis must have an even size"))
    return;
  ir_value gate = onnx_gelu(g, ir_narrow(g, x, last, half, half), false);
  onnx_output(node, 0, ir_cast(g, ir_mul(g, ir_narrow(g, x, last, 0, half), gate), ir_type(g, input)));
}

#define NORM_ATTRIBUTES "activation channels_last epsilon groups"

static const onnx_operator operators[] = {
    {"com.microsoft.BiasAdd", lower_bias_add, 1, 3},
    {"com.microsoft.BiasSplitGelu", lower_bias_split_gelu, 1, 2},
    {"com.microsoft.GroupNorm", lower_group_norm, 1, 3, NORM_ATTRIBUTES, PLAIN},
    {"com.microsoft.NhwcConv", lower_conv, 1, 3, "auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.SkipGroupNorm", lower_group_norm, 1, 5, NORM_ATTRIBUTES, WITH_SKIP},
};
ONNX_DEFINE_FAMILY(fused_diffusion, operators);

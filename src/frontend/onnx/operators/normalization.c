// Normalisations. Statistics are always taken in fp32 or wider, which is all that `stash_type` can ask for.
#include "frontend/onnx/operators/common.h"

#include <inttypes.h>

ir_axes onnx_axes_from(int first, int rank) { return first < rank ? (1u << rank) - (1u << first) : 0; }

ir_value onnx_widen_half(ir_graph *g, ir_value x) {
  tn_type type = ir_type(g, x);
  return type == TN_TYPE_F16 || type == TN_TYPE_BF16 ? ir_cast(g, x, TN_TYPE_F32) : x;
}

ir_value onnx_as_real(ir_graph *g, ir_value x) {
  tn_type type = ir_type(g, x);
  if (type == TN_TYPE_F32) return x;
  return ir_cast(g, x, tn_type_size(type) <= 2 ? TN_TYPE_F32 : TN_TYPE_F64);
}

ir_value onnx_per_channel(onnx_node *node, int index, ir_value x) {
  ir_graph *g = node->graph;
  ir_value vector = onnx_input(node, index);
  int64_t channels = ir_dim(g, x, 1);
  onnx_require(node, ir_elements(g, vector) == channels,
               "its input %d has the shape %s, for %" PRId64 " channels", index,
               shape_describe(ir_shape(g, vector)).chars, channels);
  vector = ir_cast(g, ir_reshape(g, vector, SHAPE(channels)), ir_type(g, x));
  return ir_rank(g, x) < 2 ? vector : ir_along(g, vector, 1, ir_rank(g, x));
}

void onnx_require_shape_kept(onnx_node *node, ir_value result, ir_value x, const char *what) {
  const tn_shape *shape = ir_shape(node->graph, x);
  onnx_require(node, shape_equal(ir_shape(node->graph, result), shape), "its %s doesn't broadcast to %s",
               what, shape_describe(shape).chars);
}

static double epsilon_of(onnx_node *node) { return onnx_float(node, "epsilon", 1e-5f); }

static ir_value variance_about(ir_graph *g, ir_value x, ir_value mean, ir_axes axes) {
  ir_value deviation = ir_sub(g, x, mean);
  return ir_mean(g, ir_mul(g, deviation, deviation), axes);
}

static ir_value deviation_of(onnx_node *node, ir_value variance) {
  ir_graph *g = node->graph;
  return ir_unary(g, IR_SQRT, ir_add(g, variance, ir_number_like(g, variance, epsilon_of(node))));
}

// With spatial=0, in opset 7, each element of an image has statistics of its own.
static ir_value batch_parameter(onnx_node *node, int index, ir_value x) {
  ir_graph *g = node->graph;
  if (onnx_flag(node, "spatial", true)) return onnx_per_channel(node, index, x);
  tn_shape image = *ir_shape(g, x);
  image.dims[0] = 1;
  return ir_cast(g, ir_reshape(g, onnx_input(node, index), &image), ir_type(g, x));
}

static void output_running(onnx_node *node, int output, int input, ir_value x, ir_value current) {
  ir_graph *g = node->graph;
  double momentum = onnx_float(node, "momentum", 0.9f);
  ir_value kept = ir_mul(g, batch_parameter(node, input, x), ir_number_like(g, x, momentum));
  ir_value running = ir_add(g, kept, ir_mul(g, current, ir_number_like(g, x, 1 - momentum)));
  const ir_node *given = ir_at(g, onnx_input(node, input));
  onnx_output(node, output, ir_cast(g, ir_reshape(g, running, &given->shape), given->type));
}

static ir_value train_batch(onnx_node *node, ir_value x, ir_value scale, ir_value bias) {
  ir_graph *g = node->graph;
  ir_axes axes = onnx_flag(node, "spatial", true) ? onnx_axes_from(0, ir_rank(g, x)) & ~2u : 1u;
  ir_value mean = ir_mean(g, x, axes), variance = variance_about(g, x, mean, axes);
  output_running(node, 1, 3, x, mean);
  output_running(node, 2, 4, x, variance);
  return ir_add(g, ir_mul(g, ir_sub(g, x, mean), ir_div(g, scale, deviation_of(node, variance))), bias);
}

// Before opset 14, a node trains if it has an output for a statistic.
static bool is_training(onnx_node *node) {
  for (int i = 1; i < node->output_count && node->opset < 14; i++)
    if (onnx_names_output(node, i)) return true;
  return onnx_flag(node, "training_mode", false);
}

static void lower_batch_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), x = onnx_widen_half(g, input), y;
  ir_value scale = batch_parameter(node, 1, x), bias = batch_parameter(node, 2, x);
  if (is_training(node)) {
    y = train_batch(node, x, scale, bias);
  } else {
    ir_value factor = ir_div(g, scale, deviation_of(node, batch_parameter(node, 4, x)));
    y = ir_add(g, ir_mul(g, x, factor), ir_sub(g, bias, ir_mul(g, batch_parameter(node, 3, x), factor)));
  }
  onnx_output(node, 0, ir_cast(g, y, ir_type(g, input)));
}

static ir_value scale_channels(onnx_node *node, ir_value x) {
  return ir_add(node->graph, ir_mul(node->graph, x, onnx_per_channel(node, 1, x)),
                onnx_per_channel(node, 2, x));
}

static void lower_instance_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_require(node, ir_rank(g, x) >= 3, "its input must have rank 3 or more");
  onnx_output(
      node, 0,
      scale_channels(node, ir_normalize(g, x, onnx_axes_from(2, ir_rank(g, x)), true, epsilon_of(node))));
}

// Before opset 21, the scale and the bias have a value for each group.
static void lower_group_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  const tn_shape *shape = ir_shape(g, x);
  int64_t groups = onnx_int(node, "num_groups", 0), channels = ir_dim(g, x, 1);
  if (!onnx_require(node, shape->rank >= 2 && groups >= 1 && channels % groups == 0,
                    "\"num_groups\" must divide the channels of %s", shape_describe(shape).chars)) {
    return;
  }
  x = ir_reshape(g, x, SHAPE(shape->dims[0], groups, channels / groups, shape_span(shape, 2, shape->rank)));
  x = ir_normalize(g, x, onnx_axes_from(2, 4), true, epsilon_of(node));
  onnx_output(node, 0,
              node->opset < 21 ? ir_reshape(g, scale_channels(node, x), shape)
                               : scale_channels(node, ir_reshape(g, x, shape)));
}

onnx_statistics onnx_statistics_of(ir_graph *g, ir_value x, ir_axes axes, bool is_centred, double epsilon) {
  x = onnx_widen_half(g, x);
  ir_value mean = is_centred ? ir_mean(g, x, axes) : ir_number_like(g, x, 0);
  ir_value variance = variance_about(g, x, mean, axes);
  ir_value deviation = ir_unary(g, IR_SQRT, ir_add(g, variance, ir_number_like(g, x, epsilon)));
  return (onnx_statistics){ir_broadcast(g, mean, ir_shape(g, variance)),
                           ir_div(g, ir_number_like(g, x, 1), deviation)};
}

enum { ROOT_MEAN_SQUARE, CENTRED };

static void lower_layer_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), scale = onnx_input(node, 1);
  ir_axes axes = onnx_axes_from(onnx_axis(node, "axis", -1, ir_rank(g, x)), ir_rank(g, x));
  ir_value y = ir_normalize(g, x, axes, node->variant == CENTRED, epsilon_of(node));
  y = ir_mul(g, ir_cast(g, y, ir_type(g, scale)), scale);
  if (onnx_has_input(node, 2)) y = ir_add(g, y, onnx_input(node, 2));
  onnx_require_shape_kept(node, y, x, "scale or bias");
  onnx_output(node, 0, y);
  if (node->variant == CENTRED && (onnx_wants_output(node, 1) || onnx_wants_output(node, 2))) {
    onnx_statistics saved = onnx_statistics_of(g, x, axes, true, epsilon_of(node));
    tn_type type = onnx_type(node, "stash_type", TN_TYPE_F32);
    onnx_output(node, 1, ir_cast(g, saved.mean, type));
    onnx_output(node, 2, ir_cast(g, saved.inverse_deviation, type));
  }
}

static void lower_lp_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), x = onnx_widen_half(g, input), zero = ir_number_like(g, x, 0);
  ir_axes axes = 1u << onnx_axis(node, "axis", -1, ir_rank(g, x));
  int64_t p = onnx_int(node, "p", 2);
  onnx_require(node, p == 1 || p == 2, "\"p\" must be 1 or 2");
  ir_value norm = ir_reduce(g, p == 1 ? ir_unary(g, IR_ABS, x) : ir_mul(g, x, x), IR_COMBINE_SUM, axes);
  if (p == 2) norm = ir_unary(g, IR_SQRT, norm);
  onnx_output(node, 0,
              ir_cast(g, ir_select(g, ir_equal(g, norm, zero), zero, ir_div(g, x, norm)), ir_type(g, input)));
}

static void lower_mean_variance_normalization(onnx_node *node) {
  static const int64_t per_channel[] = {0, 2, 3};
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), x = onnx_widen_half(g, input);
  onnx_int_list named =
      onnx_has(node, "axes") ? onnx_ints(node, "axes") : (onnx_int_list){per_channel, COUNT_OF(per_channel)};
  ir_axes axes = named.count ? onnx_axes_of(node, named, ir_rank(g, x)) : onnx_axes_from(0, ir_rank(g, x));
  if (onnx_flag(node, "across_channels", false)) axes |= 1u << 1;
  ir_value mean = ir_mean(g, x, axes), deviation = ir_unary(g, IR_SQRT, variance_about(g, x, mean, axes));
  deviation = ir_add(g, deviation, ir_number_like(g, x, onnx_float(node, "epsilon", 1e-9f)));
  if (!onnx_flag(node, "normalize_variance", true)) deviation = ir_number_like(g, x, 1);
  onnx_output(node, 0, ir_cast(g, ir_div(g, ir_sub(g, x, mean), deviation), ir_type(g, input)));
}

static const onnx_operator operators[] = {
    {"BatchNormalization", lower_batch_normalization, 7, 5, "epsilon momentum spatial training_mode"},
    {"GroupNormalization", lower_group_normalization, 18, 3, "epsilon num_groups stash_type"},
    {"InstanceNormalization", lower_instance_normalization, 6, 3, "epsilon"},
    // ONNX Runtime's optimiser writes this operator into models that are older than its opset, 17.
    {"LayerNormalization", lower_layer_normalization, 1, 3, "axis epsilon stash_type", CENTRED},
    {"LpNormalization", lower_lp_normalization, 1, 1, "axis p"},
    {"MeanVarianceNormalization", lower_mean_variance_normalization, 1, 1,
     "across_channels normalize_variance", .last_opset = 8},
    {"MeanVarianceNormalization", lower_mean_variance_normalization, 9, 1, "axes epsilon"},
    {"RMSNormalization", lower_layer_normalization, 23, 2, "axis epsilon stash_type", ROOT_MEAN_SQUARE},
};
ONNX_DEFINE_FAMILY(normalization, operators);

// Symmetric int8 weights, and an int32 bias in units of the integer product.
#include "frontend/onnx/quantize/scheme.h"

#include <float.h>
#include <math.h>

// Leaves the other half of int32 to the sum.
#define LARGEST_BIAS 0x1p30
// Keeps rounding linear in the weights.
#define MOST_MOVES 64

static tn_status widen_scales(const scheme_layer *layer, const float *elements, size_t count, size_t run,
                              double levels_each, size_t channels, float *scales) {
  for (size_t i = 0; i < count; i++) {
    double needed = fabsf(elements[i]) / levels_each;
    if (!(needed <= FLT_MAX))
      return fail(TN_ERROR_MODEL,
                  "layer \"%s\" has a weight that is not finite or too large. Keep it in fp32", layer->name);
    float *scale = &scales[i / run % channels];
    if (needed > *scale) *scale = (float)needed;
  }
  return TN_OK;
}

// Weights whose inputs are alike: a convolution's window, or else all that feed one output.
typedef struct group {
  size_t count, stride;
} group;

static group group_of(const scheme_layer *layer) {
  const tn_shape *shape = &layer->weights->shape;
  if (layer->output_axis)
    return (group){(size_t)shape_span(shape, 0, layer->output_axis), (size_t)shape->dims[layer->output_axis]};
  int64_t window = shape_span(shape, 2, shape->rank);
  return (group){(size_t)(window > 1 ? window : shape->dims[1]), 1};
}

// Neighbouring pixels are close, and activations have a mean, so it is the sum of a group's errors that
// shows. The weights nearest to a half are rounded the other way until that is under half a step. Gives the
// squared error.
static double round_group(group each, const float *from, double scale, int8_t *to) {
  size_t end = each.count * each.stride;
  double excess = 0, error = 0;
  for (size_t i = 0; i < end; i += each.stride) {
    to[i] = (int8_t)nearbyint(from[i] / scale);
    excess += to[i] - from[i] / scale;
  }
  int sign = excess > 0 ? 1 : -1;
  for (int64_t left = llround(fmin(fabs(excess), MOST_MOVES)); left > 0; left--) {
    size_t nearest = 0;
    double most = 0;
    for (size_t i = 0; i < end; i += each.stride) {
      double miss = sign * (to[i] - from[i] / scale);
      if (miss <= most || to[i] == -sign * INT8_MAX) continue;
      nearest = i;
      most = miss;
    }
    if (most > 0) to[nearest] = (int8_t)(to[nearest] - sign);
  }
  for (size_t i = 0; i < end; i += each.stride)
    error += (to[i] * scale - from[i]) * (to[i] * scale - from[i]);
  return error;
}

tn_status scheme_round(const scheme_layer *layer, float input_scale, arena *memory, rounded_layer *result) {
  const tn_shape *shape = &layer->weights->shape;
  const float *from = layer->weights->data, *bias = layer->bias ? layer->bias->data : NULL;
  size_t count = (size_t)shape_elements(shape), bias_count = bias ? (size_t)layer->bias->shape.dims[0] : 0;
  size_t channels = layer->axis < 0 ? 1 : (size_t)shape->dims[layer->axis];
  size_t run = (size_t)shape_span(shape, layer->axis + 1, shape->rank);
  float *scales = ARENA_NEW(memory, float, channels), *bias_scales = ARENA_NEW(memory, float, channels);
  TRY(widen_scales(layer, from, count, run, INT8_MAX, channels, scales));
  // A channel of tiny weights and an ordinary bias takes a coarser scale, or its bias would overflow.
  TRY(widen_scales(layer, bias, bias_count, 1, LARGEST_BIAS * input_scale, channels, scales));
  for (size_t i = 0; i < channels; i++) {
    // Shaders may flush subnormal numbers, and both scales must survive that.
    scales[i] = fmaxf(scales[i], 2 * FLT_MIN / fminf(input_scale, 1));
    bias_scales[i] = scales[i] * input_scale;
  }
  int8_t *weights = ARENA_NEW(memory, int8_t, count);
  int32_t *sums = ARENA_NEW(memory, int32_t, bias_count);
  group each = group_of(layer);
  double error = 0, size = 0;
  for (size_t i = 0; i < count / each.count; i++) {
    size_t first = each.stride == 1 ? i * each.count : i;
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a layer's weights are never empty
    error += round_group(each, from + first, scales[first / run % channels], weights + first);
  }
  for (size_t i = 0; i < count; i++) size += (double)from[i] * from[i];
  for (size_t i = 0; i < bias_count; i++)
    sums[i] = (int32_t)nearbyint((double)bias[i] / bias_scales[layer->axis < 0 ? 0 : i]);
  *result = (rounded_layer){channels, weights, sums, scales, bias_scales, size > 0 ? sqrt(error / size) : 0};
  return TN_OK;
}

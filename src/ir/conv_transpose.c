// A transposed convolution as a plain one. With the window spread out by its dilation, result[q * stride + p]
// is the sum over t of x[q - t] * window[t * stride + p]: each phase p is a convolution with its own taps.
#include "base/limit.h"
#include "base/number.h"
#include "ir/compose.h"
#include "ir/node.h"

// How one spatial axis is computed.
typedef struct phased_axis {
  int64_t stride;
  int64_t spread; // the dilation that is written out as zeros in the weights
  int64_t lead;   // zeros ahead of the window, which shift the result
  int64_t taps;   // of each phase
  int64_t skip;   // results ahead of the first that is wanted
  int64_t length; // of the result
} phased_axis;

// Plans spatial axis `i`, and turns its attributes into those of the plain convolution.
static bool plan_axis(ir_graph *g, int64_t size, int64_t window, ir_conv_attributes *conv, int i,
                      phased_axis *axis) {
  int64_t stride = conv->stride[i], reach = INT64_MAX, travel = INT64_MAX;
  if (!checked_mul(window - 1, conv->dilation[i], &reach) || !checked_mul(size - 1, stride, &travel)) {
    g->status = limit_check(LIMIT_ELEMENTS, UINT64_MAX, "the result of a transposed conv has");
    return false;
  }
  if (!node_check_amount(g, "a window", reach) || !node_check_amount(g, "an axis", travel)) return false;
  *axis = (phased_axis){.stride = stride, .spread = stride == 1 ? 1 : conv->dilation[i]};
  axis->length = travel + reach + 1 - conv->before[i] - conv->after[i];
  int64_t extent = (window - 1) * axis->spread + 1;
  axis->taps = divide_up(extent, stride);
  // Where it costs no tap, shift the phases so that the crop starts on a whole stride and needs no slice.
  int64_t lead = -conv->before[i] - floor_divide(-conv->before[i], stride) * stride;
  if (extent + lead <= axis->taps * stride) axis->lead = lead;
  int64_t first = floor_divide(conv->before[i] + axis->lead, stride);
  axis->skip = conv->before[i] + axis->lead - first * stride;
  conv->stride[i] = 1;
  conv->dilation[i] /= axis->spread;
  conv->before[i] = (axis->taps - 1) * conv->dilation[i] - first;
  conv->after[i] = first + divide_up(max_i64(axis->skip + axis->length, 0), stride) - size;
  return true;
}

static ir_value pad_axis(ir_graph *g, ir_value x, int axis, int64_t ahead, int64_t behind) {
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  before[axis] = ahead;
  after[axis] = behind;
  return ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE);
}

// Spreads the window along `at` and pads it to taps * stride.
static ir_value spread_window(ir_graph *g, ir_value weights, int at, const phased_axis *axis) {
  if (axis->spread > 1) {
    tn_shape shape = *ir_shape(g, weights);
    shape.dims[at] *= axis->spread;
    weights =
        ir_reshape(g, pad_axis(g, ir_unsqueeze(g, weights, at + 1), at + 1, 0, axis->spread - 1), &shape);
  }
  return pad_axis(g, weights, at, axis->lead,
                  axis->taps * axis->stride - axis->lead - ir_dim(g, weights, at));
}

// From [C, O / groups, window..] to [groups * phases.. * O / groups, C / groups, taps..]. A phase's channels
// are neighbours, as they are in a channels-last result.
static ir_value phase_weights(ir_graph *g, ir_value weights, int64_t groups, const phased_axis *axes,
                              int count) {
  tn_shape split = {3 + 2 * count, {groups, ir_dim(g, weights, 0) / groups, ir_dim(g, weights, 1)}};
  int order[TN_MAX_RANK] = {0};
  order[1 + count] = 2;
  order[2 + count] = 1;
  for (int i = 0; i < count; i++) {
    weights = spread_window(g, weights, 2 + i, &axes[i]);
    split.dims[3 + 2 * i] = axes[i].taps;
    split.dims[4 + 2 * i] = axes[i].stride;
    order[1 + i] = 4 + 2 * i;
    order[3 + count + i] = 3 + 2 * i;
  }
  weights = ir_transpose(g, ir_reshape(g, weights, &split), order);
  tn_shape joined = {2 + count, {shape_span(ir_shape(g, weights), 0, 2 + count), split.dims[1]}};
  for (int i = 0; i < count; i++) {
    weights = ir_flip(g, weights, 3 + count + i);
    joined.dims[2 + i] = axes[i].taps;
  }
  return ir_reshape(g, weights, &joined);
}

// From [N, groups * phases.. * O / groups, places..] to the result.
static ir_value interleave(ir_graph *g, ir_value phases, int64_t groups, const phased_axis *axes,
                           const tn_shape *result) {
  int count = result->rank - 2;
  tn_shape split = {3 + 2 * count, {result->dims[0], groups}}, joined = *result;
  split.dims[2 + count] = result->dims[1] / groups;
  int order[TN_MAX_RANK] = {0, 1, 2 + count};
  for (int i = 0; i < count; i++) {
    split.dims[2 + i] = axes[i].stride;
    split.dims[3 + count + i] = ir_dim(g, phases, 2 + i);
    joined.dims[2 + i] = ir_dim(g, phases, 2 + i) * axes[i].stride;
    order[3 + 2 * i] = 3 + count + i;
    order[4 + 2 * i] = 2 + i;
  }
  ir_value y = ir_reshape(g, ir_transpose(g, ir_reshape(g, phases, &split), order), &joined);
  for (int i = 0; i < count; i++) y = ir_narrow(g, y, 2 + i, axes[i].skip, axes[i].length);
  return y;
}

ir_value ir_conv_transpose(ir_graph *g, ir_value x, ir_value weights, const ir_conv_attributes *attributes) {
  ir_conv_attributes conv = *attributes;
  if (!node_check_conv(g, "transposed conv", x, weights, &conv)) return IR_NONE;
  if (ir_dim(g, x, 1) != ir_dim(g, weights, 0))
    return node_mismatch(g, "transposed conv", x, weights, "the channels differ");
  tn_shape result = *ir_shape(g, x);
  int count = result.rank - 2;
  if (!checked_mul(ir_dim(g, weights, 1), conv.groups, &result.dims[1]))
    return node_mismatch(g, "transposed conv", x, weights, "it has too many groups");
  phased_axis axes[IR_MAX_SPATIAL] = {0};
  for (int i = 0; i < count; i++) {
    if (!plan_axis(g, ir_dim(g, x, 2 + i), ir_dim(g, weights, 2 + i), &conv, i, &axes[i])) return IR_NONE;
    if (axes[i].length < 0)
      return node_mismatch(g, "transposed conv", x, weights, "it crops more than its result");
    result.dims[2 + i] = axes[i].length;
  }
  if (!node_check_shape(g, &result)) return IR_NONE;
  if (shape_elements(&result) == 0 || ir_elements(g, x) == 0) return ir_full(g, ir_type(g, x), &result, 0);
  ir_value phases = ir_conv(g, x, phase_weights(g, weights, conv.groups, axes, count), &conv);
  return interleave(g, phases, conv.groups, axes, &result);
}

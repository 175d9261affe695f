// A transposed convolution as a plain one. With the window spread out by its dilation, result[q * stride + p]
// is the sum over t of x[q - t] * window[t * stride + p]: each phase p is a convolution with its own taps.
#include "base/limit.h"
#include "base/number.h"
#include "ir/compose.h"
#include "ir/node.h"

#include <string.h>

// How one spatial axis is computed.
typedef struct phased_axis {
  int64_t stride;
  int64_t spread; // the dilation that is written out as zeros in the weights
  int64_t lead;   // zeros ahead of the window, which shift the result
  int64_t taps;   // of each phase
  int64_t skip;   // results ahead of the first that is wanted
  int64_t length; // of the result
  int64_t window;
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
  *axis = (phased_axis){.stride = stride, .spread = stride == 1 ? 1 : conv->dilation[i], .window = window};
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

// From [C, O / groups, window..] to [groups, phases.., O / groups, C / groups, taps..]. A phase's channels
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
  for (int i = 0; i < count; i++) weights = ir_flip(g, weights, 3 + count + i);
  return weights;
}

typedef struct phasing {
  ir_graph *g;
  ir_value x;
  const phased_axis *axes;
  int count;
  tn_shape places; // of each phase
} phasing;

// [N, groups, phases.., O / groups, places..], for some phases' weights.
static tn_shape phases_shape(const phasing *p, ir_value weights) {
  tn_shape shape = {3 + 2 * p->count, {ir_dim(p->g, p->x, 0)}};
  int at = 1;
  for (int i = 0; i < 2 + p->count; i++) shape.dims[at++] = ir_dim(p->g, weights, i);
  for (int i = 0; i < p->count; i++) shape.dims[at++] = p->places.dims[i];
  return shape;
}

static ir_value convolve(const phasing *p, ir_value weights, const ir_conv_attributes *conv) {
  ir_graph *g = p->g;
  if (g->status != TN_OK) return IR_NONE;
  tn_shape joined = {2 + p->count, {shape_span(ir_shape(g, weights), 0, 2 + p->count)}},
           split = phases_shape(p, weights);
  for (int i = 0; i <= p->count; i++) joined.dims[1 + i] = ir_dim(g, weights, 2 + p->count + i);
  return ir_reshape(g, ir_conv(g, p->x, ir_reshape(g, weights, &joined), conv), &split);
}

// The taps of a phase that hold a weight of the window, and not a zero that was put in.
typedef struct live_taps {
  int64_t first, step, count;
} live_taps;

static live_taps *find_live_taps(ir_graph *g, const phased_axis *axis) {
  live_taps *live = ARENA_NEW(g->memory, live_taps, axis->stride);
  for (int64_t i = axis->window; i-- > 0;) {
    int64_t place = axis->lead + i * axis->spread, tap = axis->taps - 1 - place / axis->stride;
    live_taps *own = &live[place % axis->stride];
    if (own->count == 0) *own = (live_taps){tap, 1};
    if (own->count++ == 1) own->step = tap - own->first;
  }
  return live;
}

// Phases with the same live taps share a convolution. The limit on spatial axes bounds this recursion.
static ir_value convolve_live_taps(const phasing *p, int i, ir_value weights,
                                   const ir_conv_attributes *conv) {
  ir_graph *g = p->g;
  if (i >= p->count || i >= IR_MAX_SPATIAL || g->status != TN_OK) return convolve(p, weights, conv);
  const phased_axis *axis = &p->axes[i];
  const live_taps *live = find_live_taps(g, axis);
  ARRAY(ir_value) parts = {0};
  for (int64_t first = 0, end = 0; first < axis->stride && g->status == TN_OK; first = end) {
    live_taps taps = live[first];
    while (end < axis->stride && memcmp(&live[end], &taps, sizeof taps) == 0) end++;
    tn_shape shape = *ir_shape(g, weights);
    int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK];
    for (int at = 0; at < shape.rank; at++) step[at] = 1;
    start[1 + i] = first;
    shape.dims[1 + i] = end - first;
    start[3 + p->count + i] = taps.first;
    step[3 + p->count + i] = max_i64(taps.step, 1);
    shape.dims[3 + p->count + i] = max_i64(taps.count, 1);
    ir_value own = ir_slice(g, weights, start, step, &shape);
    ir_conv_attributes narrower = *conv;
    narrower.before[i] -= taps.first * conv->dilation[i];
    narrower.after[i] -= (axis->taps - 1 - taps.first - (taps.count - 1) * taps.step) * conv->dilation[i];
    narrower.dilation[i] *= taps.step;
    tn_shape result = phases_shape(p, own);
    ir_value part =
        taps.count ? convolve_live_taps(p, i + 1, own, &narrower) : ir_full(g, ir_type(g, p->x), &result, 0);
    ARRAY_PUSH(g->memory, parts, part);
  }
  return ir_concat(g, parts.items, parts.count, 2 + i);
}

// From [N, groups, phases.., O / groups, places..] to the result.
static ir_value interleave(ir_graph *g, ir_value phases, const phased_axis *axes, const tn_shape *result) {
  int count = result->rank - 2;
  tn_shape joined = *result;
  int order[TN_MAX_RANK] = {0, 1, 2 + count};
  for (int i = 0; i < count; i++) {
    joined.dims[2 + i] = ir_dim(g, phases, 3 + count + i) * axes[i].stride;
    order[3 + 2 * i] = 3 + count + i;
    order[4 + 2 * i] = 2 + i;
  }
  ir_value y = ir_reshape(g, ir_transpose(g, phases, order), &joined);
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
  phasing p = {g, x, axes, count};
  for (int i = 0; i < count; i++) p.places.dims[i] = divide_up(axes[i].skip + axes[i].length, axes[i].stride);
  weights = phase_weights(g, weights, conv.groups, axes, count);
  return interleave(g, convolve_live_taps(&p, 0, weights, &conv), axes, &result);
}

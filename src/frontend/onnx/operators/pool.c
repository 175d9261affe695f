// Pools, and local response normalisation: stencils over padded inputs.
#include "frontend/onnx/operators/common.h"

#include "base/number.h"
#include "base/type.h"
#include "frontend/onnx/operators/window.h"

// Arrays have an entry for each axis of the input.
typedef struct pool {
  onnx_window window;
  int64_t before[TN_MAX_RANK];
  int64_t after[TN_MAX_RANK]; // as far as the last window reaches
} pool;

static int64_t count_windows(const onnx_window *window, int axis, int64_t size, bool round_up_count) {
  int64_t stride = window->stride[axis];
  int64_t room = size + window->before[axis] + window->after[axis] - onnx_window_extent(window, axis);
  if (!round_up_count) return room < 0 ? 0 : room / stride + 1;
  int64_t count = room < 0 ? room > -stride : divide_up(room, stride) + 1;
  bool starts_behind_input = (count - 1) * stride >= size + window->before[axis];
  return count - starts_behind_input;
}

// Where the stride is longer than the window, the standard's padding for SAME may be negative. It is split as
// in ONNX Runtime.
static void crop_for_same(onnx_window *window, int axis, int64_t size) {
  int64_t stride = window->stride[axis];
  int64_t total = (divide_up(size, stride) - 1) * stride + onnx_window_extent(window, axis) - size;
  if (total < 0 && size > 0) window->before[axis] = (total + (window->auto_pad == AUTO_PAD_SAME_LOWER)) / 2;
}

static bool read_pool(onnx_node *node, ir_value x, pool *p) {
  *p = (pool){0};
  const onnx_window *window = &p->window;
  if (!onnx_read_window(node, x, IR_NONE, &p->window)) return false;
  bool round_up_count = onnx_flag(node, "ceil_mode", false) && window->auto_pad == AUTO_PAD_NONE;
  for (int i = 0; i < window->rank; i++) {
    int64_t size = ir_dim(node->graph, x, i + 2);
    if (window->auto_pad >= AUTO_PAD_SAME_UPPER) crop_for_same(&p->window, i, size);
    int64_t count = count_windows(window, i, size, round_up_count);
    onnx_require(node, count > 0, "its window is larger than its input %s",
                 shape_describe(ir_shape(node->graph, x)).chars);
    p->before[i + 2] = window->before[i];
    p->after[i + 2] = max_i64(
        (count - 1) * window->stride[i] + onnx_window_extent(window, i) - window->before[i] - size, 0);
  }
  return !onnx_failed(node);
}

static ir_value pad(ir_graph *g, const pool *p, ir_value x, ir_value fill) {
  return ir_pad(g, x, p->before, p->after, IR_EDGE_FILL, fill);
}

static ir_value slide(ir_graph *g, const onnx_window *window, ir_value padded, ir_combine combine) {
  ir_stencil_attributes stencil = {.combine = combine};
  for (int i = 0; i < window->rank; i++) {
    stencil.window[i + 2] = (int32_t)window->size[i];
    stencil.stride[i + 2] = (int32_t)window->stride[i];
    stencil.dilation[i + 2] = (int32_t)window->dilation[i];
  }
  return ir_stencil(g, padded, &stencil);
}

// One image of one channel.
static tn_shape plane_of(ir_graph *g, ir_value x) {
  tn_shape plane = *ir_shape(g, x);
  plane.dims[0] = plane.dims[1] = 1;
  return plane;
}

// How many elements each window averages. What ceil_mode adds beyond the pads never counts.
static ir_value count_elements(ir_graph *g, const pool *p, ir_value x, bool pads_count) {
  tn_shape counted = plane_of(g, x);
  pool uncounted = *p;
  bool all_full = true;
  double full = 1;
  for (int i = 0; i < p->window.rank; i++) {
    int axis = i + 2;
    if (pads_count) {
      int64_t after = min_i64(p->window.after[i], p->after[axis]);
      counted.dims[axis] += p->before[axis] + after;
      uncounted.before[axis] = 0;
      uncounted.after[axis] -= after;
    }
    all_full &= !uncounted.before[axis] && !uncounted.after[axis];
    full *= (double)p->window.size[i];
  }
  if (all_full) return ir_number_like(g, x, full);
  ir_value ones = pad(g, &uncounted, ir_full(g, ir_type(g, x), &counted, 1), IR_NONE);
  return ir_max(g, slide(g, &p->window, ones, IR_COMBINE_SUM), ir_number_like(g, x, 1));
}

ir_value onnx_average_pool(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  pool p;
  if (!read_pool(node, x, &p)) return IR_NONE;
  ir_value wide = onnx_widen_half(g, x);
  ir_value sum = slide(g, &p.window, pad(g, &p, wide, IR_NONE), IR_COMBINE_SUM);
  ir_value count = count_elements(g, &p, wide, onnx_flag(node, "count_include_pad", false));
  return ir_cast(g, ir_div(g, sum, count), ir_type(g, x));
}

static void lower_average_pool(onnx_node *node) {
  onnx_output(node, 0, onnx_average_pool(node, onnx_input(node, 0)));
}

static ir_value multiples(ir_graph *g, int64_t count, int64_t step) {
  return ir_mul(g, ir_iota(g, count), ir_integer(g, TN_TYPE_I64, step));
}

// Each spatial axis becomes two: which window, and where in it.
static ir_value unfold(ir_graph *g, const onnx_window *window, ir_value padded, ir_value pooled) {
  for (int i = 0; i < window->rank; i++) {
    ir_value starts = ir_along(g, multiples(g, ir_dim(g, pooled, i + 2), window->stride[i]), 0, 2);
    padded =
        ir_take(g, padded, ir_add(g, starts, multiples(g, window->size[i], window->dilation[i])), 2 + 2 * i);
  }
  return padded;
}

// The place in its plane of each window's first maximum.
static ir_value find_maxima(ir_graph *g, const pool *p, const tn_shape *plane, ir_value padded,
                            ir_value pooled) {
  ir_value maxima = pooled;
  ir_value last = ir_integer(g, TN_TYPE_I64, shape_elements(plane) - 1);
  ir_value places = pad(g, p, ir_reshape(g, ir_iota(g, shape_elements(plane)), plane), last);
  ir_value elements = unfold(g, &p->window, padded, pooled);
  ir_axes within_window = 0;
  for (int i = 0; i < p->window.rank && g->status == TN_OK; i++) {
    maxima = ir_unsqueeze(g, maxima, 3 + 2 * i);
    within_window |= 1u << (3 + 2 * i);
  }
  ir_value found = ir_equal(g, elements, maxima);
  if (type_is_float(ir_type(g, padded))) found = ir_binary(g, IR_OR, found, ir_unary(g, IR_IS_NAN, elements));
  ir_value candidates = ir_select(g, found, unfold(g, &p->window, places, pooled), last);
  return ir_reshape(g, ir_reduce(g, candidates, IR_COMBINE_MIN, within_window), ir_shape(g, pooled));
}

static ir_value to_column_major(ir_graph *g, ir_value places, const tn_shape *plane) {
  tn_shape reversed = {.rank = plane->rank};
  int order[TN_MAX_RANK] = {0};
  for (int axis = 0; axis < plane->rank; axis++) {
    order[axis] = plane->rank - 1 - axis;
    reversed.dims[axis] = plane->dims[order[axis]];
  }
  ir_value table = ir_transpose(g, ir_reshape(g, ir_iota(g, shape_elements(plane)), &reversed), order);
  return ir_take(g, ir_reshape(g, table, SHAPE(shape_elements(plane))), places, 0);
}

static void lower_max_pool(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  pool p;
  if (!read_pool(node, x, &p)) return;
  ir_value padded = pad(g, &p, x, ir_identity(g, ir_type(g, x), IR_COMBINE_MAX));
  ir_value maxima = slide(g, &p.window, padded, IR_COMBINE_MAX);
  onnx_output(node, 0, maxima);
  if (!onnx_wants_output(node, 1)) return;

  tn_shape plane = plane_of(g, x), planes = *ir_shape(g, x);
  for (int axis = 2; axis < planes.rank; axis++) planes.dims[axis] = 1;
  ir_value places = find_maxima(g, &p, &plane, padded, maxima);
  if (onnx_flag(node, "storage_order", false)) places = to_column_major(g, places, &plane);
  ir_value plane_starts = multiples(g, shape_elements(&planes), shape_elements(&plane));
  onnx_output(node, 1, ir_add(g, places, ir_reshape(g, plane_starts, &planes)));
}

static ir_value to_power(ir_graph *g, ir_value x, double power) {
  if (power == 1) return x;
  if (power == 2) return ir_mul(g, x, x);
  return power == 0.5 ? ir_unary(g, IR_SQRT, x) : ir_binary(g, IR_POW, x, ir_number_like(g, x, power));
}

static ir_axes spatial_axes(onnx_node *node, ir_value x) {
  onnx_require(node, ir_rank(node->graph, x) >= 2, "its input must have a batch and a channel axis");
  return onnx_axes_from(2, ir_rank(node->graph, x));
}

enum { WINDOWED, GLOBAL };

static void lower_lp_pool(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), sum = IR_NONE;
  double power = (double)onnx_int(node, "p", 2);
  if (!onnx_require(node, power >= 1, "\"p\" must be 1 or more")) return;
  ir_value powers = to_power(g, ir_unary(g, IR_ABS, onnx_widen_half(g, x)), power);
  pool p;
  if (node->variant == GLOBAL) {
    sum = ir_reduce(g, powers, IR_COMBINE_SUM, spatial_axes(node, x));
  } else if (read_pool(node, x, &p)) {
    sum = slide(g, &p.window, pad(g, &p, powers, IR_NONE), IR_COMBINE_SUM);
  }
  onnx_output(node, 0, ir_cast(g, to_power(g, sum, 1 / power), ir_type(g, x)));
}

static void lower_global_average_pool(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  onnx_output(node, 0, ir_mean(node->graph, x, spatial_axes(node, x)));
}

static void lower_global_max_pool(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  onnx_output(node, 0, ir_reduce(node->graph, x, IR_COMBINE_MAX, spatial_axes(node, x)));
}

static void lower_lrn(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), wide = onnx_widen_half(g, x);
  int64_t size = onnx_int(node, "size", 0);
  spatial_axes(node, x);
  if (!onnx_require(node, size >= 1 && size <= INT32_MAX, "\"size\" is missing or out of range")) return;
  if (ir_elements(g, x) == 0) size = 1; // no window fits an axis of no channels
  pool p = {.before[1] = (size - 1) / 2, .after[1] = size / 2};
  ir_stencil_attributes across_channels = {.combine = IR_COMBINE_SUM, .window[1] = (int32_t)size};
  ir_value sum = ir_stencil(g, pad(g, &p, ir_mul(g, wide, wide), IR_NONE), &across_channels);
  ir_value alpha = ir_number_like(g, sum, onnx_float(node, "alpha", 1e-4f) / (double)size);
  ir_value base = ir_add(g, ir_mul(g, sum, alpha), ir_number_like(g, sum, onnx_float(node, "bias", 1)));
  onnx_output(node, 0,
              ir_cast(g, ir_div(g, wide, to_power(g, base, onnx_float(node, "beta", 0.75))), ir_type(g, x)));
}

#define WINDOW "auto_pad ceil_mode dilations kernel_shape pads strides"

static const onnx_operator operators[] = {
    {"AveragePool", lower_average_pool, 1, 1, WINDOW " count_include_pad"},
    {"GlobalAveragePool", lower_global_average_pool, 1, 1},
    {"GlobalLpPool", lower_lp_pool, 2, 1, "p", GLOBAL},
    {"GlobalMaxPool", lower_global_max_pool, 1, 1},
    {"LRN", lower_lrn, 1, 1, "alpha beta bias size"},
    {"LpPool", lower_lp_pool, 2, 1, WINDOW " p", WINDOWED},
    {"MaxPool", lower_max_pool, 1, 1, WINDOW " storage_order"},
};
ONNX_DEFINE_FAMILY(pool, operators);

// Operators that read an image at coordinates that come from data.
#include "frontend/onnx/operators/sample.h"

#define MOST_PIXELS_A_SAMPLE 256

// Keys' kernel with a = -0.75, at distances up to 1 and from 1 to 2.
static ir_value cubic_near(ir_graph *g, ir_value d) {
  return plus(g, ir_mul(g, ir_mul(g, plus(g, times(g, d, 1.25), -2.25), d), d), 1);
}

static ir_value cubic_far(ir_graph *g, ir_value d) {
  return plus(g, ir_mul(g, plus(g, ir_mul(g, plus(g, times(g, d, -0.75), 3.75), d), -6), d), 3);
}

// A triangle wave between `low` and `high`.
static ir_value fold(ir_graph *g, ir_value x, double low, double high) {
  if (low == high) return ir_broadcast(g, ir_number_like(g, x, low), ir_shape(g, x));
  double period = 2 * (high - low);
  ir_value phase = with(g, IR_REM, ir_unary(g, IR_ABS, plus(g, x, -low)), period);
  return plus(g, ir_min(g, phase, ir_sub(g, ir_number_like(g, x, period), phase)), low);
}

onnx_taps onnx_taps_at(ir_graph *g, ir_value coordinate, int64_t size, onnx_filter filter,
                       onnx_outside outside) {
  onnx_taps taps = {size, 1};
  ir_value first = ir_unary(g, filter == ONNX_FILTER_NEAREST ? IR_ROUND : IR_FLOOR, coordinate);
  // An infinite coordinate is wholly outside, and its weights must not be NaN.
  ir_value past = ir_select(g, ir_unary(g, IR_IS_INF, coordinate), ir_number_like(g, coordinate, 0),
                            ir_sub(g, coordinate, first));
  ir_value short_of = ir_sub(g, ir_number_like(g, past, 1), past);
  if (filter == ONNX_FILTER_LINEAR) taps = (onnx_taps){size, 2, .weight = {short_of, past}};
  if (filter == ONNX_FILTER_CUBIC) {
    taps = (onnx_taps){size, 4,
                       .weight = {cubic_far(g, plus(g, past, 1)), cubic_near(g, past),
                                  cubic_near(g, short_of), cubic_far(g, plus(g, short_of, 1))}};
    first = plus(g, first, -1);
  }
  double last = (double)size - 1;
  for (int i = 0; i < taps.count; i++) {
    ir_value pixel = plus(g, first, i);
    if (outside == ONNX_OUTSIDE_ZERO) taps.inside[i] = within(g, pixel, 0, last);
    if (outside == ONNX_OUTSIDE_MIRROR) pixel = fold(g, pixel, -0.5, last + 0.5);
    if (outside == ONNX_OUTSIDE_REFLECT) pixel = fold(g, pixel, 0, last);
    taps.index[i] = onnx_clamp(g, ir_cast(g, pixel, TN_TYPE_I32), 0, last);
  }
  return taps;
}

static ir_value merge(ir_graph *g, ir_scalar scalar, ir_value so_far, ir_value next) {
  if (!so_far || !next) return so_far ? so_far : next;
  return ir_binary(g, scalar, so_far, next);
}

ir_value onnx_sample(onnx_node *node, ir_value image, int axis, const onnx_taps *taps, int count,
                     ir_scalar combine) {
  ir_graph *g = node->graph;
  int corners = 1;
  for (int i = 0; i < count; i++) {
    corners *= taps[i].count;
    if (corners > MOST_PIXELS_A_SAMPLE)
      return onnx_unsupported(node, "a sample on %d axes reads more than %d pixels", count,
                              MOST_PIXELS_A_SAMPLE);
  }
  onnx_size(node, ir_dim(g, image, axis), 1, "the image's number of pixels");

  ir_value result = IR_NONE;
  for (int corner = 0; corner < corners; corner++) {
    ir_value offset = IR_NONE, weight = IR_NONE, inside = IR_NONE;
    for (int i = 0, left = corners; i < count; i++) {
      left /= taps[i].count;
      int tap = corner / left % taps[i].count;
      offset =
          merge(g, IR_ADD, offset ? times(g, offset, (double)taps[i].size) : IR_NONE, taps[i].index[tap]);
      weight = merge(g, IR_MUL, weight, taps[i].weight[tap]);
      inside = merge(g, IR_AND, inside, taps[i].inside[tap]);
    }
    ir_value pixel = ir_gather(g, image, offset, axis);
    if (inside) pixel = kept_or(g, inside, pixel, 0);
    result = merge(g, combine, result, merge(g, IR_MUL, pixel, weight));
  }
  return result;
}

static onnx_taps grid_taps(onnx_node *node, ir_value unit, int64_t size, onnx_filter filter) {
  ir_graph *g = node->graph;
  bool corners = onnx_flag(node, "align_corners", false);
  onnx_outside outside = (onnx_outside)onnx_choice(node, "padding_mode", "zeros border reflection");
  // PyTorch and ONNX Runtime both read the first edge for a NaN, so that one bad vector does not spread.
  if (outside != ONNX_OUTSIDE_ZERO)
    unit = ir_select(g, ir_unary(g, IR_IS_NAN, unit), ir_number_like(g, unit, -1), unit);
  ir_value x = corners ? times(g, times(g, plus(g, unit, 1), 0.5), (double)size - 1)
                       : times(g, plus(g, times(g, plus(g, unit, 1), (double)size), -1), 0.5);
  if (outside == ONNX_OUTSIDE_MIRROR && corners) outside = ONNX_OUTSIDE_REFLECT;
  return onnx_taps_at(g, x, size, filter, outside);
}

static void lower_grid_sample(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), grid = onnx_widen_half(g, onnx_input(node, 1));
  const char *modes = node->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic";
  onnx_filter filter = (onnx_filter)onnx_choice(node, "mode", modes);
  const tn_shape *shape = ir_shape(g, x);
  int axes = shape->rank - 2;
  onnx_require_least_rank(node, x, 3, "X");
  onnx_require_rank(node, grid, shape->rank, "grid");
  if (!onnx_require(node, ir_dim(g, grid, 0) == shape->dims[0] && ir_dim(g, grid, -1) == axes,
                    "the grid %s doesn't fit the input %s", shape_describe(ir_shape(g, grid)).chars,
                    shape_describe(shape).chars))
    return;

  tn_shape result = *shape;
  for (int i = 0; i < axes; i++) result.dims[2 + i] = ir_dim(g, grid, 1 + i);
  ir_value points =
      ir_reshape(g, grid, SHAPE(shape->dims[0], 1, shape_span(ir_shape(g, grid), 1, 1 + axes), axes));
  ir_value image = ir_reshape(g, x, SHAPE(shape->dims[0], shape->dims[1], shape_span(shape, 2, shape->rank)));
  if (filter != ONNX_FILTER_NEAREST) {
    if (ir_type(g, x) == TN_TYPE_F64) points = ir_cast(g, points, TN_TYPE_F64);
    image = ir_cast(g, image, ir_type(g, points));
  }
  onnx_taps taps[TN_MAX_RANK];
  for (int i = 0; i < axes; i++)
    taps[i] = grid_taps(node, item(g, points, 3, axes - 1 - i), shape->dims[2 + i], filter);
  ir_value y = onnx_sample(node, image, 2, taps, axes, IR_ADD);
  onnx_output(node, 0, ir_cast(g, ir_reshape(g, y, &result), ir_type(g, x)));
}

// The centres of `size` pixels, from -1 to 1. The numerator is an integer, so each is rounded once.
static ir_value unit_centres(ir_graph *g, tn_type type, int64_t size, bool corners) {
  if (corners && size == 1) return ir_full(g, type, SHAPE(1), -1);
  ir_value twice = plus(g, times(g, ir_iota(g, size), 2), 1 - (double)size);
  return over(g, ir_cast(g, twice, type), (double)(size - corners));
}

static void lower_affine_grid(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value theta = onnx_input(node, 0), wide = onnx_widen_half(g, theta);
  tn_shape size = onnx_shape_of(node, onnx_known_ints(node, 1));
  int axes = size.rank - 2;
  if (!onnx_require(node, axes == 2 || axes == 3, "size must have 4 or 5 numbers")) return;
  if (!onnx_require_shape(node, theta, SHAPE(size.dims[0], axes, axes + 1), "theta")) return;

  tn_shape column = {size.rank, {size.dims[0], 1, 1, 1, 1}};
  column.dims[size.rank - 1] = axes;
  ir_value grid = IR_NONE;
  for (int j = 0; j < axes; j++) {
    int axis = axes - j;
    ir_value centres =
        unit_centres(g, ir_type(g, wide), size.dims[axis + 1], onnx_flag(node, "align_corners", false));
    ir_value factor = ir_reshape(g, item(g, wide, 2, j), &column);
    grid = merge(g, IR_ADD, grid, ir_mul(g, factor, ir_along(g, centres, axis, size.rank)));
  }
  grid = ir_add(g, grid, ir_reshape(g, item(g, wide, 2, axes), &column));
  onnx_output(node, 0, ir_cast(g, grid, ir_type(g, theta)));
}

// Where each tap of each window lies along one axis before it is moved: [taps, windows].
static ir_value window_places(ir_graph *g, const onnx_steps *steps, int axis, const tn_shape *window,
                              const tn_shape *result) {
  int rank = window->rank;
  ir_value tap = times(g, positions(g, window->dims[axis], axis, rank), (double)steps->dilation[axis]);
  ir_value start = times(g, positions(g, result->dims[axis], axis, rank), (double)steps->stride[axis]);
  start = plus(g, flattened(g, ir_broadcast(g, start, result)), -(double)steps->before[axis]);
  return ir_add(g, ir_unsqueeze(g, flattened(g, ir_broadcast(g, tap, window)), 1), start);
}

// What every tap reads: [N, offset groups, channels in one, taps, windows]. Fills in the result's shape.
static ir_value deformed_columns(onnx_node *node, ir_value x, ir_value weights, tn_shape *result) {
  ir_graph *g = node->graph;
  int axes = ir_rank(g, x) - 2;
  int64_t batch = ir_dim(g, x, 0), groups = onnx_size_attribute(node, "offset_group", 1, 1);
  onnx_steps steps = onnx_read_steps(node, axes);
  onnx_int_list declared = onnx_ints(node, "kernel_shape");
  tn_shape window = {axes}, windows = {axes};
  *result = *ir_shape(g, x);
  for (int i = 0; i < axes; i++) {
    window.dims[i] = ir_dim(g, weights, 2 + i);
    windows.dims[i] = onnx_count_steps(node, &steps, i, ir_dim(g, x, 2 + i), window.dims[i]);
    result->dims[2 + i] = windows.dims[i];
    onnx_require(node,
                 !declared.count || (declared.count == (size_t)axes && declared.items[i] == window.dims[i]),
                 "kernel_shape differs from the weights' shape");
  }
  ir_value offsets = onnx_input(node, 2), mask = onnx_optional_input(node, 4);
  int64_t taps = shape_elements(&window);
  result->dims[1] = onnx_size_product(node, groups, taps);
  onnx_require_shape(node, mask, result, "mask");
  result->dims[1] = onnx_size_product(node, result->dims[1], axes);
  onnx_require_shape(node, offsets, result, "offset");
  if (!onnx_require(node, ir_dim(g, x, 1) % groups == 0, "offset_group must divide the channels"))
    return IR_NONE;

  int64_t count = shape_elements(&windows), pixels = shape_span(ir_shape(g, x), 2, 2 + axes);
  offsets = ir_reshape(g, onnx_widen_half(g, offsets), SHAPE(batch, groups, 1, taps, axes, count));
  onnx_taps reads[TN_MAX_RANK];
  for (int i = 0; i < axes; i++) {
    ir_value place = add_optional(g, item(g, offsets, 4, i), window_places(g, &steps, i, &window, &windows));
    reads[i] = onnx_taps_at(g, place, ir_dim(g, x, 2 + i), ONNX_FILTER_LINEAR, ONNX_OUTSIDE_ZERO);
  }
  ir_value image =
      ir_reshape(g, onnx_widen_half(g, x), SHAPE(batch, groups, ir_dim(g, x, 1) / groups, 1, pixels));
  ir_value columns = ir_cast(g, onnx_sample(node, image, 4, reads, axes, IR_ADD), ir_type(g, x));
  return mask ? ir_mul(g, columns, ir_reshape(g, mask, SHAPE(batch, groups, 1, taps, count))) : columns;
}

static void lower_deform_conv(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), weights = onnx_input(node, 1), bias = onnx_optional_input(node, 3);
  int rank = ir_rank(g, x);
  int64_t groups = onnx_size_attribute(node, "group", 1, 1), outputs = ir_dim(g, weights, 0);
  onnx_require_least_rank(node, x, 3, "X");
  onnx_require_rank(node, weights, rank, "W");
  onnx_require_shape(node, bias, SHAPE(outputs), "B");
  if (!onnx_require(node,
                    outputs % groups == 0 &&
                        onnx_size_product(node, ir_dim(g, weights, 1), groups) == ir_dim(g, x, 1),
                    "the weights %s don't fit the input %s and the number of groups",
                    shape_describe(ir_shape(g, weights)).chars, shape_describe(ir_shape(g, x)).chars))
    return;
  tn_shape result;
  ir_value columns = deformed_columns(node, x, weights, &result);
  int64_t depth = shape_span(ir_shape(g, weights), 1, rank);
  columns = ir_reshape(g, columns, SHAPE(result.dims[0], groups, depth, ir_dim(g, columns, 4)));
  result.dims[1] = outputs;
  ir_value y = ir_matmul(g, ir_reshape(g, weights, SHAPE(groups, outputs / groups, depth)), columns);
  y = ir_reshape(g, y, &result);
  onnx_output(node, 0, bias ? ir_add(g, y, ir_along(g, bias, 1, rank)) : y);
}

static const onnx_operator operators[] = {
    {"AffineGrid", lower_affine_grid, 20, 2, "align_corners"},
    {"DeformConv", lower_deform_conv, 19, 5, "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", lower_grid_sample, 16, 2, "align_corners mode padding_mode"},
    {"com.microsoft.GridSample", lower_grid_sample, 1, 2, "align_corners mode padding_mode"},
};
ONNX_DEFINE_FAMILY(sample, operators);

// Operators that put elements in places that an index or a window chooses.
#include "frontend/onnx/operators/terms.h"

#include "base/type.h"

#include <inttypes.h>

enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, MEAN };

// The sum may overflow where the mean does not, so each term is divided first: an integer into a quotient and
// a remainder, which keeps the mean exact.
static ir_value scatter_mean(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis) {
  tn_type type = ir_type(g, data), wide = ir_type(g, onnx_widen_half(g, data));
  if (type_is_integer(type) && type != TN_TYPE_U64) wide = TN_TYPE_I64;
  data = ir_cast(g, data, wide);
  updates = ir_cast(g, updates, wide);
  ir_value counts = ir_scatter(g, ir_full(g, TN_TYPE_I32, ir_shape(g, data), 1), indices,
                               ir_full(g, TN_TYPE_I32, ir_shape(g, updates), 1), axis, IR_COMBINE_SUM);
  counts = ir_cast(g, counts, wide);
  ir_value divisors = ir_gather(g, counts, indices, axis);
  ir_value shares =
      ir_scatter(g, ir_div(g, data, counts), indices, ir_div(g, updates, divisors), axis, IR_COMBINE_SUM);
  if (type_is_float(wide)) {
    ir_value sum = ir_scatter(g, data, indices, updates, axis, IR_COMBINE_SUM);
    ir_value lost = either(g, ir_unary(g, IR_IS_INF, sum), ir_unary(g, IR_IS_NAN, sum));
    return ir_cast(g, ir_select(g, lost, shares, ir_div(g, sum, counts)), type);
  }
  ir_value rest = ir_scatter(g, ir_binary(g, IR_REM, data, counts), indices,
                             ir_binary(g, IR_REM, updates, divisors), axis, IR_COMBINE_SUM);
  ir_value borrow = ir_cast(g, with(g, IR_LESS, ir_binary(g, IR_REM, rest, counts), 0), wide);
  return ir_cast(g, ir_add(g, shares, ir_sub(g, ir_div(g, rest, counts), borrow)), type);
}

static ir_value scatter_reducing(onnx_node *node, ir_value data, ir_value indices, ir_value updates,
                                 int axis) {
  static const ir_combine of_numbers[] = {IR_COMBINE_REPLACE, IR_COMBINE_SUM, IR_COMBINE_PRODUCT,
                                          IR_COMBINE_MAX, IR_COMBINE_MIN};
  static const ir_combine of_bools[] = {IR_COMBINE_REPLACE, IR_COMBINE_MAX, IR_COMBINE_MIN, IR_COMBINE_MAX,
                                        IR_COMBINE_MIN};
  ir_graph *g = node->graph;
  int reduction = onnx_choice(node, "reduction", "none add mul max min mean");
  if (ir_type(g, data) != TN_TYPE_BOOL || reduction == REPLACE)
    return reduction == MEAN ? scatter_mean(g, data, indices, updates, axis)
                             : ir_scatter(g, data, indices, updates, axis, of_numbers[reduction]);
  if (reduction == MEAN) return onnx_invalid(node, "bools have no mean");
  ir_value bytes = ir_scatter(g, ir_cast(g, data, TN_TYPE_U8), indices, ir_cast(g, updates, TN_TYPE_U8), axis,
                              of_bools[reduction]);
  return ir_cast(g, bytes, TN_TYPE_BOOL);
}

// The updates may cover only the front of the other axes: the rest is cut off, and joined on again.
static void lower_scatter_elements(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), indices = onnx_input(node, 1), updates = onnx_input(node, 2);
  int rank = ir_rank(g, data), axis = onnx_axis(node, "axis", 0, rank);
  onnx_require_rank(node, indices, rank, "indices");
  if (!onnx_require_shape(node, updates, ir_shape(g, indices), "updates")) return;

  ir_value untouched[TN_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) {
    int64_t covered = ir_dim(g, updates, i), size = ir_dim(g, data, i);
    if (i == axis || covered == size) continue;
    if (!onnx_require(node, covered < size, "the indices are larger than the data on axis %d", i)) return;
    untouched[i] = ir_narrow(g, data, i, covered, size - covered);
    data = ir_narrow(g, data, i, 0, covered);
  }
  ir_value result = scatter_reducing(node, data, indices, updates, axis);
  for (int i = TN_MAX_RANK - 1; i >= 0; i--)
    if (untouched[i]) result = joined(g, result, untouched[i], i);
  onnx_output(node, 0, result);
}

static void lower_scatter_nd(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), indices = onnx_input(node, 1), updates = onnx_input(node, 2);
  const tn_shape *shape = ir_shape(g, data);
  tn_shape expected = *ir_shape(g, indices);
  int64_t depth = ir_dim(g, indices, -1);
  onnx_require_least_rank(node, indices, 1, "indices");
  if (!onnx_require(node, depth <= shape->rank && expected.rank - 1 + shape->rank - depth <= TN_MAX_RANK,
                    "tuples of %" PRId64 " indices don't fit the data %s", depth,
                    shape_describe(shape).chars))
    return;
  expected.rank--;
  int64_t count = shape_elements(&expected), width = shape_span(shape, (int)depth, shape->rank);
  for (int i = (int)depth; i < shape->rank; i++) expected.dims[expected.rank++] = shape->dims[i];
  if (!onnx_require_shape(node, updates, &expected, "updates")) return;

  ir_value rows = ir_reshape(g, data, SHAPE(shape_span(shape, 0, (int)depth), width));
  ir_value places = depth ? ir_reshape(g, onnx_flatten_coordinates(g, indices, shape->dims), SHAPE(count, 1))
                          : ir_full(g, TN_TYPE_I64, SHAPE(count, 1), 0);
  ir_value result = scatter_reducing(node, rows, places, ir_reshape(g, updates, SHAPE(count, width)), 0);
  onnx_output(node, 0, ir_reshape(g, result, shape));
}

static void lower_tensor_scatter(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value cache = onnx_input(node, 0), update = onnx_input(node, 1), starts = onnx_optional_input(node, 2);
  int rank = ir_rank(g, cache), axis = onnx_axis(node, "axis", -2, rank);
  bool circular = onnx_choice(node, "mode", "linear circular") == 1;
  int64_t length = ir_dim(g, update, axis), capacity = ir_dim(g, cache, axis);
  tn_shape expected = *ir_shape(g, cache);
  expected.dims[axis] = length;
  onnx_require(node, axis != 0, "the axis can't be the batch's");
  onnx_require(node, length <= capacity, "the update is longer than the cache");
  onnx_require_shape(node, starts, SHAPE(expected.dims[0]), "write_indices");
  if (!onnx_require_shape(node, update, &expected, "update")) return;

  ir_value places = positions(g, length, axis, rank);
  if (starts) places = ir_add(g, places, ir_along(g, starts, 0, rank));
  places = circular ? with(g, IR_REM, places, (double)capacity)
                    : kept_or(g, at_least(g, places, 0), places, (double)capacity);
  onnx_output(node, 0, ir_put(g, cache, places, update, axis));
}

static void lower_one_hot(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value indices = ir_cast(g, onnx_input(node, 0), TN_TYPE_I64), values = onnx_input(node, 2);
  int64_t depth = onnx_size(node, onnx_known_int(node, 1, -1), 0, "depth");
  int rank = ir_rank(g, indices) + 1, axis = onnx_axis(node, "axis", -1, rank);
  if (!onnx_require_shape(node, values, SHAPE(2), "values")) return;
  if (node->opset >= 11)
    indices = ir_select(g, with(g, IR_LESS, indices, 0), plus(g, indices, (double)depth), indices);
  indices = ir_unsqueeze(g, indices, axis);
  ir_value hot = ir_equal(g, indices, positions(g, depth, axis, rank));
  onnx_output(node, 0, ir_select(g, hot, item(g, values, 0, 1), item(g, values, 0, 0)));
}

static void lower_reverse_sequence(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), lengths = onnx_input(node, 1);
  int64_t batch = onnx_int(node, "batch_axis", 1), time = onnx_int(node, "time_axis", 0);
  onnx_require_least_rank(node, x, 2, "input");
  if (!onnx_require(node, (batch == 0 && time == 1) || (batch == 1 && time == 0),
                    "one of batch_axis and time_axis must be 0, and the other 1"))
    return;
  int rank = ir_rank(g, x);
  int64_t steps = ir_dim(g, x, (int)time);
  onnx_require_shape(node, lengths, SHAPE(ir_dim(g, x, (int)batch)), "sequence_lens");
  lengths = ir_binary(g, IR_CHECK, lengths, within(g, lengths, 0, (double)steps));
  lengths = ir_along(g, lengths, (int)batch, rank);
  ir_value step = positions(g, steps, (int)time, rank);
  ir_value source = ir_select(g, ir_less(g, step, lengths), ir_sub(g, plus(g, lengths, -1), step), step);
  onnx_output(node, 0, ir_gather(g, x, source, (int)time));
}

static tn_shape unpooled_shape(onnx_node *node, ir_value x) {
  if (onnx_has_input(node, 2)) return onnx_shape_of(node, onnx_known_ints(node, 2));
  tn_shape shape = *ir_shape(node->graph, x);
  int axes = shape.rank - 2;
  int64_t window[TN_MAX_RANK];
  onnx_steps steps = onnx_read_steps(node, axes);
  onnx_sizes(node, onnx_ints(node, "kernel_shape"), axes, 1, "kernel_shape", window);
  for (int i = 0; i < axes; i++) {
    int64_t last = onnx_size(node, shape.dims[2 + i], 0, "the input's size") - 1;
    shape.dims[2 + i] = onnx_size(node, last * steps.stride[i] + window[i] - steps.before[i] - steps.after[i],
                                  0, "the result's size");
  }
  return shape;
}

static void lower_max_unpool(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), indices = onnx_input(node, 1);
  onnx_require_attribute(node, "kernel_shape");
  onnx_require_shape(node, indices, ir_shape(g, x), "I");
  if (!onnx_require_least_rank(node, x, 2, "X")) return;
  tn_shape shape = unpooled_shape(node, x);
  onnx_require(node, shape.rank == ir_rank(g, x), "output_shape must have a size for each axis of X");
  ir_value zeros = flattened(g, ir_full(g, ir_type(g, x), &shape, 0));
  indices = kept_or(g, at_least(g, indices, 0), indices, (double)ir_elements(g, zeros));
  ir_value filled = ir_scatter(g, zeros, flattened(g, indices), flattened(g, x), 0, IR_COMBINE_REPLACE);
  onnx_output(node, 0, ir_reshape(g, filled, &shape));
}

// [outer, taps, middle, blocks, inner] gives [outer, 1, middle, size, inner]: each pixel fetches what every
// tap puts on it, so nothing is added into memory that another thread writes.
static ir_value overlap_add(ir_graph *g, ir_value x, const onnx_steps *steps, int axis, int64_t size) {
  double stride = (double)steps->stride[axis], last = (double)ir_dim(g, x, 3) - 1;
  ir_value tap = times(g, positions(g, ir_dim(g, x, 1), 1, 5), (double)steps->dilation[axis]);
  ir_value start = ir_sub(g, plus(g, positions(g, size, 3, 5), (double)steps->before[axis]), tap);
  ir_value lands =
      both(g, within(g, start, 0, last * stride), with(g, IR_EQUAL, with(g, IR_REM, start, stride), 0));
  ir_value terms = ir_gather(g, x, kept_or(g, lands, over(g, start, stride), 0), 3);
  ir_combine add = ir_type(g, x) == TN_TYPE_BOOL ? IR_COMBINE_MAX : IR_COMBINE_SUM;
  return ir_reduce(g, kept_or(g, lands, terms, 0), add, 1u << 1);
}

static void lower_col2im(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_int_list image = onnx_known_ints(node, 1), block = onnx_known_ints(node, 2);
  onnx_require_rank(node, x, 3, "input");
  if (!onnx_require(node, image.count >= 1 && image.count <= TN_MAX_RANK - 2 && block.count == image.count,
                    "image_shape and block_shape must have equal lengths, from 1 to %d", TN_MAX_RANK - 2))
    return;
  int axes = (int)image.count;
  onnx_steps steps = onnx_read_steps(node, axes);
  int64_t counts[TN_MAX_RANK], taps = 1, blocks = 1;
  for (int i = 0; i < axes && !onnx_failed(node); i++) {
    counts[i] = onnx_count_steps(node, &steps, i, image.items[i], block.items[i]);
    blocks = onnx_size_product(node, blocks, counts[i]);
    taps = onnx_size_product(node, taps, block.items[i]);
  }
  if (onnx_failed(node)) return;
  tn_shape shape = {2, {ir_dim(g, x, 0), ir_dim(g, x, 1) / taps}};
  if (!onnx_require_shape(node, x, SHAPE(shape.dims[0], shape.dims[1] * taps, blocks), "input")) return;

  ir_value sum = onnx_widen_half(g, x);
  int64_t pixels = 1;
  for (int i = 0; i < axes; i++) {
    taps /= block.items[i];
    blocks /= counts[i];
    int64_t middle = onnx_size_product(node, taps, pixels);
    sum = ir_reshape(g, sum, SHAPE(shape.dims[0] * shape.dims[1], block.items[i], middle, counts[i], blocks));
    sum = overlap_add(g, sum, &steps, i, image.items[i]);
    pixels = onnx_size_product(node, pixels, image.items[i]);
    shape.dims[shape.rank++] = image.items[i];
  }
  onnx_output(node, 0, ir_cast(g, ir_reshape(g, sum, &shape), ir_type(g, x)));
}

static const onnx_operator operators[] = {
    {"Col2Im", lower_col2im, 18, 3, "dilations pads strides"},
    {"MaxUnpool", lower_max_unpool, 9, 3, "kernel_shape pads strides"},
    {"OneHot", lower_one_hot, 9, 3, "axis"},
    {"ReverseSequence", lower_reverse_sequence, 10, 2, "batch_axis time_axis"},
    {"Scatter", lower_scatter_elements, 9, 3, "axis"},
    {"ScatterElements", lower_scatter_elements, 11, 3, "axis reduction"},
    {"ScatterND", lower_scatter_nd, 11, 3, "reduction"},
    {"TensorScatter", lower_tensor_scatter, 24, 3, "axis mode", .traits = ONNX_MOVES_ELEMENTS},
};
ONNX_DEFINE_FAMILY(scatter, operators);

// Operators that cut, join and pad.
#include "frontend/onnx/operators/common.h"

#include "base/number.h"

#include <inttypes.h>

int64_t onnx_clamp_position(int64_t position, int64_t size, int64_t low, int64_t high) {
  return min_i64(max_i64(position < 0 ? position + size : position, low), high);
}

bool onnx_list_axes(onnx_node *node, onnx_int_list named, size_t count, int rank, int axes[TN_MAX_RANK]) {
  onnx_require(node, named.count ? named.count == count : count <= (size_t)rank,
               "it has %zu values for %zu axes", count, named.count ? named.count : (size_t)rank);
  onnx_axes_of(node, named, rank);
  if (onnx_failed(node)) return false;
  for (size_t i = 0; i < count; i++)
    axes[i] = named.count ? ir_resolve_axis(node->graph, named.items[i], rank) : (int)i;
  return true;
}

// Sets how many elements the range has, and a start and a step that are in range.
static void resolve_range(int64_t end, int64_t *start, int64_t *step, int64_t *size) {
  bool forward = *step > 0;
  int64_t last = forward ? *size : *size - 1;
  *start = onnx_clamp_position(*start, *size, 0, last);
  end = onnx_clamp_position(end, *size, forward ? 0 : -1, last);
  int64_t distance = max_i64(forward ? end - *start : *start - end, 0);
  *size = divide_up(distance, forward ? *step : -max_i64(*step, -INT64_MAX));
  if (*size <= 1) *step = 1;
  if (*size == 0) *start = 0;
}

static void lower_slice(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  if (!onnx_has(node, "starts")) onnx_input(node, 1);
  onnx_int_list starts = onnx_ints_or_input(node, "starts", 1), ends = onnx_ints_or_input(node, "ends", 2);
  onnx_int_list named = onnx_ints_or_input(node, "axes", 3), steps = onnx_known_ints(node, 4);
  onnx_require(node, ends.count == starts.count && (!steps.count || steps.count == starts.count),
               "its starts, ends and steps differ in length");
  tn_shape shape = *ir_shape(g, x);
  int axes[TN_MAX_RANK];
  if (!onnx_list_axes(node, named, starts.count, shape.rank, axes)) return;
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK];
  for (int axis = 0; axis < TN_MAX_RANK; axis++) step[axis] = 1;
  for (size_t i = 0; i < starts.count; i++) {
    int axis = axes[i];
    start[axis] = starts.items[i];
    if (steps.count) step[axis] = steps.items[i];
    if (!onnx_require(node, step[axis] != 0, "its step on axis %d is zero", axis)) return;
    resolve_range(ends.items[i], &start[axis], &step[axis], &shape.dims[axis]);
  }
  onnx_output(node, 0, ir_slice(g, x, start, step, &shape));
}

static onnx_int_list equal_parts(onnx_node *node, int64_t size) {
  int64_t count = node->output_count, *parts = ARENA_NEW(node->graph->memory, int64_t, count);
  onnx_require(node, onnx_int(node, "num_outputs", count) == count,
               "\"num_outputs\" is not its number of outputs");
  onnx_require(node, node->opset >= 18 || size % count == 0,
               "%" PRId64 " elements don't split into %" PRId64 " equal parts", size, count);
  for (int64_t i = 0, part = divide_up(size, count); i < count; i++) {
    parts[i] = min_i64(part, size);
    size -= parts[i];
  }
  return (onnx_int_list){parts, (size_t)count};
}

static void lower_split(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, x));
  int64_t size = ir_dim(g, x, axis), start = 0;
  onnx_int_list parts = onnx_ints_or_input(node, "split", 1);
  if (!parts.count && node->output_count) parts = equal_parts(node, size);
  if (!onnx_require(node, parts.count == (size_t)node->output_count, "it has %zu sizes for %d outputs",
                    parts.count, node->output_count))
    return;
  int done = 0;
  for (; done < node->output_count && parts.items[done] >= 0 && parts.items[done] <= size - start; done++) {
    onnx_output(node, done, ir_narrow(g, x, axis, start, parts.items[done]));
    start += parts.items[done];
  }
  onnx_require(node, done == node->output_count && start == size,
               "its parts don't add up to the %" PRId64 " elements of axis %d", size, axis);
}

static void lower_concat(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_require_attribute(node, "axis");
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, onnx_input(node, 0)));
  ir_value *parts = ARENA_NEW(g->memory, ir_value, node->input_count);
  for (int i = 0; i < node->input_count; i++) parts[i] = onnx_input(node, i);
  onnx_output(node, 0, ir_concat(g, parts, (size_t)node->input_count, axis));
}

static ir_value pad_fill(onnx_node *node, ir_value x) {
  ir_graph *g = node->graph;
  if (onnx_has(node, "value")) return ir_number_like(g, x, onnx_float(node, "value", 0));
  ir_value fill = onnx_optional_input(node, 2);
  return fill && ir_elements(g, fill) ? fill : IR_NONE;
}

static void lower_pad(onnx_node *node) {
  static const ir_edge edges[] = {IR_EDGE_FILL, IR_EDGE_REFLECT, IR_EDGE_CLAMP, IR_EDGE_WRAP};
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_int_list pads = onnx_ints_or_input(node, "pads", 1), named = onnx_known_ints(node, 3);
  size_t count = onnx_has_input(node, 3) ? named.count : (size_t)ir_rank(g, x);
  onnx_require(node, pads.count == 2 * count, "it has %zu pads, and needs %zu", pads.count, 2 * count);
  int axes[TN_MAX_RANK];
  if (!onnx_list_axes(node, named, count, ir_rank(g, x), axes)) return;
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  for (size_t i = 0; i < count; i++) {
    before[axes[i]] = pads.items[i];
    after[axes[i]] = pads.items[count + i];
  }
  ir_edge edge = edges[onnx_choice(node, "mode", "constant reflect edge wrap")];
  onnx_output(node, 0, ir_pad(g, x, before, after, edge, edge == IR_EDGE_FILL ? pad_fill(node, x) : IR_NONE));
}

static void lower_center_crop_pad(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  tn_shape sizes = onnx_shape_of(node, onnx_known_ints(node, 1));
  onnx_int_list named = onnx_ints(node, "axes");
  onnx_require(node, named.count || sizes.rank == ir_rank(g, x), "it needs one size for each axis");
  int axes[TN_MAX_RANK];
  if (!onnx_list_axes(node, named, (size_t)sizes.rank, ir_rank(g, x), axes)) return;
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  for (int i = 0; i < sizes.rank; i++) {
    int64_t growth = sizes.dims[i] - ir_dim(g, x, axes[i]);
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  onnx_output(node, 0, ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE));
}

ir_value onnx_diagonals(ir_graph *g, ir_value x) {
  return ir_sub(g, ir_iota(g, ir_dim(g, x, -1)), ir_along(g, ir_iota(g, ir_dim(g, x, -2)), 0, 2));
}

static void lower_trilu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), diagonal = onnx_diagonals(g, x);
  onnx_require(node, ir_rank(g, x) >= 2, "its input must have rank 2 or more");
  ir_value k = onnx_has_input(node, 1) ? ir_reshape(g, onnx_input(node, 1), SCALAR_SHAPE)
                                       : ir_integer(g, TN_TYPE_I64, 0);
  bool upper = onnx_flag(node, "upper", true);
  ir_value kept = ir_binary(g, IR_LESS_EQUAL, upper ? k : diagonal, upper ? diagonal : k);
  onnx_output(node, 0, ir_select(g, kept, x, ir_number_like(g, x, 0)));
}

static const onnx_operator operators[] = {
    {"CenterCropPad", lower_center_crop_pad, 18, 2, "axes"},
    {"Concat", lower_concat, 4, ONNX_ANY_COUNT, "axis", .traits = ONNX_MOVES_ELEMENTS},
    {"DynamicSlice", lower_slice, 1, 4},
    {"Pad", lower_pad, 2, 1, "mode pads value", .last_opset = 10},
    {"Pad", lower_pad, 11, 4, "mode", .traits = ONNX_MOVES_ELEMENTS},
    {"Slice", lower_slice, 1, 1, "axes ends starts", .last_opset = 9},
    {"Slice", lower_slice, 10, 5, .traits = ONNX_MOVES_ELEMENTS},
    {"Split", lower_split, 2, 2, "axis num_outputs split", .traits = ONNX_MOVES_ELEMENTS},
    {"Trilu", lower_trilu, 14, 2, "upper"},
};
ONNX_DEFINE_FAMILY(slice, operators);

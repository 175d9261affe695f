// Pooling over regions of interest. Values are laid out as [regions, channels, bins y, samples y, bins x,
// samples x].
#include "frontend/onnx/operators/sample.h"

#include <math.h>

enum { RANK = 6, BINS_Y = 2, BINS_X = 4, SAMPLE_AXES = 1 << 3 | 1 << 5, MOST_SAMPLES = 4096 };

// [N * H * W, C, 1, 1, 1, 1]
static ir_value as_pixel_rows(ir_graph *g, ir_value x) {
  int64_t pixels = ir_dim(g, x, 0) * ir_dim(g, x, 2) * ir_dim(g, x, 3);
  return ir_reshape(g, ir_move_axis(g, x, 1, 3), SHAPE(pixels, ir_dim(g, x, 1), 1, 1, 1, 1));
}

static ir_value region_column(ir_graph *g, ir_value regions, int column) {
  return ir_along(g, item(g, onnx_widen_half(g, regions), 1, column), 0, RANK);
}

static onnx_taps batch_taps(ir_graph *g, ir_value indices, int64_t batch) {
  ir_value sound = within(g, indices, 0, (double)batch - 1);
  ir_value index = ir_cast(g, kept_or(g, sound, indices, 0), TN_TYPE_I32);
  return (onnx_taps){batch, 1, {ir_binary(g, IR_CHECK, index, sound)}};
}

// Numbers the samples of a bin, as far as the largest of `counts` needs. Only a run can tell that. It is
// rounded up, so that like regions share their kernels.
static ir_value sample_numbers(onnx_node *node, ir_value counts, int axis) {
  ir_graph *g = node->graph;
  ir_value largest = ir_reduce(g, ir_cast(g, counts, TN_TYPE_I32), IR_COMBINE_MAX, onnx_axes_from(0, RANK));
  ir_value bound = ir_number(g, TN_TYPE_I32, 1);
  for (int size = 1; size <= MOST_SAMPLES; size *= 2)
    bound = kept_or(g, with(g, IR_LESS_EQUAL, largest, size), bound, 2 * size);
  const int32_t *answer = ir_known_data(g, bound);
  if (!answer) return IR_NONE;
  if (*answer > MOST_SAMPLES)
    return onnx_unsupported(node, "a region is so large that a bin needs over %d samples a side",
                            MOST_SAMPLES);
  ir_value numbers = ir_cast(g, positions(g, *answer, axis, RANK), ir_type(g, counts));
  return ir_binary(g, IR_CHECK, numbers, with(g, IR_LESS_EQUAL, largest, *answer));
}

typedef struct aligned_axis {
  onnx_taps taps;
  ir_value count; // of the samples in a bin
  ir_value used;  // the sample is one of those
} aligned_axis;

// `column` holds the region's start, and the next but one its end.
static aligned_axis align_axis(onnx_node *node, int column, int axis, int64_t bins, int64_t size) {
  ir_graph *g = node->graph;
  ir_value regions = onnx_input(node, 1);
  bool half_pixel =
      onnx_choice(node, "coordinate_transformation_mode", "half_pixel output_half_pixel") == 0 &&
      (node->opset >= 16 || onnx_has(node, "coordinate_transformation_mode"));
  double scale = onnx_float(node, "spatial_scale", 1), shift = half_pixel ? -0.5 : 0;
  int64_t ratio = onnx_int(node, "sampling_ratio", 0);
  ir_value start = plus(g, times(g, region_column(g, regions, column), scale), shift);
  ir_value extent = ir_sub(g, plus(g, times(g, region_column(g, regions, column + 2), scale), shift), start);
  ir_value bin = over(g, half_pixel ? extent : with(g, IR_MAX, extent, 1), (double)bins);
  tn_type type = ir_type(g, bin);

  ir_value count = ratio > 0 ? ir_number(g, type, (double)ratio) : ir_unary(g, IR_CEIL, bin);
  ir_value sample = ratio > 0 ? ir_cast(g, positions(g, ratio, axis + 1, RANK), type)
                              : sample_numbers(node, count, axis + 1);
  ir_value x = ir_add(g, start, ir_mul(g, ir_cast(g, positions(g, bins, axis, RANK), type), bin));
  x = ir_add(g, x, ir_div(g, ir_mul(g, plus(g, sample, 0.5), bin), count));
  aligned_axis result = {
      onnx_taps_at(g, onnx_clamp(g, x, 0, (double)size - 1), size, ONNX_FILTER_LINEAR, ONNX_OUTSIDE_CLAMP),
      with(g, IR_MAX, count, 0), ir_less(g, sample, count)};
  result.taps.inside[0] = result.taps.inside[1] = within(g, x, -1, (double)size);
  return result;
}

static void lower_roi_align(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), batches = onnx_input(node, 2);
  bool maximum = onnx_choice(node, "mode", "avg max") == 1;
  onnx_require_rank(node, x, 4, "X");
  onnx_require_rank(node, batches, 1, "batch_indices");
  if (!onnx_require_shape(node, onnx_input(node, 1), SHAPE(ir_dim(g, batches, 0), 4), "rois")) return;

  aligned_axis down =
      align_axis(node, 1, BINS_Y, onnx_size_attribute(node, "output_height", 1, 1), ir_dim(g, x, 2));
  aligned_axis across =
      align_axis(node, 0, BINS_X, onnx_size_attribute(node, "output_width", 1, 1), ir_dim(g, x, 3));
  if (onnx_failed(node)) return;
  onnx_taps taps[] = {batch_taps(g, ir_along(g, batches, 0, RANK), ir_dim(g, x, 0)), down.taps, across.taps};
  // The standard's maximum is over the weighted pixels, not over the samples that they add up to.
  ir_value samples =
      onnx_sample(node, as_pixel_rows(g, onnx_widen_half(g, x)), 0, taps, 3, maximum ? IR_MAX : IR_ADD);
  samples = kept_or(g, both(g, down.used, across.used), samples, maximum ? -INFINITY : 0);
  ir_value pooled = ir_reduce(g, samples, maximum ? IR_COMBINE_MAX : IR_COMBINE_SUM, SAMPLE_AXES);
  ir_value count = ir_mul(g, down.count, across.count);
  pooled = kept_or(g, at_least(g, count, 1), maximum ? pooled : ir_div(g, pooled, count), 0);
  onnx_output(node, 0, ir_cast(g, ir_squeeze(g, pooled, SAMPLE_AXES), ir_type(g, x)));
}

static ir_value round_half_away(ir_graph *g, ir_value x) {
  ir_value size = ir_unary(g, IR_ABS, x), whole = ir_unary(g, IR_FLOOR, size);
  whole = ir_select(g, at_least(g, ir_sub(g, size, whole), 0.5), plus(g, whole, 1), whole);
  return ir_mul(g, whole, ir_unary(g, IR_SIGN, x));
}

// A bin that is smaller than the largest reads its last pixel again. An empty one reads zeros.
static onnx_taps pool_axis(onnx_node *node, int column, int axis, int64_t bins, int64_t size) {
  ir_graph *g = node->graph;
  ir_value regions = onnx_input(node, 1);
  double scale = onnx_float(node, "spatial_scale", 1);
  ir_value first = round_half_away(g, times(g, region_column(g, regions, column), scale));
  ir_value last = round_half_away(g, times(g, region_column(g, regions, column + 2), scale));
  ir_value bin = over(g, with(g, IR_MAX, plus(g, ir_sub(g, last, first), 1), 1), (double)bins);
  ir_value number = ir_cast(g, positions(g, bins, axis, RANK), ir_type(g, bin));
  ir_value start = ir_add(g, first, ir_unary(g, IR_FLOOR, ir_mul(g, number, bin)));
  ir_value end = ir_add(g, first, ir_unary(g, IR_CEIL, ir_mul(g, plus(g, number, 1), bin)));
  start = onnx_clamp(g, start, 0, (double)size);
  end = onnx_clamp(g, end, 0, (double)size);
  ir_value pixel = ir_add(g, start, sample_numbers(node, ir_sub(g, end, start), axis + 1));
  onnx_taps taps =
      onnx_taps_at(g, ir_min(g, pixel, plus(g, end, -1)), size, ONNX_FILTER_NEAREST, ONNX_OUTSIDE_CLAMP);
  taps.inside[0] = ir_less(g, start, end);
  return taps;
}

static void lower_max_roi_pool(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), regions = onnx_input(node, 1);
  int64_t bins[2];
  onnx_require_attribute(node, "pooled_shape");
  onnx_sizes(node, onnx_ints(node, "pooled_shape"), 2, 1, "pooled_shape", bins);
  onnx_require_rank(node, x, 4, "X");
  if (!onnx_require_shape(node, regions, SHAPE(ir_dim(g, regions, 0), 5), "rois")) return;
  onnx_taps taps[3] = {batch_taps(g, region_column(g, regions, 0), ir_dim(g, x, 0))};
  taps[1] = pool_axis(node, 2, BINS_Y, bins[0], ir_dim(g, x, 2));
  taps[2] = pool_axis(node, 1, BINS_X, bins[1], ir_dim(g, x, 3));
  ir_value pixels = onnx_sample(node, as_pixel_rows(g, x), 0, taps, 3, IR_MAX);
  onnx_output(node, 0, ir_squeeze(g, ir_reduce(g, pixels, IR_COMBINE_MAX, SAMPLE_AXES), SAMPLE_AXES));
}

static const onnx_operator operators[] = {
    {"MaxRoiPool", lower_max_roi_pool, 1, 2, "pooled_shape spatial_scale"},
    {"RoiAlign", lower_roi_align, 10, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
};
ONNX_DEFINE_FAMILY(region, operators);

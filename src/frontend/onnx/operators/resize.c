// Resize and Upsample: reads what each axis becomes, and leaves the sampling to resample.c.
#include "frontend/onnx/operators/common.h"

#include "base/type.h"
#include "frontend/onnx/operators/resample.h"

#include <math.h>

typedef struct resizing {
  resample_method method;
  resample_axis axes[TN_MAX_RANK];
  size_t count;
} resizing;

static bool choose_axes(onnx_node *node, ir_value x, size_t count, resizing *r) {
  ir_graph *g = node->graph;
  onnx_int_list named = onnx_ints(node, "axes");
  onnx_require(node, named.count || count == (size_t)ir_rank(g, x),
               "it needs a scale or a size for each of its %d axes", ir_rank(g, x));
  int axes[TN_MAX_RANK];
  if (!onnx_list_axes(node, named, count, ir_rank(g, x), axes)) return false;
  r->count = count;
  for (size_t i = 0; i < count; i++)
    r->axes[i] = (resample_axis){.axis = axes[i], .from = ir_dim(g, x, axes[i]), .crop_end = 1};
  return true;
}

static void set_size(onnx_node *node, resample_axis *a, double size) {
  if (onnx_require(node, size >= 0 && size < 0x1p53, "the new size of axis %d is out of range", a->axis))
    a->to = (int64_t)size;
}

// A file holds 0.3 or 0.7 as the nearest fp32, but it means 6 / 20 or 7 / 10.
static void apply_scales(onnx_node *node, ir_value x, onnx_float_list scales, resizing *r) {
  if (!choose_axes(node, x, scales.count, r)) return;
  for (size_t i = 0; i < r->count; i++) {
    resample_axis *a = &r->axes[i];
    double scale = scales.items[i], from = (double)a->from;
    onnx_require(node, scale > 0, "its scales must be above 0");
    set_size(node, a, floor(from * scale < 0x1p24 ? (float)(from * scale) : from * scale));
    bool is_ratio = a->from && (float)((double)a->to / from) == scale;
    a->numerator = is_ratio ? (double)a->to : scale;
    a->denominator = is_ratio ? from : 1;
  }
}

static void apply_sizes(onnx_node *node, ir_value x, onnx_int_list sizes, resizing *r) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy = onnx_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  if (!choose_axes(node, x, sizes.count, r)) return;
  resample_axis chosen = {0};
  for (size_t i = 0; i < r->count; i++) {
    resample_axis *a = &r->axes[i];
    set_size(node, a, (double)sizes.items[i]);
    a->numerator = (double)a->to;
    a->denominator = (double)a->from;
    bool smaller = a->numerator * chosen.denominator < chosen.numerator * a->denominator;
    if (i == 0 || smaller == (policy == NOT_LARGER)) chosen = *a;
  }
  for (size_t i = 0; i < r->count && policy != STRETCH; i++) {
    resample_axis *a = &r->axes[i];
    a->numerator = chosen.numerator;
    a->denominator = chosen.denominator;
    set_size(node, a, floor((double)a->from * a->numerator / a->denominator + 0.5));
  }
}

static void apply_crop(onnx_node *node, resizing *r) {
  onnx_float_list region = onnx_known_floats(node, 1);
  if (!region.count) return; // the whole image
  if (!onnx_require(node, region.count == 2 * r->count,
                    "its region needs a start and an end for each resized axis"))
    return;
  for (size_t i = 0; i < r->count; i++) {
    r->axes[i].crop_start = region.items[i];
    r->axes[i].crop_end = region.items[r->count + i];
    onnx_require(node, isfinite(region.items[i] + region.items[r->count + i]), "its region is not finite");
  }
}

static bool changes(const resample_axis *a) {
  return a->from != a->to || a->numerator != a->denominator || a->crop_start != 0 || a->crop_end != 1;
}

// Integers round to the nearest, and saturate.
static ir_value from_real(ir_graph *g, ir_value x, tn_type type) {
  if (type_is_integer(type) && type_is_float(ir_type(g, x))) {
    double end = ldexp(1, 8 * (int)tn_type_size(type) - type_is_signed(type));
    x = onnx_clamp(g, ir_unary(g, IR_ROUND, x), type_is_signed(type) ? -end : 0, end - 1);
  }
  return ir_cast(g, x, type);
}

static ir_value resize(onnx_node *node, ir_value x, const resizing *r) {
  ir_graph *g = node->graph;
  tn_shape shape = *ir_shape(g, x);
  bool empty = false;
  for (size_t i = 0; i < r->count; i++) {
    shape.dims[r->axes[i].axis] = r->axes[i].to;
    empty |= r->axes[i].to == 0;
    onnx_require(node, r->axes[i].from || !r->axes[i].to, "axis %d has no elements to resize",
                 r->axes[i].axis);
  }
  if (empty || onnx_failed(node)) return ir_full(g, ir_type(g, x), &shape, 0);
  ir_value y = r->method.filter == FILTER_NEAREST ? x : onnx_as_real(g, x);
  for (size_t i = 0; i < r->count; i++) {
    const resample_axis *a = &r->axes[i];
    resample_method method = r->method;
    // Opset 10 names no rounding. This is ONNX Runtime's.
    if (node->opset < 11) method.rounding = a->numerator < a->denominator ? ROUND_UP : ROUND_DOWN;
    if (ir_takes_shortcut(g, "keep", a->axis, !changes(a))) continue;
    // Not every mapping leaves such an axis as it is.
    resample_axis same = {
        .axis = a->axis, .from = a->from, .to = a->to, .numerator = 1, .denominator = 1, .crop_end = 1};
    if (!changes(a)) method.mapping = MAP_ASYMMETRIC;
    y = resample(g, y, &method, changes(a) ? a : &same);
  }
  for (size_t i = 0; i < r->count && r->method.mapping == MAP_CROP; i++) {
    if (!changes(&r->axes[i])) continue;
    ir_value outside = ir_along(g, resample_outside(g, &r->method, &r->axes[i]), r->axes[i].axis, shape.rank);
    y = ir_select(g, outside, ir_number_like(g, y, onnx_float(node, "extrapolation_value", 0)), y);
  }
  return from_real(g, y, ir_type(g, x));
}

static resample_method read_method(onnx_node *node) {
  return (resample_method){.filter = (resample_filter)onnx_choice(node, "mode", "nearest linear cubic"),
                           .rounding = (resample_rounding)onnx_choice(
                               node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
                           .mapping = (resample_mapping)onnx_choice(
                               node, "coordinate_transformation_mode",
                               "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                               "asymmetric tf_half_pixel_for_nn tf_crop_and_resize"),
                           .antialias = onnx_flag(node, "antialias", false),
                           .exclude_outside = onnx_flag(node, "exclude_outside", false),
                           .cubic_a = onnx_float(node, "cubic_coeff_a", -0.75)};
}

static void lower_resize(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  resizing r = {.method = read_method(node)};
  onnx_float_list scales = onnx_known_floats(node, 2);
  onnx_int_list sizes = onnx_known_ints(node, 3);
  if (!onnx_require(node, !scales.count != !sizes.count, "it needs either scales or sizes")) return;
  if (scales.count) {
    apply_scales(node, x, scales, &r);
  } else {
    apply_sizes(node, x, sizes, &r);
  }
  if (r.method.mapping == MAP_CROP) apply_crop(node, &r);
  onnx_output(node, 0, resize(node, x, &r));
}

static void lower_upsample(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  resizing r = {.method.filter = (resample_filter)onnx_choice(node, "mode", "nearest linear"),
                .method.mapping = MAP_ASYMMETRIC};
  apply_scales(node, x, onnx_has(node, "scales") ? onnx_floats(node, "scales") : onnx_known_floats(node, 1),
               &r);
  onnx_output(node, 0, resize(node, x, &r));
}

static const onnx_operator operators[] = {
    {"Resize", lower_upsample, 10, 2, "mode", .last_opset = 10},
    {"Resize", lower_resize, 11, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", lower_upsample, 7, 1, "mode scales", .last_opset = 8},
    {"Upsample", lower_upsample, 9, 2, "mode", .last_opset = 9},
};
ONNX_DEFINE_FAMILY(resize, operators);

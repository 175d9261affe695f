#include "frontend/onnx/operators/resample.h"

#include <math.h>

#define MAX_TABLE_ENTRIES 0x1p26
// Up to this many taps are a sum of gathers, which fuses. More are one gather and a reduction.
#define MAX_UNROLLED_TAPS 4

static double source_coordinate(resample_mapping mapping, const resample_axis *a, int64_t index) {
  double x = (double)index, from = (double)a->from, to = (double)a->to;
  double centre = (x + 0.5) * a->denominator / a->numerator;
  switch (mapping) {
  case MAP_HALF_PIXEL: return centre - 0.5;
  case MAP_HALF_PIXEL_SYMMETRIC:
    return (2 * x + 1 - to) * a->denominator / (2 * a->numerator) + (from - 1) / 2;
  case MAP_PYTORCH_HALF_PIXEL: return a->to > 1 ? centre - 0.5 : 0;
  case MAP_ALIGN_CORNERS: return a->to > 1 ? x * (from - 1) / (to - 1) : 0;
  case MAP_ASYMMETRIC: return x * a->denominator / a->numerator;
  case MAP_HALF_PIXEL_FOR_NEAREST: return centre;
  case MAP_CROP: break;
  }
  if (a->to == 1) return (a->crop_start + a->crop_end) * (from - 1) / 2;
  return (a->crop_start * (to - 1 - x) + a->crop_end * x) * (from - 1) / (to - 1);
}

static int32_t clamp_index(double index, const resample_axis *a) {
  double last = (double)(a->from - 1);
  return (int32_t)(index > last ? last : index > 0 ? index : 0);
}

static double round_coordinate(double x, resample_rounding rounding) {
  if (rounding == ROUND_HALF_DOWN) return ceil(x - 0.5);
  if (rounding == ROUND_HALF_UP) return floor(x + 0.5);
  return rounding == ROUND_DOWN ? floor(x) : ceil(x);
}

static bool tables_fit(ir_graph *g, const resample_axis *a, double taps) {
  if (a->from > INT32_MAX || (double)a->to * taps > MAX_TABLE_ENTRIES) {
    ir_fail(g, TN_ERROR_UNSUPPORTED, "axis %d is too long to resize", a->axis);
  }
  return g->status == TN_OK;
}

static ir_value take(ir_graph *g, ir_value x, const int32_t *indices, const tn_shape *shape, int axis) {
  return ir_take(g, x, ir_constant(g, TN_TYPE_I32, shape, indices), axis);
}

static ir_value resample_nearest(ir_graph *g, ir_value x, const resample_method *method,
                                 const resample_axis *a) {
  if (!tables_fit(g, a, 1)) return IR_NONE;
  int32_t *indices = ARENA_NEW(g->memory, int32_t, a->to);
  bool repeats = a->to % a->from == 0;
  for (int64_t i = 0, times = a->to / a->from; i < a->to; i++) {
    indices[i] = clamp_index(round_coordinate(source_coordinate(method->mapping, a, i), method->rounding), a);
    repeats = repeats && indices[i] * times <= i && i < (indices[i] + 1) * times;
  }
  return ir_takes_shortcut(g, "repeat", a->axis, repeats) ? ir_repeat(g, x, a->axis, a->to / a->from)
                                                          : take(g, x, indices, SHAPE(a->to), a->axis);
}

static double filter_weight(const resample_method *method, double distance) {
  double d = fabs(distance), a = method->cubic_a;
  if (method->filter == FILTER_LINEAR) return fmax(1 - d, 0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// Both arrays are [taps, to].
typedef struct tap_table {
  int64_t taps;
  int32_t *indices;
  double *weights;
} tap_table;

// `squeeze` below 1 widens the filter. Taps beyond the input read its edge.
static void fill_taps(const resample_method *method, const resample_axis *a, double squeeze, int64_t i,
                      tap_table *table) {
  double coordinate = source_coordinate(method->mapping, a, i), total = 0;
  double first = floor(coordinate) + 1 - (double)table->taps / 2;
  for (int64_t tap = 0; tap < table->taps; tap++) {
    double index = first + (double)tap;
    int32_t clamped = clamp_index(index, a);
    double weight = method->exclude_outside && clamped != index
                        ? 0
                        : filter_weight(method, (index - coordinate) * squeeze);
    table->indices[tap * a->to + i] = clamped;
    table->weights[tap * a->to + i] = weight;
    total += weight;
  }
  for (int64_t tap = 0; tap < table->taps && total != 0; tap++) table->weights[tap * a->to + i] /= total;
}

// `shape` is [to] or [taps, to], and its axes stand in for the resampled one.
static ir_value weigh(ir_graph *g, ir_value x, const tap_table *table, int64_t offset, const tn_shape *shape,
                      int axis) {
  ir_value taken = take(g, x, table->indices + offset, shape, axis);
  ir_value weights = ir_cast(g, ir_constant(g, TN_TYPE_F64, shape, table->weights + offset), ir_type(g, x));
  for (int later = axis + 1; later < ir_rank(g, x); later++)
    weights = ir_unsqueeze(g, weights, ir_rank(g, weights));
  return ir_mul(g, taken, weights);
}

static ir_value resample_filtered(ir_graph *g, ir_value x, const resample_method *method,
                                  const resample_axis *a) {
  double squeeze = method->antialias ? fmin(a->numerator / a->denominator, 1) : 1;
  double taps = 2 * ceil((method->filter == FILTER_LINEAR ? 1 : 2) / squeeze);
  if (!tables_fit(g, a, taps)) return IR_NONE;
  tap_table table = {.taps = (int64_t)taps};
  table.indices = ARENA_NEW(g->memory, int32_t, table.taps * a->to);
  table.weights = ARENA_NEW(g->memory, double, table.taps * a->to);
  for (int64_t i = 0; i < a->to; i++) fill_taps(method, a, squeeze, i, &table);

  if (table.taps > MAX_UNROLLED_TAPS) {
    ir_value terms = weigh(g, x, &table, 0, SHAPE(table.taps, a->to), a->axis);
    return ir_squeeze(g, ir_reduce(g, terms, IR_COMBINE_SUM, 1u << a->axis), 1u << a->axis);
  }
  ir_value sum = weigh(g, x, &table, 0, SHAPE(a->to), a->axis);
  for (int64_t tap = 1; tap < table.taps; tap++)
    sum = ir_add(g, sum, weigh(g, x, &table, tap * a->to, SHAPE(a->to), a->axis));
  return sum;
}

ir_value resample(ir_graph *g, ir_value x, const resample_method *method, const resample_axis *axis) {
  return (method->filter == FILTER_NEAREST ? resample_nearest : resample_filtered)(g, x, method, axis);
}

ir_value resample_outside(ir_graph *g, const resample_method *method, const resample_axis *axis) {
  if (!tables_fit(g, axis, 1)) return IR_NONE;
  uint8_t *outside = ARENA_NEW(g->memory, uint8_t, axis->to);
  for (int64_t i = 0; i < axis->to; i++) {
    double coordinate = source_coordinate(method->mapping, axis, i);
    outside[i] = coordinate < 0 || coordinate > (double)(axis->from - 1);
  }
  return ir_constant(g, TN_TYPE_BOOL, SHAPE(axis->to), outside);
}

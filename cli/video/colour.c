#include "video/colour.h"
#include "support/padding.h"

#include <math.h>
#include <stdlib.h>

enum { CHANNEL = 1, ROW, COLUMN };

// The weights of red and blue in luma.
static const double luma_weights[][2] = {
    [MATRIX_BT709] = {0.2126, 0.0722},  [MATRIX_FCC] = {0.30, 0.11},
    [MATRIX_BT470] = {0.299, 0.114},    [MATRIX_BT601] = {0.299, 0.114},
    [MATRIX_SMPTE240] = {0.212, 0.087}, [MATRIX_BT2020] = {0.2627, 0.0593}};

bool matrix_is_known(clip_matrix matrix) {
  return matrix == MATRIX_GBR || ((size_t)matrix < COUNT_OF(luma_weights) && luma_weights[matrix][0] > 0);
}

tn_type sample_type(const clip_format *format) { return format->bits > 8 ? TN_TYPE_U16 : TN_TYPE_U8; }

tn_shape plane_shape(const clip_format *format, int plane) {
  return *TN_SHAPE(1, plane ? 2 : 1, plane_height(format, plane), plane_width(format, plane));
}

static tn_value real(tn_graph *g, double number) { return tn_scalar(g, TN_TYPE_F32, number); }

// A plane's level is zero + span * value.
typedef struct level_range {
  double zero, span;
} level_range;

static level_range range_of(const clip_format *format, int plane) {
  double step = 1 << (format->bits - 8);
  bool is_signed = plane && format->matrix != MATRIX_GBR;
  if (format->is_full_range) return (level_range){is_signed ? 128 * step : 0, 256 * step - 1};
  return is_signed ? (level_range){128 * step, 224 * step} : (level_range){16 * step, 219 * step};
}

static tn_value from_levels(tn_graph *g, const clip_format *format, int plane, tn_value levels) {
  level_range range = range_of(format, plane);
  return tn_mul(g, tn_sub(g, tn_cast(g, levels, TN_TYPE_F32), real(g, range.zero)), real(g, 1 / range.span));
}

static tn_value to_levels(tn_graph *g, const clip_format *format, int plane, tn_value x) {
  level_range range = range_of(format, plane);
  x = tn_round(g, tn_add(g, tn_mul(g, x, real(g, range.span)), real(g, range.zero)));
  return tn_cast(g, tn_minimum(g, tn_maximum(g, x, real(g, 0)), real(g, (1 << format->bits) - 1)),
                 sample_type(format));
}

// A plane's samples along one side. With that side from 0 to 1, sample i lies at first + i * step.
typedef struct grid {
  int count;
  double first, step;
} grid;

static grid grid_of(const clip_format *format, int plane, int axis) {
  bool across = axis == COLUMN;
  double pixels = across ? format->width : format->height, shared = 1 << (!plane   ? 0
                                                                          : across ? format->shift_x
                                                                                   : format->shift_y);
  chroma_site site = across ? format->site_x : format->site_y;
  double first = site == SITE_FIRST ? 0.5 : site == SITE_MIDDLE ? shared / 2 : shared - 0.5;
  return (grid){(across ? plane_width : plane_height)(format, plane), first / pixels, shared / pixels};
}

static double catmull_rom(double distance) {
  double x = fabs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static tn_value regrid(tn_graph *g, tn_value x, int axis, grid from, grid to) {
  if (from.count == to.count && from.first == to.first && from.step == to.step) return x;
  double widening = fmax(1, to.step / from.step);
  int64_t taps = (int64_t)ceil(4 * widening - 1e-9);
  int32_t *places = allocate((size_t)(to.count * taps), sizeof *places);
  float *weights = allocate((size_t)(to.count * taps), sizeof *weights);
  for (int64_t i = 0; i < to.count; i++) {
    double centre = (to.first + (double)i * to.step - from.first) / from.step, total = 0;
    int64_t first = (int64_t)floor(centre - 2 * widening) + 1;
    for (int64_t at = first; at < first + taps; at++) total += catmull_rom(((double)at - centre) / widening);
    for (int64_t tap = 0; tap < taps; tap++) {
      places[i * taps + tap] = (int32_t)mirrored(first + tap, from.count);
      weights[i * taps + tap] = (float)(catmull_rom(((double)(first + tap) - centre) / widening) / total);
    }
  }
  tn_shape table = {axis == COLUMN ? 2 : 3, {to.count, taps, 1}};
  tn_value terms =
      tn_mul(g, tn_take(g, x, tn_constant(g, TN_TYPE_I32, TN_SHAPE(to.count, taps), places), axis),
             tn_constant(g, TN_TYPE_F32, &table, weights));
  free(places);
  free(weights);
  return tn_reduce(g, terms, TN_REDUCE_SUM, TN_INTS(axis + 1), false);
}

static tn_value resize(tn_graph *g, tn_value x, const clip_format *from, int from_plane,
                       const clip_format *to, int to_plane) {
  for (int axis = ROW; axis <= COLUMN; axis++)
    x = regrid(g, x, axis, grid_of(from, from_plane, axis), grid_of(to, to_plane, axis));
  return x;
}

static tn_value channel_of(tn_graph *g, tn_value x, int channel) {
  return tn_slice(g, x, CHANNEL, channel, channel + 1, 1);
}

// Channel i of the result is the sum of rows[i][k] * parts[k].
static tn_value mix(tn_graph *g, double (*rows)[3], int count, const tn_value parts[3]) {
  tn_value sum = TN_NO_VALUE;
  for (int k = 0; k < 3; k++) {
    float column[3];
    for (int i = 0; i < count; i++) column[i] = (float)rows[i][k];
    tn_value term = tn_mul(g, parts[k], tn_constant(g, TN_TYPE_F32, TN_SHAPE(1, count, 1, 1), column));
    sum = k ? tn_add(g, sum, term) : term;
  }
  return sum;
}

tn_value picture_from_planes(tn_graph *g, const clip_format *format, planes levels, int channels) {
  tn_value luma = from_levels(g, format, 0, levels.luma);
  if (channels == 1 || !format->has_chroma)
    return tn_broadcast(g, luma, TN_SHAPE(1, channels, format->height, format->width));
  tn_value chroma = resize(g, from_levels(g, format, 1, levels.chroma), format, 1, format, 0);
  tn_value parts[] = {luma, channel_of(g, chroma, 0), channel_of(g, chroma, 1)};
  if (format->matrix == MATRIX_GBR) return tn_concat(g, TN_VALUES(parts[2], parts[0], parts[1]), CHANNEL);
  double red = luma_weights[format->matrix][0], blue = luma_weights[format->matrix][1],
         green = 1 - red - blue;
  double rows[3][3] = {{1, 0, 2 - 2 * red},
                       {1, -blue * (2 - 2 * blue) / green, -red * (2 - 2 * red) / green},
                       {1, 2 - 2 * blue, 0}};
  return mix(g, rows, 3, parts);
}

static planes split_colours(tn_graph *g, const clip_format *format, tn_value picture) {
  tn_value parts[] = {channel_of(g, picture, 0), channel_of(g, picture, 1), channel_of(g, picture, 2)};
  if (format->matrix == MATRIX_GBR)
    return (planes){parts[1], tn_concat(g, TN_VALUES(parts[2], parts[0]), CHANNEL)};
  double red = luma_weights[format->matrix][0], blue = luma_weights[format->matrix][1],
         green = 1 - red - blue;
  double to_u = 0.5 / (1 - blue), to_v = 0.5 / (1 - red);
  double rows[3][3] = {
      {red, green, blue}, {-red * to_u, -green * to_u, 0.5}, {0.5, -green * to_v, -blue * to_v}};
  return (planes){mix(g, rows, 1, parts), mix(g, rows + 1, 2, parts)};
}

planes planes_from_picture(tn_graph *g, const clip_format *format, tn_value picture, int channels,
                           const clip_format *source_format, planes source) {
  planes values = channels == 3 ? split_colours(g, format, picture) : (planes){picture};
  planes levels = {to_levels(g, format, 0, values.luma)};
  if (!format->has_chroma) return levels;
  tn_value chroma =
      channels == 3 ? resize(g, values.chroma, format, 0, format, 1)
                    : resize(g, from_levels(g, source_format, 1, source.chroma), source_format, 1, format, 1);
  levels.chroma = to_levels(g, format, 1, chroma);
  return levels;
}

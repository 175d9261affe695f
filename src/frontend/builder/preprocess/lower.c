// Each pixel of the result is a weighted sum of taps, whose positions and weights are small tables for each
// axis. With fixed parameters the tables are constants, and fold. Otherwise each value that two tables
// share is stored and costs a barrier, so they share just one: where a window starts.
#include "frontend/builder/preprocess/lower.h"

#include "ir/compose.h"
#include "ir/constant.h"

#include <float.h>
#include <math.h>

// Every value has these axes, most of them of size 1. The many taps of a wide filter come ahead of the
// pixels, so that threads share out the pixels and not the taps.
enum { ITEM, CHANNEL, WIDE_TAP, ROW, COLUMN, ROW_TAP, COLUMN_TAP, RANK };
// In a rectangle's four numbers.
enum { X, Y, SIZE };

#define FIELD(name) (offsetof(tn_preprocess_params, name) / sizeof(float))
// A letterbox's place is rounded, so it may shrink a frame a little more than the two sizes do.
#define ROUNDING_ROOM 1.02

typedef struct lowering {
  ir_graph *g;
  const tn_preprocess_desc *desc;
  const pixel_layout *layout;
  const tn_preprocess_params *fixed; // NULL if they are dynamic
  ir_value frames;                   // [frames, bytes]
  ir_value params;
  bool is_chroma; // U and V are resized from their own samples, apart from Y
} lowering;

static ir_value real(const lowering *l, double number) { return ir_number(l->g, TN_TYPE_F32, number); }
static ir_value integer(const lowering *l, int64_t number) { return ir_integer(l->g, TN_TYPE_I32, number); }
static ir_value whole(const lowering *l, ir_value x) { return ir_cast(l->g, x, TN_TYPE_I32); }

static ir_value counting(const lowering *l, int64_t count, int axis, tn_type type) {
  return ir_along(l->g, ir_cast(l->g, ir_iota(l->g, count), type), axis, RANK);
}

// `count` parameters, along the channels.
static ir_value fields(const lowering *l, size_t first, int64_t step, int64_t count) {
  tn_shape shape = *ir_shape(l->g, l->params);
  shape.dims[CHANNEL] = count;
  return ir_slice(l->g, l->params, (int64_t[RANK]){0, (int64_t)first},
                  (int64_t[RANK]){1, step, 1, 1, 1, 1, 1}, &shape);
}

static ir_value field(const lowering *l, size_t index) { return fields(l, index, 1, 1); }

static ir_value clamp(const lowering *l, ir_value x, ir_value low, ir_value high) {
  return ir_min(l->g, ir_max(l->g, x, low), high);
}

static tn_type source_type(const lowering *l) { return ir_type(l->g, l->frames); }

static double white(const lowering *l) {
  return source_type(l) == TN_TYPE_U8 ? UINT8_MAX : source_type(l) == TN_TYPE_U16 ? UINT16_MAX : 1;
}

// Floats may be brighter than white.
static ir_value saturate(const lowering *l, ir_value x) {
  return source_type(l) == TN_TYPE_F32 ? x : clamp(l, x, real(l, 0), real(l, white(l)));
}

static ir_value polynomial(const lowering *l, ir_value x, const double terms[4]) {
  ir_value sum = real(l, terms[0]);
  for (int i = 1; i < 4; i++) sum = ir_add(l->g, ir_mul(l->g, sum, x), real(l, terms[i]));
  return sum;
}

// The cubic is Keys', with Pillow's slope or OpenCV's.
static ir_value filter_weight(const lowering *l, ir_value distance) {
  ir_graph *g = l->g;
  ir_value x = ir_unary(g, IR_ABS, distance);
  if (l->desc->filter == TN_FILTER_BILINEAR) return ir_max(g, ir_sub(g, real(l, 1), x), real(l, 0));
  double a = l->desc->antialias ? -0.5 : -0.75;
  return ir_select(g, ir_less(g, x, real(l, 1)), polynomial(l, x, (double[]){a + 2, -a - 3, 0, 1}),
                   polynomial(l, ir_min(g, x, real(l, 2)), (double[]){a, -5 * a, 8 * a, -4 * a}));
}

static double most_widening(const lowering *l, int side) {
  const tn_preprocess_desc *desc = l->desc;
  if (!desc->antialias) return 1;
  double share = l->is_chroma ? 0.5 : 1;
  if (l->fixed) return fmax(1, share * l->fixed->crop[SIZE + side] / l->fixed->place[SIZE + side]);
  return fmax(1, share * ROUNDING_ROOM *
                     fmax((double)desc->source.width / desc->result.width,
                          (double)desc->source.height / desc->result.height));
}

static ir_value pixels_along(const lowering *l, int side) {
  int64_t count = side == X ? l->desc->result.width : l->desc->result.height;
  return counting(l, count, side == X ? COLUMN : ROW, TN_TYPE_F32);
}

static ir_value in_place(const lowering *l, int side) {
  return ir_sub(l->g, pixels_along(l, side), field(l, FIELD(place) + side));
}

// The plane's sample that a pixel of the crop lies in.
static ir_value sample_of(const lowering *l, ir_value pixel, int side) {
  ir_value at = ir_add(l->g, pixel, field(l, FIELD(crop) + side));
  return l->is_chroma ? ir_unary(l->g, IR_FLOOR, ir_mul(l->g, at, real(l, 0.5))) : at;
}

static ir_value crop_start(const lowering *l, int side) {
  return l->is_chroma ? sample_of(l, real(l, 0), side) : field(l, FIELD(crop) + side);
}

static ir_value crop_length(const lowering *l, int side) {
  ir_value pixels = field(l, FIELD(crop) + SIZE + side);
  if (!l->is_chroma) return pixels;
  return ir_sub(l->g, sample_of(l, ir_add(l->g, pixels, real(l, 1)), side), crop_start(l, side));
}

static ir_value within_crop(const lowering *l, ir_value position, int side) {
  ir_value last = ir_sub(l->g, whole(l, crop_length(l, side)), integer(l, 1));
  return clamp(l, position, integer(l, 0), last);
}

// In integers, because a centre often lies just on the border of two pixels.
static ir_value nearest_position(const lowering *l, int side) {
  ir_graph *g = l->g;
  ir_value halves = ir_add(g, ir_mul(g, whole(l, in_place(l, side)), integer(l, 2)), integer(l, 1));
  ir_value scaled = ir_mul(g, halves, whole(l, field(l, FIELD(crop) + SIZE + side)));
  ir_value pixel =
      ir_div(g, scaled, ir_mul(g, whole(l, field(l, FIELD(place) + SIZE + side)), integer(l, 2)));
  if (!l->is_chroma) return pixel;
  return whole(l, ir_sub(g, sample_of(l, ir_cast(g, pixel, TN_TYPE_F32), side), crop_start(l, side)));
}

static double support(const lowering *l) { return l->desc->filter == TN_FILTER_BICUBIC ? 2 : 1; }

static int tap_axis(const lowering *l, int side) {
  return l->desc->antialias ? WIDE_TAP : side == X ? COLUMN_TAP : ROW_TAP;
}

// Tap k lies at floor(start) + k, from the crop's corner.
typedef struct window {
  ir_value length; // of the crop
  ir_value widening, reach, start, taps;
} window;

// From a point among the crop's pixels to the same among its samples of chroma. One of those lies midway
// between its two rows, and on its first column unless the parameters move it.
static ir_value among_chroma(const lowering *l, ir_value point, int side) {
  ir_graph *g = l->g;
  ir_value at = ir_add(g, point, field(l, FIELD(crop) + side));
  if (side == X) at = ir_add(g, at, ir_sub(g, real(l, 0.5), field(l, FIELD(chroma_x))));
  return ir_sub(g, ir_mul(g, at, real(l, 0.5)), crop_start(l, side));
}

static window find_window(const lowering *l, int side) {
  ir_graph *g = l->g;
  double most = most_widening(l, side);
  window w = {crop_length(l, side)};
  ir_value pixels = field(l, FIELD(crop) + SIZE + side), half = real(l, 0.5);
  ir_value scale = ir_div(g, pixels, field(l, FIELD(place) + SIZE + side));
  w.widening = l->desc->antialias
                   ? clamp(l, l->is_chroma ? ir_mul(g, scale, half) : scale, real(l, 1), real(l, most))
                   : real(l, 1);
  w.reach = ir_mul(g, w.widening, real(l, support(l)));
  ir_value centre = clamp(l, ir_mul(g, ir_add(g, in_place(l, side), half), scale), real(l, 0), pixels);
  if (l->is_chroma) centre = among_chroma(l, centre, side);
  w.start = ir_add(g, centre, ir_sub(g, half, w.reach));
  w.taps = counting(l, (int64_t)ceil(2 * support(l) * most), tap_axis(l, side), TN_TYPE_F32);
  return w;
}

// The floor is spelled as a ceiling, so that it is not shared with the weights.
static ir_value tap_positions(const lowering *l, int side) {
  if (l->desc->filter == TN_FILTER_NEAREST) return within_crop(l, nearest_position(l, side), side);
  ir_graph *g = l->g;
  window w = find_window(l, side);
  return within_crop(l, whole(l, ir_sub(g, w.taps, ir_unary(g, IR_CEIL, ir_unary(g, IR_NEG, w.start)))),
                     side);
}

// At the crop's edges OpenCV repeats the last pixel, and Pillow shares the weight among the taps that are
// left.
static ir_value tap_weights(const lowering *l, int side) {
  if (l->desc->filter == TN_FILTER_NEAREST) return real(l, 1);
  ir_graph *g = l->g;
  window w = find_window(l, side);
  ir_value positions = ir_add(g, ir_unary(g, IR_FLOOR, w.start), w.taps);
  ir_value distance = ir_add(g, ir_sub(g, positions, w.start), ir_sub(g, real(l, 1), w.reach));
  ir_value weights = filter_weight(l, ir_div(g, distance, w.widening));
  if (!l->desc->antialias) return weights;
  ir_value exists = ir_binary(g, IR_AND, ir_less(g, real(l, -1), positions), ir_less(g, positions, w.length));
  weights = ir_select(g, exists, weights, real(l, 0));
  return ir_div(g, weights, ir_reduce(g, weights, IR_COMBINE_SUM, 1u << tap_axis(l, side)));
}

typedef struct span {
  int64_t first, count;
} span;

// The rows of the crop that a tap may reach. A fixed frame that sticks out of the result needs only some.
static span rows_reached(const lowering *l) {
  int shift = l->is_chroma;
  if (!l->fixed) return (span){0, (l->desc->source.height + shift) >> shift};
  int64_t corner = (int64_t)l->fixed->crop[Y], rows = (int64_t)l->fixed->crop[SIZE + Y];
  double height = (double)(((corner + rows + shift) >> shift) - (corner >> shift));
  double scale = (double)rows / l->fixed->place[SIZE + Y] / (1 << shift);
  double reach = support(l) * most_widening(l, Y) + 3 + height * FLT_EPSILON * 4, top = -l->fixed->place[Y];
  double first = fmin(fmax(floor(fmin(top * scale, height) - reach), 0), height - 1);
  double end = fmin(ceil(fmax((top + l->desc->result.height) * scale, 0) + reach), height);
  return (span){(int64_t)first, (int64_t)(end - first)};
}

static ir_value every_row(const lowering *l) {
  span rows = rows_reached(l);
  return within_crop(l, ir_add(l->g, counting(l, rows.count, ROW, TN_TYPE_I32), integer(l, rows.first)), Y);
}

// The bytes at start + y * pitch + x of each item's frame.
typedef struct places {
  ir_value start, y, pitch, x;
} places;

static int64_t known(const lowering *l, ir_value v) {
  double number = 1;
  ir_uniform_number(l->g, v, &number);
  return (int64_t)number;
}

// Rows and columns are gathered apart, because a constant address for each tap would be a huge table.
static ir_value fixed_bytes(const lowering *l, const places *at) {
  ir_graph *g = l->g;
  int64_t start = known(l, at->start), pitch = known(l, at->pitch),
          rows = (ir_dim(g, l->frames, 1) - start) / pitch;
  ir_value bytes = ir_narrow(g, l->frames, 1, start, rows * pitch);
  bytes = ir_reshape(g, bytes, SHAPE(ir_dim(g, bytes, 0), 1, 1, rows, pitch, 1, 1));
  return ir_gather(g, ir_gather(g, bytes, at->y, ROW), at->x, COLUMN);
}

static ir_value dynamic_bytes(const lowering *l, const places *at) {
  ir_graph *g = l->g;
  ir_value frame = ir_mul(g, whole(l, field(l, FIELD(index))), integer(l, ir_dim(g, l->frames, 1)));
  ir_value rows = ir_add(g, ir_add(g, frame, at->start), ir_mul(g, at->y, at->pitch));
  return ir_take(g, ir_reshape(g, l->frames, SHAPE(ir_elements(g, l->frames))), ir_add(g, rows, at->x), 0);
}

static ir_value read_plane(const lowering *l, const places *at) {
  return ir_cast(l->g, (l->fixed ? fixed_bytes : dynamic_bytes)(l, at), TN_TYPE_F32);
}

static ir_value by_channel(const lowering *l, const int32_t *numbers, int64_t count) {
  return ir_along(l->g, ir_constant(l->g, TN_TYPE_I32, SHAPE(count), numbers), CHANNEL, RANK);
}

// U and V, as channels. In I420, V's rows follow U's.
static ir_value read_chroma(const lowering *l, places at) {
  ir_graph *g = l->g;
  ir_value rows = whole(l, field(l, FIELD(chroma_row))), two = integer(l, 2),
           is_v = by_channel(l, (int32_t[]){0, 1}, 2);
  at.start = ir_mul(g, rows, at.pitch);
  if (l->desc->format == TN_PIXELS_NV12) {
    at.x = ir_add(g, ir_mul(g, at.x, two), is_v);
  } else {
    at.pitch = ir_div(g, at.pitch, two);
    at.y = ir_add(g, at.y, ir_mul(g, is_v, ir_div(g, ir_add(g, rows, integer(l, 1)), two)));
  }
  return read_plane(l, &at);
}

// At the taps along these rows of the crop: colours in the result's order, or Y, or U and V.
static ir_value colours_at(const lowering *l, ir_value rows) {
  ir_graph *g = l->g;
  places at = {integer(l, 0), ir_add(g, rows, whole(l, crop_start(l, Y))), whole(l, field(l, FIELD(pitch))),
               ir_add(g, tap_positions(l, X), whole(l, crop_start(l, X)))};
  if (l->is_chroma) return read_chroma(l, at);
  static const int32_t orders[2][4] = {{0, 1, 2, 3}, {2, 1, 0, 3}};
  int64_t count = l->layout->bytes == 1 ? 1 : l->desc->channels == 4 ? 4 : 3;
  ir_value order = by_channel(l, orders[count > 1 && l->layout->is_bgr != l->desc->bgr], count);
  at.x = ir_add(g, ir_mul(g, at.x, integer(l, l->layout->bytes)), order);
  return read_plane(l, &at);
}

static ir_value weighted_sum(const lowering *l, ir_value x, ir_axes axes) {
  return saturate(l, ir_reduce(l->g, x, IR_COMBINE_SUM, axes));
}

// Pillow rounds to 8 bits after each side, and some models notice even that.
static ir_value rounded_sum(const lowering *l, ir_value x, int side) {
  ir_value sum = weighted_sum(l, x, 1u << tap_axis(l, side));
  return source_type(l) == TN_TYPE_U8 && !l->layout->is_yuv
             ? ir_unary(l->g, IR_FLOOR, ir_add(l->g, sum, real(l, 0.5)))
             : sum;
}

// A wide filter goes across every row of the crop and then down, which takes far fewer taps.
static ir_value resize(const lowering *l) {
  ir_graph *g = l->g;
  ir_value terms =
      ir_mul(g, colours_at(l, l->desc->antialias ? every_row(l) : tap_positions(l, Y)), tap_weights(l, X));
  if (!l->desc->antialias)
    return weighted_sum(l, ir_mul(g, terms, tap_weights(l, Y)), 1u << ROW_TAP | 1u << COLUMN_TAP);
  ir_value rows = ir_sub(g, tap_positions(l, Y), integer(l, rows_reached(l).first));
  terms = ir_gather(g, rounded_sum(l, terms, X), rows, ROW);
  return rounded_sum(l, ir_mul(g, terms, tap_weights(l, Y)), Y);
}

static ir_value yuv_colours(const lowering *l, ir_value luma) {
  lowering halved = *l;
  halved.is_chroma = true;
  ir_value chroma = resize(&halved);
  ir_value planes[] = {luma, ir_narrow(l->g, chroma, CHANNEL, 0, 1), ir_narrow(l->g, chroma, CHANNEL, 1, 1)};
  size_t first = FIELD(yuv) + (l->desc->bgr ? 8 : 0);
  int64_t step = l->desc->bgr ? -4 : 4;
  ir_value sum = fields(l, first + 3, step, 3);
  // Y counts the same in each colour, and one constant number takes no read.
  for (int plane = 0; plane < 3; plane++)
    sum = ir_add(l->g, sum,
                 ir_mul(l->g, planes[plane], fields(l, first + plane, step, l->fixed && plane == 0 ? 1 : 3)));
  return saturate(l, sum);
}

// BT.601's luma, as Pillow and OpenCV take it.
static ir_value to_grey(const lowering *l, ir_value colours) {
  static const float weights[2][3] = {{0.299F, 0.587F, 0.114F}, {0.114F, 0.587F, 0.299F}};
  ir_value luma =
      ir_along(l->g, ir_constant(l->g, TN_TYPE_F32, SHAPE(3), weights[l->desc->bgr]), CHANNEL, RANK);
  return weighted_sum(l, ir_mul(l->g, colours, luma), 1u << CHANNEL);
}

static ir_value fill_around(const lowering *l, ir_value colours, int side) {
  ir_graph *g = l->g;
  const float *place = l->fixed ? l->fixed->place : NULL;
  int32_t count = side == X ? l->desc->result.width : l->desc->result.height;
  if (place && place[side] <= 0 && place[side] + place[SIZE + side] >= (float)count) return colours;
  ir_value at = pixels_along(l, side), first = field(l, FIELD(place) + side);
  ir_value inside = ir_binary(g, IR_AND, ir_binary(g, IR_LESS_EQUAL, first, at),
                              ir_less(g, at, ir_add(g, first, field(l, FIELD(place) + SIZE + side))));
  ir_value fill = fields(l, FIELD(fill), 1, l->desc->channels);
  if (source_type(l) != TN_TYPE_U8) fill = ir_mul(g, fill, real(l, white(l) / UINT8_MAX));
  return ir_select(g, inside, colours, fill);
}

ir_value preprocess_lower(ir_graph *g, const tn_preprocess_desc *desc, ir_value source, ir_value params,
                          const tn_preprocess_params *fixed) {
  int64_t frames = ir_dim(g, source, 0), items = fixed ? frames : ir_dim(g, params, 0);
  if (ir_elements(g, source) > INT32_MAX)
    return ir_fail(g, TN_ERROR_UNSUPPORTED, "the source has 2 GiB or more. Give it fewer frames.");
  int64_t frame_bytes = shape_span(ir_shape(g, source), 1, ir_rank(g, source));
  lowering l = {g, desc, pixel_layout_of(desc->format), fixed,
                ir_reshape(g, source, SHAPE(frames, frame_bytes))};
  if (fixed) params = ir_constant(g, TN_TYPE_F32, SHAPE(1, TN_PREPROCESS_PARAMS), fixed);
  l.params = ir_reshape(g, params, SHAPE(fixed ? 1 : items, TN_PREPROCESS_PARAMS, 1, 1, 1, 1, 1));

  ir_value x = resize(&l);
  if (l.layout->is_yuv) x = yuv_colours(&l, x);
  if (desc->channels == 1 && ir_dim(g, x, CHANNEL) > 1) x = to_grey(&l, x);
  x = fill_around(&l, fill_around(&l, x, X), Y);
  x = ir_mul(g, ir_sub(g, x, fields(&l, FIELD(mean), 1, desc->channels)),
             fields(&l, FIELD(scale), 1, desc->channels));
  if (desc->type == TN_TYPE_U8) x = ir_unary(g, IR_ROUND, clamp(&l, x, real(&l, 0), real(&l, UINT8_MAX)));
  x = ir_reshape(g, ir_cast(g, x, desc->type),
                 SHAPE(items, desc->channels, desc->result.height, desc->result.width));
  return desc->channels_last ? ir_move_axis(g, x, CHANNEL, -1) : x;
}

// The calls of <tenon/yuv.h>.
#include "base/number.h"
#include "frontend/builder/calls/kinds.h"

#include <math.h>
#include <tenon/yuv.h>

_Static_assert(sizeof(tn_yuv_desc) == END_OF(tn_yuv_desc, type), "tn_yuv_desc ends in padding");

enum { CHANNEL = 1, ROW, COLUMN };
enum { LUMA, CHROMA };

typedef struct surface {
  ir_graph *g;
  bool is_full_range;
  int64_t colours, bits, spare_bits, shares[2], sites[2]; // of rows, and of columns
  tn_type type;
} surface;

// The fields may come from a file.
static bool read_surface(const call_site *site, size_t operand_count, surface *s) {
  ir_graph *g = site->graph;
  call_fields fields = site->fields;
  int64_t bits = field_int(fields, "bits"), type = field_int(fields, "type");
  *s = (surface){g, field_int(fields, "full_range"), field_int(fields, "colours"), bits ? bits : 8};
  if (site->operand_count != operand_count) ir_fail(g, TN_ERROR_MODEL, "its list of operands is damaged");
  if (s->bits < 8 || s->bits > 16)
    ir_fail(g, TN_ERROR_ARGUMENT, "a sample has 8 to 16 bits, not %lld", (long long)bits);
  if (type && type != TN_TYPE_F32) ir_fail(g, TN_ERROR_ARGUMENT, "the planes' type must be 0 or fp32");
  for (size_t i = 0; i < 2; i++) {
    int64_t share = field_int_at(fields, "shares", i), at = field_int_at(fields, "sites", i);
    if (share < 0 || share == 3 || share > 4)
      ir_fail(g, TN_ERROR_ARGUMENT, "1, 2 or 4 pixels share their chroma, not %lld", (long long)share);
    check_choice(g, at, TN_SITE_LAST, "site");
    s->shares[i] = share ? share : 2;
    s->sites[i] = at ? at : i ? TN_SITE_FIRST : TN_SITE_MIDDLE;
  }
  if (!check_choice(g, s->colours, TN_COLOURS_GBR, "set of colours") || g->status != TN_OK) return false;
  s->spare_bits = s->bits > 8 && field_int(fields, "high_bits") ? 16 - s->bits : 0;
  s->type = type ? TN_TYPE_F32 : s->bits > 8 ? TN_TYPE_U16 : TN_TYPE_U8;
  return true;
}

static bool check_channels(ir_graph *g, ir_value x, int64_t fewest, int64_t most, const char *noun) {
  int64_t channels = ir_dim(g, x, CHANNEL);
  if (ir_rank(g, x) != 4 || (channels != fewest && channels != most) || !ir_dim(g, x, ROW) ||
      !ir_dim(g, x, COLUMN))
    ir_fail(g, TN_ERROR_ARGUMENT, "%s is [N, %lld, height, width], not %s", noun, (long long)most,
            shape_describe(ir_shape(g, x)).chars);
  return g->status == TN_OK;
}

static ir_value by(ir_graph *g, ir_scalar scalar, ir_value x, double number) {
  return ir_binary(g, scalar, x, ir_number(g, TN_TYPE_F32, number));
}

// A plane's level is zero + span * value.
typedef struct level_range {
  double zero, span;
} level_range;

static level_range range_of(const surface *s, int plane) {
  double step = 1 << (s->bits - 8);
  bool is_signed = plane == CHROMA && s->colours != TN_COLOURS_GBR;
  if (s->is_full_range) return (level_range){is_signed ? 128 * step : 0, 256 * step - 1};
  return is_signed ? (level_range){128 * step, 224 * step} : (level_range){16 * step, 219 * step};
}

static double largest_stored(const surface *s) { return s->bits > 8 ? UINT16_MAX : UINT8_MAX; }

static ir_value from_levels(const surface *s, int plane, ir_value stored) {
  ir_graph *g = s->g;
  tn_type type = ir_type(g, stored), whole = s->bits > 8 ? TN_TYPE_U16 : TN_TYPE_U8;
  if (type != whole && type != TN_TYPE_F32)
    return ir_fail(g, TN_ERROR_ARGUMENT, "a plane of %lld bits is %s or fp32, not %s", (long long)s->bits,
                   tn_type_name(whole), tn_type_name(type));
  ir_value x = type == whole ? ir_cast(g, stored, TN_TYPE_F32)
                             : ir_unary(g, IR_ROUND, by(g, IR_MUL, stored, largest_stored(s)));
  if (s->spare_bits) x = ir_unary(g, IR_FLOOR, by(g, IR_DIV, x, 1 << s->spare_bits));
  level_range range = range_of(s, plane);
  return by(g, IR_MUL, by(g, IR_SUB, x, range.zero), 1 / range.span);
}

static ir_value to_levels(const surface *s, int plane, ir_value x) {
  ir_graph *g = s->g;
  level_range range = range_of(s, plane);
  x = ir_unary(g, IR_ROUND, by(g, IR_ADD, by(g, IR_MUL, x, range.span), range.zero));
  x = by(g, IR_MUL, by(g, IR_MIN, by(g, IR_MAX, x, 0), (1 << s->bits) - 1), 1 << s->spare_bits);
  return s->type == TN_TYPE_F32 ? by(g, IR_DIV, x, largest_stored(s)) : ir_cast(g, x, s->type);
}

// A plane's samples along one side. With that side from 0 to 1, sample i lies at first + i * step.
typedef struct grid {
  int64_t count;
  double first, step;
} grid;

static grid grid_of(const surface *s, int plane, int axis, ir_value picture) {
  int64_t pixels = ir_dim(s->g, picture, axis), share = plane == LUMA ? 1 : s->shares[axis - ROW];
  int64_t site = s->sites[axis - ROW];
  double first = site == TN_SITE_FIRST    ? 0.5
                 : site == TN_SITE_MIDDLE ? (double)share / 2
                                          : (double)share - 0.5;
  return (grid){divide_up(pixels, share), first / (double)pixels, (double)share / (double)pixels};
}

static double catmull_rom(double distance) {
  double x = fabs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static ir_value regrid(ir_graph *g, ir_value x, int axis, grid from, grid to) {
  if (g->status != TN_OK || (from.count == to.count && from.first == to.first && from.step == to.step))
    return x;
  if (max_i64(from.count, to.count) > INT32_MAX) return ir_fail(g, TN_ERROR_ARGUMENT, "a side is too long");
  double widening = fmax(1, to.step / from.step);
  int64_t taps = (int64_t)ceil(4 * widening - 1e-9), period = 2 * from.count;
  int32_t *places = ARENA_NEW(g->memory, int32_t, to.count *taps);
  float *weights = ARENA_NEW(g->memory, float, to.count *taps);
  for (int64_t i = 0; i < to.count; i++) {
    double centre = (to.first + (double)i * to.step - from.first) / from.step, total = 0;
    int64_t first = (int64_t)floor(centre - 2 * widening) + 1;
    for (int64_t at = first; at < first + taps; at++) total += catmull_rom(((double)at - centre) / widening);
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t at = ((first + tap) % period + period) % period;
      places[i * taps + tap] = (int32_t)min_i64(at, period - 1 - at);
      weights[i * taps + tap] = (float)(catmull_rom(((double)(first + tap) - centre) / widening) / total);
    }
  }
  ir_value terms =
      ir_mul(g, ir_take(g, x, ir_constant(g, TN_TYPE_I32, SHAPE(to.count, taps), places), axis),
             ir_constant(g, TN_TYPE_F32, &(tn_shape){axis == COLUMN ? 2 : 3, {to.count, taps, 1}}, weights));
  return ir_squeeze(g, ir_reduce(g, terms, IR_COMBINE_SUM, 2u << axis), 2u << axis);
}

// From one plane of the picture `from` to one of the picture `to`.
static ir_value resize(const surface *s, ir_value x, ir_value from, int from_plane, ir_value to,
                       int to_plane) {
  for (int axis = ROW; axis <= COLUMN; axis++)
    x = regrid(s->g, x, axis, grid_of(s, from_plane, axis, from), grid_of(s, to_plane, axis, to));
  return x;
}

static bool check_planes(const surface *s, ir_value luma, ir_value chroma) {
  ir_graph *g = s->g;
  if (!check_channels(g, luma, 1, 1, "luma") || !chroma) return g->status == TN_OK;
  tn_shape wanted = {
      4,
      {ir_dim(g, luma, 0), 2, grid_of(s, CHROMA, ROW, luma).count, grid_of(s, CHROMA, COLUMN, luma).count}};
  if (!shape_equal(&wanted, ir_shape(g, chroma)))
    ir_fail(g, TN_ERROR_ARGUMENT, "beside luma of %s, chroma is %s, not %s",
            shape_describe(ir_shape(g, luma)).chars, shape_describe(&wanted).chars,
            shape_describe(ir_shape(g, chroma)).chars);
  return g->status == TN_OK;
}

// The weights of red, green and blue in luma.
static void luma_weights(const surface *s, double weights[3]) {
  static const double red_and_blue[][2] = {{0.2126, 0.0722}, {0.299, 0.114}, {0.2627, 0.0593},
                                           {0.30, 0.11},     {0.212, 0.087}, {0, 0}};
  weights[0] = red_and_blue[s->colours][0];
  weights[2] = red_and_blue[s->colours][1];
  weights[1] = 1 - weights[0] - weights[2];
}

static ir_value channel_of(ir_graph *g, ir_value x, int channel) {
  return ir_narrow(g, x, CHANNEL, channel, 1);
}

// Channel i of the result is the sum of rows[i][k] * parts[k].
static ir_value mix(ir_graph *g, double (*rows)[3], int count, const ir_value parts[3]) {
  ir_value sum = IR_NONE;
  for (int k = 0; k < 3; k++) {
    float column[3];
    for (int i = 0; i < count; i++) column[i] = (float)rows[i][k];
    ir_value term = ir_mul(g, parts[k], ir_constant(g, TN_TYPE_F32, SHAPE(1, count, 1, 1), column));
    sum = k ? ir_add(g, sum, term) : term;
  }
  return sum;
}

static void lower_from_yuv(call_site *site) {
  surface s;
  if (!read_surface(site, 2, &s) || !check_planes(&s, site->operands[LUMA], site->operands[CHROMA])) return;
  ir_graph *g = s.g;
  ir_value luma = site->results[0] = from_levels(&s, LUMA, site->operands[LUMA]);
  if (!site->operands[CHROMA] || g->status != TN_OK) return;
  ir_value chroma = resize(&s, from_levels(&s, CHROMA, site->operands[CHROMA]), luma, CHROMA, luma, LUMA);
  ir_value parts[] = {luma, channel_of(g, chroma, 0), channel_of(g, chroma, 1)};
  double w[3];
  luma_weights(&s, w);
  double rows[3][3] = {{1, 0, 2 - 2 * w[0]},
                       {1, -w[2] * (2 - 2 * w[2]) / w[1], -w[0] * (2 - 2 * w[0]) / w[1]},
                       {1, 2 - 2 * w[2], 0}};
  site->results[0] = s.colours == TN_COLOURS_GBR
                         ? ir_concat(g, (ir_value[]){parts[2], parts[0], parts[1]}, 3, CHANNEL)
                         : mix(g, rows, 3, parts);
}

// In the picture's own size.
static ir_value plane_of(const surface *s, int plane, ir_value picture) {
  ir_graph *g = s->g;
  picture = widen_half(g, picture);
  if (ir_dim(g, picture, CHANNEL) == 1) return picture;
  ir_value parts[] = {channel_of(g, picture, 0), channel_of(g, picture, 1), channel_of(g, picture, 2)};
  if (s->colours == TN_COLOURS_GBR)
    return plane == LUMA ? parts[1] : ir_concat(g, (ir_value[]){parts[2], parts[0]}, 2, CHANNEL);
  double w[3];
  luma_weights(s, w);
  double to_u = 0.5 / (1 - w[2]), to_v = 0.5 / (1 - w[0]);
  double rows[3][3] = {
      {w[0], w[1], w[2]}, {-w[0] * to_u, -w[1] * to_u, 0.5}, {0.5, -w[1] * to_v, -w[2] * to_v}};
  return plane == LUMA ? mix(g, rows, 1, parts) : mix(g, rows + 1, 2, parts);
}

static void lower_to_luma(call_site *site) {
  surface s;
  if (!read_surface(site, 1, &s) || !check_channels(s.g, site->operands[0], 1, 3, "a picture")) return;
  site->results[0] = to_levels(&s, LUMA, plane_of(&s, LUMA, site->operands[0]));
}

static void lower_to_chroma(call_site *site) {
  surface s;
  if (!read_surface(site, 1, &s) || !check_channels(s.g, site->operands[0], 3, 3, "a picture")) return;
  ir_value picture = site->operands[0];
  site->results[0] =
      to_levels(&s, CHROMA, resize(&s, plane_of(&s, CHROMA, picture), picture, LUMA, picture, CHROMA));
}

static void lower_resize_chroma(call_site *site) {
  surface s;
  const ir_value *x = site->operands;
  if (!read_surface(site, 3, &s) || !check_planes(&s, x[LUMA], x[CHROMA]) ||
      !check_channels(s.g, x[2], 1, 3, "a picture"))
    return;
  site->results[0] =
      to_levels(&s, CHROMA, resize(&s, from_levels(&s, CHROMA, x[CHROMA]), x[LUMA], CHROMA, x[2], CHROMA));
}

#define YUV_KIND(name)                          \
  const call_kind name##_call = {               \
      #name, lower_##name, .hides_sizes = true, \
      .fields = "full_range:int high_bits:int colours:int bits:int shares:ints sites:ints type:int"}
YUV_KIND(from_yuv);
YUV_KIND(to_luma);
YUV_KIND(to_chroma);
YUV_KIND(resize_chroma);

static tn_value record_yuv(tn_graph *g, call_desc call, const tn_yuv_desc *given) {
  tn_yuv_desc desc;
  if (!record_read_desc(g, call.function, given, &desc, sizeof desc, "tn_yuv_desc")) return TN_NO_VALUE;
  call.fields = FIELDS(INT_FIELD("full_range", desc.is_full_range),
                       INT_FIELD("high_bits", desc.has_high_bits), INT_FIELD("colours", desc.colours),
                       INT_FIELD("bits", desc.bits), TN_INTS_ATTRIBUTE("shares", desc.share_y, desc.share_x),
                       TN_INTS_ATTRIBUTE("sites", desc.site_y, desc.site_x), INT_FIELD("type", desc.type));
  return record_call(g, &call, NULL);
}

tn_value tn_from_yuv(tn_graph *g, tn_value luma, tn_value chroma, const tn_yuv_desc *desc) {
  return record_yuv(
      g, (call_desc){&from_yuv_call, __func__, CALL_OPERANDS(luma, chroma), .optional_count = 1}, desc);
}

tn_value tn_to_luma(tn_graph *g, tn_value picture, const tn_yuv_desc *desc) {
  return record_yuv(g, (call_desc){&to_luma_call, __func__, CALL_OPERANDS(picture)}, desc);
}

tn_value tn_to_chroma(tn_graph *g, tn_value picture, const tn_yuv_desc *desc) {
  return record_yuv(g, (call_desc){&to_chroma_call, __func__, CALL_OPERANDS(picture)}, desc);
}

tn_value tn_resize_chroma(tn_graph *g, tn_value luma, tn_value chroma, tn_value picture,
                          const tn_yuv_desc *desc) {
  return record_yuv(g, (call_desc){&resize_chroma_call, __func__, CALL_OPERANDS(luma, chroma, picture)},
                    desc);
}

// Each result combines a run of taps: the reduced elements, or those under a window.
#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/team.h"
#include "units/vulkan/kernels/texel.h"

extern const char glsl_reduce_total[], glsl_reduce[], glsl_moments[];

#define LANE_REGISTERS 12
// A strip's pixels, the taps along each side of its window, the registers of a lane, and the strips that fill
// a core.
#define LONGEST_STRIP 4
#define WIDEST_STRIP_WINDOW 9
#define STRIP_REGISTERS 5
#define STRIPS_PER_CORE 256
#define BLOCK_VECTORS 8
#define MOST_TERMS (MAX_LANES * MOST_GATES)
// A thread's terms lose digits with their count, if its first is far from the others.
#define MOST_TRIPS_OF_MOMENTS 32

typedef struct reduction {
  walk places, taps;
  bool along_taps; // the taps of one result are neighbours in memory
  int lanes;       // each of the taps' for each of the places'
  int strip;       // if not 0, a place is so many pixels of a row, and a tap is a row of the window
} reduction;

static bool reduces_axes(const ir_node *node) { return node->op == IR_REDUCE || node->op == IR_MOMENTS; }

static walk tap_walk(const shader *s, int lanes) {
  const ir_node *node = s->anchor;
  if (reduces_axes(node))
    return walk_padded(operand_shape(s, 0), node->reduce.axes, s->step->inner_axis, lanes);
  if (node->op == IR_CONV) return walk_padded(operand_shape(s, 1), all_axes(&node->shape) & ~1u, 1, 1);
  if (node->op == IR_MATMUL) return walk_padded(operand_shape(s, 0), 1u << (node->shape.rank - 1), 0, lanes);
  tn_shape window = node->shape;
  for (int i = 0; i < window.rank; i++) window.dims[i] = node->stencil.window[i];
  return walk_padded(&window, all_axes(&window), window.rank - 1, 1);
}

static reduction arrange(const shader *s, int lanes) {
  const ir_node *node = s->anchor;
  int gates = s->step->gates;
  int inner = gates ? gate_axis(node) : node->op == IR_MATMUL ? node->shape.rank - 1 : s->step->inner_axis;
  bool along_taps = node->op == IR_MATMUL || (reduces_axes(node) && node->reduce.axes >> inner & 1);
  ir_axes axes = all_axes(&node->shape) & ~(node->op == IR_MOMENTS ? node->reduce.axes : 0);
  walk places = walk_padded(&node->shape, axes, inner, (int)max_i64(gates, along_taps ? 1 : lanes));
  walk taps = tap_walk(s, along_taps ? lanes : 1);
  return (reduction){places, taps, along_taps, places.lanes * taps.lanes};
}

static expr *conv_term(shader *s, const site *place, const site *tap) {
  site weight = *tap;
  weight.place.at[0] = place->place.at[1];
  int64_t group_width = operand_shape(s, 1)->dims[0] / s->anchor->conv.groups;
  expr *channel_group = index_divide(&s->pool, place->place.at[1], group_width);
  expr *factors[] = {
      element_under_tap(s, s->anchor, (site){place->place, tap->guard}, &tap->place, channel_group),
      element_or_zero(s, s->anchor->operands[1], &weight)};
  return expr_scalar(&s->pool, IR_MUL, s->anchor->type, factors, 2);
}

static expr *matmul_term(shader *s, const site *place, const site *tap) {
  int last = s->anchor->shape.rank - 1;
  expr *factors[2];
  for (int i = 0; i < 2; i++) {
    site source = {place->place, tap->guard};
    source.place.at[last - i] = tap->place.at[last];
    factors[i] = element_or_zero(s, s->anchor->operands[i], &source);
  }
  return expr_scalar(&s->pool, IR_MUL, s->anchor->type, factors, 2);
}

static expr *term(shader *s, const site *place, const site *tap, expr *identity) {
  const ir_node *node = s->anchor;
  if (node->op == IR_CONV) return conv_term(s, place, tap);
  if (node->op == IR_MATMUL) return matmul_term(s, place, tap);
  site source = *tap;
  for (int i = 0; i < node->shape.rank; i++) {
    bool window = node->op == IR_STENCIL;
    expr *offset = index_affine(&s->pool, tap->place.at[i], window ? node->stencil.dilation[i] : 1, 0);
    source.place.at[i] =
        index_mul_add(&s->pool, place->place.at[i], window ? node->stencil.stride[i] : 1, offset);
  }
  return expr_choose(&s->pool, source.guard, element_at(s, node->operands[0], &source), identity);
}

static site tap_site(shader *s, const reduction *r, int64_t tap_count, int lane, expr *guard) {
  site tap = site_origin(s);
  tap.guard = guard;
  walk_to(s, &r->taps, index_variable(&s->pool, "tap", tap_count), lane % r->taps.lanes, &tap);
  return tap;
}

// The windows of a strip overlap, and equal loads are one. Its pixels past the row's end are only not stored.
static void make_strip_terms(shader *s, const reduction *r, int64_t tap_count, site *places, expr **terms) {
  int last = s->anchor->shape.rank - 1, lanes = r->places.lanes;
  for (int i = r->lanes - 1; i >= 0; i--) {
    site place = places[i % lanes], tap = tap_site(s, r, tap_count, 0, place.guard);
    place.place.at[last] = index_affine(&s->pool, place.place.at[last], r->strip, i / lanes);
    for (int k = 0; k < operand_shape(s, 1)->dims[last]; k++) {
      tap.place.at[last] = index_constant(&s->pool, k);
      expr *product = conv_term(s, &place, &tap);
      terms[i] =
          k ? expr_scalar(&s->pool, IR_ADD, s->anchor->type, (expr *[]){terms[i], product}, 2) : product;
    }
    place.place.at[last] =
        index_within(&s->pool, place.place.at[last], s->anchor->shape.dims[last], &place.guard);
    places[i] = place;
  }
}

// `tap_count` may pass the last tap; a term there is the identity.
static void make_terms(shader *s, const reduction *r, int64_t tap_count, expr *identity, site *places,
                       expr **terms) {
  walk_sites(s, &r->places, index_variable(&s->pool, "place", r->places.vectors), site_origin(s), places);
  if (r->strip) make_strip_terms(s, r, tap_count, places, terms);
  for (int lane = 0; lane < r->lanes && !r->strip; lane++) {
    const site *place = &places[lane / r->taps.lanes];
    site tap = tap_site(s, r, tap_count, lane, place->guard);
    terms[lane] = term(s, place, &tap, identity);
  }
}

// Lanes pay only if they share their loads.
static reduction best_arrangement(shader *s, expr *identity) {
  const tn_shape *shape = &s->anchor->shape;
  int texel_axis = texel_anchor_axis(s);
  if (texel_axis >= 0)
    return (reduction){walk_padded(shape, all_axes(shape), texel_axis, TEXEL_CHANNELS), tap_walk(s, 1), false,
                       TEXEL_CHANNELS};
  // A driver may start the loads of all the taps at once.
  int lanes = natural_lanes(s);
  while (lanes > 1 && lanes * LANE_REGISTERS > s->registers) lanes /= 2;
  reduction wide = arrange(s, lanes), narrow = arrange(s, 1);
  site places[MAX_LANES];
  expr *terms[MOST_TERMS];
  make_terms(s, &narrow, narrow.taps.vectors, identity, places, terms);
  int narrow_cost = emit_cost(s, terms, narrow.lanes);
  make_terms(s, &wide, wide.taps.vectors, identity, places, terms);
  bool fills = (wide.along_taps ? wide.taps : wide.places).inner_extent > lanes / 2;
  return fills && emit_cost(s, terms, wide.lanes) * 2 * narrow.lanes <= narrow_cost * wide.lanes ? wide
                                                                                                 : narrow;
}

// A direct convolution whose threads take vectors of channels, and may take them in any order.
static bool is_direct_by_channels(shader *s, const reduction *r) {
  return s->anchor->op == IR_CONV && conv_is_direct(s->graph, s->anchor) && s->step->inner_axis == 1 &&
         r->lanes > 1 && !s->sizing && !s->largest_int && !s->homes && texel_anchor_axis(s) < 0;
}

// A depthwise convolution with threads to spare is bound by its loads, which neighbouring pixels can share.
static reduction in_strips(shader *s, reduction r) {
  const ir_node *node = s->anchor;
  int last = node->shape.rank - 1;
  if (!is_direct_by_channels(s, &r)) return r;
  tn_shape strips = node->shape, rows = *operand_shape(s, 1);
  if (node->conv.dilation[last - 2] != 1 || rows.dims[last] <= node->conv.stride[last - 2] ||
      rows.dims[last] > WIDEST_STRIP_WINDOW)
    return r;
  int strip = LONGEST_STRIP;
  while (strip > 1 && (strip * r.lanes * STRIP_REGISTERS > s->registers || strip > strips.dims[last] ||
                       r.places.vectors < strip * (int64_t)s->caps->cores * STRIPS_PER_CORE))
    strip /= 2;
  if (strip == 1) return r;
  strips.dims[last] = divide_up(strips.dims[last], strip);
  rows.dims[last] = 1;
  if (shape_span(&rows, 1, rows.rank) > WIDEST_STRIP_WINDOW) return r;
  return (reduction){walk_padded(&strips, all_axes(&strips), 1, r.lanes),
                     walk_padded(&rows, all_axes(&rows) & ~1u, 1, 1), .lanes = strip * r.lanes,
                     .strip = strip};
}

// A workgroup that took all the channels of a few pixels would read all the weights, and share little of the
// image.
static void define_channel_blocks(shader *s, const reduction *r) {
  int64_t vectors = divide_up(r->places.inner_extent, r->places.lanes), block = 0;
  for (int64_t size = 2 * BLOCK_VECTORS; is_direct_by_channels(s, r) && size >= BLOCK_VECTORS; size -= 2)
    if (size < vectors && vectors % size == 0) block = size;
  shader_setting(s, "CHANNEL_BLOCK", block);
  if (!block) return;
  shader_size(s, "CHANNEL_VECTORS", vectors);
  shader_size(s, "ITEM_PIXELS", r->places.vectors / vectors / s->anchor->shape.dims[0]);
}

static int64_t unrolled_trips(const shader *s, int64_t trips) {
  if (s->caps->software) return min_i64(trips, 2);
  if (s->step->gates) return min_i64(trips, s->registers < MOST_REGISTERS ? 1 : 2);
  return trips <= 9 ? trips : trips % 7 == 0 ? 7 : trips % 5 == 0 ? 5 : 4;
}

kernel generate_reduce(shader *s) {
  const ir_node *node = s->anchor;
  ir_combine combine = node->op == IR_REDUCE    ? node->reduce.combine
                       : node->op == IR_STENCIL ? node->stencil.combine
                                                : IR_COMBINE_SUM;
  bool finds_index = combine == IR_COMBINE_ARG_MIN || combine == IR_COMBINE_ARG_MAX;
  tn_type type = ir_type(s->graph, node->operands[0]);
  expr *identity = define_combine(s, combine, type);
  reduction r = in_strips(s, best_arrangement(s, identity));
  walk_shorten(s, &r.places, s->step->anchor);

  bool are_words = tn_type_size(type) <= 4 && type != TN_TYPE_BOOL && !finds_index;
  team t = define_team(s, r.places.vectors, r.taps.vectors, r.along_taps, 1024, are_words);
  int totals = r.lanes / r.taps.lanes;
  int64_t unrolled = r.strip ? 1 : unrolled_trips(s, divide_up(r.taps.vectors, t.size));

  site places[MOST_TERMS];
  expr *terms[MOST_TERMS];
  make_terms(s, &r, round_up(r.taps.vectors, t.size * unrolled), identity, places, terms);
  emit_values(s, "load_terms", "COUNTER place, int tap", terms, r.lanes);
  emit_epilogue(s, "COUNTER place", places, totals);

  shader_setting(s, "LANES", r.lanes);
  shader_setting(s, "TOTALS", totals);
  define_channel_blocks(s, &r);
  shader_setting(s, "UNROLLED", unrolled);
  shader_setting(s, "FINDS_INDEX", finds_index);
  shader_setting(s, "IS_FLOAT", type_is_float(type));
  shader_setting_text(s, "RESULT", spell_type(s, node->type));
  const char *name =
      arena_format(s->memory, "%s, %d lanes, teams of %d",
                   node->op == IR_CONV ? "direct conv" : ir_node_name(node), r.lanes, (int)t.size);
  return shader_finish(s, name, t.threads, walk_tiles(s, NULL, &r.places, t.threads / t.size),
                       (const char *[]){glsl_reduce_total, glsl_team, glsl_reduce, NULL});
}

kernel generate_moments(shader *s) {
  const ir_node *node = s->anchor;
  expr *zero = define_combine(s, IR_COMBINE_SUM, node->type);
  reduction r = best_arrangement(s, zero);
  team t = define_team(s, r.places.vectors, r.taps.vectors, r.along_taps, MOST_TRIPS_OF_MOMENTS,
                       node->type != TN_TYPE_F64);
  int64_t unrolled = unrolled_trips(s, divide_up(r.taps.vectors, t.size));
  int64_t tap_count = round_up(r.taps.vectors, t.size * unrolled);

  site places[MAX_LANES];
  expr *terms[MAX_LANES], *present[MAX_LANES];
  make_terms(s, &r, tap_count, zero, places, terms);
  for (int lane = 0; lane < r.lanes; lane++)
    present[lane] = tap_site(s, &r, tap_count, lane, expr_true(&s->pool)).guard;
  emit_values(s, "load_terms", "COUNTER place, int tap", terms, r.lanes);
  emit_values(s, "find_present", "COUNTER place, int tap", present, r.lanes);
  for (int lane = 0; lane < r.places.lanes; lane++)
    places[lane].place.at[ir_first_axis(node->reduce.axes)] = index_variable(&s->pool, "moment", 2);
  emit_epilogue(s, "COUNTER place, int moment", places, r.places.lanes);

  shader_setting(s, "LANES", r.lanes);
  shader_setting(s, "TOTALS", r.places.lanes);
  shader_setting(s, "UNROLLED", unrolled);
  shader_setting(s, "FINDS_INDEX", false);
  shader_size(s, "LENGTH", 2 * ir_elements(s->graph, node->operands[0]) / shape_elements(&node->shape));
  const char *name = arena_format(s->memory, "moments, %d lanes, teams of %d", r.lanes, (int)t.size);
  return shader_finish(s, name, t.threads, t.groups,
                       (const char *[]){glsl_reduce_total, glsl_team, glsl_moments, NULL});
}

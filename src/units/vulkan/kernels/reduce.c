// Each result combines a run of taps: the reduced elements, or those under a window.
#include "base/number.h"
#include "base/type.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/team.h"
#include "units/vulkan/kernels/texel.h"

extern const char glsl_reduce_total[], glsl_reduce[];

#define LANE_REGISTERS 12

typedef struct reduction {
  walk places, taps;
  bool along_taps; // the lanes are taps of one result, not one tap of many
  int lanes;
} reduction;

static walk tap_walk(const shader *s, int lanes) {
  const ir_node *node = s->anchor;
  if (node->op == IR_REDUCE)
    return walk_padded(operand_shape(s, 0), node->reduce.axes, s->step->inner_axis, lanes);
  if (node->op == IR_CONV) return walk_padded(operand_shape(s, 1), all_axes(&node->shape) & ~1u, 1, 1);
  if (node->op == IR_MATMUL) return walk_padded(operand_shape(s, 0), 1u << (node->shape.rank - 1), 0, lanes);
  tn_shape window = node->shape;
  for (int i = 0; i < window.rank; i++) window.dims[i] = node->stencil.window[i];
  return walk_padded(&window, all_axes(&window), window.rank - 1, 1);
}

static reduction arrange(const shader *s, int lanes) {
  const ir_node *node = s->anchor;
  int inner = node->op == IR_MATMUL ? node->shape.rank - 1 : s->step->inner_axis;
  bool along_taps = node->op == IR_MATMUL || (node->op == IR_REDUCE && node->reduce.axes >> inner & 1);
  return (reduction){walk_padded(&node->shape, all_axes(&node->shape), inner, along_taps ? 1 : lanes),
                     tap_walk(s, along_taps ? lanes : 1), along_taps, lanes};
}

static expr *conv_term(shader *s, const site *place, const site *tap) {
  site weight = *tap;
  weight.place.at[0] = place->place.at[1];
  int64_t group_width = operand_shape(s, 1)->dims[0] / s->anchor->conv.groups;
  expr *channel_group = index_divide(&s->pool, place->place.at[1], group_width);
  expr *factors[] = {element_under_tap(s, (site){place->place, tap->guard}, &tap->place, channel_group),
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

// `tap_count` may pass the last tap; a term there is the identity.
static void make_terms(shader *s, const reduction *r, int64_t tap_count, expr *identity, site *places,
                       expr **terms) {
  walk_sites(s, &r->places, index_variable(&s->pool, "place", r->places.vectors), site_origin(s), places);
  expr *vector = index_variable(&s->pool, "tap", tap_count);
  for (int lane = 0; lane < r->lanes; lane++) {
    const site *place = &places[r->along_taps ? 0 : lane];
    site tap = site_origin(s);
    tap.guard = place->guard;
    walk_to(s, &r->taps, vector, r->along_taps ? lane : 0, &tap);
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
  expr *terms[MAX_LANES];
  make_terms(s, &narrow, narrow.taps.vectors, identity, places, terms);
  int narrow_cost = emit_cost(s, terms, 1);
  make_terms(s, &wide, wide.taps.vectors, identity, places, terms);
  bool fills = (wide.along_taps ? wide.taps : wide.places).inner_extent > wide.lanes / 2;
  return fills && emit_cost(s, terms, wide.lanes) * 2 <= narrow_cost * wide.lanes ? wide : narrow;
}

kernel generate_reduce(shader *s) {
  const ir_node *node = s->anchor;
  ir_combine combine = node->op == IR_REDUCE    ? node->reduce.combine
                       : node->op == IR_STENCIL ? node->stencil.combine
                                                : IR_COMBINE_SUM;
  bool finds_index = combine == IR_COMBINE_ARG_MIN || combine == IR_COMBINE_ARG_MAX;
  tn_type type = ir_type(s->graph, node->operands[0]);
  expr *identity = define_combine(s, combine, type);
  reduction r = best_arrangement(s, identity);

  bool plain_floats = type_is_float(type) && type != TN_TYPE_F64 && !finds_index;
  team t = define_team(s, r.places.vectors, r.taps.vectors, r.along_taps, 1024, plain_floats);
  int64_t trips = divide_up(r.taps.vectors, t.size);
  int64_t unrolled = s->caps->software ? min_i64(trips, 2)
                     : trips <= 9      ? trips
                     : trips % 7 == 0  ? 7
                     : trips % 5 == 0  ? 5
                                       : 4;

  site places[MAX_LANES];
  expr *terms[MAX_LANES];
  make_terms(s, &r, round_up(r.taps.vectors, t.size * unrolled), identity, places, terms);
  emit_values(s, "load_terms", "COUNTER place, int tap", terms, r.lanes);
  emit_epilogue(s, "COUNTER place", places, r.places.lanes);

  shader_setting(s, "LANES", r.lanes);
  shader_setting(s, "TOTALS", r.places.lanes);
  shader_setting(s, "UNROLLED", unrolled);
  shader_setting(s, "FINDS_INDEX", finds_index);
  shader_setting(s, "IS_FLOAT", type_is_float(type));
  shader_setting_text(s, "RESULT", spell_type(s, node->type));
  const char *name =
      arena_format(s->memory, "%s, %d lanes, teams of %d",
                   node->op == IR_CONV ? "direct conv" : ir_node_name(node), r.lanes, (int)t.size);
  return shader_finish(s, name, t.threads, t.groups,
                       (const char *[]){glsl_reduce_total, glsl_team, glsl_reduce, NULL});
}

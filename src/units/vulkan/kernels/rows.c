// Softmax and normalisation: each row is reduced twice, and then scaled.
#include "base/number.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/team.h"

extern const char glsl_rows_total[], glsl_rows[];

// The most elements that a thread keeps in registers between the passes.
#define MOST_KEPT 48

static void make_sites(shader *s, const walk *rows, const walk *taps, int64_t tap_count, site *sites,
                       expr **values) {
  site row = site_origin(s);
  walk_to(s, rows, index_variable(&s->pool, "place", rows->vectors), 0, &row);
  walk_sites(s, taps, index_variable(&s->pool, "tap", tap_count), row, sites);
  for (int lane = 0; lane < taps->lanes; lane++)
    values[lane] = element_at(s, s->anchor->operands[0], &sites[lane]);
}

kernel generate_rows(shader *s) {
  const ir_node *node = s->anchor;
  bool softmax = node->op == IR_SOFTMAX;
  ir_axes axes = softmax ? 1u << node->softmax.axis : node->normalize.axes;
  int inner = s->step->inner_axis;
  bool adjacent = axes >> inner & 1;
  walk rows = walk_padded(&node->shape, all_axes(&node->shape) & ~axes, inner, 1);
  walk taps = walk_padded(&node->shape, axes, inner, adjacent ? natural_lanes(s) : 1);

  site sites[MAX_LANES];
  expr *values[MAX_LANES], *present[MAX_LANES];
  make_sites(s, &rows, &taps, taps.vectors, sites, values);
  if (taps.inner_extent <= taps.lanes / 2 ||
      emit_cost(s, values, taps.lanes) >= emit_cost(s, values, 1) * taps.lanes)
    taps = walk_padded(&node->shape, axes, inner, 1);

  walk_shorten(s, &rows, s->step->anchor);
  team t = define_team(s, rows.vectors, taps.vectors, adjacent, 32 / taps.lanes, node->type != TN_TYPE_F64);
  int64_t trips = divide_up(taps.vectors, t.size);
  // Few distinct counts, so that rows of many lengths can share a shader.
  if (trips > 4) trips = round_up(trips, trips > 8 ? 8 : 2);
  make_sites(s, &rows, &taps, trips * t.size, sites, values);
  for (int lane = 0; lane < taps.lanes; lane++) present[lane] = sites[lane].guard;
  emit_values(s, "load_row", "COUNTER place, int tap", values, taps.lanes);
  emit_values(s, "find_present", "COUNTER place, int tap", present, taps.lanes);
  emit_epilogue(s, "COUNTER place, int tap", sites, taps.lanes);

  shader_setting_text(s, "VALUE", spell_type(s, node->type));
  shader_setting(s, "LANES", taps.lanes);
  shader_setting(s, "KEPT_TRIPS", trips * taps.lanes <= min_i64(MOST_KEPT, s->registers / 4) ? trips : 0);
  // That saves a wait but takes registers, which only a full device misses.
  shader_setting(s, "PREPARES_EARLY", t.groups * t.threads <= 256 * (int64_t)s->caps->cores);
  shader_setting(s, "SOFTMAX", softmax);
  shader_setting(s, "LOGARITHM", softmax && node->softmax.logarithm);
  shader_setting(s, "CENTRES", softmax || node->normalize.centre);
  if (!softmax) {
    shader_size(s, "LENGTH", ir_elements(s->graph, s->step->anchor) / rows.vectors);
    shader_setting_text(s, "EPSILON",
                        spell_literal(s, expr_float(&s->pool, node->type, node->normalize.epsilon)));
  }
  const char *name =
      arena_format(s->memory, "%s, %d lanes, teams of %d", ir_node_name(node), taps.lanes, (int)t.size);
  return shader_finish(s, name, t.threads, walk_tiles(s, NULL, &rows, t.threads / t.size),
                       (const char *[]){glsl_rows_total, glsl_team, glsl_rows, NULL});
}

#include "units/vulkan/kernels/walk.h"

#include "base/number.h"
#include "units/vulkan/kernels/extent.h"

static walk ordered(const tn_shape *shape, ir_axes axes, int inner_axis, int lanes) {
  walk w = {.lanes = lanes, .inner_extent = 1};
  for (int i = 0; i < shape->rank; i++)
    if (axes >> i & 1 && i != inner_axis) w.axes[w.count++] = i;
  if (inner_axis >= 0 && inner_axis < shape->rank && axes >> inner_axis & 1) w.axes[w.count++] = inner_axis;
  for (int i = 0; i < w.count; i++) w.inner_extent = w.dims[i] = shape->dims[w.axes[i]];
  return w;
}

static int64_t places(const walk *w) {
  int64_t count = 1;
  for (int i = 0; i < w->count; i++) count *= w->dims[i];
  return count;
}

static walk with_pitch(walk w, int64_t pitch) {
  if (w.count > 0) w.dims[w.count - 1] = pitch;
  w.vectors = divide_up(places(&w), w.lanes);
  return w;
}

walk walk_padded(const tn_shape *shape, ir_axes axes, int inner_axis, int lanes) {
  walk w = ordered(shape, axes, inner_axis, lanes);
  return with_pitch(w, round_up(w.inner_extent, lanes));
}

walk walk_layout(const tn_shape *shape, plan_layout layout, int lanes) {
  return with_pitch(ordered(shape, all_axes(shape), layout.inner_axis, lanes), layout.inner_pitch);
}

walk walk_across(const tn_shape *shape, plan_layout layout, int axis) {
  if (axis == layout.inner_axis) return walk_layout(shape, layout, (int)layout.inner_pitch);
  walk w = ordered(shape, all_axes(shape) & ~(1u << axis), layout.inner_axis, (int)shape->dims[axis]);
  w.axes[w.count++] = axis;
  return with_pitch(w, w.inner_extent = shape->dims[axis]);
}

site site_origin(shader *s) {
  site origin = {.guard = expr_true(&s->pool)};
  for (int i = 0; i < TN_MAX_RANK; i++) origin.place.at[i] = index_constant(&s->pool, 0);
  return origin;
}

void walk_shorten(const shader *s, walk *w, ir_value v) {
  for (int i = 0; s->sizing && i < w->count; i++)
    w->extents.of[i] = s->plan->extents->needed[v].of[w->axes[i]];
}

static bool is_shortened(const walk *w) {
  for (int i = 0; i < w->count; i++)
    if (w->extents.of[i]) return true;
  return false;
}

// A shortened axis is walked up to a multiple of this, so that a vector's lanes stay in one run of it.
static int64_t unit_of(const walk *w, int i) {
  return i == w->count - 1 && w->dims[i] % w->lanes == 0 ? w->lanes : 1;
}

int64_t walk_tiles(shader *s, const char *name, const walk *w, int64_t vectors) {
  int64_t most = divide_up(w->vectors, vectors);
  if (!is_shortened(w)) {
    if (name) shader_size(s, name, most);
    return most;
  }
  tile_count count = {w->extents, .scale = 1, .tile = vectors * w->lanes};
  for (int i = 0; i < w->count; i++) {
    count.units[i] = unit_of(w, i);
    count.scale *= w->extents.of[i] ? count.units[i] : w->dims[i];
  }
  const char *spelled = extent_add_grid_axis(s, &count, most);
  if (name) shader_setting_text(s, name, spelled);
  return most;
}

int64_t walk_axis_tiles(shader *s, const char *name, ir_value v, int axis, int64_t length) {
  walk w = walk_padded(ir_shape(s->graph, v), 1U << axis, axis, 1);
  walk_shorten(s, &w, v);
  return walk_tiles(s, name, &w, length);
}

static void unflatten_shortened(shader *s, const walk *w, expr *flat, expr **at, expr **guard) {
  expr_pool *pool = &s->pool;
  int first = 0;
  while (w->dims[first] == 1) at[first++] = index_constant(pool, 0);
  for (int i = w->count - 1; i >= first; i--) {
    int64_t unit = unit_of(w, i);
    expr *extent = w->extents.of[i] ? extent_index(s, w->extents.of[i]) : NULL;
    expr *length = index_constant(pool, w->dims[i]);
    if (extent)
      length = index_affine(pool, index_divide(pool, index_affine(pool, extent, 1, unit - 1), unit), unit, 0);
    at[i] = i == first ? index_within(pool, flat, w->dims[i], guard) : index_modulo(pool, flat, length);
    flat = index_over(pool, flat, length);
    if (extent && (i == first || length != extent)) index_under(pool, at[i], extent, guard);
  }
}

void walk_to(shader *s, const walk *w, expr *vector, int lane, site *where) {
  expr_pool *pool = &s->pool;
  expr *at[TN_MAX_RANK];
  expr *flat = index_within(pool, index_affine(pool, vector, w->lanes, lane), places(w), &where->guard);
  if (is_shortened(w))
    unflatten_shortened(s, w, flat, at, &where->guard);
  else
    index_unflatten(pool, flat, w->dims, w->count, at);
  if (w->count > 0 && w->inner_extent < w->dims[w->count - 1])
    at[w->count - 1] = index_within(pool, at[w->count - 1], w->inner_extent, &where->guard);
  for (int i = 0; i < w->count; i++) where->place.at[w->axes[i]] = at[i];
}

void walk_sites(shader *s, const walk *w, expr *vector, site from, site *sites) {
  for (int lane = 0; lane < w->lanes; lane++) {
    sites[lane] = from;
    walk_to(s, w, vector, lane, &sites[lane]);
  }
}

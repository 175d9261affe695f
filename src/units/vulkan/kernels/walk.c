#include "units/vulkan/kernels/walk.h"

#include "base/number.h"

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

site site_origin(shader *s) {
  site origin = {.guard = expr_true(&s->pool)};
  for (int i = 0; i < TN_MAX_RANK; i++) origin.place.at[i] = index_constant(&s->pool, 0);
  return origin;
}

void walk_to(shader *s, const walk *w, expr *vector, int lane, site *where) {
  expr_pool *pool = &s->pool;
  expr *at[TN_MAX_RANK];
  expr *flat = index_within(pool, index_affine(pool, vector, w->lanes, lane), places(w), &where->guard);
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

// An order in which threads visit some axes of a shape, a vector of lanes at a time.
#pragma once

#include "units/vulkan/kernels/element.h"

typedef struct walk {
  int count;
  int axes[TN_MAX_RANK];
  int64_t dims[TN_MAX_RANK]; // the last may be padded
  int64_t inner_extent;
  int lanes;
  int64_t vectors;
  ir_extents extents; // where its axes end in a run: see walk_shorten
} walk;

static inline ir_axes all_axes(const tn_shape *shape) { return (1u << shape->rank) - 1; }

// `inner_axis` goes last if it is among `axes`. No vector spans two runs of the last axis.
walk walk_padded(const tn_shape *shape, ir_axes axes, int inner_axis, int lanes);
// The whole shape in the order of memory.
walk walk_layout(const tn_shape *shape, plan_layout layout, int lanes);
// The same, but a vector is all of `axis`.
walk walk_across(const tn_shape *shape, plan_layout layout, int axis);

// In a plan for a range of sizes, makes a walk over the shape of `v` visit only what is needed of it. That
// takes the first vectors, and the others are guarded.
void walk_shorten(const shader *s, walk *w, ir_value v);
// Defines the size `name`, if it is not NULL, as the count of tiles of `vectors` that cover the walk. Returns
// its most. A kernel must have that many workgroups for each of its other tiles, and a shorter walk takes
// fewer.
int64_t walk_tiles(shader *s, const char *name, const walk *w, int64_t vectors);
// The same for one axis of `v`, in tiles of `length` places.
int64_t walk_axis_tiles(shader *s, const char *name, ir_value v, int axis, int64_t length);

// Every index 0, and no guard.
site site_origin(shader *s);
// Moves the site to a lane of a vector, and guards it against the walk's ends.
void walk_to(shader *s, const walk *w, expr *vector, int lane, site *where);
// One site for each lane.
void walk_sites(shader *s, const walk *w, expr *vector, site from, site *sites);

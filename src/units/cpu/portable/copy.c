#include "units/cpu/portable/copy.h"

#include "base/simd.h"

#include <stdlib.h>
#include <string.h>

#define TILE_SIDE 64
#define TILE_ELEMENTS 4096
#define SHORT_RUN 8

ALWAYS_INLINE void copy_sized(int64_t size, int64_t count, char *restrict to, int64_t to_step,
                              const char *restrict from, int64_t from_step) {
  if (to_step == 1 && from_step == 0) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from, (size_t)size);
    return;
  }
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

void cpu_copy_run(size_t size, int64_t count, void *to, int64_t to_step, const void *from,
                  int64_t from_step) {
  if (to_step == 1 && from_step == 1 && count > 1)
    memcpy(to, from, (size_t)count * size);
  else if (size == 4)
    copy_sized(4, count, to, to_step, from, from_step);
  else if (size == 2)
    copy_sized(2, count, to, to_step, from, from_step);
  else if (size == 8)
    copy_sized(8, count, to, to_step, from, from_step);
  else
    copy_sized(1, count, to, to_step, from, from_step);
}

void cpu_copy_range(size_t size, const cpu_walk *walk, int64_t begin, int64_t end, void *to,
                    const void *from) {
  for (cpu_span run = cpu_walk_first(walk, begin, end); run.length; cpu_walk_next(walk, &run))
    cpu_copy_run(size, run.length, (char *)to + (size_t)(run.position - begin) * size, 1,
                 (const char *)from + run.offsets[0] * (int64_t)size, cpu_walk_step(walk, 0));
}

enum { TO, FROM };

typedef struct tile_side {
  int64_t dim, extent, tiles;
  int64_t strides[2];
} tile_side;

typedef struct tiled_copy {
  int64_t size;
  char *to;
  const char *from;
  cpu_walk outer;
  tile_side rows, run; // a tile is copied one run at a time
} tiled_copy;

static void copy_tiles(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const tiled_copy *c = context;
  for (int64_t tile = begin; tile < end; tile++) {
    int64_t start = tile % c->run.tiles * c->run.extent;
    int64_t first_row = tile / c->run.tiles % c->rows.tiles * c->rows.extent;
    int64_t outer = tile / c->run.tiles / c->rows.tiles;
    int64_t to = cpu_walk_offset(&c->outer, TO, outer) + start * c->run.strides[TO];
    int64_t from = cpu_walk_offset(&c->outer, FROM, outer) + start * c->run.strides[FROM];
    for (int64_t row = first_row; row < min_i64(first_row + c->rows.extent, c->rows.dim); row++)
      cpu_copy_run((size_t)c->size, min_i64(c->run.extent, c->run.dim - start),
                   c->to + (to + row * c->rows.strides[TO]) * c->size, c->run.strides[TO],
                   c->from + (from + row * c->rows.strides[FROM]) * c->size, c->run.strides[FROM]);
  }
}

// How far apart an axis's elements lie. An axis that is broadcast, or has one element, gains nothing from a
// tile.
static int64_t distance(const cpu_walk *walk, int track, int axis) {
  int64_t stride = llabs(walk->tracks[track].of[axis]);
  if (walk->dims[axis] == 1) return INT64_MAX;
  return stride ? stride : INT64_MAX - 1;
}

// Takes out of the walk the axis on which `track` moves least.
static tile_side take_closest_axis(cpu_walk *walk, int track) {
  int best = 0;
  for (int axis = 1; axis < walk->rank; axis++)
    if (distance(walk, track, axis) <= distance(walk, track, best)) best = axis;
  tile_side side = {.dim = walk->dims[best],
                    .strides = {walk->tracks[TO].of[best], walk->tracks[FROM].of[best]}};
  walk->count /= side.dim;
  walk->dims[best] = 1;
  return side;
}

static void set_extent(tile_side *side, int64_t extent) {
  side->extent = min_i64(side->dim, extent);
  side->tiles = divide_up(side->dim, side->extent);
}

void cpu_copy(const cpu_task *task, size_t size, const tn_shape *shape, void *to, cpu_strides to_strides,
              const void *from, cpu_strides from_strides) {
  tiled_copy c = {(int64_t)size, to, from,
                  cpu_walk_create(shape, 2, (cpu_strides[]){to_strides, from_strides})};
  if (c.outer.count == 0) return;
  c.run = take_closest_axis(&c.outer, TO);
  c.rows = take_closest_axis(&c.outer, FROM);
  if (c.run.dim < SHORT_RUN && c.rows.dim > c.run.dim) {
    tile_side longer = c.rows;
    c.rows = c.run;
    c.run = longer;
  }
  bool streams = c.run.strides[TO] == 1 && llabs(c.run.strides[FROM]) <= 1;
  set_extent(&c.run, streams ? TILE_ELEMENTS : TILE_ELEMENTS / min_i64(c.rows.dim, TILE_SIDE));
  set_extent(&c.rows, TILE_ELEMENTS / c.run.extent);
  cpu_parallel(task, (cpu_loop){.count = c.outer.count * c.rows.tiles * c.run.tiles,
                                .item_cost = c.rows.extent * c.run.extent,
                                .body = copy_tiles,
                                .context = &c});
}

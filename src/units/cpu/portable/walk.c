#include "units/cpu/portable/walk.h"

#include "base/number.h"

cpu_strides cpu_dense_strides(const tn_shape *shape) {
  cpu_strides strides = {0};
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (shape->dims[axis] != 1) strides.of[axis] = stride;
    stride *= shape->dims[axis];
  }
  return strides;
}

cpu_walk cpu_walk_create(const tn_shape *shape, int track_count, const cpu_strides *tracks) {
  cpu_walk walk = {.count = 1, .dims = {1}};
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t dim = shape->dims[axis];
    if (dim == 1) continue;
    bool merges = walk.rank > 0;
    for (int t = 0; t < track_count && merges; t++)
      merges = cpu_walk_step(&walk, t) == tracks[t].of[axis] * dim;
    if (!merges) walk.dims[walk.rank++] = 1;
    walk.dims[walk.rank - 1] *= dim;
    walk.count *= dim;
    for (int t = 0; t < track_count; t++) walk.tracks[t].of[walk.rank - 1] = tracks[t].of[axis];
  }
  if (walk.rank == 0) walk.rank = 1;
  return walk;
}

int64_t cpu_walk_offset(const cpu_walk *walk, int track, int64_t position) {
  int64_t offset = 0;
  for (int axis = walk->rank - 1; axis > 0; axis--) {
    offset += position % walk->dims[axis] * walk->tracks[track].of[axis];
    position /= walk->dims[axis];
  }
  return offset + position * walk->tracks[track].of[0];
}

static void move(const cpu_walk *walk, cpu_span *run, int axis, int64_t distance) {
  run->index[axis] += distance;
  for (int t = 0; t < WALK_TRACKS; t++) run->offsets[t] += distance * walk->tracks[t].of[axis];
}

cpu_span cpu_walk_first(const cpu_walk *walk, int64_t begin, int64_t end) {
  cpu_span run = {.position = begin, .end = end};
  if (begin >= end) return run;
  int last = walk->rank - 1;
  for (int64_t rest = begin, axis = last; rest > 0; rest /= walk->dims[axis--])
    move(walk, &run, (int)axis, rest % walk->dims[axis]);
  run.length = min_i64(walk->dims[last] - run.index[last], end - begin);
  return run;
}

void cpu_walk_next(const cpu_walk *walk, cpu_span *run) {
  int axis = walk->rank - 1;
  run->position += run->length;
  run->length = min_i64(walk->dims[axis], run->end - run->position);
  if (run->length == 0) return;
  do {
    move(walk, run, axis, -run->index[axis]);
    axis--;
  } while (run->index[axis] + 1 == walk->dims[axis]);
  move(walk, run, axis, 1);
}

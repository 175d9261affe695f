// Visits a shape in row-major order while following its elements in up to three strided tensors.
#pragma once

#include <tenon/types.h>

#define WALK_TRACKS 3

// In elements, for each axis.
typedef struct cpu_strides {
  int64_t of[TN_MAX_RANK];
} cpu_strides;

// Those of a dense tensor, but 0 where the dimension is 1, so that it broadcasts.
cpu_strides cpu_dense_strides(const tn_shape *shape);

// Axes that every track crosses in one even step are merged, and axes of 1 dropped. The rank is at least 1.
typedef struct cpu_walk {
  int rank;
  int64_t count;
  int64_t dims[TN_MAX_RANK];
  cpu_strides tracks[WALK_TRACKS];
} cpu_walk;

cpu_walk cpu_walk_create(const tn_shape *shape, int track_count, const cpu_strides *tracks);
int64_t cpu_walk_offset(const cpu_walk *walk, int track, int64_t position);
// The stride within a run.
static inline int64_t cpu_walk_step(const cpu_walk *walk, int track) {
  return walk->tracks[track].of[walk->rank - 1];
}

// A stretch of the last axis:
//   for (cpu_span run = cpu_walk_first(walk, begin, end); run.length; cpu_walk_next(walk, &run))
typedef struct cpu_span {
  int64_t position, length, end;
  int64_t offsets[WALK_TRACKS];
  int64_t index[TN_MAX_RANK];
} cpu_span;

cpu_span cpu_walk_first(const cpu_walk *walk, int64_t begin, int64_t end);
void cpu_walk_next(const cpu_walk *walk, cpu_span *run);

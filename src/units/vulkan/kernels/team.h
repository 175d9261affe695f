// Threads that share one reduction: see team.glsl.
#pragma once

#include "units/vulkan/kernels/generators.h"

extern const char glsl_team[];

typedef struct team {
  int64_t size, threads, groups;
} team;

// For `places` reductions of `taps` vectors each. A team is `adjacent` if its taps are neighbours in memory.
// Each member takes at most about `most_trips` taps, if the workgroup allows. Totals that `are_words` can be
// shuffled.
team define_team(shader *s, int64_t places, int64_t taps, bool adjacent, int64_t most_trips, bool are_words);
// The lanes that fill a 16-byte load of the step's largest read, or of a product's right side.
int natural_lanes(const shader *s);

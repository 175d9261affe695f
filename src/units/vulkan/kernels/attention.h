// Attention in one kernel: a block of queries meets the keys a block at a time, with a running softmax.
#pragma once

#include "units/vulkan/kernels/generators.h"

typedef struct attention {
  walk heads;
  int64_t queries, keys, key_width, value_width;
} attention;

// All four sizes, rounded up to what the kernel holds.
typedef struct attention_tile {
  int64_t queries, keys, key_width, value_width;
} attention_tile;

attention attention_of(const shader *s);
// Writes load_query, load_key, load_value, load_bias and the epilogue, each for (head, line, vector), and the
// settings of attention_softmax.glsl.
void attention_emit(shader *s, const attention *a, const attention_tile *t, int lanes, int bias_lanes);
// `remark` ends the kernel's name.
kernel attention_finish(shader *s, const attention *a, const attention_tile *t, int64_t threads,
                        const char *remark, const char *const *templates);

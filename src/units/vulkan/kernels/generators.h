// One generator for each kind of kernel. Each takes a fresh shader.
#pragma once

#include "units/vulkan/kernels/emit.h"
#include "units/vulkan/kernels/walk.h"

#define ATTENTION_MAX_WIDTH 128
#define LANE_ATTENTION_MAX_WIDTH 256
#define SUPPRESS_MAX_BOXES 131072

// Which of a step's tiles to use, and how many there are.
typedef struct variant_choice {
  int wanted, count;
} variant_choice;

// Writes `source`, which has the root's shape, to the root.
kernel generate_map(shader *s, ir_value source);
// Reductions, stencils, and products that are too narrow or too small for tiles.
kernel generate_reduce(shader *s);
kernel generate_moments(shader *s);
// Softmax and normalisation.
kernel generate_rows(shader *s);
kernel generate_tiled_product(shader *s, variant_choice *variant);
kernel generate_matrix_product(shader *s, variant_choice *variant);
kernel generate_tiled_attention(shader *s);
kernel generate_matrix_attention(shader *s, variant_choice *variant);
// These are for steps with few rows. The last is the second kernel of one whose keys are in parts.
kernel generate_vector_product(shader *s);
kernel generate_split_attention(shader *s);
kernel generate_attention_merge(shader *s);
kernel generate_lane_attention(shader *s, variant_choice *variant);
kernel generate_scan(shader *s);
kernel generate_sort(shader *s);
// The second half of a scatter, after a map has copied its data.
kernel generate_scatter(shader *s);
kernel generate_suppress(shader *s);

// What a tile's estimate is multiplied by: those that would spill come last, the leanest of them first.
double spill_penalty(const shader *s, double registers);
// A workgroup size for kernels that have no tile.
int64_t usual_threads(const shader *s);
// Sets VALUE, IDENTITY and COMBINE(a, b) for values of `type`, and returns the identity.
expr *define_combine(shader *s, ir_combine combine, tn_type type);
// Sets the device's matrix shape: MATRIX_M, MATRIX_N, and MATRIX_K, which counts runs of `packed` elements.
void define_matrix_shape(shader *s, int packed);

// What calibration has seen of a tensor, and the int8 levels that suit it.
#pragma once

#include <tenon/types.h>

#define HISTOGRAM_BINS 4096

// All zeros has seen nothing.
typedef struct histogram {
  float low, high;               // the extremes, with 0 between them
  double reach;                  // the bins cover [-reach, reach]; a power of two
  double counts[HISTOGRAM_BINS]; // zeros, which every scale holds exactly, are left out
} histogram;

// x = (level - zero) * scale.
typedef struct levels {
  float scale;
  int8_t zero;
} levels;

// False if an element is not finite.
bool histogram_add(histogram *seen, const float *elements, size_t count);
// With `clips`, rare extremes are given up where that lowers the squared error.
levels histogram_levels(const histogram *seen, bool clips, bool symmetric);
// The value that x has after QuantizeLinear and DequantizeLinear.
float levels_round(levels grid, float x);

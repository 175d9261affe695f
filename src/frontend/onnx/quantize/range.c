#include "frontend/onnx/quantize/range.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { HALF_BINS = HISTOGRAM_BINS / 2 };
// Each end is tried at this many places, down to a sixteenth of its extreme.
#define CANDIDATES 64
#define SEARCH_ROUNDS 2

static void double_reach(histogram *seen) {
  double *middle = seen->counts + HALF_BINS;
  for (ptrdiff_t i = 0; i < HALF_BINS; i++) {
    bool has_source = i < HALF_BINS / 2;
    middle[i] = has_source ? middle[2 * i] + middle[2 * i + 1] : 0;
    middle[-1 - i] = has_source ? middle[-1 - 2 * i] + middle[-2 - 2 * i] : 0;
  }
  seen->reach *= 2;
}

bool histogram_add(histogram *seen, const float *elements, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!isfinite(elements[i])) return false;
    if (elements[i] < seen->low) seen->low = elements[i];
    if (elements[i] > seen->high) seen->high = elements[i];
  }
  double largest = fmaxf(-seen->low, seen->high);
  if (largest == 0) return true;
  if (seen->reach == 0) seen->reach = ldexp(1, ilogb(largest));
  while (seen->reach <= largest) double_reach(seen);
  double per_unit = HALF_BINS / seen->reach;
  for (size_t i = 0; i < count; i++)
    seen->counts[(size_t)(elements[i] * per_unit + HALF_BINS)] += elements[i] != 0;
  return true;
}

static levels levels_between(double low, double high, bool symmetric) {
  if (high <= low) return (levels){1, 0};
  double scale = fmax(symmetric ? fmax(-low, high) / INT8_MAX : (high - low) / UINT8_MAX, FLT_MIN);
  return (levels){(float)scale, (int8_t)(symmetric ? 0 : nearbyint(INT8_MIN - low / scale))};
}

static double squared_error(const histogram *seen, levels grid) {
  double width = seen->reach / HALF_BINS, scale = grid.scale, total = 0;
  double low = (INT8_MIN - grid.zero) * scale, high = (INT8_MAX - grid.zero) * scale;
  for (int bin = 0; bin < HISTOGRAM_BINS; bin++) {
    double x = (bin + 0.5) * width - seen->reach, beyond = fmax(fmax(low - x, x - high), 0);
    total += seen->counts[bin] * (beyond * beyond + scale * scale / 12);
  }
  return total;
}

levels histogram_levels(const histogram *seen, bool clips, bool symmetric) {
  const double extremes[] = {seen->low, seen->high};
  double ends[] = {seen->low, seen->high};
  levels best = levels_between(ends[0], ends[1], symmetric);
  double least = squared_error(seen, best);
  for (int round = 0; clips && round < 2 * SEARCH_ROUNDS; round++) {
    int side = round % 2;
    for (int i = 0; i <= CANDIDATES; i++) {
      double share = exp2(-4.0 * i / CANDIDATES), tried[] = {ends[0], ends[1]};
      tried[side] = extremes[side] * share;
      if (symmetric) tried[!side] = extremes[!side] * share;
      levels grid = levels_between(tried[0], tried[1], symmetric);
      double error = squared_error(seen, grid);
      if (error >= least) continue;
      least = error;
      best = grid;
      memcpy(ends, tried, sizeof ends);
    }
  }
  return best;
}

float levels_round(levels grid, float x) {
  float steps = nearbyintf(x / grid.scale), low = (float)(INT8_MIN - grid.zero),
        high = (float)(INT8_MAX - grid.zero);
  return (steps < low ? low : steps > high ? high : steps) * grid.scale;
}

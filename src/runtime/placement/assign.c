// Finds the fastest assignment: the shortest path through the layers in their order, where each change of
// side costs a copy of all that is alive there. It starts and ends in host memory.
#include "runtime/placement/placement.h"

#include <math.h>

// Longer than any plan: the price of each layer that the favoured units don't get.
#define SLIGHT_MS 1e7
// The shader cores take a product from the matrix unit only if they are this much faster.
#define CLEARLY_FASTER 0.95

enum { SIDES = 3 };
static const tn_units sides[SIDES] = {TN_UNIT_CPU, DEVICE_UNITS, TN_UNIT_NPU};

static tn_units device_choice(const placement *p, const placed_layer *layer) {
  const layer_times *times = &layer->times;
  bool gpu_is_faster = (times->measured & DEVICE_UNITS) == DEVICE_UNITS
                           ? times->ms[AT_GPU] < CLEARLY_FASTER * times->ms[AT_MATRIX]
                           : p->matrix_is_slow;
  bool prefers_gpu = layer->pinned_to != TN_UNIT_MATRIX && gpu_is_faster;
  bool may_use_matrix = p->allowed & TN_UNIT_MATRIX && layer->pinned_to != TN_UNIT_GPU;
  return may_use_matrix && !(prefers_gpu && p->allowed & TN_UNIT_GPU) ? DEVICE_UNITS : TN_UNIT_GPU;
}

static double layer_ms(const placed_layer *layer, tn_units units) {
  const layer_times *times = &layer->times;
  if (units != DEVICE_UNITS) return times->ms[unit_index((tn_unit)units)];
  bool on_matrix =
      times->measured & DEVICE_UNITS ? times->measured & TN_UNIT_MATRIX : times->ms[AT_MATRIX] >= 0;
  return times->ms[on_matrix ? AT_MATRIX : AT_GPU];
}

static double change_ms(const placement *p, tn_units from, tn_units to, uint64_t bytes) {
  if (side_of(from) == side_of(to)) return 0;
  const crossing *out = &p->crossings[unit_index((tn_unit)from)],
                 *in = &p->crossings[unit_index((tn_unit)to)];
  return in->start_ms + (double)bytes * (out->ms_per_byte + in->ms_per_byte);
}

typedef struct path {
  double ms[SIDES];
  uint8_t (*came_from)[SIDES]; // for each layer
  bool has_begun;
} path;

static tn_units choice_on(const placement *p, const placed_layer *layer, int side, tn_units favoured) {
  if (sides[side] != DEVICE_UNITS) return sides[side];
  return favoured == TN_UNIT_GPU && layer->pinned_to != TN_UNIT_MATRIX ? TN_UNIT_GPU
                                                                       : device_choice(p, layer);
}

static void extend(const placement *p, size_t index, tn_units favoured, path *best) {
  const placed_layer *layer = &p->layers[index];
  double next[SIDES] = {INFINITY, INFINITY, INFINITY};
  for (int to = 0; to < SIDES; to++) {
    if (!(layer->units & sides[to])) continue;
    double own = layer_ms(layer, choice_on(p, layer, to, favoured)) +
                 (favoured && !(favoured & sides[to]) ? SLIGHT_MS : 0);
    for (int from = 0; from < SIDES; from++) {
      double total = best->ms[from] + change_ms(p, sides[from], sides[to], layer->cut_bytes) + own;
      if (!(total < next[to]) || (p->stays_whole && best->has_begun && from != to)) continue;
      next[to] = total;
      best->came_from[index][to] = (uint8_t)from;
    }
  }
  for (int side = 0; side < SIDES; side++) best->ms[side] = next[side];
  best->has_begun = true;
}

// A graph with no live layer is on the first side that it may be.
static int last_side(const placement *p, const path *best, tn_units favoured) {
  int side = -1;
  double least = INFINITY;
  for (int i = 0; i < SIDES; i++) {
    double total = best->ms[i] + change_ms(p, sides[i], TN_UNIT_CPU, p->output_bytes);
    if (!best->has_begun) total = !(p->allowed & sides[i]) ? INFINITY : !(favoured & sides[i]);
    if (!(total < least)) continue;
    least = total;
    side = i;
  }
  return side;
}

tn_units *assignment_find(placement *p, tn_units favoured) {
  path best = {{0, INFINITY, INFINITY}, arena_alloc(&p->memory, p->layer_count, SIDES)};
  for (size_t i = 0; i < p->layer_count; i++)
    if (p->layers[i].is_live) extend(p, i, favoured, &best);
  int side = last_side(p, &best, favoured);
  if (side < 0) return NULL;
  tn_units *assignment = ARENA_NEW(&p->memory, tn_units, p->layer_count);
  // Layers that are not live have no say, and take a live one's side.
  tn_units nearest = choice_on(p, &(placed_layer){0}, side, favoured);
  for (size_t i = p->layer_count; i-- > 0;) {
    assignment[i] = nearest;
    if (!p->layers[i].is_live) continue;
    assignment[i] = choice_on(p, &p->layers[i], side, favoured);
    nearest = choice_on(p, &(placed_layer){0}, side, favoured);
    side = best.came_from[i][side];
  }
  return assignment;
}

candidate_result assignment_describe(const placement *p, const tn_units *assignment) {
  candidate_result result = {.measured_ms = NO_TIME};
  tn_units last = TN_UNIT_CPU;
  for (size_t i = 0; i < p->layer_count; i++) {
    const placed_layer *layer = &p->layers[i];
    if (!layer->is_live) continue;
    result.segment_count += !result.segment_count || side_of(last) != side_of(assignment[i]);
    result.estimated_ms +=
        change_ms(p, last, assignment[i], layer->cut_bytes) + layer_ms(layer, assignment[i]);
    result.units |=
        layer->obstacles[AT_MATRIX].cause ? assignment[i] & ~(tn_units)TN_UNIT_MATRIX : assignment[i];
    last = assignment[i];
  }
  result.estimated_ms += change_ms(p, last, TN_UNIT_CPU, p->output_bytes);
  if (!result.segment_count) result = (candidate_result){assignment[0], 1, 0, NO_TIME};
  return result;
}

bool assignment_equal(const placement *p, const tn_units *a, const tn_units *b) {
  for (size_t i = 0; i < p->layer_count; i++) {
    bool has_products = !p->layers[i].obstacles[AT_MATRIX].cause;
    if (p->layers[i].is_live && (has_products ? a[i] != b[i] : side_of(a[i]) != side_of(b[i]))) return false;
  }
  return side_of(a[0]) == side_of(b[0]);
}

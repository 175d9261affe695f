#include "compiler/tiling/pane_pattern.h"

#include "ir/constant.h"
#include "ir/shape.h"

#define LONGEST_PERIOD 64

// The repeating part holds the middle, and half of the items or more.
static pane_pattern find_pattern(const hash128 *items, int64_t count) {
  for (int64_t period = 1; period <= LONGEST_PERIOD && 4 * period <= count; period++) {
    int64_t first = count / 2, end = first;
    while (first > 0 && hash_equal(items[first - 1], items[first - 1 + period])) first--;
    while (end + period < count && hash_equal(items[end], items[end + period])) end++;
    if (2 * (end - first) >= count) return (pane_pattern){period, first, count - period - end};
  }
  return (pane_pattern){0};
}

pane_pattern pattern_of_value(ir_graph *g, ir_value v, int axis) {
  if (ir_at(g, v)->op == IR_BROADCAST) v = ir_at(g, v)->operands[0];
  const tn_shape *shape = ir_shape(g, v);
  int64_t length = shape->dims[axis];
  if (length == 1) return (pane_pattern){1};
  const uint8_t *data = ir_at(g, v)->is_constant ? ir_constant_data(g, v) : NULL;
  if (!data) return (pane_pattern){0};
  size_t run = shape_span(shape, axis + 1, shape->rank) * tn_type_size(ir_type(g, v));
  hash128 *items = ARENA_NEW(g->memory, hash128, length);
  for (int64_t i = 0, count = shape_span(shape, 0, axis + 1); i < count; i++)
    items[i % length] = hash_bytes(items[i % length], data + i * run, run);
  return find_pattern(items, length);
}

pane_pattern pattern_of_indices(arena *memory, const int64_t *indices, int64_t count) {
  hash128 *steps = ARENA_NEW(memory, hash128, count);
  for (int64_t i = 1; i < count; i++) steps[i - 1].low = (uint64_t)(indices[i] - indices[i - 1]);
  return find_pattern(steps, count - 1);
}

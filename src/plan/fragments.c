#include "plan/fragments.h"

#define MOST_ELEMENTS 1024

void fragments_write(plan_layout layout, const uint16_t *columns, int64_t count, uint16_t *out) {
  int side = layout.fragments.side, bit = layout.fragments.line_bit, slot_lanes = side / 4;
  int64_t depth = layout.fragment_depth, places[MOST_ELEMENTS];
  for (int i = 0; i < side * side; i++) {
    int lane = i / 8, element = i % 8;
    int line_lane = lane / slot_lanes, slot = element >> (bit + 1) << bit | (element & ((1 << bit) - 1));
    int column = line_lane / 2 * 4 + (element >> bit & 1) * 2 + line_lane % 2;
    int k = (slot / 2 * slot_lanes + lane % slot_lanes) * 2 + slot % 2;
    places[i] = column < count ? column * depth + k : -1;
  }
  for (int64_t first = 0; first < depth; first += side)
    for (int i = 0; i < side * side; i++) *out++ = places[i] < 0 ? 0 : columns[first + places[i]];
}

#include "units/vulkan/kernels/matrix/lane_layout.h"

extern const char glsl_matrix_lanes[], glsl_emulated_lanes[];

static int line_bit(uint32_t code, fragment_use use) { return (int)(code >> 2 * use & 3) - 1; }

bool lane_layout_is_possible(const vulkan_caps *caps) {
  uint32_t side = caps->matrix_m;
  return side && caps->matrix_n == side && caps->matrix_k == side &&
         side * side == LANE_ELEMENTS * caps->subgroup_size;
}

bool lane_layout_is_valid(const vulkan_caps *caps, uint32_t code) {
  for (fragment_use use = 0; use < FRAGMENT_USES; use++)
    if (line_bit(code, use) < 0) return false;
  return lane_layout_is_possible(caps);
}

int lane_layout_place(const vulkan_caps *caps, uint32_t code, fragment_use use, int lane, int element) {
  int side = (int)caps->matrix_m, slot_lanes = side / LANE_SLOTS, bit = line_bit(code, use);
  int own_slot = element >> (bit + 1) << bit | (element & ((1 << bit) - 1));
  int line = lane / slot_lanes + (element >> bit & 1) * (side / LANE_LINES);
  int slot = (own_slot / 2 * slot_lanes + lane % slot_lanes) * 2 + own_slot % 2;
  return use == USE_B ? slot * side + line : line * side + slot;
}

plan_fragments lane_layout_fragments(const vulkan_caps *caps) {
  if (!caps->lane_layout) return (plan_fragments){0};
  return (plan_fragments){(int)caps->matrix_n, line_bit(caps->lane_layout, USE_B)};
}

const char *lane_layout_define(shader *s) {
  uint32_t code = s->caps->lane_layout;
  shader_setting(s, "LINES", LANE_LINES);
  shader_setting(s, "SLOTS", LANE_SLOTS);
  shader_setting(s, "LEFT_LINE_BIT", line_bit(code, USE_A));
  shader_setting(s, "RIGHT_LINE_BIT", line_bit(code, USE_B));
  shader_setting(s, "SUM_LINE_BIT", line_bit(code, USE_SUM));
  return arena_format(s->memory, "%s%s", glsl_matrix_lanes,
                      code == EMULATED_LANES ? glsl_emulated_lanes : "");
}

// Which elements of a cooperative matrix each lane holds. Vulkan leaves that open, so it is measured.
//
// A fragment is seen as lines of slots: a factor's line is a row or a column of the product, and its slots
// lie along the depth; a sum's line is a row, and its slots are columns. Kernels know one kind of layout,
// NVIDIA's: neighbouring lanes share two lines, and each has two pairs of their slots. Drivers number those
// differently.
#pragma once

#include "units/vulkan/kernels/shader.h"

#define LANE_LINES 2
#define LANE_SLOTS 4
#define LANE_ELEMENTS (LANE_LINES * LANE_SLOTS)

typedef enum fragment_use { USE_A, USE_B, USE_SUM, FRAGMENT_USES } fragment_use;

// A layout's code has two bits for each use, which hold the bit of an element's number that picks its line,
// plus 1.
#define LANE_LAYOUTS 64 // measured codes are below this
// For tests: kernels do the matrix unit's work themselves, in such a layout.
#define EMULATED_LANES (LANE_LAYOUTS | 3 | 1 << 2 | 2 << 4)

// Whether the caps' matrices have a shape that such a layout serves.
bool lane_layout_is_possible(const vulkan_caps *caps);
bool lane_layout_is_valid(const vulkan_caps *caps, uint32_t code);
// Where an element lies in Vulkan's matrix, counted by rows.
int lane_layout_place(const vulkan_caps *caps, uint32_t code, fragment_use use, int lane, int element);
plan_fragments lane_layout_fragments(const vulkan_caps *caps);
// Writes the settings for the caps' layout, and gives the templates that describe it.
const char *lane_layout_define(shader *s);

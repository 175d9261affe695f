// What the lowering of a growing model knows of its values' sizes.
#pragma once

#include "frontend/onnx/binding.h"

typedef struct growth {
  lowering shortest, longest;
  int64_t span;   // between their pasts
  ir_value spare; // an int64 scalar: how much shorter this past is than the longest
  // For each slot.
  bool *is_zero_padded, *holds_sizes;
} growth;

ir_axes growth_axes(const lowering *l, slot_id id);
// An int64 scalar.
ir_value growth_size(lowering *l, slot_id id, int axis);
// It is a constant in both ordinary lowerings, but data in the real one.
bool growth_is_derived(const lowering *l, slot_id id);
// Such a value for the longest past, as a constant.
ir_value growth_at_longest(lowering *l, slot_id id);
// A value whose elements are the same in both.
bool growth_is_steady(lowering *l, slot_id id);

// Takes the place of onnx_apply_step.
void growth_apply_step(lowering *l, const program_step *step);

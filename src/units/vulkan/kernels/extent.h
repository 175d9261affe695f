// Kernels of a plan for a range of sizes. Tensors keep the largest size's layout, but for the bindings, and
// only what is needed of them is read and written. In any other plan, these add nothing to a kernel.
#pragma once

#include "units/vulkan/kernels/shader.h"

expr *extent_index(shader *s, uint32_t extent);
// The GLSL of an EXPR_EXTENT.
const char *extent_spell(shader *s, uint32_t extent);

// `guard`, and that the place is among what is needed of `v`.
expr *extent_guard(shader *s, ir_value v, const coordinates *place, expr *guard);
// Where a mask has its operand.
expr *extent_mask(shader *s, const ir_node *mask, const coordinates *place);

// True for a buffer of the caller's whose shape varies. It is dense in every size.
bool extent_sets_strides(const shader *s, const plan_tensor *tensor);
expr *extent_address(shader *s, const plan_tensor *tensor, const coordinates *place);
// What divides a tensor's bytes in every size.
uint64_t extent_granule(const shader *s, const plan_tensor *tensor);

// The kernel has workgroups for each of these tiles, of which there are `most`. Returns their count in GLSL.
const char *extent_add_grid_axis(shader *s, const tile_count *count, int64_t most);

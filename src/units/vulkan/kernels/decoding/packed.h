// Loads of weights that stay packed: see ir/analysis/packed.h. Their codes and their scales are fetched as
// they lie, so that nothing waits for them until they are unpacked.
#pragma once

#include "ir/analysis/packed.h"
#include "units/vulkan/kernels/generators.h"

// It has centred_code().
extern const char glsl_packed_codes[];

// True if the anchor's weights are such, and each aligned run of `count` codes has one scale.
bool packed_has_runs(const shader *s, int count, packed_weights *found);
// The bytes of a column's run. Past the depth they are zero.
void packed_bytes(shader *s, const packed_weights *w, expr *column, expr *run, int count, expr **bytes);
// Writes `Scales` and `scales_of`, as emit_values_later does, for the run's scale and zero point.
void packed_emit_scales(shader *s, const packed_weights *w, const char *parameters, expr *column, expr *run,
                        int count);

// For a product on the matrix unit that reads `columns` and `depth`. If its weights have a quick way to fp16,
// writes `RightWord load_right(batch, line, k)` and `uvec4 unpacked(RightWord)`, and returns true.
bool packed_emit_factor(shader *s, int64_t columns, int64_t depth);

// The GLSL for tensors that are images: see plan/texels.h.
#pragma once

#include "plan/texels.h"
#include "units/vulkan/kernels/shader.h"

// Fails if the device can't give the step its images.
tn_status texel_check_step(const shader *s);
void texel_declare(const shader *s, text *out);

// The axis of the anchor along which a thread must hold four results; -1 if any will do.
int texel_anchor_axis(const shader *s);

// The layer, row and column of a texel.
void texel_coordinates(shader *s, int tensor, expr *texel, expr *at[3]);
// A vec4. `place` is those three, spelled as a list.
const char *texel_spell_fetch(shader *s, int tensor, const char *place);
// One channel of it, as the tensor's type.
const char *texel_spell_channel(shader *s, int tensor, const char *texel, const char *channel);
// Writes a texel of the root. Of `values`, one for each of its channels, none may be NULL.
const char *texel_spell_store(shader *s, const char *place, const char *const *values);
// The GLSL vector that holds one.
const char *texel_type(const shader *s, int tensor);

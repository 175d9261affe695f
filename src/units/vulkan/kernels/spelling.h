// How GLSL spells each type and scalar operation.
#pragma once

#include "units/vulkan/kernels/shader.h"

// The type that a value of `type` is computed in.
const char *spell_type(shader *s, tn_type type);
const char *spell_literal(shader *s, const expr *literal);
// `args` are the names of the operands of an EXPR_SCALAR.
const char *spell_scalar(shader *s, const expr *e, const char *const *args);

// The GLSL type of `bytes` bytes of raw words, in a register.
const char *spell_words_type(size_t bytes);
// One of the `lanes` elements of type `stored` in `words`.
const char *spell_unpack(shader *s, tn_type stored, const char *words, int lanes, int lane);
// The raw words of `lanes` values.
const char *spell_pack(shader *s, tn_type stored, const char *const *values, int lanes);

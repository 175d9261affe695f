// Indices past 32 bits. A step with a large value is wide: those of its indices whose range needs it are
// int64, and so are its offsets in large tensors. All other steps keep to int, which is faster.
#pragma once

#include "units/vulkan/kernels/shader.h"

// For shader_create.
void wide_decide(shader *s);

// Gives the template the size `name`, and the type COUNTER for the `variable` that runs up to it. Every other
// variable and size of a template is an int.
void wide_counter(shader *s, const char *variable, const char *name, int64_t count);

bool wide_index(const shader *s, const expr *e);
// The GLSL type of an expression.
const char *wide_type(shader *s, const expr *e);
const char *wide_number(shader *s, int64_t number, bool is_wide);
// `name`, which stands for `e`, as an int64 or as an int.
const char *wide_convert(shader *s, const expr *e, const char *name, bool to_wide);
// A template's variable, in the type that its range asks for.
const char *wide_variable(shader *s, const expr *variable);
// The `index`th word of `bytes` bytes from a tensor's `address`, through the reference type `kind`.
const char *wide_word(shader *s, const char *kind, size_t bytes, int tensor, const char *address,
                      const expr *index, const char *name);
// A quotient, a remainder, a clamp or a magnitude.
const char *wide_operation(shader *s, const expr *e, const char *operand);
const char *wide_position(shader *s, const expr *e, const char *index, const char *wanted);
// A product, quotient or remainder of two indices.
const char *wide_pair(shader *s, const expr *e, const char *const *operands);

// Drivers ignore [[unroll]] on a large body, and then put the arrays that it indexes in memory.
#pragma once

#include "units/vulkan/kernels/shader.h"

// The template, with each `EACH(i, COUNT) statement` written out for each constant i. COUNT is a setting.
const char *unroll_template(shader *s, const char *glsl);

// Writes the GLSL functions through which a template loads and stores. `parameters` is the text between the
// function's brackets, and declares the expressions' variables.
#pragma once

#include "units/vulkan/kernels/element.h"

// void name(parameters, out T results[count])
void emit_values(shader *s, const char *name, const char *parameters, expr *const *values, int count);
// The same in two parts, so that a template can wait for other things while the loads are under way:
//   Type fetch_name(parameters)
//   void name(parameters, Type sides, out T results[count])
void emit_values_later(shader *s, const char *type, const char *name, const char *parameters,
                       expr *const *values, int count);
// uvec4 name(parameters): values of one of the anchor's factors as `type`, which is fp16 or int8, and zeros
// after them. For fp32 it gives a mat2x4.
void emit_word(shader *s, int factor, const char *name, const char *parameters, tn_type type,
               expr *const *values, int width);
// void store(parameters, ROOT results[count]), to these places in the root.
void emit_store(shader *s, const char *parameters, const site *places, int count);

// The store expression, for the anchor's elements at `places`. It comes in parts, so that a template can
// start its loads, of a bias say, long before it needs them:
//   Sides prepare(parameters)
//   void finish(parameters, Sides sides, T values[count], out ROOT results[count])
//   store, as above
// If the step has `gates`, the places come in aligned runs of so many neighbouring columns.
void emit_epilogue(shader *s, const char *parameters, const site *places, int count);

// The loads that the values take together.
int emit_cost(shader *s, expr *const *values, int count);

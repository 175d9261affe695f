// The GLSL by which a kernel watches what it rounds: see plan/watch.h. A thread keeps the largest of all that
// it notes, and marks that in the heap when it ends.
#pragma once

#include "units/vulkan/kernels/shader.h"

static inline bool shader_watches(const shader *s, watch_subject subject) {
  return plan_step_watches(s->step, subject);
}

// The macros that kernels share with the verdict.
void watch_define_marks(text *out);
// Statements that note a vector's floats, with a space before each. Empty unless the step watches the
// subject.
const char *watch_spell_notes(shader *s, watch_subject subject, const char *const *values, int count);
// Writes `void report()`, for the end of the kernel.
void watch_emit_report(shader *s);

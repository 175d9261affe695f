// What a step's own arithmetic and constants say of the size of its root, so that it need not be watched.
#pragma once

#include "compiler/precision/magnitude.h"

// Both look only at the nodes that `step` computes.
bool root_may_overflow(const plan *p, const plan_step *step, magnitudes *constants);
// False if the root can be wholly below fp16's normal numbers only where larger terms cancel or are cut off.
// Rounding those terms has then cost as much as storing it does.
bool root_may_underflow(const plan *p, const plan_step *step, magnitudes *constants);

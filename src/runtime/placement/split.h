// Builds a plan for an assignment. Where that has several sides, each run of layers on one is a segment, and
// what passes between segments lies in host memory.
#pragma once

#include "runtime/pipeline/specialisation.h"

// `s` has been lowered. Needs an arena guard.
tn_status split_build(const compile_job *job, specialisation *s, struct placement *p,
                      const tn_units *assignment);

// Holds a plan to the limits on memory, before any is taken for it.
#pragma once

#include "runtime/pipeline/specialisation.h"

// Takes a specialisation whose `plan->heap_bytes` and `weight_bytes` are known.
tn_status footprint_check(const compile_job *job, const specialisation *s);

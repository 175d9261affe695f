// The codes that shaders write to a fault flag. They stand for layers, and hold for the life of a pipeline,
// so that a flag can be read after the specialisation that set it has gone.
#pragma once

#include "plan/plan.h"

// All zeros is empty. It must not move, and one thread uses it at a time.
typedef struct fault_codes {
  arena memory;
  hash_table by_message;
  ARRAY(const char *) messages; // for each code, less 1
} fault_codes;

// A code for each step, in `scratch`: 0 for one that can't raise the fault. Needs an arena guard.
const uint32_t *fault_codes_assign(fault_codes *codes, const plan *p, arena *scratch);
// Always fails, naming the code's layers.
tn_status fault_codes_report(const fault_codes *codes, uint32_t code);

// The codes that shaders write to a fault flag. They stand for layers, and hold for the life of a pipeline,
// so that a flag can be read after the specialisation that set it has gone.
#pragma once

#include "units/vulkan/verdict.h"

typedef struct fault {
  const char *message;
  // For a fault of fp16; else 0.
  tn_need need;
  bool has_earlier_cause;
  const char *layer;
  uint32_t generation; // of the pipeline's widenings, when the plan was made
  bool is_reported;
} fault;

// All zeros is empty. It must not move, and one thread uses it at a time.
typedef struct fault_codes {
  arena memory;
  hash_table by_message;
  ARRAY(fault) faults; // for each code, less 1
} fault_codes;

// These give a code for each step, or 0 for one that can't raise the fault, and the codes for each watch.
// Both are in `scratch`, and need an arena guard.
const uint32_t *fault_codes_assign(fault_codes *codes, const plan *p, arena *scratch);
const watch_codes *fault_codes_of_watches(fault_codes *codes, const plan *p, uint32_t generation,
                                          arena *scratch);
bool fault_is_of_fp16(const fault_codes *codes, uint32_t code);
// Always fails, naming the code's layers.
tn_status fault_codes_report(fault_codes *codes, uint32_t code);

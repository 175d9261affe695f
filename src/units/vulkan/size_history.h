// Which of a kernel's sizes have changed from one shape to the next. Those are read from memory, so that one
// shader serves every later shape, and the rest stay literals that the driver can fold.
#pragma once

#include "units/vulkan/kernels/kernel.h"

// All zeros is empty. It must not move, and one thread uses it at a time.
typedef struct size_history {
  arena memory;
  hash_table entries;
} size_history;

// Notes the kernel's sizes, and returns `varies` for kernel_source. `place` stands for where the kernel is in
// the model, so that two layers of different sizes don't count as a change. The result lives until the next
// call. Needs an arena guard.
const bool *size_history_note(size_history *history, hash128 place, const kernel *k);
void size_history_free(size_history *history);

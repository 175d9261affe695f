// The shader that reads the marks of a plan's watches: see plan/watch.h.
#pragma once

#include "plan/plan.h"

// What goes to the fault flag if a watch has seen too much, or only too little.
typedef struct watch_codes {
  uint32_t high, low;
} watch_codes;

// One for each watch.
typedef struct verdict_row {
  uint32_t subject; // it says only whether the fault needs an output to confirm it, or is that output
  uint32_t rank;    // of several faults, the one with the lowest is raised
  watch_codes codes;
} verdict_row;

// It takes a kernel's arguments: the rows as `sizes`, their count as `step`, and the marks as its one tensor.
const char *verdict_source(arena *memory);
void verdict_fill_rows(const plan *p, const watch_codes *codes, verdict_row *rows);

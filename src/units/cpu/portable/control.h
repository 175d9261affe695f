// Takes a run through a plan's branches and loops. The portable path and the fast one each compute what lies
// between the markers.
#pragma once

#include "units/cpu/portable/cpu.h"

typedef struct cpu_control cpu_control;

// The first member of the path's own record of a run.
struct cpu_control {
  const plan *plan;
  const unit_arguments *arguments;
  // The plan's steps [first, end): all that lie between two markers, or a marker and an end of the plan.
  tn_status (*compute)(cpu_control *run, size_t first, size_t end);
  // Where a block's `enter`, `again` or `going` lies.
  uint32_t *(*predicate)(const cpu_control *run, ir_value v);
  double deadline;
  bool has_assigned;
};

tn_status cpu_control_run(cpu_control *run);
// Comes before each step, and fails at the timeout or an interrupt. Once a variable is written, only a loop
// stops the run, so that a training step is not left half made.
tn_status cpu_control_step(cpu_control *run, ir_value root, bool writes_variable);

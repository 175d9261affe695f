#include "units/cpu/portable/control.h"

#include "base/interrupt.h"
#include "units/cpu/portable/task.h"

#include <inttypes.h>

static tn_status run_steps(cpu_control *run, size_t first, size_t end);

static bool holds(const cpu_control *run, ir_value predicate) {
  return predicate == IR_NONE || *run->predicate(run, predicate) != 0;
}

static tn_status check_stop(const cpu_control *run, ir_value root) {
  TRY(interrupt_check());
  if (!run->arguments->timeout_ns || clock_seconds() <= run->deadline) return TN_OK;
  return cpu_in_layer(run->plan->graph, root,
                      fail(TN_ERROR_TIMEOUT, "the run was stopped at the timeout of %g ms",
                           (double)run->arguments->timeout_ns * 1e-6));
}

tn_status cpu_control_step(cpu_control *run, ir_value root, bool writes_variable) {
  if (run->has_assigned) return TN_OK;
  run->has_assigned = writes_variable;
  return check_stop(run, root);
}

static tn_status run_loop(cpu_control *run, const plan_step *step) {
  const ir_graph *g = run->plan->graph;
  const plan_block *loop = step->block;
  bool going = holds(run, loop->enter);
  for (int64_t trip = 0; going && trip < loop->most_trips; trip++) {
    TRY(check_stop(run, step->root));
    TRY(run_steps(run, loop->begin + 1, loop->end));
    going = holds(run, loop->again);
  }
  if (going && loop->faults_at_bound)
    return cpu_in_layer(g, step->root,
                        fail(TN_ERROR_ARGUMENT,
                             "the loop had not stopped at its bound of %" PRId64
                             " trips. Raise the bound, or check its condition.",
                             loop->most_trips));
  if (loop->going != IR_NONE) *run->predicate(run, loop->going) = going;
  return TN_OK;
}

// The limit on nesting bounds this recursion.
static tn_status run_steps(cpu_control *run, size_t first, size_t end) {
  const plan_step *steps = run->plan->steps.items;
  for (;;) {
    size_t marker = first;
    while (marker < end && steps[marker].kind < PLAN_IF) marker++;
    TRY(run->compute(run, first, marker));
    if (marker == end) return TN_OK;
    const plan_block *block = steps[marker].block;
    if (steps[marker].kind == PLAN_LOOP)
      TRY(run_loop(run, &steps[marker]));
    else if (holds(run, block->enter))
      TRY(run_steps(run, marker + 1, block->middle));
    else
      TRY(run_steps(run, block->middle + 1, block->end));
    first = block->end + 1;
  }
}

tn_status cpu_control_run(cpu_control *run) {
  run->deadline = clock_seconds() + (double)run->arguments->timeout_ns * 1e-9;
  return run_steps(run, 0, run->plan->steps.count);
}

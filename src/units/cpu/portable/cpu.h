// The cpu unit: portable C for every primitive. It is the reference, and it folds constants.
#pragma once

#include "base/thread.h"
#include "plan/plan.h"

// Its `evaluate` fails with TN_ERROR_ARGUMENT, naming the layer, where the primitive raises the fault.
// `threads` may be NULL.
ir_evaluator cpu_evaluator(thread_pool *threads);

// Computes a weight and writes its `bytes` to `packed`, in its type and layout. Needs no arena guard.
tn_status cpu_pack_weight(thread_pool *threads, const plan *p, const plan_tensor *weight, void *packed);

typedef struct cpu_arguments {
  const void *const *inputs;
  void *const *outputs;
  const void *const *weights; // for each of the plan's tensors; only those of weights and variables are read
  void *heap;
  uint32_t seed;
  uint64_t
      timeout_ns; // a loop that is still going after this long fails with TN_ERROR_TIMEOUT; 0 means never
} cpu_arguments;

// Runs a plan for the cpu unit. There, each step's root is one node, whose operands are dense tensors of
// their own type, or reshapes of such tensors. Many threads may run one plan. Needs no arena guard.
tn_status cpu_run(thread_pool *threads, const plan *p, const cpu_arguments *arguments);

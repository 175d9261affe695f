// The cpu unit: portable C for every primitive. It is the reference, and it folds constants.
#pragma once

#include "units/unit.h"

// Its `fold` fails with TN_ERROR_ARGUMENT, naming the layer, where the primitive raises the fault.
// `threads` may be NULL.
ir_folder cpu_folder(thread_pool *threads);

// Computes a weight and writes its `bytes` to `packed`, in its type and layout. Needs no arena guard.
tn_status cpu_pack_weight(thread_pool *threads, const plan *p, const plan_tensor *weight, void *packed);

// Runs a plan for the cpu unit. There, each step's root is one node, whose operands are dense tensors of
// their own type, or reshapes of such tensors. Many threads may run one plan. Needs no arena guard.
tn_status cpu_run(thread_pool *threads, const plan *p, const unit_arguments *arguments);

// What the parts of plan_verify share.
#pragma once

#include "plan/plan.h"

// An unsound plan is the compiler's fault, not the model's.
#define UNSOUND TN_ERROR_DEVICE

// Each value is in its home when it is read, and barriers separate a write from other uses of that home.
tn_status verify_order(const plan *p, arena *scratch);

// Lets the caller of a long compile or run stop it: see tn_set_interrupt.
#pragma once

#include "base/status.h"

// Fails with TN_ERROR_INTERRUPTED if this thread's caller wants to stop. Cheap enough to call at every step.
tn_status interrupt_check(void);

// As `wait(context, timeout_ns)`, but in slices, between which it may be interrupted.
tn_status interrupt_wait(tn_status (*wait)(void *context, uint64_t timeout_ns), void *context,
                         uint64_t timeout_ns);

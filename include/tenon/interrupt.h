// Stopping a long call from outside, as Ctrl-C does.
#ifndef TENON_INTERRUPT_H
#define TENON_INTERRUPT_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

// Returns true to stop the call. It must not call Tenon.
typedef bool (*tn_interrupt_fn)(void *user);

// From now on, this thread's compiles and tn_run ask `should_stop` about 20 times a second. If it says so,
// the call fails with TN_ERROR_INTERRUPTED, and touches your memory no more. NULL ends the asking.
TN_API void tn_set_interrupt(tn_interrupt_fn should_stop, void *user);

#ifdef __cplusplus
}
#endif

#endif

#include "base/interrupt.h"

#include "base/thread.h"

#include <tenon/interrupt.h>

#define SLICE_NS ((uint64_t)50 * 1000 * 1000)

static _Thread_local struct {
  tn_interrupt_fn should_stop;
  void *user;
  double next_time; // to ask
} interrupt;

void tn_set_interrupt(tn_interrupt_fn should_stop, void *user) {
  interrupt.should_stop = should_stop;
  interrupt.user = user;
}

tn_status interrupt_check(void) {
  if (!interrupt.should_stop) return TN_OK;
  double now = clock_seconds();
  if (now < interrupt.next_time) return TN_OK;
  interrupt.next_time = now + (double)SLICE_NS * 1e-9;
  return interrupt.should_stop(interrupt.user) ? fail(TN_ERROR_INTERRUPTED, "it was interrupted") : TN_OK;
}

tn_status interrupt_wait(tn_status (*wait)(void *context, uint64_t timeout_ns), void *context,
                         uint64_t timeout_ns) {
  if (!interrupt.should_stop) return wait(context, timeout_ns);
  for (uint64_t left = timeout_ns;;) {
    uint64_t slice = left < SLICE_NS ? left : SLICE_NS;
    tn_status status = wait(context, slice);
    if (status != TN_ERROR_TIMEOUT) return status;
    if (left != TN_FOREVER) left -= slice;
    if (!left) return fail(status, "the work had not finished after %.6g ms", (double)timeout_ns * 1e-6);
    TRY(interrupt_check());
  }
}

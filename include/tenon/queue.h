// Tenon's own queue: passes that are submitted now and waited for later.
#ifndef TENON_QUEUE_H
#define TENON_QUEUE_H

#include <tenon/arguments.h>

#ifdef __cplusplus
extern "C" {
#endif

// A counter that starts at 0 and only rises. On a Vulkan device it is a timeline semaphore. A value that is
// signalled, or that a pass waits for, is ahead by at most the device's maxTimelineSemaphoreValueDifference,
// which is 2^31 - 1 or more.
typedef struct tn_event tn_event;

TN_API tn_status tn_event_create(tn_device *device, tn_event **event);
TN_API void tn_event_retain(tn_event *event);
TN_API void tn_event_release(tn_event *event);
// Sets the value from the host. It must be above the present one, and below any that a pass is yet to signal.
TN_API tn_status tn_event_signal(tn_event *event, uint64_t value);
// TN_OK once the event has reached `value`; TN_ERROR_TIMEOUT if it hasn't in time, after which it is fine to
// wait again; TN_ERROR_DEVICE if the device was lost. A timeout of 0 polls, and TN_FOREVER never ends.
// If a stream's job that signalled `value` has failed, this gives its failure.
TN_API tn_status tn_event_wait(tn_event *event, uint64_t value, uint64_t timeout_ns);

typedef struct tn_submit_desc {
  size_t struct_size;
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;  // may be NULL if the pass needs none
  tn_event *wait; // if not NULL, the pass and all after it start once this has reached `wait_value`
  uint64_t wait_value;
  tn_event *signal; // if not NULL, takes `signal_value` when the pass has finished
  uint64_t signal_value;
} tn_submit_desc;

// Passes run in the order of their submits, and each sees what the earlier ones wrote. A pass keeps all that
// it uses alive, so its handles may be released at once. One that needs the host, for the cpu unit or to
// watch a long loop, runs before this returns. If a stream's job is yet to signal one of its events, this
// first waits for that.
TN_API tn_status tn_submit(tn_device *device, const tn_submit_desc *desc);
// Waits for all that has been submitted. Returns as tn_event_wait does.
TN_API tn_status tn_device_wait(tn_device *device, uint64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif

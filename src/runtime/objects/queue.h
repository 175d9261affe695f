// Events, and the work in flight on a device's queue.
#pragma once

#include "runtime/objects/device.h"

#include <tenon/queue.h>

typedef struct event_failure event_failure;

struct tn_event {
  object base;
  vulkan_object timeline;
  atomic_uint_fast64_t host_value; // on the cpu device
  uint64_t promised;               // the highest value that a submitted pass waits for or signals
  atomic_bool is_exported;         // the application may signal it on a queue of its own
  atomic_uint_fast64_t owed;       // the highest value that a stream's job signals
  event_failure *failures;         // of such jobs, newest first
};

// For a stream's job, which signals from the host. The first fails as submission_check does. It gives the
// room for a failure, which the second takes, since a job may fail for want of memory.
tn_status event_owe(tn_event *event, uint64_t value, const tn_event *wait, uint64_t wait_value,
                    event_failure **room);
// A status other than TN_OK goes to whoever waits for that value, with this thread's message.
void event_pay(tn_event *event, uint64_t value, tn_status status, event_failure *failure);
// Waits for what streams owe the event, up to `value`. Their work would be stuck behind a pass that waited
// for it. Takes NULL.
tn_status event_collect(tn_event *event, uint64_t value);

// Work on the Vulkan queue, and what it keeps alive.
typedef struct submission {
  object base;
  uint64_t ticket;
  tn_event *wait, *signal;
  uint64_t wait_value, signal_value;
  struct submission *next;
  size_t held_count;
  void *held[];
} submission;

// Takes the events of `desc`, and has room to hold `objects`. NULL if memory runs out.
submission *submission_create(tn_device *device, const tn_submit_desc *desc, size_t objects);
void submission_hold(submission *work, void *self); // takes NULL
// Fails if its signal would not raise the event, or could never come.
tn_status submission_check(const submission *work);
// The work must hold whatever owns the commands. With none, the work is already done, and this only signals.
tn_status queue_submit(tn_device *device, submission *work, const vulkan_commands *commands);

// Keeps an object alive until the main queue, or a lane, has reached a point.
void queue_hold(tn_device *device, void *self, vulkan_point done);
// Lets go of what has finished.
void queue_retire(tn_device *device);
// Signals the event that holds up the oldest work, unless the application may. True if no work is left.
bool queue_unblock(tn_device *device);
// Finishes everything, signalling the events that would hold it up for ever.
void queue_drain(tn_device *device);

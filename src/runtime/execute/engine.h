// The one way in which passes run on Tenon's own queues.
//
// A flight is a row of legs, each commands for a queue or work of the host's. Starting it stages, records and
// submits them in order. Finishing it waits for them and collects what they made. It can then fly again, with
// the commands that it has. One thread uses it at a time.
#pragma once

#include "runtime/objects/queue.h"

typedef struct leg {
  vulkan_lane *lane;      // NULL means the main queue
  bool is_on_host;        // it is all done in `stage`
  bool waits_for_earlier; // they are collected before it is staged
  bool has_results;       // for `collect`; the last leg is waited for even if it has none

  vulkan_commands *commands; // these two are the engine's
  vulkan_point done;
} leg;

// `stage` and `collect` may be NULL.
typedef struct flight_calls {
  tn_status (*stage)(void *context, size_t index);
  tn_status (*record)(void *context, size_t index, vulkan_commands *commands);
  tn_status (*collect)(void *context, size_t index);
} flight_calls;

typedef struct flight {
  object base;
  const flight_calls *calls;
  // If not NULL, the object that has all that the commands use. A wait may then time out or be interrupted,
  // and the queue keeps the owner alive. Without one, nothing is running after a failure.
  void *owner;
  submission *carrier; // if not NULL, it takes the last leg to the queue, with its events
  bool is_recorded;    // clear it to have the legs recorded again
  bool is_late;        // it failed, and its commands may still be running
  size_t leg_count;    // may be lowered

  size_t capacity, started, finished;
  vulkan_point last;
  leg legs[];
} flight;

tn_status flight_create(tn_device *device, const flight_calls *calls, size_t leg_count, flight **result);
// It must not be late. The timeouts are for each wait.
tn_status flight_start(flight *f, void *context, uint64_t timeout_ns);
tn_status flight_finish(flight *f, void *context, uint64_t timeout_ns);
// Waits until it is late no more.
tn_status flight_settle(flight *f, uint64_t timeout_ns);

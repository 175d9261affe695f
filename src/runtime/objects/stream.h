// A stream has two threads. One starts its jobs, and the other waits for them, so that the host's copies in
// and out overlap the device's work.
#pragma once

#include "runtime/objects/device.h"
#include "runtime/objects/overlap.h"

#include <tenon/stream.h>

// How many jobs may be started and not ended: one for each stage, and one to hide the waking of threads.
#define STREAM_DEPTH 4

// The first member of each kind of job.
typedef struct job {
  object base;
  // `start` may set an object that the stream keeps for later jobs. If it succeeds, `finish` is called on the
  // other thread.
  tn_status (*start)(struct job *self, void **kept);
  tn_status (*finish)(struct job *self);
  // Of the host's memory: `start` reads, and `finish` writes.
  const memory_use *uses;
  size_t use_count;
  bool runs_alone;   // `start` writes too, so the earlier jobs must have ended
  tn_result *result; // the job's own

  tn_async_desc async; // the rest belongs to the stream
  struct event_failure *room_for_failure;
  tn_status status;
  phrase message;
  struct job *next;
} job;

// The checks of a call that adds a job, which uses `subject`.
tn_status stream_check(const tn_stream *stream, const tn_async_desc *given, tn_async_desc *async,
                       const void *subject, const char *noun);
// Takes the caller's reference to the job.
tn_status stream_add(tn_stream *stream, job *work, const tn_async_desc *async);

bool is_stream_thread(void);
// Ends every job of a device that is about to be destroyed, and joins the threads.
void streams_close(tn_device *device);

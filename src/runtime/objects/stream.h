// A stream has two threads. One starts its jobs, and the other waits for them, so that the host's copies in
// and out overlap the device's work.
#pragma once

#include "runtime/execute/sequence.h"

#include <tenon/stream.h>

// How many jobs may be started and not ended: one for each stage, and one to hide the waking of threads.
#define STREAM_DEPTH 4

// The memory and commands that a stream's runs take turns with.
typedef struct run_slots run_slots;
// First waits for the runs that timed out. Takes NULL.
void run_slots_free(run_slots *slots);

// The first member of each kind of job.
typedef struct job {
  object base;
  // `start` may set the stream's slots. If it succeeds, `finish` is called on the other thread.
  tn_status (*start)(struct job *self, run_slots **slots);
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

tn_status run_job_create(tn_pipeline *pipeline, const tn_run_desc *desc, job **result);

bool is_stream_thread(void);
// Ends every job of a device that is about to be destroyed, and joins the threads.
void streams_close(tn_device *device);

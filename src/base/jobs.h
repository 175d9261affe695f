// Jobs of uneven length that may fail, on a pool of threads.
#pragma once

#include "base/thread.h"

// Tells a person how far a long task has come. All zeros tells no one.
typedef struct progress {
  void (*report)(void *user, const char *stage, size_t done, size_t total);
  void *user;
  mutex *lock;
  const char *stage;
  size_t done, total;
} progress;

void progress_begin(progress *meter, const char *stage, size_t total);
// Any thread may call this.
void progress_advance(progress *meter);

// `worker` is as in parallel_for.
typedef tn_status (*job_function)(void *context, size_t index, int worker);

// Starts the jobs in order, each under an arena guard of its own, and no more after one has failed. Returns
// the failure with the lowest index, whose message becomes this thread's.
tn_status jobs_run(thread_pool *pool, size_t count, job_function job, void *context);

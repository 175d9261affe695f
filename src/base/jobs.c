#include "base/jobs.h"

#include "base/arena.h"
#include "base/interrupt.h"
#include "base/limit.h"
#include "base/number.h"

#include <stdatomic.h>
#include <stdio.h>

typedef struct job_queue {
  job_function job;
  void *context;
  size_t count;
  allowance *limits; // the caller's
  atomic_size_t next;
  mutex *lock; // guards the failure
  tn_status status;
  size_t failed_index;
  char message[4096];
} job_queue;

typedef struct job_call {
  job_queue *queue;
  size_t index;
  int worker;
} job_call;

static tn_status call_job(void *context) {
  job_call *call = context;
  TRY(interrupt_check());
  return call->queue->job(call->queue->context, call->index, call->worker);
}

static void record_failure(job_queue *queue, size_t index, tn_status status) {
  queue->next = queue->count;
  mutex_lock(queue->lock);
  if (queue->status == TN_OK || index < queue->failed_index) {
    queue->status = status;
    queue->failed_index = index;
    snprintf(queue->message, sizeof queue->message, "%s", tn_last_error());
  }
  mutex_unlock(queue->lock);
}

static void take_jobs(void *context, int64_t begin, int64_t end, int worker) {
  (void)begin, (void)end;
  job_queue *queue = context;
  allowance *own = allowance_adopt(queue->limits);
  for (size_t index = queue->next++; index < queue->count; index = queue->next++) {
    tn_status status = arena_guard(call_job, &(job_call){queue, index, worker});
    if (status != TN_OK) record_failure(queue, index, status);
  }
  allowance_adopt(own);
}

tn_status jobs_run(thread_pool *pool, size_t count, job_function job, void *context) {
  job_queue queue = {.job = job, .context = context, .count = count, .limits = allowance_in_force()};
  TRY(mutex_create(&queue.lock));
  parallel_for(pool, min_i64((int64_t)count, thread_pool_size(pool)), 1, take_jobs, &queue);
  mutex_destroy(queue.lock);
  return queue.status == TN_OK ? TN_OK : fail(queue.status, "%s", queue.message);
}

void progress_begin(progress *meter, const char *stage, size_t total) {
  meter->stage = stage;
  meter->done = 0;
  meter->total = total;
  if (meter->report && total) meter->report(meter->user, stage, 0, total);
}

void progress_advance(progress *meter) {
  if (!meter->report) return;
  mutex_lock(meter->lock);
  meter->report(meter->user, meter->stage, ++meter->done, meter->total);
  mutex_unlock(meter->lock);
}

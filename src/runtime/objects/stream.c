#include "runtime/objects/stream.h"

#include "base/system.h"
#include "runtime/objects/queue.h"

#include <math.h>

ENDS_WITH(tn_async_desc, user);

// How often a wait for an event looks whether it should give up.
#define GATE_NS 10000000
#define CLOSING_POLL_SECONDS 2e-4

struct tn_stream {
  object base; // counts the application as one, and the device's list as one
  atomic_size_t handles;
  struct tn_stream *next;
  thread_handle *starter, *finisher;
  void *kept;           // by its jobs
  atomic_bool gives_up; // on the event that it waits for

  mutex *lock; // guards the rest
  condition_variable *changed;
  job *oldest, *unstarted, *newest; // one list
  uint64_t added, started, ended;
  bool is_gated; // it waits for an event that only Tenon could signal
  bool is_closed;
  tn_status status; // of the first failure that nobody has been told of
  phrase message;
};

static _Thread_local bool on_stream_thread;

bool is_stream_thread(void) { return on_stream_thread; }

// From a wait, TN_ERROR_TIMEOUT means "wait again", so it can't also mean that a job has failed.
static void note_status(job *work, tn_status status) {
  work->status = status == TN_ERROR_TIMEOUT ? TN_ERROR_INTERRUPTED : status;
  if (status != TN_OK) phrase_add(&work->message, "", tn_last_error(), "");
}

static bool reads_what_it_writes(const job *reader, const job *writer) {
  for (const memory_use *in = reader->uses; in < reader->uses + reader->use_count; in++)
    for (const memory_use *out = writer->uses; !in->writes && out < writer->uses + writer->use_count; out++)
      if (out->writes && ranges_overlap(in->address, in->bytes, out->address, out->bytes)) return true;
  return false;
}

static bool may_start(const tn_stream *stream, const job *work) {
  uint64_t in_flight = stream->started - stream->ended;
  if (in_flight >= (work->runs_alone ? 1 : STREAM_DEPTH)) return false;
  for (const job *earlier = stream->oldest; earlier != work; earlier = earlier->next)
    if (reads_what_it_writes(work, earlier)) return false;
  return true;
}

// The host waits, because a wait on the queue would hold up every other stream.
static tn_status pass_gate(tn_stream *stream, const tn_async_desc *async) {
  tn_status status = async->wait ? TN_ERROR_TIMEOUT : TN_OK;
  while (status == TN_ERROR_TIMEOUT) {
    bool gives_up = atomic_exchange(&stream->gives_up, false);
    status = tn_event_wait(async->wait, async->wait_value, gives_up ? 0 : GATE_NS);
    if (status == TN_ERROR_TIMEOUT && gives_up)
      status = fail(TN_ERROR_ARGUMENT,
                    "the device was released before the event that the job waits for was signalled");
    mutex_lock(stream->lock);
    stream->is_gated = status == TN_ERROR_TIMEOUT && !async->wait->is_exported;
    mutex_unlock(stream->lock);
  }
  return status;
}

static void start_jobs(void *context) {
  tn_stream *stream = context;
  on_stream_thread = true;
  mutex_lock(stream->lock);
  while (stream->unstarted || !stream->is_closed) {
    job *work = stream->unstarted;
    if (!work || !may_start(stream, work)) {
      condition_wait(stream->changed, stream->lock, INFINITY);
      continue;
    }
    mutex_unlock(stream->lock);
    tn_status status = pass_gate(stream, &work->async);
    note_status(work, status == TN_OK ? work->start(work, &stream->kept) : status);
    mutex_lock(stream->lock);
    stream->unstarted = work->next;
    stream->started++;
    condition_wake_all(stream->changed);
  }
  mutex_unlock(stream->lock);
}

static tn_status recall_status(const job *work) {
  return work->status == TN_OK ? TN_OK : fail(work->status, "%s", work->message.chars);
}

// What the job held is let go before anyone hears that it has ended.
static void end_job(tn_stream *stream, job *work) {
  tn_async_desc async = work->async;
  if (work->status == TN_OK) note_status(work, work->finish(work));
  if (async.on_done)
    async.on_done(async.user, recall_status(work), work->status == TN_OK ? work->result : NULL);
  mutex_lock(stream->lock);
  stream->oldest = work->next;
  if (work->status != TN_OK && !async.on_done && stream->status == TN_OK) {
    stream->status = work->status;
    stream->message = work->message;
  }
  mutex_unlock(stream->lock);
  job outcome = {
      .room_for_failure = work->room_for_failure, .status = work->status, .message = work->message};
  object_release(work);
  if (async.signal)
    event_pay(async.signal, async.signal_value, recall_status(&outcome), outcome.room_for_failure);
  object_release(async.signal);
  object_release(async.wait);
}

static void finish_jobs(void *context) {
  tn_stream *stream = context;
  on_stream_thread = true;
  mutex_lock(stream->lock);
  while (stream->ended < stream->added || !stream->is_closed) {
    if (stream->ended == stream->started) {
      condition_wait(stream->changed, stream->lock, INFINITY);
      continue;
    }
    job *work = stream->oldest;
    mutex_unlock(stream->lock);
    end_job(stream, work);
    mutex_lock(stream->lock);
    stream->ended++;
    condition_wake_all(stream->changed);
  }
  mutex_unlock(stream->lock);
  object_release(stream->kept);
}

static void close_stream(tn_stream *stream) {
  mutex_lock(stream->lock);
  stream->is_closed = true;
  condition_wake_all(stream->changed);
  mutex_unlock(stream->lock);
}

static bool is_over(tn_stream *stream) {
  mutex_lock(stream->lock);
  bool over = stream->is_closed && stream->ended == stream->added;
  mutex_unlock(stream->lock);
  return over;
}

// Joins the threads of the streams that are closed and have no job left. The caller holds the list's lock.
static void reap_streams(tn_device *device) {
  for (tn_stream **place = &device->streams; *place;) {
    tn_stream *stream = *place;
    if (!is_over(stream)) {
      place = &stream->next;
      continue;
    }
    *place = stream->next;
    thread_join(stream->starter);
    thread_join(stream->finisher);
    object_release(stream);
  }
}

// Closes them all. If each waits for an event, and nothing else is running, one gives up.
static void push_streams_on(tn_device *device, bool queue_is_empty) {
  bool all_are_stuck = queue_is_empty;
  for (tn_stream *stream = device->streams; stream; stream = stream->next) {
    close_stream(stream);
    mutex_lock(stream->lock);
    all_are_stuck &= stream->is_gated && stream->started == stream->ended && !stream->gives_up &&
                     tn_event_wait(stream->unstarted->async.wait, stream->unstarted->async.wait_value, 0) ==
                         TN_ERROR_TIMEOUT;
    mutex_unlock(stream->lock);
  }
  if (all_are_stuck && device->streams) device->streams->gives_up = true;
}

void streams_close(tn_device *device) {
  for (bool is_done = !device->stream_lock; !is_done;) {
    bool queue_is_empty = queue_unblock(device);
    mutex_lock(device->stream_lock);
    push_streams_on(device, queue_is_empty);
    reap_streams(device);
    is_done = !device->streams;
    mutex_unlock(device->stream_lock);
    if (!is_done) sleep_seconds(CLOSING_POLL_SECONDS);
  }
}

static void clear_stream(void *self) {
  tn_stream *stream = self;
  condition_destroy(stream->changed);
  mutex_destroy(stream->lock);
}

tn_status tn_stream_create(tn_device *device, tn_stream **stream) {
  CLEAR_RESULT(stream);
  TRY(device_check(device));
  tn_stream *made = object_create(sizeof *made, clear_stream, device);
  if (!made) return TN_ERROR_MEMORY;
  made->handles = 1;
  tn_status status = mutex_create(&made->lock);
  if (status == TN_OK) status = condition_create(&made->changed);
  if (status != TN_OK) return OBJECT_FINISH(status, made, stream);
  status = thread_start(start_jobs, made, &made->starter);
  if (status == TN_OK) status = thread_start(finish_jobs, made, &made->finisher);
  if (status != TN_OK) close_stream(made);
  mutex_lock(device->stream_lock);
  made->next = device->streams;
  device->streams = object_retain(made);
  reap_streams(device);
  mutex_unlock(device->stream_lock);
  return OBJECT_FINISH(status, made, stream);
}

void tn_stream_retain(tn_stream *stream) {
  if (stream) stream->handles++;
}

void tn_stream_release(tn_stream *stream) {
  if (!stream || object_is_inherited(stream) || --stream->handles) return;
  tn_device *device = stream->base.device;
  close_stream(stream);
  mutex_lock(device->stream_lock);
  reap_streams(device);
  mutex_unlock(device->stream_lock);
  object_release(stream);
}

tn_status stream_check(const tn_stream *stream, const tn_async_desc *given, tn_async_desc *async,
                       const void *subject, const char *noun) {
  TRY(object_check(stream, "stream"));
  TRY(DESC_READ(tn_async_desc, given, async));
  if (async->wait) TRY(object_check_on(async->wait, "event to wait for", stream->base.device));
  if (async->signal) TRY(object_check_on(async->signal, "event to signal", stream->base.device));
  return object_check_on(subject, noun, stream->base.device);
}

static tn_status append_job(tn_stream *stream, job *work, const tn_async_desc *async) {
  if (stream->is_closed) return fail(TN_ERROR_ARGUMENT, "the stream or its device is being destroyed");
  if (async->signal)
    TRY(event_owe(async->signal, async->signal_value, async->wait, async->wait_value,
                  &work->room_for_failure));
  work->async = *async;
  object_retain(async->wait);
  object_retain(async->signal);
  if (stream->oldest)
    stream->newest->next = work;
  else
    stream->oldest = work;
  if (!stream->unstarted) stream->unstarted = work;
  stream->newest = work;
  stream->added++;
  condition_wake_all(stream->changed);
  return TN_OK;
}

tn_status stream_add(tn_stream *stream, job *work, const tn_async_desc *async) {
  mutex_lock(stream->lock);
  tn_status status = append_job(stream, work, async);
  mutex_unlock(stream->lock);
  if (status != TN_OK) object_release(work);
  return status;
}

static tn_status wait_for_jobs(tn_stream *stream, bool to_their_end, uint64_t timeout_ns) {
  TRY(object_check(stream, "stream"));
  if (on_stream_thread)
    return fail(TN_ERROR_ARGUMENT, "a function that a stream calls can't wait for a stream");
  double deadline = timeout_ns == TN_FOREVER ? INFINITY : clock_seconds() + (double)timeout_ns * 1e-9;
  const uint64_t *count = to_their_end ? &stream->ended : &stream->started;
  tn_status status = TN_OK;
  mutex_lock(stream->lock);
  uint64_t wanted = stream->added;
  while (*count < wanted && clock_seconds() < deadline)
    condition_wait(stream->changed, stream->lock, deadline);
  if (*count < wanted) {
    status = fail(TN_ERROR_TIMEOUT, "the stream had not finished after %g ms. It may still finish.",
                  (double)timeout_ns * 1e-6);
  } else if (to_their_end && stream->status != TN_OK) {
    status = fail(stream->status, "%s", stream->message.chars);
    stream->status = TN_OK;
  }
  mutex_unlock(stream->lock);
  return status;
}

tn_status tn_stream_wait(tn_stream *stream, uint64_t timeout_ns) {
  return wait_for_jobs(stream, true, timeout_ns);
}

tn_status tn_stream_flush(tn_stream *stream, uint64_t timeout_ns) {
  return wait_for_jobs(stream, false, timeout_ns);
}

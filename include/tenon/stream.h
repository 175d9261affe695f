// Streams: runs from host memory and evaluations of sequences that return at once, and end in order.
//
//   tn_stream_create(device, &stream);
//   for (uint64_t n = 1; n <= count; n++)
//     tn_stream_run(stream, pipeline, run++, TN_DESC(tn_async_desc, .signal = done, .signal_value = n));
//   status = tn_stream_wait(stream, TN_FOREVER);
#ifndef TENON_STREAM_H
#define TENON_STREAM_H

#include <tenon/queue.h>
#include <tenon/run.h>
#include <tenon/sequence.h>

#ifdef __cplusplus
extern "C" {
#endif

// Its jobs have the effect of running one after another, even where one reads the host memory that an earlier
// one writes. Where they don't, the upload of one overlaps the pass and the download of those before it. Only
// events order it with other streams and with Tenon's other calls.
typedef struct tn_stream tn_stream;

TN_API tn_status tn_stream_create(tn_device *device, tn_stream **stream);
TN_API void tn_stream_retain(tn_stream *stream);
// It doesn't wait: the jobs go on, and keep alive what they use. The device's last release does wait for
// them, and fails those that wait for an event which nothing is left to signal.
TN_API void tn_stream_release(tn_stream *stream);

// Called on one of the stream's threads, in the order of the jobs. After a failure, tn_last_error has the
// message. `result` is NULL then, and for a sequence; retain it to keep it. The function may add jobs and
// release handles, but must not wait for a stream.
typedef void (*tn_done_fn)(void *user, tn_status status, tn_result *result);

typedef struct tn_async_desc {
  size_t struct_size;
  tn_event *wait; // if not NULL, the job and the stream's later ones start once this has reached `wait_value`
  uint64_t wait_value;
  // If not NULL, takes `signal_value` when the job has ended and `on_done` has returned. It does so after a
  // failure too, and tn_event_wait for that very value then gives the failure.
  tn_event *signal;
  uint64_t signal_value;
  tn_done_fn on_done;
  void *user;
} tn_async_desc;

// These check what they can at once. If they fail there is no job, and nothing is called or signalled.
// `async` may be NULL. Host memory is read and written later, so until the job has ended it must stay, and
// the caller must leave it alone. A job that fails does not stop the later ones.

// As tn_run. A shape that is new is compiled before this returns. `timeout_ns` does not count the wait for
// the job's turn or its event. A job that times out ends with TN_ERROR_INTERRUPTED, and touches your
// memory no more.
TN_API tn_status tn_stream_run(tn_stream *stream, tn_pipeline *pipeline, const tn_run_desc *run,
                               const tn_async_desc *async);
// Evaluates the operations that the sequence has now. It may be in flight many times at once.
TN_API tn_status tn_stream_evaluate(tn_stream *stream, tn_sequence *sequence, const tn_async_desc *async);

// Waits for the jobs so far. Gives the first failure since the last wait that no `on_done` took, or else
// returns as tn_event_wait does.
TN_API tn_status tn_stream_wait(tn_stream *stream, uint64_t timeout_ns);
// Waits until the jobs so far have nothing more to submit. Call it before you make a queue that Tenon shares
// wait for a job's semaphore: the job's own work must not end up behind that wait.
TN_API tn_status tn_stream_flush(tn_stream *stream, uint64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif

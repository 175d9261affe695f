// Sequences: uploads, kernels, passes, copies and downloads that are recorded once and evaluated often.
//
//   tn_sequence_create(device, &s);
//   tn_sequence_upload(s, x, input, sizeof input);
//   tn_sequence_dispatch(s, TN_DESC(tn_dispatch_desc, .kernel = kernel, TN_TENSORS(x, y)));
//   tn_sequence_download(s, output, y, sizeof output);
//   status = tn_sequence_evaluate(s);
//
// Each operation sees what the earlier ones wrote: Tenon puts a barrier wherever one is needed. A call that
// records checks its arguments at once and returns the sequence, to chain on. After a failure the later ones
// do nothing, and tn_sequence_check gives the first failure, as does evaluating.
#ifndef TENON_SEQUENCE_H
#define TENON_SEQUENCE_H

#include <tenon/arguments.h>
#include <tenon/kernel.h>

#ifdef __cplusplus
extern "C" {
#endif

// One thread uses a sequence at a time. It keeps alive all that its operations use, but for host memory.
typedef struct tn_sequence tn_sequence;

TN_API tn_status tn_sequence_create(tn_device *device, tn_sequence **sequence);
TN_API void tn_sequence_retain(tn_sequence *sequence);
TN_API void tn_sequence_release(tn_sequence *sequence);

// Each evaluation reads or writes the host's memory anew. `bytes` is the tensor's.
TN_API tn_sequence *tn_sequence_upload(tn_sequence *s, tn_tensor *to, const void *from, size_t bytes);
TN_API tn_sequence *tn_sequence_download(tn_sequence *s, void *to, tn_tensor *from, size_t bytes);
// The two have one type and as many elements, and don't overlap.
TN_API tn_sequence *tn_sequence_copy(tn_sequence *s, tn_tensor *to, tn_tensor *from);
// Copies the push constants.
TN_API tn_sequence *tn_sequence_dispatch(tn_sequence *s, const tn_dispatch_desc *desc);
// A pass of a pipeline, on what the table holds now. A bad value in its data fails the evaluation.
TN_API tn_sequence *tn_sequence_pass(tn_sequence *s, tn_pipeline *pipeline, tn_arguments *arguments,
                                     tn_heap *heap);

// An operation of your own. Each function may be NULL. In a stream they are called on Tenon's threads.
typedef struct tn_sequence_step_desc {
  size_t struct_size;
  // What its commands use, in any stage. Barriers among its own commands are its own.
  tn_tensor *const *reads;
  size_t read_count;
  tn_tensor *const *writes;
  size_t write_count;
  // Records in a VkCommandBuffer, which may be run many times. It is called again for each evaluation that
  // overlaps another. Without it, the operation is the host's: it starts when the earlier ones have finished,
  // may read and write tensors, and ends before the later ones start.
  tn_status (*record)(void *user, void *command_buffer);
  // At each evaluation: before its commands are submitted, and after they have finished.
  tn_status (*before)(void *user);
  tn_status (*after)(void *user);
  // Once, when neither the sequence nor an evaluation has the operation any more, or if it is refused.
  void (*release)(void *user);
  void *user;
} tn_sequence_step_desc;

TN_API tn_sequence *tn_sequence_add(tn_sequence *s, const tn_sequence_step_desc *desc);

// Forgets the operations and the failure. Evaluations in flight are not affected, by this or by recording.
TN_API tn_sequence *tn_sequence_clear(tn_sequence *s);
// Keeps the operations, but has the next evaluation call each `record` again.
TN_API tn_sequence *tn_sequence_rerecord(tn_sequence *s);
TN_API tn_status tn_sequence_check(const tn_sequence *s);

// Runs after all that was submitted to Tenon's queue, and returns when the downloads are in place. To return
// at once, see tn_stream_evaluate.
TN_API tn_status tn_sequence_evaluate(tn_sequence *s);
// Evaluates and then clears, so that one expression records and runs.
TN_API tn_status tn_sequence_evaluate_once(tn_sequence *s);

typedef struct tn_sequence_info {
  size_t operation_count;
  size_t barriers;   // between operations
  size_t host_waits; // in the middle of an evaluation
} tn_sequence_info;

TN_API const tn_sequence_info *tn_sequence_get_info(const tn_sequence *s);

#ifdef __cplusplus
}
#endif

#endif

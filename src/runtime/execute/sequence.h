// A sequence's operations, and its playbacks.
//
// The operations fall into stretches. Each is a row of commands, or one operation of the host's. Uploads are
// staged before their stretch is submitted, and downloads are copied out after it has finished.
#pragma once

#include "runtime/execute/encode.h"
#include "runtime/objects/kernel.h"
#include "runtime/objects/overlap.h"

#include <tenon/sequence.h>

typedef enum operation_kind {
  OPERATION_UPLOAD,
  OPERATION_DOWNLOAD,
  OPERATION_COPY,
  OPERATION_DISPATCH,
  OPERATION_PASS,
  OPERATION_USER
} operation_kind;

// Never changes once it is in a sequence.
typedef struct operation {
  object base;
  operation_kind kind;
  bool is_on_host;
  bool starts_stretch, needs_barrier;
  bool touches_all; // of the device's memory
  uint64_t staging; // the offset of its data, or of its fault flag

  tn_tensor **tensors; // those that it reads, then those that it writes; a dispatch's are in their order
  size_t tensor_count, read_count;
  void *host; // of an upload or a download

  tn_kernel *kernel;
  kernel_call call;
  kernel_span *spans;

  tn_arguments *table, *callers_table;
  tn_heap *heap;
  vulkan_pass pass;
  mutex *table_lock; // if it is on the host

  tn_sequence_step_desc user;
} operation;

// A sequence as it stood at one time. Any thread may play it.
typedef struct script {
  object base;
  operation **operations;
  size_t count;
  size_t *stretch_starts, stretch_count; // the first has one more, where the last stretch ends
  uint64_t staging_bytes;
  bool uses_any_stage; // and not only those of shaders and copies
  bool draws_seeds;
  bool waits_midway; // or has work for the host, so that starting it is more than a submit
  memory_use *host_uses;
  size_t host_use_count;
  mutex *lock; // guards the spares
  struct playback *spares;
} script;

// The caller gets a reference. Fails with the sequence's first failure.
tn_status sequence_script(tn_sequence *s, script **result);
// Takes a reference to each operation.
tn_status script_create(tn_device *device, operation *const *operations, size_t count, uint64_t staging_bytes,
                        script **result);

// The staging memory and command buffers of one playback in flight.
typedef struct playback playback;

// Does all but wait for the last stretch. After a failure nothing is in flight.
tn_status playback_start(script *from, playback **started);
// Waits, copies the downloads out, and keeps the playback for another time.
tn_status playback_finish(playback *started);
// For an application's command buffer. On failure nothing is recorded, unless the user's own `record` failed.
tn_status script_encode(const script *from, VkCommandBuffer buffer);

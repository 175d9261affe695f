// A pass on the device, from host memory to host memory. It keeps its memory and commands for the next time.
#pragma once

#include "runtime/execute/engine.h"
#include "runtime/execute/staging.h"
#include "runtime/objects/tensor.h"
#include "runtime/pipeline/pipeline.h"

typedef struct host_pass {
  const void *const *inputs;
  void *const *outputs;
  uint32_t seed;
  uint64_t timeout_ns;
  void *heap;    // in host memory, for a plan that is not on the device; NULL means the runner's own
  bool is_trial; // part of a compile, whose lock may be held
  tn_waiting_fn while_waiting;
  void *user;
  double *step_seconds; // as in unit_arguments
  // NULL, or for each binding: its address if it lies on the device already, and else 0.
  const uint64_t *resident;
} host_pass;

#define MOST_PARTS 4 // each way

typedef struct round_trip {
  object base;
  flight *flight;
  specialisation *recorded; // NULL if the commands hold nothing
  staging room;
  tn_heap *heap;
  void *resident_memory; // the object that a late pass may still be using
  vulkan_pass pass;
  span in[2 * MOST_PARTS], out[2 * MOST_PARTS]; // what each leg copies to the device, and back
  size_t pass_leg;                              // a streamed pass runs between this one and the next
} round_trip;

// Makes `*trip` if it is NULL. `shared_heap` is NULL unless the trip is one of several that overlap. Those
// copy on lanes, and keep one heap there, as the queue runs one pass at a time.
tn_status round_trip_start(round_trip **trip, specialisation *s, const host_pass *pass,
                           tn_heap **shared_heap);
// Waits, copies the outputs, and reports the pass's fault.
tn_status round_trip_finish(round_trip *trip, tn_pipeline *pipeline, const host_pass *pass);

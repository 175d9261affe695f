// Builds a plan for an assignment. Where that has several sides, each run of layers on one is a segment, and
// what passes between segments lies in host memory.
#pragma once

#include "runtime/execute/runner.h"

// Where one of a segment's bindings lies: in one of the whole's, or else in the whole's heap.
typedef struct segment_link {
  size_t binding; // SIZE_MAX for the heap
  uint64_t offset;
} segment_link;

typedef struct segment {
  specialisation *part;
  segment_link *links;
  uint64_t table; // in the heap: room for a pointer to each binding
} segment;

// `s` has been lowered. Needs an arena guard.
tn_status split_build(const compile_job *job, specialisation *s, struct placement *p,
                      const tn_units *assignment);
tn_status split_run(runner *r, tn_pipeline *pipeline, const specialisation *s, const host_pass *pass);
// A segment's pass within the whole's. Its inputs stay in place until the runner's next run.
host_pass split_pass(const runner *r, const specialisation *s, size_t index, const host_pass *whole);

// A model compiled for one set of input shapes.
//
// Where a size depends on data, lowering stops with a question. The specialisation then computes only that
// value, and each answer leads to another one. So they form a tree, whose leaves compute the model's outputs.
#pragma once

#include "base/jobs.h"
#include "runtime/graph.h"
#include "runtime/weights.h"
#include "units/vulkan/program.h"

#include <tenon/pipeline.h>

typedef struct answer {
  const void *data;
  uint64_t bytes;
} answer;

typedef struct specialisation_request {
  hash128 key;            // of the shapes and the answers
  const tn_shape *shapes; // one for each input
  const answer *answers;
  size_t answer_count;
} specialisation_request;

// Never changes once it is made, but for `last_used`.
typedef struct specialisation {
  object base;
  tn_graph *graph;
  weight_store *store;
  arena memory;
  hash128 key;
  uint64_t last_used; // belongs to the pipeline's cache

  const char *question;  // names the layer that asks; NULL for a leaf
  size_t question_input; // the input that is the answer, if there is no plan
  plan *plan;
  tn_binding *bindings; // the inputs, then the outputs; a question has one output
  size_t input_count, output_count;
  tn_units units;
  bool on_device, uses_seed;

  weight **weights;          // for each of the plan's tensors; NULL for one that is not in the store
  const void **host_weights; // the same, for the cpu unit
  uint64_t weight_bytes;
  vulkan_program program;
} specialisation;

// The caller holds the pipeline's compile lock, or has the only handle. `ahead` is the description if this is
// a profile, and NULL if it is compiled just in time.
tn_status specialisation_create(tn_pipeline *pipeline, const specialisation_request *request,
                                const tn_compile_desc *ahead, specialisation **result);

// The table behind tn_arguments.
#pragma once

#include "runtime/objects/tensor.h"
#include "runtime/pipeline/pipeline.h"

#include <tenon/arguments.h>

struct tn_arguments {
  object base;
  tn_pipeline *pipeline;
  size_t count;    // of the bindings
  size_t capacity; // with room for the counts of bounded outputs, which a prepare may add
  tn_tensor **tensors;
  tn_shape *shapes;       // of the inputs
  specialisation *chosen; // for those shapes, if `is_prepared`; else the last one
  bool is_prepared;
  uint32_t repairs; // the pipeline's, when it was prepared
  bool is_checked;  // the tensors fit `chosen`, and `bases` has their addresses
  uint64_t *bases;  // as in vulkan_pass
  uint32_t seed;
  vulkan_range fault;
  phrase host_fault; // the message, if a pass on the cpu unit met a bad value
};

// An output, or state.
static inline bool arguments_writes(const tn_arguments *arguments, size_t index) {
  const tn_graph *graph = arguments->pipeline->graph;
  return index >= graph->info.input_count || (graph->is_state && graph->is_state[index]);
}

// A table of its own, with the same tensors and seed.
tn_status arguments_copy(tn_arguments *arguments, tn_arguments **copy);
// Binds what has been checked. `shape` is read for an input's tensor.
void arguments_put(tn_arguments *arguments, const tn_binding *binding, tn_tensor *tensor,
                   const tn_shape *shape);
// Checks all that a pass needs, and fills in `pass`. Allocates nothing unless it compiles.
tn_status arguments_resolve(tn_arguments *arguments, const tn_pipeline *pipeline, const tn_heap *heap,
                            vulkan_pass *pass);

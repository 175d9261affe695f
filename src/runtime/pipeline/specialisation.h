// A model compiled for one set of input shapes.
//
// Where a size depends on data, lowering stops with a question. The specialisation then computes that
// value, and each answer leads to another one, which goes on from what this one has kept. So they form a
// tree, whose leaves compute the model's outputs.
//
// It runs on one side: the Vulkan device, the cpu unit or a plug-in. Or it is split into segments, each of
// which is a specialisation on one side. Only one that is `on_device` can be recorded in a command buffer.
#pragma once

#include "base/jobs.h"
#include "runtime/objects/graph.h"
#include "runtime/pipeline/stage.h"
#include "runtime/pipeline/weights.h"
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
  const hash128 *kept; // the keys of what the stage before has left
  size_t kept_count;
  bool keeps_profile;   // even if the pipeline has learnt more since: the caller's heap was made for it
  bool takes_any_shape; // even if the pipeline is not just in time
  const struct ir_family
      *family; // NULL, or the sizes that it is to serve, of which these shapes are the largest
} specialisation_request;

// Where one of a segment's bindings lies: in one of the whole's, or else in the whole's heap.
typedef struct segment_link {
  size_t binding; // SIZE_MAX for the heap
  uint64_t offset;
} segment_link;

typedef struct segment {
  struct specialisation *part;
  segment_link *links;
  uint64_t table; // in the heap: room for a pointer to each binding
} segment;

// Never changes once it is made, but for `last_used` and `replaced`.
typedef struct specialisation {
  object base;
  tn_graph *graph;
  weight_store *store;
  arena memory;
  hash128 key;
  uint64_t last_used;              // belongs to the pipeline's cache
  uint32_t generation;             // of the pipeline's widenings
  struct specialisation *replaced; // the profile whose place it took
  // For a size in a range: the one whose graph, weights and shaders it uses, and its place among the
  // profiles.
  struct specialisation *largest;
  size_t profile;

  const char *question;  // names the layer that asks; NULL for a leaf
  size_t question_input; // the input that is the answer, if there is nothing to compute
  ir_graph *ir;          // NULL then
  stage_links links;
  text trace;
  tn_binding *bindings; // the inputs, then the outputs; a stage has more of each, as its links say
  size_t input_count, output_count;
  tn_units units;
  bool on_device, uses_seed, assigns_variables;

  uint64_t heap_bytes, weight_bytes;

  // Either a program, or segments.
  unit_program *program;
  tn_plugin *plugin;
  weight **weights;          // for each of the plan's tensors; NULL for one that is not in the store
  const void **host_weights; // the same, for a unit on the host
  ARRAY(segment *) segments;

  struct placement *placement;      // why each layer is where it is; NULL in a segment
  struct specialisation *from_host; // NULL, or another plan that is faster from host memory
} specialisation;

// A question's output is not one of the model's.
static inline size_t known_bindings(const specialisation *s) {
  return s->input_count + (s->question ? 0 : s->output_count);
}

// For one that is `on_device`.
static inline const vulkan_program *device_program(const specialisation *s) {
  return (const vulkan_program *)s->program;
}

// One that has `largest`'s graph, and is yet to be given its key, bindings and program. NULL if memory runs
// out.
specialisation *specialisation_share(specialisation *largest);

// The stages of making one, which placement goes through for each plan that it tries. All need an arena
// guard.

typedef struct compile_job {
  tn_pipeline *pipeline;
  const specialisation_request *request;
  const tn_compile_desc *ahead; // the description if this is a profile; NULL if it is compiled just in time
  bool keeps_quantisers;        // as the model spells them, and not in the form that shaders take
} compile_job;

// Sets `*s`, with an empty graph, even if it then fails.
tn_status specialisation_start(const compile_job *job, specialisation **s);
// Fills in the graph, and runs the passes that all units share. There is no graph if there is to be no plan.
tn_status specialisation_lower(const compile_job *job, specialisation *s);
void specialisation_describe_bindings(specialisation *s);
// `units` are those of one side. `layer_units` is as in compile_options. `*p` is NULL if that side takes no
// plan.
tn_status specialisation_plan(const compile_job *job, specialisation *s, tn_units units,
                              const tn_units *layer_units, plan **p);
// Makes the program and the weights.
tn_status specialisation_finish(const compile_job *job, specialisation *s, tn_units units, const plan *p);
progress compile_job_meter(const compile_job *job);

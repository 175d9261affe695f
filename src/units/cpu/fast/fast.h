// The cpu unit's fast path. Views are strides, images stay channels-last between layers, maps are fused and
// vectorised, and products run on oneDNN where it is present. Any other node goes to the portable kernels.
#pragma once

#include "base/share.h"
#include "units/cpu/portable/cpu.h"
#include "units/cpu/portable/walk.h"

typedef struct fast_buffer fast_buffer;
typedef struct fast_step fast_step;
typedef struct fast_call fast_call;

// A strided tensor. An axis of one element has the stride 0.
typedef struct fast_view {
  fast_buffer *buffer; // NULL for no tensor
  tn_type type;
  tn_shape shape;
  int64_t offset; // in elements, as the strides are
  cpu_strides strides;
} fast_view;

typedef struct fast_kernel {
  const char *name;
  tn_status (*run)(const fast_step *step, const fast_call *call); // NULL for a block's marker
} fast_kernel;

struct fast_step {
  const fast_kernel *kernel;
  const char *name;   // the kernel's, or one that says more
  ir_value root;      // the value that it writes, or lays out anew
  plan_values values; // all that it computes, and the views that lead to it
  fast_view *in, out;
  int in_count;
  int overwritable;     // how many of `in`, from the first, may be `out` itself
  int depth;            // how many blocks are around it
  fast_buffer *scratch; // may be NULL
  const void *detail;   // the kernel's own
};

typedef struct fast_options {
  thread_pool *threads;
  share_table *weights; // where the programs of one model share their weights
  tn_precision precision;
  bool is_decoder; // see compile_options
} fast_options;

// It is made in two moves, so that the caller can spread the second over threads: create, then run each job.
// After that it never changes. All zeros can be destroyed.
typedef struct fast_program {
  const plan *plan;
  ir_graph *graph; // the plan's
  fast_options options;
  arena memory;
  ARRAY(fast_step) steps;
  size_t *marker_steps; // for each marker among the plan's steps, its place among these
  fast_buffer **places; // for each value; NULL if it has none: see places.c
  ARRAY(fast_buffer *) weights;
  ARRAY(struct fast_product *) products;
  uint64_t heap_bytes, weight_bytes;
} fast_program;

// The plan is for the cpu unit, and outlives the program, which needs a heap of its own size. Needs an arena
// guard.
tn_status fast_program_create(fast_program *program, const plan *p, const fast_options *options);
size_t fast_program_job_count(const fast_program *program);
// Packs a weight or makes a product's code. Needs an arena guard.
tn_status fast_program_run_job(fast_program *program, size_t index);
void fast_program_destroy(fast_program *program);

// Of the arguments' `weights`, it reads only the variables. A step's time is over all trips. Many threads may
// run one program. Needs no arena guard.
tn_status fast_run(const fast_program *program, const unit_arguments *arguments);

// "oneDNN 3.13.4", or NULL if products run on the portable kernels. Loads the library.
const char *fast_library_name(void);

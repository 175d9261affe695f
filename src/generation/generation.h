// The objects behind <tenon/generate.h>.
#pragma once

#include "generation/step.h"
#include "ir/shape.h"
#include "runtime/objects/tensor.h"

#include <tenon/sequence.h>

#define TOKENS_AHEAD 4

struct tn_generator {
  object base;
  tn_device *device; // the caller's, or a cpu device of its own
  bool owns_device;
  const decoder *decoder;
  tn_pipeline *pipeline, *encoder;
  arena memory;
  tn_generator_info info;
};

struct tn_generation {
  object base;
  tn_generator *generator;
  tn_generation_info info;
  int32_t *ids;                      // has the places of STEP_IDS
  size_t cached;                     // how many of the ids the cache has
  bool is_spoilt;                    // the cache may hold anything
  bool has_listened, has_made_first; // the encoder has run, and the first pass
  tn_tensor **tensors;               // for each of the step's inputs, and its output
  tn_arguments *arguments;
  tn_heap *heap;
  bool is_ready; // the arguments and the device's text are those of the pass that adds a token
};

static inline size_t generation_input_count(const tn_generation *self) {
  return self->generator->decoder->step->info.input_count;
}

// Gives an input a tensor of this shape. A new one holds anything.
tn_status generation_bind(tn_generation *self, size_t index, const tn_shape *shape);
// The same, and fills it. NULL `data` means zeros.
tn_status generation_set(tn_generation *self, size_t index, const tn_shape *shape, const void *data);

// The graph of one pass of a decoder: it reads some ids of the text, extends the cache, and may choose a
// token.
#pragma once

#include "generation/pairs.h"

#include <tenon/generate.h>

// Its first inputs. The decoder's own follow, for those that have tensors. An input with an open size picks
// the plan: CHUNK has one element for each id that the pass reads, and the others have one or none.
typedef enum step_input {
  STEP_CHUNK,
  STEP_IS_FIRST, // it takes the branch that has no past
  STEP_PENALTY,
  STEP_TEMPERATURE,
  STEP_TOP_K,
  STEP_TOP_P,
  STEP_DRAWS,  // one for each place in the text
  STEP_LENGTH, // how many ids the cache has
  STEP_IDS,
  STEP_OWN_INPUTS
} step_input;

typedef enum input_role {
  ROLE_IDS,
  ROLE_MASK,
  ROLE_POSITIONS,
  ROLE_BRANCH,
  ROLE_KEPT_ROWS,
  // These have tensors.
  ROLE_HEARD, // the encoder's output
  ROLE_HEARD_MASK,
  ROLE_CROSS_CACHE, // made from that by the first pass
  ROLE_CACHE,
  ROLE_RECURRENT, // has a fixed shape
} input_role;

typedef struct decoder_input {
  input_role role;
  int axis;       // of a cache's length
  size_t output;  // that replaces it
  size_t binding; // among the step's inputs
} decoder_input;

typedef struct decoder {
  object base;
  arena memory;
  tn_graph *step, *model; // the first keeps this, and the second
  int64_t capacity;
  decoder_input *inputs;
  size_t logits;
  bool has_branch, is_recurrent, needs_encoder;
  bool reads_one_id;          // in a pass that has a past
  _Atomic int64_t vocabulary; // once a pass that chooses has been lowered
} decoder;

// The graph's `context` is the decoder.
tn_status step_graph_create(const tn_generator_desc *desc, tn_graph **graph);
static inline bool role_has_tensor(input_role role) { return role >= ROLE_HEARD; }

// What a plan is made for.
#pragma once

#include "base/hash.h"
#include "base/text.h"
#include "plan/target.h"

typedef struct compile_options {
  plan_target target;
  tn_precision precision;
  const char *const *fp32_layers; // names of layers that keep fp32 whatever the precision
  size_t fp32_layer_count;
  bool no_fusion; // every value that is computed gets a step; for finding faults
  text *trace;    // if not NULL, takes the graph or the plan after each pass
  // If not NULL, keeps what was measured of large constants for later compiles of the same model, so that a
  // new shape does not read the weights again. One compile may use it at a time.
  hash_table *constant_magnitudes;
  bool is_prepared;            // compile_prepare has run on the graph, or on the one that it is a part of
  const tn_units *layer_units; // if not NULL, the units that each layer may use, among the target's
  const struct tn_image_binding *images; // the bindings that are images
  size_t image_count;
  bool has_one_shape; // so no other plan will want its weights
  bool has_ranges;    // so a rewrite had better not depend on the value of a constant that a size may give
  bool is_decoder;    // a generator's: its plans share weights, and keys that a bias of -infinity hides are
                      // finite
} compile_options;

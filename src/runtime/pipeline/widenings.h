// What a pipeline knows of the layers that fp16 does not serve, and how it learns more.
#pragma once

#include "ir/graph.h"

#include <stdatomic.h>
#include <tenon/pipeline.h>

typedef enum widening_origin { WIDENED_BY_CALLER, WIDENED_BY_FAULT, WIDENED_BY_TOLERANCE } widening_origin;

typedef struct widening {
  tn_widening shown;
  widening_origin origin;
} widening;

// They change under both of the pipeline's locks, and are read under either.
typedef struct widenings {
  ARRAY(widening *) list;
  atomic_uint generation; // goes up when plans that were made before are out of date
  bool has_model_key;
  hash128 model_key; // names the model in the cache folder
} widenings;

// These need an arena guard, and the pipeline's compile lock or its only handle.

// Copies it, unless there is an equal one.
void widenings_add(tn_pipeline *pipeline, tn_widening added, widening_origin origin);
tn_status widenings_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc);
// Sets the `needs` of a lowered graph's layers. The first graph also brings what the cache folder has for it.
void widenings_apply(tn_pipeline *pipeline, ir_graph *g);
// Those of one origin, in the cache folder. Recalling gives false if it has no such entry.
void widenings_remember(tn_pipeline *pipeline, hash128 key, widening_origin origin, arena *scratch);
bool widenings_recall(tn_pipeline *pipeline, hash128 key, widening_origin origin, arena *scratch);

// As a count of earlier repairs: none will follow, so this one widens all that might fail.
#define NO_MORE_REPAIRS 64
// For a run that met TN_ERROR_RANGE, after `earlier_repairs` of its own. `generation` is from before it
// began. If this succeeds, the run is worth making again. Needs neither guard nor lock.
tn_status widenings_learn(tn_pipeline *pipeline, uint32_t generation, int earlier_repairs);

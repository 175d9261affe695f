// The pipelines that were compiled on a caller's behalf and used last. Any thread may use it.
#pragma once

#include "base/hash.h"

#include <tenon/pipeline.h>

// An object: see runtime/objects/object.h.
typedef struct pipeline_cache pipeline_cache;

tn_status pipeline_cache_create(pipeline_cache **cache);

// What to compile, just in time, if the cache has nothing under the key.
typedef struct cached_compile {
  hash128 key; // the cache adds the device and the options to it
  tn_device *device;
  tn_units units;
  tn_precision precision;
  tn_status (*make_graph)(void *context, tn_graph **graph);
  void *context;
} cached_compile;

// The caller gets a reference.
tn_status pipeline_cache_get(pipeline_cache *cache, const cached_compile *wanted, tn_pipeline **pipeline);

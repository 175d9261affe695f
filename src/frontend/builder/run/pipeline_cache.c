#include "frontend/builder/run/pipeline_cache.h"

#include "base/thread.h"
#include "runtime/objects/object.h"

#define CAPACITY 64

typedef struct entry {
  hash128 key;
  tn_pipeline *pipeline; // keeps its device's struct, so no other device has that address
  uint64_t last_used;
} entry;

struct pipeline_cache {
  object base;
  mutex *lock;
  uint64_t clock;
  entry entries[CAPACITY];
};

static void clear_cache(void *self) {
  pipeline_cache *cache = self;
  for (size_t i = 0; i < CAPACITY; i++) tn_pipeline_release(cache->entries[i].pipeline);
  mutex_destroy(cache->lock);
}

tn_status pipeline_cache_create(pipeline_cache **cache) {
  *cache = object_create(sizeof **cache, clear_cache, NULL);
  return *cache ? mutex_create(&(*cache)->lock) : TN_ERROR_MEMORY;
}

// The entry with the key, or else the one to replace.
static entry *place_of(pipeline_cache *cache, hash128 key) {
  entry *oldest = cache->entries;
  for (entry *e = cache->entries; e < cache->entries + CAPACITY; e++) {
    if (e->pipeline && hash_equal(e->key, key)) return e;
    if (e->last_used < oldest->last_used) oldest = e;
  }
  return oldest;
}

static tn_pipeline *find(pipeline_cache *cache, hash128 key) {
  mutex_lock(cache->lock);
  entry *e = place_of(cache, key);
  tn_pipeline *found = hash_equal(e->key, key) ? object_retain(e->pipeline) : NULL;
  if (found) e->last_used = ++cache->clock;
  mutex_unlock(cache->lock);
  return found;
}

static void keep(pipeline_cache *cache, hash128 key, tn_pipeline *pipeline) {
  mutex_lock(cache->lock);
  entry *e = place_of(cache, key);
  tn_pipeline *replaced = e->pipeline;
  *e = (entry){key, object_retain(pipeline), ++cache->clock};
  mutex_unlock(cache->lock);
  tn_pipeline_release(replaced);
}

tn_status pipeline_cache_get(pipeline_cache *cache, const cached_compile *wanted, tn_pipeline **pipeline) {
  const uint64_t options[] = {(uintptr_t)wanted->device, wanted->units, wanted->precision};
  hash128 key = hash_bytes(wanted->key, options, sizeof options);
  *pipeline = find(cache, key);
  if (*pipeline) return TN_OK;
  tn_graph *graph;
  TRY(wanted->make_graph(wanted->context, &graph));
  tn_status status = tn_compile(
      wanted->device, graph,
      TN_DESC(tn_compile_desc, .units = wanted->units, .precision = wanted->precision, .just_in_time = true),
      pipeline);
  tn_graph_release(graph);
  if (status == TN_OK) keep(cache, key, *pipeline);
  return status;
}

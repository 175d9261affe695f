// Finds the specialisation for a run: a profile, or one from the pipeline's bounded cache.
#include "runtime/pipeline/pipeline.h"

#include "ir/shape.h"
#include "runtime/pipeline/ranges.h"

#include <stdlib.h>

// Runs that fail leave questions that lead to no leaf, so those need a bound of their own.
#define QUESTIONS_PER_LEAF 256
#define PROFILES_IN_A_MESSAGE 8

static specialisation *find_profile(const tn_pipeline *pipeline, hash128 key, size_t *index) {
  for (*index = 0; *index < pipeline->info.profile_count; ++*index) {
    specialisation *s = pipeline->profiles[*index];
    if (hash_equal(s->key, key)) return s;
  }
  return NULL;
}

static bool is_current(const tn_pipeline *pipeline, const specialisation *s) {
  return s->generation == pipeline->widenings.generation;
}

static bool answers(const tn_pipeline *pipeline, const specialisation *s,
                    const specialisation_request *request) {
  if (!hash_equal(s->key, request->key)) return false;
  return s->largest && request->keeps_profile ? s->largest == pipeline->profiles[s->profile]
                                              : is_current(pipeline, s);
}

static specialisation *find_in_cache(tn_pipeline *pipeline, const specialisation_request *request) {
  specialisation *found = NULL;
  mutex_lock(pipeline->cache_lock);
  for (size_t i = 0; i < pipeline->cache_count && !found; i++)
    if (answers(pipeline, pipeline->cache[i], request)) found = object_retain(pipeline->cache[i]);
  if (found) found->last_used = ++pipeline->clock;
  mutex_unlock(pipeline->cache_lock);
  return found;
}

// A run visits its questions just before its leaf. So a question that is older than the oldest leaf leads to
// no other, and goes with it.
static void evict(tn_pipeline *pipeline) {
  uint64_t oldest = UINT64_MAX, oldest_leaf = UINT64_MAX;
  size_t leaves = 0;
  for (size_t i = 0; i < pipeline->cache_count; i++) {
    const specialisation *s = pipeline->cache[i];
    leaves += !s->question;
    if (s->last_used < oldest) oldest = s->last_used;
    if (!s->question && s->last_used < oldest_leaf) oldest_leaf = s->last_used;
  }
  uint64_t cut = 0;
  if (pipeline->cache_count / QUESTIONS_PER_LEAF > pipeline->cache_capacity) cut = oldest;
  if (leaves > pipeline->cache_capacity) cut = oldest_leaf;
  size_t kept = 0;
  for (size_t i = 0; i < pipeline->cache_count; i++) {
    if (pipeline->cache[i]->last_used > cut)
      pipeline->cache[kept++] = pipeline->cache[i];
    else
      object_release(pipeline->cache[i]);
  }
  pipeline->cache_count = kept;
}

// With no memory for it, the specialisation only serves the run in hand.
static void add_to_cache(tn_pipeline *pipeline, specialisation *s) {
  mutex_lock(pipeline->cache_lock);
  specialisation **grown =
      (specialisation **)realloc((void *)pipeline->cache, (pipeline->cache_count + 1) * sizeof *grown);
  if (grown) {
    pipeline->cache = grown;
    s->last_used = ++pipeline->clock;
    pipeline->cache[pipeline->cache_count++] = object_retain(s);
    evict(pipeline);
  }
  mutex_unlock(pipeline->cache_lock);
}

void pipeline_clear_cache(tn_pipeline *pipeline) {
  for (size_t i = 0; i < pipeline->cache_count; i++) object_release(pipeline->cache[i]);
  free((void *)pipeline->cache);
}

static size_t matching_inputs(const specialisation *s, const tn_shape *shapes) {
  size_t count = 0;
  while (count < s->input_count && shape_equal(&s->bindings[count].shape, &shapes[count])) count++;
  return count;
}

// Blames the first input that fits no profile together with those before it.
static tn_status fail_outside_profiles(const tn_pipeline *pipeline, const tn_shape *shapes) {
  size_t input = 0, listed = 0;
  for (size_t i = 0; i < pipeline->info.profile_count; i++) {
    size_t matching = matching_inputs(pipeline->profiles[i], shapes);
    if (matching > input) input = matching;
  }
  phrase known = {""};
  const tn_shape *last = NULL;
  for (size_t i = 0; i < pipeline->info.profile_count && listed <= PROFILES_IN_A_MESSAGE; i++) {
    const tn_shape *shape = &pipeline->profiles[i]->bindings[input].shape;
    if (matching_inputs(pipeline->profiles[i], shapes) != input || (last && shape_equal(last, shape)))
      continue;
    phrase_add(&known, last ? ", " : "",
               listed++ < PROFILES_IN_A_MESSAGE ? shape_describe(shape).chars : "...", "");
    last = shape;
  }
  return fail(
      TN_ERROR_ARGUMENT,
      "input \"%s\" has the shape %s, but %sthe profiles have %s. Add a profile, or compile just in time.",
      pipeline->bindings[input].name, shape_describe(&shapes[input]).chars,
      input ? "beside the inputs before it " : "", known.chars);
}

tn_status pipeline_specialise(tn_pipeline *pipeline, const specialisation_request *request,
                              specialisation **result) {
  size_t index;
  specialisation *profile = find_profile(pipeline, request->key, &index);
  bool serves = profile && (request->keeps_profile || is_current(pipeline, profile));
  *result = serves ? object_retain(profile) : find_in_cache(pipeline, request);
  if (*result) return TN_OK;
  bool may_compile = profile || pipeline->just_in_time || request->takes_any_shape || request->answer_count;
  tn_status status = TN_OK;
  if (pipeline->ranges && !profile && !request->answer_count) {
    status = ranges_check(pipeline, request->shapes);
    if (status == TN_OK && pipeline->ranges->families.count) status = ranges_fit(pipeline, request, result);
    if (*result) add_to_cache(pipeline, *result);
    if (*result || (status != TN_OK && !may_compile)) return status;
  } else if (!may_compile) {
    return fail_outside_profiles(pipeline, request->shapes);
  }
  specialisation_request own = *request;
  own.family = ranges_family(pipeline, index);
  status = TN_OK;
  mutex_lock(pipeline->compile_lock);
  // Another thread may have compiled it while this one waited.
  *result = find_in_cache(pipeline, request);
  if (!*result) {
    status = pipeline->specialise(pipeline, &own, profile ? &(tn_compile_desc){0} : NULL, result);
    if (status == TN_OK) add_to_cache(pipeline, *result);
  }
  mutex_unlock(pipeline->compile_lock);
  return status;
}

tn_status pipeline_renew_profile(tn_pipeline *pipeline, size_t index, arena *scratch,
                                 specialisation **result) {
  const specialisation *profile = pipeline->profiles[index];
  tn_shape *shapes = ARENA_NEW(scratch, tn_shape, profile->input_count);
  for (size_t i = 0; i < profile->input_count; i++) shapes[i] = profile->bindings[i].shape;
  return pipeline_specialise(pipeline, &(specialisation_request){profile->key, shapes}, result);
}

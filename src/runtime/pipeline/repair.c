// Turns the faults of fp16 that were reported into widenings.
#include "runtime/pipeline/pipeline.h"
#include "units/vulkan/spirv.h"

// A run's first repairs widen one layer each. From then on each takes in twice as many as the last, so that a
// model whose every layer fails is mended in few compiles.
#define NARROW_REPAIRS 6
// What made an operand 0 is seldom the layer before.
#define FIRST_LAYERS_BEFORE 16

typedef struct lesson {
  tn_pipeline *pipeline;
  int earlier_repairs;
  arena scratch;
} lesson;

static int32_t reach_of(const fault *reported, int earlier_repairs) {
  enum { LONGEST_SHIFT = 24 };
  if (reported->has_earlier_cause)
    return earlier_repairs > LONGEST_SHIFT ? INT32_MIN : -(FIRST_LAYERS_BEFORE << earlier_repairs);
  if (earlier_repairs < NARROW_REPAIRS) return 0;
  return earlier_repairs > LONGEST_SHIFT ? INT32_MAX : 4 << (earlier_repairs - NARROW_REPAIRS);
}

static const char *describe_reach(int32_t reach, arena *memory) {
  if (reach == 0) return "It is";
  if (reach == INT32_MIN) return "Every layer is";
  if (reach == INT32_MAX) return "It and every later layer are";
  return arena_format(memory, "It and up to %d layers %s it are", reach < 0 ? -reach : reach,
                      reach < 0 ? "before" : "after");
}

static tn_status learn(void *context) {
  lesson *l = context;
  tn_pipeline *pipeline = l->pipeline;
  bool has_learnt = false;
  for (size_t i = 0; i < pipeline->faults.faults.count; i++) {
    const fault *each = &pipeline->faults.faults.items[i];
    if (!each->is_reported || each->generation != pipeline->widenings.generation) continue;
    if (!spirv_has_compiler())
      return fail(TN_ERROR_RANGE,
                  "%s. This runtime has no shader compiler to widen it with. Make the package again, with "
                  "such an input among its samples.",
                  each->message);
    int32_t reach = reach_of(each, l->earlier_repairs);
    const char *note =
        arena_format(&l->scratch, "%s. %s now wider.", each->message, describe_reach(reach, &l->scratch));
    widenings_add(pipeline, (tn_widening){each->layer, each->need, reach, note}, WIDENED_BY_FAULT);
    has_learnt = true;
  }
  if (!has_learnt) return TN_OK;
  pipeline->widenings.generation++;
  widenings_remember(pipeline, pipeline->widenings.model_key, WIDENED_BY_FAULT, &l->scratch);
  return TN_OK;
}

// Does nothing if another thread has learnt since `generation`.
static tn_status learn_under_lock(tn_pipeline *pipeline, uint32_t generation, int earlier_repairs) {
  lesson l = {pipeline, earlier_repairs};
  mutex_lock(pipeline->compile_lock);
  tn_status status = generation == pipeline->widenings.generation ? arena_guard(learn, &l) : TN_OK;
  mutex_unlock(pipeline->compile_lock);
  arena_free(&l.scratch);
  return status;
}

tn_status widenings_learn(tn_pipeline *pipeline, uint32_t generation, int earlier_repairs) {
  return earlier_repairs <= NO_MORE_REPAIRS ? learn_under_lock(pipeline, generation, earlier_repairs)
                                            : TN_ERROR_RANGE;
}

// The old one lives on, since a command buffer may hold it.
static void replace_profile(tn_pipeline *pipeline, size_t index, specialisation *renewed) {
  mutex_lock(pipeline->cache_lock);
  specialisation *old = pipeline->profiles[index];
  if (renewed->generation > old->generation) {
    renewed->replaced = old;
    pipeline->profiles[index] = object_retain(renewed);
    if (renewed->heap_bytes > pipeline->heap_bytes) pipeline->heap_bytes = renewed->heap_bytes;
  }
  mutex_unlock(pipeline->cache_lock);
  object_release(renewed);
}

static tn_status renew_profiles(void *context) {
  lesson *l = context;
  tn_pipeline *pipeline = l->pipeline;
  for (size_t i = 0; i < pipeline->info.profile_count; i++) {
    specialisation *renewed;
    TRY(pipeline_renew_profile(pipeline, i, &l->scratch, &renewed));
    replace_profile(pipeline, i, renewed);
  }
  return TN_OK;
}

tn_status tn_pipeline_repair(tn_pipeline *pipeline) {
  TRY(object_check(pipeline, "pipeline"));
  TRY(learn_under_lock(pipeline, pipeline->widenings.generation, NO_MORE_REPAIRS));
  lesson l = {pipeline};
  tn_status status = arena_guard(renew_profiles, &l);
  arena_free(&l.scratch);
  pipeline->repairs++;
  return device_check_messages(pipeline->base.device, status);
}

#include "units/vulkan/spills.h"

#include "units/vulkan/inspect.h"

#include <stdlib.h>

#define LEANEST_VARIANT (-6)

// The steps that have the same variant 0.
typedef struct question {
  hash128 key;
  const plan_step *step;
  int variant;
} question;

typedef struct inquiry {
  const unit_job *job;
  vulkan_device *device;
  arena memory, *scratch; // the second for each thread
  hash128 *keys;          // for each step that has a kernel
  ARRAY(question *) open;
  int *variants;
} inquiry;

static tn_status generate(inquiry *work, const plan_step *step, int variant, arena *scratch, kernel *first) {
  step_kernels made;
  arena_free(scratch);
  TRY(kernel_generate(work->job->view.caps, work->job->plan, step, variant, scratch, &made));
  *first = made.kernels[0];
  return TN_OK;
}

// Where sizes change from run to run, one answer serves them all.
static tn_status find_key(void *context, size_t index, int worker) {
  inquiry *work = context;
  const plan_step *step = &work->job->plan->steps.items[index];
  if (!plan_step_has_kernel(step)) return TN_OK;
  kernel k;
  TRY(generate(work, step, 0, &work->scratch[worker], &k));
  hash128 key = hash_string(hash_string(work->device->physical.driver_key, "spills"), k.outline);
  key = hash_string(key, tn_version()); // another release's variants may differ
  work->keys[index] = work->job->history ? key : hash_bytes(key, k.sizes, k.size_count * sizeof *k.sizes);
  return TN_OK;
}

// The device keeps its recent shaders, so the program will find the one that is chosen.
static tn_status count_spills(vulkan_device *device, const shader_source *source, int32_t *spills) {
  vulkan_shader *shader = vulkan_shader_find(device, vulkan_shader_key(source));
  if (!shader) TRY(vulkan_shader_create(device, source, &shader));
  register_use use;
  tn_status status = vulkan_shader_registers(device, shader, &use);
  vulkan_shader_release(device, shader);
  *spills = use.spills;
  return status;
}

static tn_status answer(void *context, size_t index, int worker) {
  inquiry *work = context;
  question *q = work->open.items[index];
  arena *scratch = &work->scratch[worker];
  int32_t fewest = INT32_MAX;
  for (int variant = 0; variant >= LEANEST_VARIANT && fewest > 0; variant--) {
    kernel k;
    int32_t spills = 0;
    TRY(generate(work, q->step, variant, scratch, &k));
    shader_source source = {kernel_source(&k, NULL, scratch), k.full_subgroups, k.name};
    TRY(fail_context(count_spills(work->device, &source, &spills), "kernel %s", k.name));
    if (spills >= fewest) continue;
    fewest = spills;
    q->variant = variant;
  }
  progress_advance(work->job->meter);
  return TN_OK;
}

static bool recall(vulkan_device *device, question *q) {
  blob saved = disk_cache_read(&device->disk, q->key);
  int variant = saved.bytes == 1 ? -*(uint8_t *)saved.data : 1;
  free(saved.data);
  bool is_known = variant <= 0 && variant >= LEANEST_VARIANT;
  if (is_known) q->variant = variant;
  return is_known;
}

static tn_status inquire(void *context) {
  inquiry *work = context;
  const unit_job *job = work->job;
  size_t count = job->plan->steps.count;
  work->scratch = ARENA_NEW(&work->memory, arena, thread_pool_size(job->threads));
  work->keys = ARENA_NEW(&work->memory, hash128, count);
  TRY(jobs_run(job->threads, count, find_key, work));
  hash_table by_key = {.memory = &work->memory};
  for (size_t i = 0; i < count; i++) {
    const plan_step *step = &job->plan->steps.items[i];
    if (!plan_step_has_kernel(step) || hash_table_get(&by_key, work->keys[i])) continue;
    question *q = arena_copy(&work->memory, &(question){work->keys[i], step}, sizeof *q);
    hash_table_set(&by_key, q->key, (uintptr_t)q);
    if (!recall(work->device, q)) ARRAY_PUSH(&work->memory, work->open, q);
  }
  if (work->open.count) progress_begin(job->meter, "kernels", work->open.count);
  TRY(jobs_run(job->threads, work->open.count, answer, work));
  for (size_t i = 0; i < work->open.count; i++)
    disk_cache_write(&work->device->disk, work->open.items[i]->key,
                     (blob){&(uint8_t){-work->open.items[i]->variant}, 1});
  for (size_t i = 0; i < count; i++)
    if (plan_step_has_kernel(&job->plan->steps.items[i]))
      work->variants[i] = ((question *)hash_table_get(&by_key, work->keys[i]))->variant;
  return TN_OK;
}

tn_status vulkan_avoid_spills(const unit_job *job, int *variants) {
  inquiry work = {job, job->view.processor};
  work.variants = variants;
  tn_status status = arena_guard(inquire, &work);
  for (int i = 0; work.scratch && i < thread_pool_size(job->threads); i++) arena_free(&work.scratch[i]);
  arena_free(&work.memory);
  return status;
}

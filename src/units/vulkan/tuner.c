#include "units/vulkan/tuner.h"

#include "base/number.h"
#include "base/type.h"
#include "plan/texels.h"
#include "units/vulkan/queue.h"
#include "units/vulkan/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A candidate is repeated for about this long between two timestamps.
#define SAMPLE_US 400.0
#define MOST_REPEATS 32
#define SAMPLES 5
// One that is this many times slower than the best so far is timed only once.
#define HOPELESS 3.0
// Variant 0 stays unless another beats it by more than the noise.
#define MARGIN 0.98
// A GPU that has been idle takes a while to raise its clocks.
#define FIRST_WARMUP_SECONDS 1.0
#define WARMUP_SECONDS 0.005
// A software driver takes seconds to compile each candidate, so it tries only the likeliest.
#define SOFTWARE_VARIANTS 3

// The steps that have the same source as variant 0.
typedef struct contest {
  hash128 key;
  const plan_step *step;
  int variants;
  int winner;             // -1 until it is known
  size_t first_candidate; // among the steps of the trial plan
} contest;

typedef struct tuner {
  vulkan_device *device;
  const vulkan_caps *caps;
  const plan *plan;
  thread_pool *threads;
  progress *meter;
  int *result, forced;
  arena memory, scratch;
  contest **contest_of; // for each step; NULL if it has no choice
  ARRAY(contest *) open;
  plan trial; // has a step for each candidate
  vulkan_program program;
  size_t *first_dispatch; // for each candidate, and one after the last
  vulkan_range operands[PLAN_MAX_READS + 1], fault;
  FILE *log;
} tuner;

// Valid until the next call.
static tn_status generate(tuner *t, const plan_step *step, int variant, step_kernels *kernels) {
  arena_free(&t->scratch);
  // A loop may be one shader or its steps' dispatches.
  *kernels = (step_kernels){.variants = step->kind == PLAN_LOOP ? 2 : 1};
  if (!plan_step_has_kernel(step)) return TN_OK;
  return kernel_generate(t->caps, t->plan, step, variant, &t->scratch, kernels);
}

// A winner is kept by name, because a variant's number may change with the library.
static tn_status recall_winner(tuner *t, contest *c) {
  blob saved = disk_cache_read(&t->device->disk, c->key);
  char name[512] = "";
  if (saved.data && saved.bytes < sizeof name) memcpy(name, saved.data, saved.bytes);
  free(saved.data);
  for (int variant = 0; name[0] && c->winner < 0 && variant < c->variants; variant++) {
    step_kernels kernels;
    TRY(generate(t, c->step, variant, &kernels));
    if (kernels.kernels[0].name && strcmp(kernels.kernels[0].name, name) == 0) c->winner = variant;
  }
  return TN_OK;
}

static tn_status find_contests(tuner *t) {
  hash_table by_key = {.memory = &t->memory};
  t->plan = plan_without_images(t->plan, &t->memory);
  t->contest_of = ARENA_NEW(&t->memory, contest *, t->plan->steps.count);
  for (size_t i = 0; i < t->plan->steps.count; i++) {
    step_kernels kernels;
    TRY(generate(t, &t->plan->steps.items[i], 0, &kernels));
    if (kernels.count == 0 || kernels.variants < 2) continue;
    hash128 key = hash_string(t->device->physical.driver_key, "winner");
    for (int k = 0; k < kernels.count; k++)
      key = hash_string(key, kernel_source(&kernels.kernels[k], NULL, &t->scratch));
    t->contest_of[i] = (contest *)hash_table_get(&by_key, key);
    if (t->contest_of[i]) continue;
    contest *c = t->contest_of[i] = ARENA_NEW(&t->memory, contest, 1);
    *c = (contest){key, &t->plan->steps.items[i], kernels.variants, -1};
    if (t->caps->software) c->variants = min_i64(c->variants, SOFTWARE_VARIANTS);
    hash_table_set(&by_key, key, (uintptr_t)c);
    TRY(recall_winner(t, c));
    if (c->winner < 0) ARRAY_PUSH(&t->memory, t->open, c);
  }
  return TN_OK;
}

// A candidate that does not compile only drops out.
static tn_status compile_candidate(void *context, size_t index, int worker) {
  (void)worker;
  tuner *t = context;
  (void)vulkan_program_compile(&t->program, index);
  progress_advance(t->meter);
  return TN_OK;
}

static tn_status compile_candidates(tuner *t) {
  ARRAY(int) variants = {0};
  t->trial = *t->plan;
  t->trial.levels = 0;
  t->trial.watches.count = 0;
  memset(&t->trial.steps, 0, sizeof t->trial.steps);
  for (size_t i = 0; i < t->open.count; i++) {
    contest *c = t->open.items[i];
    c->first_candidate = variants.count;
    for (int variant = 0; variant < c->variants; variant++) {
      ARRAY_PUSH(&t->memory, t->trial.steps, *c->step);
      ARRAY_PUSH(&t->memory, variants, variant);
    }
  }
  TRY(vulkan_program_generate(&t->program, t->device, t->caps, &t->trial, t->threads, NULL, variants.items));
  t->first_dispatch = ARENA_NEW(&t->memory, size_t, variants.count + 1);
  for (size_t i = 0; i < t->program.dispatches.count; i++)
    t->first_dispatch[t->program.dispatches.items[i].step + 1] = i + 1;
  progress_begin(t->meter, "tuning", t->program.missing.count + variants.count);
  return jobs_run(t->threads, t->program.missing.count, compile_candidate, t);
}

// Zeros would draw less power than real data does, and so run at higher clocks. Integers may be indices.
static tn_status fill_operand(void *context, void *data) {
  const plan_tensor *tensor = context;
  float numbers[1024];
  uint32_t state = 1;
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    state = state * 1664525U + 1013904223U;
    numbers[i] = ((float)(state >> 20) - 2047.5F) / 4096;
  }
  double pattern[COUNT_OF(numbers)] = {0};
  if (type_is_float(tensor->type))
    type_convert(tensor->type, pattern, TN_TYPE_F32, numbers, COUNT_OF(numbers));
  uint64_t period = COUNT_OF(numbers) * tn_type_size(tensor->type);
  for (uint64_t at = 0; at < tensor->bytes; at += period)
    memcpy((char *)data + at, pattern, min_i64(period, tensor->bytes - at));
  return TN_OK;
}

static void drop_operands(tuner *t) {
  for (size_t i = 0; i < COUNT_OF(t->operands); i++) vulkan_range_destroy(t->device, &t->operands[i]);
}

static tn_status make_operands(tuner *t, const plan_step *step) {
  drop_operands(t);
  for (int i = 0; i <= step->read_count; i++) {
    plan_tensor *tensor = t->plan->tensor_of[i ? step->reads[i - 1] : step->root];
    TRY(vulkan_upload(t->device, tensor->bytes, false, fill_operand, tensor, &t->operands[i]));
  }
  return TN_OK;
}

// Gives infinity for a candidate that did not compile.
static tn_status time_repeats(tuner *t, size_t candidate, int repeats, uint32_t samples, double *us) {
  vulkan_dispatch chain[MOST_REPEATS * MAX_STEP_KERNELS];
  size_t first = t->first_dispatch[candidate], count = t->first_dispatch[candidate + 1] - first;
  *us = INFINITY;
  for (size_t i = 0; i < count * repeats; i++) {
    chain[i] = t->program.dispatches.items[first + i % count];
    const vulkan_shader *shader = t->program.shaders.items[chain[i].shader].shader;
    if (!shader) return TN_OK;
    chain[i].pipeline = shader->pipeline.pipeline;
    chain[i].barrier = true;
    chain[i].operand_count = COUNT_OF(t->operands);
    for (size_t n = 0; n < COUNT_OF(t->operands); n++)
      chain[i].operands[n] = (vulkan_operand){BASE_ABSOLUTE, .offset = t->operands[n].address};
  }
  vulkan_program repeated = {.device = t->device, .plan = &t->trial, .dispatches = {chain, count * repeats}};
  vulkan_timing timing = {.warmup_runs = 1, .timed_runs = samples};
  TRY(vulkan_program_time(&repeated, &(vulkan_pass){.bases = &(uint64_t){0}, .fault = t->fault.address},
                          &timing));
  *us = timing.gpu_ms * 1e3 / repeats;
  return TN_OK;
}

static int repeats_for(double us) { return (int)fmax(1, fmin(MOST_REPEATS, SAMPLE_US / us)); }

static tn_status warm_up(tuner *t, size_t candidate, double seconds) {
  double us = SAMPLE_US;
  for (double end = clock_seconds() + seconds; isfinite(us) && clock_seconds() < end;)
    TRY(time_repeats(t, candidate, repeats_for(us), 1, &us));
  return TN_OK;
}

static const char *name_of(const tuner *t, size_t candidate) {
  return t->program.dispatches.items[t->first_dispatch[candidate]].name;
}

static tn_status hold_contest(tuner *t, contest *c, double warmup_seconds) {
  TRY(make_operands(t, c->step));
  TRY(warm_up(t, c->first_candidate, warmup_seconds));
  double best = INFINITY;
  c->winner = 0;
  for (int variant = 0; variant < c->variants; variant++) {
    size_t candidate = c->first_candidate + variant;
    double us;
    TRY(time_repeats(t, candidate, 1, 1, &us));
    if (isfinite(us) && (us < SAMPLE_US || us < best * HOPELESS))
      TRY(time_repeats(t, candidate, repeats_for(us), SAMPLES, &us));
    if (t->log && isfinite(us)) fprintf(t->log, "%d\t%s\t%.3f\n", variant, name_of(t, candidate), us);
    if (us < best) {
      best = variant == 0 ? us * MARGIN : us;
      c->winner = variant;
    }
    progress_advance(t->meter);
  }
  const char *name = name_of(t, c->first_candidate + c->winner);
  disk_cache_write(&t->device->disk, c->key, (blob){(void *)name, strlen(name)});
  return TN_OK;
}

static tn_status tune(void *context) {
  tuner *t = context;
  TRY(find_contests(t));
  TRY(compile_candidates(t));
  TRY(vulkan_range_create(t->device, MEMORY_DEVICE, (uint64_t)WATCH_SUBJECTS * WATCH_MARKS_BYTES, &t->fault));
  for (size_t i = 0; i < t->open.count; i++)
    TRY(hold_contest(t, t->open.items[i], i == 0 ? FIRST_WARMUP_SECONDS : WARMUP_SECONDS));
  for (size_t i = 0; i < t->plan->steps.count; i++)
    if (t->contest_of[i]) t->result[i] = t->contest_of[i]->winner;
  return TN_OK;
}

// With the log open, if there is to be one.
static tn_status run_tuner(tuner *t, tn_status (*work)(void *context)) {
  const char *log = getenv("TENON_TUNE_LOG");
  if (log && log[0]) {
    t->log = fopen(log, "a");
    if (!t->log) return fail(TN_ERROR_FILE, "TENON_TUNE_LOG: %s can't be written", log);
  }
  tn_status status = arena_guard(work, t);
  if (t->log && fclose(t->log) != 0 && status == TN_OK)
    status = fail(TN_ERROR_FILE, "TENON_TUNE_LOG: %s can't be written", log);
  arena_free(&t->scratch);
  arena_free(&t->memory);
  return status;
}

tn_status vulkan_tune(const unit_job *job, int *variants) {
  vulkan_device *device = job->view.processor;
  if (!device->physical.timestamp_bits)
    return fail(TN_ERROR_UNSUPPORTED,
                "the queue has no timestamps, so kernels can't be tuned. Compile without tuning.");
  tuner t = {device, job->view.caps, job->plan, job->threads, job->meter};
  t.result = variants;
  tn_status status = run_tuner(&t, tune);
  drop_operands(&t);
  vulkan_range_destroy(device, &t.fault);
  vulkan_program_destroy(&t.program);
  return status;
}

static tn_status log_demand(tuner *t, const plan_step *step, int variant) {
  step_kernels made;
  TRY(generate(t, step, variant, &made));
  if (!made.kernels[0].demand) return TN_OK;
  fprintf(t->log, "%d\t%s", variant, made.kernels[0].name);
  for (size_t i = 0; i < made.kernels[0].demand_count; i++)
    fprintf(t->log, "\t%.9g", made.kernels[0].demand[i]);
  fputc('\n', t->log);
  return TN_OK;
}

static tn_status force(void *context) {
  tuner *t = context;
  for (size_t i = 0; i < t->plan->steps.count; i++) {
    const plan_step *step = &t->plan->steps.items[i];
    step_kernels kernels;
    TRY(generate(t, step, 0, &kernels));
    t->result[i] = t->forced < 0 ? t->forced * plan_step_has_kernel(step)
                                 : t->forced % (int)max_i64(kernels.variants, 1);
    if (t->log) TRY(log_demand(t, step, t->result[i]));
  }
  return TN_OK;
}

tn_status vulkan_force_variant(const unit_job *job, int number, int *variants) {
  tuner t = {.caps = job->view.caps, .plan = job->plan, .forced = number};
  t.result = variants;
  return run_tuner(&t, force);
}

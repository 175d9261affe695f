// Learns from samples before a compile, on a pipeline of its own.
//
// The layers are cut into pieces of one product each. With all of them wide, the samples give the outputs to
// hold others against. Stretches of pieces then go back to fp16, the longest first, for as long as the error
// allows; a stretch that adds too much is halved.
#include "runtime/compile/samples.h"

#include "base/type.h"
#include "compiler/passes.h"
#include "ir/shape.h"
#include "runtime/execute/run.h"
#include "runtime/placement/placement.h"

#include <math.h>
#include <string.h>

#define MOST_TRIALS 48
// The rest of the tolerance is left for inputs that are not among the samples.
#define USED_SHARE 0.5
// Each trial draws the same random numbers.
#define SEED 1

typedef struct stretch {
  size_t first, end;
} stretch;

typedef struct search {
  tn_pipeline *trial;
  const tn_compile_desc *desc;
  arena memory;
  tn_result **expected, **found; // for each sample
  specialisation *plans[2];      // in fp16 and wide, which keep their shaders and weights for all trials
  ARRAY(size_t) starts;          // each piece's first layer, and the count of layers
  bool *is_wide;                 // for each piece
} search;

static tn_status keep_plan(void *context, specialisation *s, runner *r, const host_pass *pass) {
  (void)r, (void)pass;
  specialisation **kept = context;
  object_release(*kept);
  *kept = object_retain(s); // NULL when the run starts again
  return TN_OK;
}

// `kept` is NULL, or takes the first sample's last stage.
static tn_status run_samples(search *s, tn_result **results, specialisation **kept) {
  for (size_t i = 0; i < s->desc->sample_count; i++) {
    const tn_sample *sample = &s->desc->samples[i];
    tn_result_release(results[i]);
    tn_run_desc run = {sizeof run, sample->inputs, sample->input_count, .seed = SEED};
    TRY(fail_context(run_observed(s->trial, &run, kept && !i ? keep_plan : NULL, (void *)kept, &results[i]),
                     "sample %zu", i));
  }
  return TN_OK;
}

static double error_of(const tn_host_tensor *found, const tn_host_tensor *expected) {
  if (!shape_equal(&found->shape, &expected->shape)) return INFINITY;
  double largest = 0, furthest = 0;
  for (int64_t i = 0, count = shape_elements(&found->shape); i < count; i++) {
    double x = type_read_double(found->type, found->data, i),
           y = type_read_double(found->type, expected->data, i);
    if (isfinite(y)) largest = fmax(largest, fabs(y));
    if (x != y && !(isnan(x) && isnan(y)))
      furthest = isfinite(x - y) ? fmax(furthest, fabs(x - y)) : INFINITY;
  }
  return furthest > 0 ? furthest / largest : 0;
}

static double largest_error(const search *s) {
  double error = 0;
  for (size_t i = 0; i < s->desc->sample_count; i++) {
    const tn_result *found = s->found[i], *expected = s->expected[i];
    if (found->count != expected->count) return INFINITY;
    for (size_t k = 0; k < found->count; k++)
      error = fmax(error, error_of(&found->tensors[k], &expected->tensors[k]));
  }
  return error;
}

static size_t count_pieces(const search *s) { return s->starts.count - 1; }

// Makes the trial pipeline's widenings those of `is_wide`.
static void widen_pieces(search *s) {
  widenings *all = &s->trial->widenings;
  size_t kept = 0;
  for (size_t i = 0; i < all->list.count; i++)
    if (all->list.items[i]->origin != WIDENED_BY_TOLERANCE) all->list.items[kept++] = all->list.items[i];
  all->list.count = kept;
  for (size_t first = 0, end; first < count_pieces(s); first = end) {
    for (end = first + 1; end < count_pieces(s) && s->is_wide[end] == s->is_wide[first];) end++;
    if (!s->is_wide[first]) continue;
    const ir_layer *layers = s->plans[0]->ir->layers.items;
    size_t from = s->starts.items[first], to = s->starts.items[end] - 1;
    const char *note = arena_format(
        &s->memory, "the layers from \"%s\" to \"%s\" need more digits than fp16 has, to meet the tolerance.",
        layers[from].name, layers[to].name);
    widenings_add(s->trial, (tn_widening){layers[from].name, TN_NEEDS_DIGITS, (int32_t)(to - from), note},
                  WIDENED_BY_TOLERANCE);
  }
  all->generation++;
}

static void set_wide(search *s, stretch pieces, bool is_wide) {
  memset(s->is_wide + pieces.first, is_wide, pieces.end - pieces.first);
}

// Layer 0 stands for no layer of the model's.
static void cut_into_pieces(search *s) {
  const placement *p = s->plans[0]->placement;
  for (size_t i = 1; i < p->layer_count; i++)
    if (i == 1 || p->layers[i].has_product) ARRAY_PUSH(&s->memory, s->starts, i);
  ARRAY_PUSH(&s->memory, s->starts, p->layer_count);
  s->is_wide = ARENA_NEW(&s->memory, bool, count_pieces(s));
}

// Leaves the stretch wide unless it `fits`.
static tn_status try_stretch(search *s, stretch pieces, bool *fits) {
  set_wide(s, pieces, false);
  widen_pieces(s);
  TRY(run_samples(s, s->found, NULL));
  *fits = largest_error(s) <= USED_SHARE * s->desc->tolerance;
  set_wide(s, pieces, !*fits);
  return TN_OK;
}

static tn_status narrow_stretches(search *s, progress *meter) {
  ARRAY(stretch) failed = {0};
  ARRAY_PUSH(&s->memory, failed, (stretch){0, count_pieces(s)});
  int trials = 0;
  for (size_t i = 0; i < failed.count && trials < MOST_TRIALS; i++) {
    stretch whole = failed.items[i];
    size_t middle = (whole.first + whole.end) / 2;
    // An early error passes through more layers, so the later half is the likelier to fit.
    stretch halves[] = {{middle, whole.end}, {whole.first, middle}};
    bool fits = false;
    for (int k = 0; k < 2 && middle > whole.first; k++) {
      // If the one fits, the other must be what was too much.
      if (fits) {
        fits = false;
      } else if (trials++ < MOST_TRIALS) {
        TRY(try_stretch(s, halves[k], &fits));
        progress_advance(meter);
      }
      if (!fits) ARRAY_PUSH(&s->memory, failed, halves[k]);
    }
  }
  return TN_OK;
}

static hash128 key_of_search(const search *s) {
  const tn_pipeline *trial = s->trial;
  hash128 key = hash_bytes(cost_machine_key(trial), &trial->widenings.model_key, sizeof key);
  key = hash_bytes(key, &s->desc->tolerance, sizeof s->desc->tolerance);
  // What the samples give in fp16 stands for them, the weights and the options.
  for (size_t i = 0; i < s->desc->sample_count; i++)
    for (const tn_host_tensor *t = s->found[i]->tensors; t < s->found[i]->tensors + s->found[i]->count; t++)
      key = hash_bytes(key, t->data, (size_t)shape_elements(&t->shape) * tn_type_size(t->type));
  return key;
}

static tn_status meet_tolerance(search *s, progress *meter) {
  hash128 key = key_of_search(s);
  if (widenings_recall(s->trial, key, WIDENED_BY_TOLERANCE, &s->memory)) return TN_OK;
  cut_into_pieces(s);
  stretch all = {0, count_pieces(s)};
  set_wide(s, all, true);
  widen_pieces(s);
  TRY(run_samples(s, s->expected, &s->plans[1]));
  if (largest_error(s) <= s->desc->tolerance) {
    set_wide(s, all, false);
  } else {
    progress_begin(meter, "precision", MOST_TRIALS);
    TRY(narrow_stretches(s, meter));
  }
  widen_pieces(s);
  widenings_remember(s->trial, key, WIDENED_BY_TOLERANCE, &s->memory);
  return TN_OK;
}

static tn_status study_samples(void *context) {
  search *s = context;
  s->found = ARENA_NEW(&s->memory, tn_result *, s->desc->sample_count);
  s->expected = ARENA_NEW(&s->memory, tn_result *, s->desc->sample_count);
  TRY(run_samples(s, s->found, &s->plans[0]));
  progress meter = {s->desc->on_progress, s->desc->user, s->trial->cache_lock};
  bool has_tolerance = s->desc->tolerance > 0 && precision_narrows(s->desc->precision);
  return has_tolerance && s->plans[0]->units & DEVICE_UNITS ? meet_tolerance(s, &meter) : TN_OK;
}

// It takes any shape, with tensors for images, and stays on the device where it can.
static tn_compile_desc describe_trial(const tn_compile_desc *desc) {
  tn_compile_desc trial = *desc;
  trial.struct_size = sizeof trial;
  trial.shape_count = trial.dim_count = trial.profile_count = trial.image_count = trial.sample_count = 0;
  trial.range_count = 0;
  trial.tolerance = 0;
  trial.just_in_time = true;
  trial.cache_capacity = 2 * (uint32_t)desc->sample_count;
  trial.tune = false;
  trial.on_progress = NULL;
  trial.on_trace = NULL;
  trial.placement = TN_PLACEMENT_ESTIMATE;
  trial.data_home = TN_DATA_DEVICE;
  return trial;
}

static tn_status check_samples(const tn_compile_desc *desc) {
  if (desc->sample_count && !desc->samples)
    return fail(TN_ERROR_ARGUMENT, "the list of samples is NULL, but its count is not 0");
  if (!(desc->tolerance >= 0))
    return fail(TN_ERROR_ARGUMENT, "the tolerance is %g. Give 0 for none, or more.", desc->tolerance);
  return desc->tolerance > 0 && !desc->sample_count
             ? fail(TN_ERROR_ARGUMENT, "a tolerance needs samples to be measured on. Give one or more.")
             : TN_OK;
}

tn_status widenings_from_samples(tn_pipeline *pipeline, const tn_compile_desc *desc, tn_pipeline **trial) {
  TRY(check_samples(desc));
  if (!desc->sample_count || desc->precision == TN_PRECISION_FP32) return TN_OK;
  tn_compile_desc options = describe_trial(desc);
  TRY(tn_compile(pipeline->base.device, pipeline->graph, &options, trial));
  (*trial)->runs_samples = true;
  search s = {*trial, desc};
  tn_status status = arena_guard(study_samples, &s);
  for (size_t i = 0; s.expected && i < desc->sample_count; i++) {
    tn_result_release(s.found[i]);
    tn_result_release(s.expected[i]);
  }
  for (size_t i = 0; i < COUNT_OF(s.plans); i++) object_release(s.plans[i]);
  arena_free(&s.memory);
  TRY(status);
  const widenings *learnt = &(*trial)->widenings;
  for (size_t i = 0; i < learnt->list.count; i++)
    if (learnt->list.items[i]->origin != WIDENED_BY_CALLER)
      widenings_add(pipeline, learnt->list.items[i]->shown, learnt->list.items[i]->origin);
  object_release(pipeline->store);
  pipeline->store = object_retain((*trial)->store);
  return TN_OK;
}

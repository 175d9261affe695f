// Times a plan on made-up inputs.
#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"
#include "runtime/placement/placement.h"
#include "runtime/placement/steps.h"

#include <math.h>
#include <string.h>

#define FEWEST_RUNS 3
#define MOST_RUNS 400
#define MOST_STEP_RUNS 7
// Enough runs for a steady median, where the budget has room.
#define QUICK_MS 25.0
#define THOROUGH_MS 250.0
// A wait may take this many budgets before the trial is given up.
#define PATIENCE 10

typedef struct trial {
  const compile_job *job;
  placement *p;
  specialisation *s;
  double budget_ms, wall_ms;
  runner *runner;
  host_pass pass;
  arena scratch;
} trial;

// Floats are ordinary numbers. Integers are 0, which is in range as an index, and bools are true.
static void *make_up(trial *t, const tn_binding *binding) {
  enum { PERIOD = 251 };
  char *data = arena_alloc(&t->scratch, binding->bytes, 1);
  if (binding->type == TN_TYPE_BOOL) memset(data, 1, binding->bytes);
  if (binding->is_output || !type_is_float(binding->type)) return data;
  float pattern[PERIOD];
  for (int i = 0; i < PERIOD; i++) pattern[i] = (float)(i * 97 % PERIOD + 1) / PERIOD;
  size_t count = (size_t)shape_elements(&binding->shape), size = tn_type_size(binding->type);
  for (size_t at = 0; at < count; at += PERIOD)
    type_convert(binding->type, data + at * size, TN_TYPE_F32, pattern,
                 count - at < PERIOD ? count - at : PERIOD);
  return data;
}

static tn_status time_whole(trial *t) {
  tn_pipeline *pipeline = t->job->pipeline;
  double wanted_ms =
      fmin(t->budget_ms / 2, pipeline->steering.mode == TN_PLACEMENT_MEASURE ? THOROUGH_MS : QUICK_MS);
  double samples[MOST_RUNS + 1], spent_ms = 0;
  size_t count = 0;
  // The first run allocates and records, so it doesn't count.
  while (count < 2 ||
         (count <= MOST_RUNS && spent_ms < (count <= FEWEST_RUNS ? t->budget_ms / 2 : wanted_ms))) {
    double start = clock_seconds();
    TRY(runner_run(t->runner, pipeline, t->s, &t->pass));
    samples[count] = (clock_seconds() - start) * 1e3;
    if (count++) spent_ms += samples[count - 1];
  }
  t->wall_ms = median_of(samples + 1, count - 1);
  return TN_OK;
}

// The steps are scaled to add up to the whole, since each was timed apart.
static void note_layers(trial *t, const step_list *list) {
  placement *p = t->p;
  double total = 0, estimated[UNIT_COUNT] = {0}, measured[UNIT_COUNT] = {0};
  for (size_t i = 0; i < list->steps.count; i++) total += fmax(list->steps.items[i].shown.ms, 0);
  if (!(total > 0)) return;
  const layer_place *places = steps_find_layers(list, 0, p, &t->scratch);
  for (size_t i = 0; i < p->layer_count; i++) {
    layer_times *times = &p->layers[i].times;
    if (!places[i].unit || places[i].ms < 0) continue;
    int unit = unit_index(places[i].unit);
    double ms = places[i].ms * t->wall_ms / total;
    if (!(times->measured & places[i].unit) && times->ms[unit] > 0) {
      estimated[unit] += times->ms[unit];
      measured[unit] += ms;
    }
    times->ms[unit] = ms;
    times->measured |= places[i].unit;
  }
  for (int unit = 0; unit < UNIT_COUNT; unit++)
    cost_learn(t->job->pipeline, unit, estimated[unit], measured[unit]);
}

static void note_copies(const trial *t, const step_list *list) {
  crossing *device = &t->p->crossings[AT_GPU];
  double measured = 0, expected = 0;
  for (size_t i = 0; i < list->steps.count; i++) {
    const tn_step *step = &list->steps.items[i].shown;
    if (!step->is_copy || step->ms < 0) continue;
    measured += step->ms;
    expected += device->start_ms / 2 + (double)step->bytes * device->ms_per_byte;
  }
  if (!(measured > 0 && expected > 0)) return;
  *device = (crossing){device->start_ms * measured / expected, device->ms_per_byte * measured / expected};
}

static tn_status run_trial(void *context) {
  trial *t = context;
  const specialisation *s = t->s;
  tn_pipeline *pipeline = t->job->pipeline;
  void **data = ARENA_NEW(&t->scratch, void *, s->input_count + s->output_count);
  for (size_t i = 0; i < s->input_count + s->output_count; i++) data[i] = make_up(t, &s->bindings[i]);
  double patience_ms = fmin(PATIENCE * fmax(pipeline->steering.budget_ms, 1e3), 1e9);
  t->pass = (host_pass){(const void *const *)data, data + s->input_count, 1, (uint64_t)(patience_ms * 1e6),
                        .is_trial = true};
  TRY(runner_take(pipeline, &t->runner));
  TRY(time_whole(t));
  // Timing the steps takes three passes for each of its runs.
  double runs = fmin(fmin(t->budget_ms / 2, THOROUGH_MS) / (3 * t->wall_ms), MOST_STEP_RUNS);
  step_list list = {.memory = &t->scratch, .shows_all_copies = true};
  step_timing timing = {pipeline, t->runner, &t->pass, .timed_runs = (uint32_t)fmax(runs, 1),
                        .time_steps = true};
  TRY(steps_add(&list, t->s, &timing));
  note_layers(t, &list);
  note_copies(t, &list);
  return TN_OK;
}

tn_status placement_measure(const compile_job *job, placement *p, specialisation *s, double budget_ms,
                            double *wall_ms) {
  trial t = {job, p, s, budget_ms};
  tn_status status = arena_guard(run_trial, &t);
  object_release(t.runner); // an idle one would keep a losing plan's memory
  arena_free(&t.scratch);
  *wall_ms = t.wall_ms;
  return status;
}

// Makes a specialisation: tries the candidates, and keeps the best.
#include "runtime/placement/placement.h"
#include "runtime/placement/split.h"

#include <math.h>

// The cost model is trusted to within this factor.
#define FAR_BEHIND 3.0
// A mixture is worth trying if it promises this share of the best time: by the model, and by measured steps.
#define ESTIMATED_GAIN 0.7
#define MEASURED_GAIN 0.95
// A trial takes at least this many runs.
#define TRIAL_RUNS 5

typedef struct chooser {
  compile_job job;
  const steering *asked;
  placement *p;
  specialisation *lowered; // not yet built on
  specialisation *built[MOST_CANDIDATES + 1];
  specialisation *traced; // the last that was built
  specialisation *result;
  tn_status failure; // of the first plan that a plug-in failed
  arena scratch;
} chooser;

static tn_status build(chooser *c, const tn_units *assignment, specialisation **s) {
  if (*s) return TN_OK;
  // The cpu unit finds its own way to int8, or else is fastest in floats.
  compile_job job = c->job;
  job.keeps_quantisers = job.pipeline->options.precision == TN_PRECISION_INT8 &&
                         assignment_describe(c->p, assignment).units == TN_UNIT_CPU;
  if (c->lowered && !job.keeps_quantisers) {
    *s = c->lowered;
    c->lowered = NULL;
  } else {
    TRY(specialisation_start(&job, s));
    TRY(specialisation_lower(&job, *s));
  }
  c->traced = *s;
  (*s)->placement = object_retain(c->p);
  return split_build(&c->job, *s, c->p, assignment);
}

// The index of an equal candidate, or else their count.
static size_t find_candidate(const placement *p, const tn_units *assignment) {
  size_t i = 0;
  while (i < p->candidate_count &&
         !(p->candidates[i].assignment && assignment_equal(p, p->candidates[i].assignment, assignment)))
    i++;
  return i;
}

// Adds it if it is new, and promises less than `limit_ms`.
static bool propose(placement *p, tn_units favoured, double limit_ms) {
  tn_units *assignment = assignment_find(p, favoured);
  if (!assignment || find_candidate(p, assignment) < p->candidate_count) return false;
  candidate made = {assignment, assignment_describe(p, assignment)};
  if (!(made.result.estimated_ms < limit_ms)) return false;
  p->candidates[p->candidate_count++] = made;
  return true;
}

static double rank_ms(const candidate *one) {
  return one->result.outcome == CANDIDATE_TIMED ? one->result.measured_ms : one->result.estimated_ms;
}

// Any that was timed comes before those that were not. NULL if all have failed.
static candidate *best_candidate(placement *p) {
  candidate *best = NULL;
  for (candidate *one = p->candidates; one < p->candidates + p->candidate_count; one++) {
    if (one->result.outcome == CANDIDATE_FAILED) continue;
    int more_sure =
        best ? (one->result.outcome == CANDIDATE_TIMED) - (best->result.outcome == CANDIDATE_TIMED) : 1;
    if (more_sure > 0 || (more_sure == 0 && rank_ms(one) < rank_ms(best))) best = one;
  }
  return best;
}

// They end up in the order of their estimates.
static void propose_all(const chooser *c) {
  placement *p = c->p;
  const tn_units favourites[] = {TN_UNIT_CPU, DEVICE_UNITS, TN_UNIT_NPU};
  for (size_t i = 0; i < COUNT_OF(favourites); i++)
    if (p->allowed & favourites[i]) propose(p, favourites[i], INFINITY);
  if (c->asked->mode == TN_PLACEMENT_MEASURE && p->allowed & TN_UNIT_GPU) propose(p, TN_UNIT_GPU, INFINITY);
  if (p->candidate_count > 1) propose(p, 0, ESTIMATED_GAIN * rank_ms(best_candidate(p)));
  for (size_t i = 1; i < p->candidate_count; i++)
    for (candidate *at = &p->candidates[i]; at > p->candidates && rank_ms(at) < rank_ms(at - 1); at--) {
      candidate earlier = at[-1];
      at[-1] = *at;
      *at = earlier;
    }
}

// A plug-in that fails only loses its plan, if there is another. Any other failure is Tenon's, and is not
// hidden.
static tn_status excuse(chooser *c, candidate *one, tn_status status) {
  if (status != TN_ERROR_DEVICE || !(one->result.units & TN_UNIT_NPU)) return status;
  one->result.outcome = CANDIDATE_FAILED;
  one->failure = arena_string(&c->p->memory, tn_last_error());
  c->failure = status;
  for (placed_layer *layer = c->p->layers; layer < c->p->layers + c->p->layer_count; layer++) {
    layer->units &= ~(tn_units)TN_UNIT_NPU;
    if (!layer->obstacles[AT_NPU].cause)
      layer->obstacles[AT_NPU] =
          (obstacle){"is in a plan that the plug-in failed", "see the plans that were tried"};
  }
  return TN_OK;
}

// Returns how many are worth timing. The model knows nothing of a plug-in, so its plans always are.
static size_t rule_out(const chooser *c) {
  placement *p = c->p;
  double leader_ms = INFINITY, left_ms = c->asked->budget_ms;
  size_t count = 0;
  for (candidate *one = p->candidates; one < p->candidates + p->candidate_count; one++) {
    double ms = one->result.estimated_ms;
    bool is_known = !(one->result.units & TN_UNIT_NPU);
    if (is_known) leader_ms = fmin(leader_ms, ms);
    if (is_known && c->asked->mode == TN_PLACEMENT_AUTO && ms > FAR_BEHIND * leader_ms) {
      one->result.outcome = CANDIDATE_FAR_BEHIND;
    } else if (TRIAL_RUNS * ms > left_ms) {
      one->result.outcome = CANDIDATE_OVER_BUDGET;
    } else {
      left_ms -= TRIAL_RUNS * ms;
      count++;
    }
  }
  return count;
}

// Made-up inputs may be out of range, or send a loop on for too long. Then nothing counts as timed.
static tn_status try_candidate(chooser *c, size_t index, double budget_ms, bool *can_time) {
  candidate *one = &c->p->candidates[index];
  tn_status status = build(c, one->assignment, &c->built[index]);
  if (status != TN_OK) return excuse(c, one, status);
  double wall_ms;
  status = placement_measure(&c->job, c->p, c->built[index], budget_ms, &wall_ms);
  *can_time = status != TN_ERROR_ARGUMENT && status != TN_ERROR_TIMEOUT;
  if (status != TN_OK) return *can_time ? excuse(c, one, status) : TN_OK;
  one->result.outcome = CANDIDATE_TIMED;
  one->result.measured_ms = wall_ms;
  one->result.units = c->built[index]->units;
  return TN_OK;
}

static tn_status time_candidates(chooser *c, size_t count, bool *can_time) {
  placement *p = c->p;
  progress meter = compile_job_meter(&c->job);
  double share_ms = c->asked->budget_ms / (double)(count + 1);
  progress_begin(&meter, "placement", count);
  for (size_t i = 0; i < p->candidate_count && *can_time; i++) {
    if (p->candidates[i].result.outcome != CANDIDATE_ESTIMATED) continue;
    TRY(try_candidate(c, i, share_ms, can_time));
    progress_advance(&meter);
  }
  const candidate *best = best_candidate(p);
  if (*can_time && best && propose(p, 0, MEASURED_GAIN * rank_ms(best)))
    TRY(try_candidate(c, p->candidate_count - 1, share_ms, can_time));
  for (size_t i = 0; i < p->candidate_count && !*can_time; i++)
    if (p->candidates[i].result.outcome == CANDIDATE_TIMED)
      p->candidates[i].result.outcome = CANDIDATE_ESTIMATED;
  return TN_OK;
}

static tn_status keep_best(chooser *c) {
  placement *p = c->p;
  for (candidate *best = best_candidate(p); best; best = best_candidate(p)) {
    specialisation **s = &c->built[best - p->candidates];
    TRY(excuse(c, best, build(c, best->assignment, s)));
    if (best->result.outcome == CANDIDATE_FAILED) continue;
    best->result.is_chosen = true;
    c->result = object_retain(*s);
    return TN_OK;
  }
  return fail(c->failure, "%s", p->candidates[0].failure);
}

static tn_status choose_by_time(chooser *c, bool can_time) {
  placement *p = c->p;
  tn_device *device = c->job.pipeline->base.device;
  bool may_time =
      c->asked->mode == TN_PLACEMENT_MEASURE || (c->asked->mode == TN_PLACEMENT_AUTO && c->job.ahead);
  size_t count = may_time && can_time ? rule_out(c) : 0;
  p->decision = "the cost model expects it to be fastest";
  if (count < 2) return keep_best(c);
  hash128 key = placement_key(&c->job, c->lowered->ir, p, &c->scratch);
  if (placement_recall(device, key, p)) {
    size_t i = 0;
    while (!p->candidates[i].result.is_chosen) i++;
    p->decision = "it was measured fastest by an earlier compile";
    TRY(build(c, p->candidates[i].assignment, &c->built[i]));
    c->result = object_retain(c->built[i]);
    return TN_OK;
  }
  TRY(time_candidates(c, count, &can_time));
  TRY(keep_best(c));
  p->decision = can_time ? "it was measured fastest"
                         : "the cost model expects it to be fastest, and made-up inputs would not run";
  if (can_time && c->failure == TN_OK) placement_remember(device, key, p, &c->scratch);
  return TN_OK;
}

static bool is_on_real_gpu(const chooser *c) {
  return c->p->allowed & DEVICE_UNITS && !c->job.pipeline->options.target.gpu_is_software;
}

// The plan that is wholly on the Vulkan device, if tensors and command buffers are to have it. Else NULL.
static const tn_units *plan_for_tensors(const chooser *c) {
  if (!is_on_real_gpu(c) && !(c->p->allowed & DEVICE_UNITS && c->asked->home == TN_DATA_DEVICE)) return NULL;
  const tn_units *assignment = assignment_find(c->p, DEVICE_UNITS);
  return assignment && !(assignment_describe(c->p, assignment).units & ~(tn_units)DEVICE_UNITS) ? assignment
                                                                                                : NULL;
}

static void allow_only(placement *p, tn_units units, const char *decision) {
  p->allowed &= units;
  for (size_t i = 0; i < p->layer_count; i++) p->layers[i].units &= units;
  p->decision = decision;
}

static tn_status place(chooser *c) {
  placement *p = c->p;
  if (c->job.pipeline->is_described) {
    p->decision = "the package's shaders are for it";
    propose(p, DEVICE_UNITS, INFINITY);
    return keep_best(c);
  }
  const tn_units *on_device = plan_for_tensors(c);
  // A stage leaves what it keeps on its own side, so the stages had best share one.
  bool is_staged = c->lowered->question || c->job.request->answer_count;
  bool can_time = !p->has_effects && !p->has_open_loops && !is_staged;
  if (!(p->allowed & ~(tn_units)DEVICE_UNITS) || !(p->allowed & (p->allowed - 1)))
    p->decision = "no other unit is allowed and present";
  else if (on_device && c->asked->home == TN_DATA_DEVICE)
    allow_only(p, DEVICE_UNITS, "the data is on the device");
  else if (on_device && !can_time)
    allow_only(p, DEVICE_UNITS, "it can't be timed, so it stays on the device");
  else if (is_staged && p->allowed & TN_UNIT_CPU && !c->asked->pin_count && !is_on_real_gpu(c) &&
           !p->has_effects)
    allow_only(p, TN_UNIT_CPU, "the stages of sizes that depend on data stay on one unit");
  else
    p->decision = "no other plan fits the pins and the units";
  propose_all(c);
  if (p->candidate_count == 1) return keep_best(c);
  TRY(choose_by_time(c, can_time));
  if (!on_device || c->result->on_device || c->asked->home == TN_DATA_HOST) return TN_OK;
  size_t index = find_candidate(p, on_device);
  specialisation **pass = &c->built[index < p->candidate_count ? index : MOST_CANDIDATES];
  TRY(build(c, on_device, pass));
  (*pass)->from_host = c->result;
  c->result = object_retain(*pass);
  return TN_OK;
}

static tn_status create(void *context) {
  chooser *c = context;
  TRY(specialisation_start(&c->job, &c->lowered));
  c->traced = c->lowered;
  TRY(specialisation_lower(&c->job, c->lowered));
  if (!c->lowered->ir) {
    c->result = object_retain(c->lowered);
    return TN_OK;
  }
  TRY(placement_survey(&c->job, c->lowered->ir, &c->p));
  TRY(placement_check(&c->job, c->lowered->ir, c->p));
  TRY(place(c));
  c->job.pipeline->base.device->specialisations++;
  c->traced = c->result;
  return TN_OK;
}

tn_status placement_specialise(tn_pipeline *pipeline, const specialisation_request *request,
                               const tn_compile_desc *ahead, specialisation **result) {
  chooser c = {{pipeline, request, ahead}, &pipeline->steering};
  tn_status status = limits_guard(&pipeline->graph->limits, create, &c);
  if (ahead && ahead->on_trace && c.traced && c.traced->trace.length)
    ahead->on_trace(ahead->user, text_string(&c.traced->trace));
  for (size_t i = 0; i < COUNT_OF(c.built); i++) object_release(c.built[i]);
  object_release(c.lowered);
  object_release(c.p);
  arena_free(&c.scratch);
  return OBJECT_FINISH(status, c.result, result);
}

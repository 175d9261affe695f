// Reports a pipeline's steps and layers, and how they were placed.
#include "runtime/execute/run.h"
#include "runtime/placement/placement.h"
#include "runtime/placement/steps.h"

struct tn_plan {
  object base;
  arena memory;
  tn_plan_info info;
  step_list list;
  ARRAY(tn_layer) layers;
  tn_candidate *candidates;
};

typedef struct explain_call {
  tn_pipeline *pipeline;
  tn_explain_desc desc;
  tn_plan *report;
  specialisation *profile;
  arena scratch;
  ARRAY(size_t) shown_as; // for each of the graph's layers: its place in the report, plus 1
} explain_call;

static obstacle ruling(const placement *p, const placed_layer *layer, int unit, arena *memory) {
  if (layer->obstacles[unit].cause) return layer->obstacles[unit];
  if (!(p->allowed & unit_at(unit))) return (obstacle){"is not allowed on it", "allow it"};
  if (!layer->pinned_to || layer->pinned_to == unit_at(unit)) return (obstacle){0};
  return (obstacle){arena_format(memory, "is pinned to %s", tn_unit_name(layer->pinned_to)), "drop the pin"};
}

// A layer that is fused into a product goes with it to the matrix unit, whatever would rule it out alone.
static void describe_options(const placement *p, const placed_layer *from, tn_layer *layer, arena *memory) {
  const tn_layer_option **options = ARENA_NEW(memory, const tn_layer_option *, UNIT_COUNT);
  for (int unit = 0; unit < UNIT_COUNT; unit++) {
    if (!(p->present & unit_at(unit))) continue;
    tn_layer_option *option = ARENA_NEW(memory, tn_layer_option, 1);
    bool is_own = unit_at(unit) == layer->unit;
    obstacle found = is_own ? (obstacle){0} : ruling(p, from, unit, memory);
    *option = (tn_layer_option){unit_at(unit), found.cause ? NO_TIME : from->times.ms[unit]};
    if (is_own && option->ms < 0) option->ms = from->times.ms[AT_GPU];
    option->is_measured = !found.cause && from->times.measured & unit_at(unit);
    if (found.cause) option->cause = arena_string(memory, found.cause);
    if (found.cause) option->fix = arena_string(memory, found.fix);
    if (is_own && layer->ms < 0) {
      layer->ms = option->ms;
      layer->is_measured = option->is_measured;
    }
    options[layer->option_count++] = option;
  }
  layer->options = options;
}

// `shown_as` has each earlier layer's place in the report, plus 1.
static void describe_sources(const placed_layer *from, const size_t *shown_as, tn_layer *layer,
                             arena *memory) {
  size_t *sources = ARENA_NEW(memory, size_t, from->sources.count);
  for (size_t i = 0; i < from->sources.count; i++)
    if (shown_as[from->sources.items[i]])
      sources[layer->source_count++] = shown_as[from->sources.items[i]] - 1;
  layer->sources = sources;
}

// One that later passes have merged away is shown with the step of a layer that reads it.
static void place_merged_layers(const placement *p, layer_place *places, bool are_timed) {
  for (size_t i = p->layer_count; i-- > 0;)
    for (size_t k = 0; places[i].unit && k < p->layers[i].sources.count; k++) {
      layer_place *source = &places[p->layers[i].sources.items[k]];
      if (!source->unit) *source = (layer_place){places[i].unit, places[i].step, are_timed ? 0 : NO_TIME};
    }
}

static void describe_layers(explain_call *call, const specialisation *s, size_t first_step) {
  tn_plan *report = call->report;
  const placement *p = s->placement;
  layer_place *places = steps_find_layers(&report->list, first_step, p, &call->scratch);
  place_merged_layers(p, places, call->desc.time_steps);
  while (call->shown_as.count < p->layer_count) ARRAY_PUSH(&call->scratch, call->shown_as, 0);
  size_t *shown_as = call->shown_as.items;
  for (size_t i = 0; i < p->layer_count; i++) {
    const ir_layer *named = &s->ir->layers.items[i];
    if (!p->layers[i].is_live || !places[i].unit) continue;
    if (shown_as[i]) { // an earlier stage began it
      tn_layer *begun = &report->layers.items[shown_as[i] - 1];
      if (begun->is_measured && places[i].ms > 0) begun->ms += places[i].ms;
      continue;
    }
    ARRAY_PUSH(&report->memory, report->layers, (tn_layer){0});
    tn_layer *layer = &report->layers.items[report->layers.count - 1];
    tn_type type = p->layers[i].type;
    if (type == TN_TYPE_F32 && report->list.steps.items[places[i].step].shown.type == TN_TYPE_F16)
      type = TN_TYPE_F16;
    *layer = (tn_layer){arena_string(&report->memory, named->name),
                        arena_string(&report->memory, named->kind),
                        places[i].unit,
                        p->layers[i].pinned_to != 0,
                        type,
                        places[i].step,
                        places[i].ms,
                        places[i].ms >= 0};
    layer->needs = named->needs;
    describe_options(p, &p->layers[i], layer, &report->memory);
    describe_sources(&p->layers[i], shown_as, layer, &report->memory);
    shown_as[i] = report->layers.count;
  }
  report->info.layer_count = report->layers.count;
}

static void describe_candidates(tn_plan *report, const specialisation *s) {
  static const char *const notes[CANDIDATE_OUTCOMES] = {
      [CANDIDATE_ESTIMATED] = "not timed",
      [CANDIDATE_TIMED] = "",
      [CANDIDATE_FAR_BEHIND] = "not timed: the cost model puts it far behind",
      [CANDIDATE_OVER_BUDGET] = "not timed: it would take more than the budget"};
  const placement *p = s->placement;
  report->info.decision =
      arena_string(&report->memory, s->from_host ? "tensors and command buffers need the device; "
                                                   "from host memory, another plan is faster"
                                                 : p->decision);
  report->info.candidate_count = p->candidate_count;
  report->candidates = ARENA_NEW(&report->memory, tn_candidate, p->candidate_count);
  for (size_t i = 0; i < p->candidate_count; i++) {
    const candidate_result *one = &p->candidates[i].result;
    const char *failure = p->candidates[i].failure;
    report->candidates[i] = (tn_candidate){
        one->units,        one->segment_count,
        one->estimated_ms, one->measured_ms,
        one->is_chosen,    failure ? arena_string(&report->memory, failure) : notes[one->outcome]};
  }
}

// `r` and `pass` are NULL if it has not run.
static tn_status add_stage(void *context, specialisation *s, runner *r, const host_pass *pass) {
  explain_call *call = context;
  tn_plan *report = call->report;
  const tn_explain_desc *desc = &call->desc;
  if (!s) {
    report->list = (step_list){.memory = &report->memory};
    report->layers.count = call->shown_as.count = 0;
    return TN_OK;
  }
  size_t first_step = report->list.steps.count;
  report->list.counts_registers = desc->flags & TN_EXPLAIN_REGISTERS;
  step_timing timing = {call->pipeline, r, pass, desc->warmup_runs, desc->timed_runs, desc->time_steps};
  TRY(steps_add(&report->list, s, r ? &timing : NULL));
  report->info = report->list.totals;
  report->info.is_partial = s->question != NULL;
  if (!report->list.has_gpu_ms) report->info.gpu_ms = NO_TIME;
  if (!report->list.has_encode_us) report->info.encode_us = NO_TIME;
  describe_candidates(report, s);
  describe_layers(call, s, first_step);
  return TN_OK;
}

static tn_status explain_profile(void *context) {
  explain_call *call = context;
  const tn_pipeline *pipeline = call->pipeline;
  if (call->desc.timed_runs)
    return fail(TN_ERROR_ARGUMENT, "timing needs inputs. Set `run` in the tn_explain_desc.");
  if (!pipeline->info.profile_count)
    return fail(TN_ERROR_ARGUMENT,
                "the pipeline has no plan until it is given shapes. Set `run` in the tn_explain_desc.");
  TRY(index_check(call->desc.profile, pipeline->info.profile_count, "profile"));
  TRY(pipeline_renew_profile(call->pipeline, call->desc.profile, &call->scratch, &call->profile));
  call->report->info.is_partial = call->profile->question != NULL;
  return call->profile->ir ? add_stage(call, call->profile, NULL, NULL) : TN_OK;
}

static void clear_plan(void *self) { arena_free(&((tn_plan *)self)->memory); }

tn_status tn_explain(tn_pipeline *pipeline, const tn_explain_desc *desc, tn_plan **report) {
  CLEAR_RESULT(report);
  explain_call call = {.pipeline = pipeline};
  TRY(object_check(pipeline, "pipeline"));
  TRY(DESC_READ(tn_explain_desc, desc, &call.desc));
  if (call.desc.time_steps && !call.desc.timed_runs) call.desc.timed_runs = 1;
  call.report = object_create(sizeof *call.report, clear_plan, NULL);
  if (!call.report) return TN_ERROR_MEMORY;
  call.report->list.memory = &call.report->memory;
  call.report->info = (tn_plan_info){.gpu_ms = NO_TIME, .encode_us = NO_TIME, .decision = ""};
  tn_status status = call.desc.run ? run_observed(pipeline, call.desc.run, add_stage, &call, NULL)
                                   : arena_guard(explain_profile, &call);
  object_release(call.profile);
  arena_free(&call.scratch);
  return OBJECT_FINISH(status, call.report, report);
}

void tn_plan_retain(tn_plan *report) { object_retain(report); }
void tn_plan_release(tn_plan *report) { object_release(report); }

const tn_plan_info *tn_plan_get_info(const tn_plan *report) {
  return object_check(report, "plan") == TN_OK ? &report->info : NULL;
}

const tn_step *tn_plan_step(const tn_plan *report, size_t index) {
  if (!tn_plan_get_info(report) || index_check(index, report->list.steps.count, "step") != TN_OK) return NULL;
  return &report->list.steps.items[index].shown;
}

const tn_layer *tn_plan_layer(const tn_plan *report, size_t index) {
  if (!tn_plan_get_info(report) || index_check(index, report->info.layer_count, "layer") != TN_OK)
    return NULL;
  return &report->layers.items[index];
}

const tn_candidate *tn_plan_candidate(const tn_plan *report, size_t index) {
  if (!tn_plan_get_info(report) || index_check(index, report->info.candidate_count, "candidate") != TN_OK)
    return NULL;
  return &report->candidates[index];
}

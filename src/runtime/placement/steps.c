#include "runtime/placement/steps.h"

#include "base/number.h"
#include "ir/shape.h"
#include "plan/traits.h"
#include "runtime/placement/placement.h"
#include "units/vulkan/inspect.h"
#include "units/vulkan/timing.h"

#include <math.h>

typedef struct lister {
  step_list *list;
  const placement *p;
  arena scratch;
  specialisation *s;         // the whole, and then each segment
  const step_timing *timing; // likewise; NULL if nothing is timed
  size_t *named_by;          // for each layer, the last step that named it, plus 1
} lister;

static void add_step(lister *l, tn_step shown, plan_values values) {
  step_list *list = l->list;
  const ir_graph *g = l->s->ir;
  listed_step step = {shown, ARENA_NEW(list->memory, uint32_t, values.count), UINT32_MAX};
  const char **names = ARENA_NEW(list->memory, const char *, values.count);
  const char **kinds = ARENA_NEW(list->memory, const char *, values.count);
  bool is_pinned = false;
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(g, values.items[i]);
    if (node->is_constant) continue;
    const ir_layer *layer = &g->layers.items[node->layer];
    step.shown.flops = saturating_add(step.shown.flops, node_flops(g, values.items[i]));
    if (ir_is_anchor(node->op)) step.anchor_layer = layer->place;
    if (l->named_by[node->layer] == list->steps.count + 1) continue;
    l->named_by[node->layer] = list->steps.count + 1;
    is_pinned |= l->p->layers[layer->place].pinned_to == shown.unit;
    step.layers[step.shown.layer_count] = layer->place;
    names[step.shown.layer_count] = arena_string(list->memory, layer->name);
    kinds[step.shown.layer_count++] = arena_string(list->memory, layer->kind);
  }
  step.shown.layers = names;
  step.shown.layer_kinds = kinds;
  step.shown.reason = arena_string(list->memory, is_pinned ? "it is pinned" : shown.reason);
  step.shown.kernel = arena_string(list->memory, shown.kernel);
  step.shown.ms = NO_TIME;
  step.shown.registers = step.shown.spills = -1;
  list->totals.flops = saturating_add(list->totals.flops, step.shown.flops);
  list->totals.dispatches += shown.dispatches;
  ARRAY_PUSH(list->memory, list->steps, step);
}

// For a step on the cpu unit or the plug-in.
static const char *host_reason(lister *l, ir_value v) {
  const ir_graph *g = l->s->ir;
  const ir_layer *layer = &g->layers.items[ir_at(g, v)->layer];
  const char *cause = l->p->layers[layer->place].obstacles[AT_GPU].cause;
  if (!cause || !(l->p->allowed & DEVICE_UNITS)) return l->p->decision ? l->p->decision : "";
  return arena_format(&l->scratch, "the device can't run it: layer \"%s\" %s", layer->name, cause);
}

static void add_program_steps(lister *l) {
  unit_steps steps = l->s->program->unit->list_steps(l->s->program, &l->scratch);
  for (size_t i = 0; i < steps.list.count; i++) {
    unit_step *step = &steps.list.items[i];
    if (!l->s->on_device) step->shown.reason = host_reason(l, step->root);
    add_step(l, step->shown, step->values.count ? step->values : (plan_values){&step->root, 1});
  }
  l->list->totals.barriers += steps.barriers;
}

static uint64_t binding_bytes(const specialisation *s, bool of_outputs) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < s->input_count + s->output_count; i++)
    if (s->bindings[i].is_output == of_outputs) bytes += s->bindings[i].bytes;
  return bytes;
}

static void add_copy(lister *l, bool is_back) {
  const specialisation *s = l->s;
  uint64_t bytes = binding_bytes(s, is_back);
  tn_step step = {TN_UNIT_GPU,
                  is_back ? "what follows reads it on the host" : "it is in host memory",
                  is_back ? "copy to the host" : "copy to the device",
                  .type = TN_TYPE_U8,
                  .shape = *SHAPE((int64_t)bytes),
                  .barrier = true,
                  .bytes = bytes,
                  .is_copy = true};
  if ((is_back ? s->output_count : s->input_count) == 1) {
    step.type = s->bindings[is_back ? s->input_count : 0].type;
    step.shape = s->bindings[is_back ? s->input_count : 0].shape;
  }
  add_step(l, step, (plan_values){0});
}

static tn_status time_wall(lister *l, double *ms) {
  const step_timing *timing = l->timing;
  double *samples = ARENA_NEW(&l->scratch, double, timing->timed_runs);
  for (uint32_t run = 0; run < timing->timed_runs; run++) {
    double start = clock_seconds();
    TRY(runner_run(timing->runner, timing->pipeline, l->s, timing->pass));
    samples[run] = (clock_seconds() - start) * 1e3;
  }
  *ms = median_of(samples, timing->timed_runs);
  return TN_OK;
}

// What a run takes beyond the pass goes to the copies: half by their bytes, and half to the wait for the
// second.
static tn_status time_copies(lister *l, size_t first_step, double gpu_ms) {
  tn_step *in = &l->list->steps.items[first_step - 1].shown,
          *out = &l->list->steps.items[l->list->steps.count - 1].shown;
  double wall_ms;
  TRY(time_wall(l, &wall_ms));
  double rest = fmax(wall_ms - gpu_ms, 0);
  in->ms = rest / 2 * (double)in->bytes / fmax((double)(in->bytes + out->bytes), 1);
  out->ms = rest - in->ms;
  return TN_OK;
}

static tn_status time_device(lister *l, size_t first_step, bool has_copies) {
  step_list *list = l->list;
  const specialisation *s = l->s;
  size_t count = s->program->plan->steps.count;
  vulkan_timing timing = {.warmup_runs = l->timing->warmup_runs, .timed_runs = l->timing->timed_runs};
  if (l->timing->time_steps) timing.step_ms = ARENA_NEW(&l->scratch, double, count);
  TRY(vulkan_program_time(device_program(s), runner_last_pass(l->timing->runner), &timing));
  list->totals.encode_us += timing.encode_us;
  list->has_encode_us = true;
  if (!s->base.device->vulkan->physical.timestamp_bits) return TN_OK;
  list->totals.gpu_ms += timing.gpu_ms;
  list->has_gpu_ms = true;
  for (size_t i = 0; timing.step_ms && i < count; i++)
    list->steps.items[first_step + i].shown.ms = timing.step_ms[i];
  return timing.step_ms && has_copies ? time_copies(l, first_step, timing.gpu_ms) : TN_OK;
}

static tn_status time_host(lister *l, size_t first_step) {
  const step_timing *timing = l->timing;
  size_t count = l->list->steps.count - first_step, runs = timing->timed_runs;
  double *samples = arena_alloc(&l->scratch, runs, count * sizeof *samples);
  host_pass pass = *timing->pass;
  pass.step_seconds = ARENA_NEW(&l->scratch, double, count);
  for (size_t i = 0; i < count; i++) pass.step_seconds[i] = NO_TIME;
  for (size_t run = 0; run < runs; run++) {
    TRY(runner_run(timing->runner, timing->pipeline, l->s, &pass));
    for (size_t i = 0; i < count; i++) samples[i * runs + run] = fmax(pass.step_seconds[i] * 1e3, NO_TIME);
  }
  for (size_t i = 0; i < count; i++)
    l->list->steps.items[first_step + i].shown.ms = median_of(samples + i * runs, runs);
  return TN_OK;
}

static tn_status count_registers(lister *l, size_t first_step) {
  register_use *uses;
  TRY(vulkan_count_registers(device_program(l->s), l->s->base.device->threads, &l->scratch, &uses));
  for (size_t i = 0; i < l->s->program->plan->steps.count; i++) {
    l->list->steps.items[first_step + i].shown.registers = uses[i].registers;
    l->list->steps.items[first_step + i].shown.spills = uses[i].spills;
  }
  return TN_OK;
}

// Stages share the weights that they have in common.
static void count_weights(step_list *list, const specialisation *s) {
  const plan *p = s->program->plan;
  uint64_t bytes = s->weight_bytes;
  list->weights.memory = list->memory;
  for (size_t i = 0; p && i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space == PLAN_WEIGHT &&
        !hash_table_add(&list->weights, ir_at(p->graph, tensor->value)->key, 1))
      bytes -= min_i64(bytes, tensor->bytes);
  }
  list->totals.weight_bytes += bytes;
}

static tn_status add_side(lister *l, bool has_copies) {
  const specialisation *s = l->s;
  count_weights(l->list, s);
  l->named_by = ARENA_NEW(&l->scratch, size_t, s->ir->layers.count);
  has_copies &= s->on_device;
  if (has_copies) add_copy(l, false);
  size_t first = l->list->steps.count;
  add_program_steps(l);
  if (s->on_device && l->list->counts_registers) TRY(count_registers(l, first));
  if (has_copies) add_copy(l, true);
  if (!l->timing || !l->timing->timed_runs) return TN_OK;
  if (s->on_device) return time_device(l, first, has_copies);
  return l->timing->time_steps && l->list->steps.count > first ? time_host(l, first) : TN_OK;
}

static void note_wait(step_list *list) {
  list->totals.host_waits++;
  if (list->steps.count) list->steps.items[list->steps.count - 1].shown.host_wait = true;
}

static tn_status add_segments(lister *l, uint64_t *heap_bytes) {
  const specialisation *whole = l->s;
  const step_timing *timing = l->timing;
  for (size_t i = 0; i < whole->segments.count; i++) {
    step_timing own = timing ? *timing : (step_timing){0};
    host_pass pass;
    if (timing) {
      own.pass = &pass;
      TRY(runner_enter_segment(timing->runner, whole, i, timing->pass, &own.runner, &pass));
    }
    l->s = whole->segments.items[i]->part;
    l->timing = &own;
    tn_status status = add_side(l, true);
    l->timing = timing;
    TRY(status);
    *heap_bytes += l->s->heap_bytes;
    if (l->s->units != TN_UNIT_CPU && i + 1 < whole->segments.count) note_wait(l->list);
  }
  return TN_OK;
}

static tn_status add_stage(void *context) {
  lister *l = context;
  const specialisation *s = l->s;
  tn_plan_info *totals = &l->list->totals;
  uint64_t heap_bytes = s->heap_bytes;
  TRY(s->segments.count ? add_segments(l, &heap_bytes) : add_side(l, l->list->shows_all_copies));
  if (s->question) note_wait(l->list);
  totals->step_count = l->list->steps.count;
  totals->units |= s->units;
  // The stages share one heap.
  if (heap_bytes > totals->heap_bytes) totals->heap_bytes = heap_bytes;
  return TN_OK;
}

tn_status steps_add(step_list *list, specialisation *s, const step_timing *timing) {
  lister l = {list, s->placement, .s = s, .timing = timing};
  tn_status status = arena_guard(add_stage, &l);
  arena_free(&l.scratch);
  return status;
}

// The layers of a step share its time as the cost model would.
layer_place *steps_find_layers(const step_list *list, size_t first, const placement *p, arena *memory) {
  layer_place *places = ARENA_NEW(memory, layer_place, p->layer_count);
  bool *is_anchored = ARENA_NEW(memory, bool, p->layer_count);
  for (size_t index = first; index < list->steps.count; index++) {
    const listed_step *step = &list->steps.items[index];
    double total = 0;
    for (size_t i = 0; i < step->shown.layer_count; i++)
      if (step->layers[i] < p->layer_count) total += p->layers[step->layers[i]].work;
    for (size_t i = 0; i < step->shown.layer_count; i++) {
      uint32_t layer = step->layers[i];
      if (layer >= p->layer_count) continue;
      layer_place *place = &places[layer];
      double share = total > 0 ? p->layers[layer].work / total : 0;
      place->ms = step->shown.ms < 0 || place->ms < 0 ? NO_TIME : place->ms + share * step->shown.ms;
      if (!is_anchored[layer]) *place = (layer_place){step->shown.unit, index, place->ms};
      is_anchored[layer] |= step->anchor_layer == layer;
    }
  }
  return places;
}

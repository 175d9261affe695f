#include "runtime/pipeline/steps.h"

#include "base/number.h"
#include "ir/shape.h"
#include "runtime/objects/variable.h"
#include "runtime/placement/placement.h"
#include "runtime/placement/split.h"
#include "runtime/plugin/plugin.h"
#include "units/vulkan/timing.h"

#include <math.h>
#include <stdlib.h>

typedef struct lister {
  step_list *list;
  const placement *p;
  arena scratch;
  specialisation *s;         // the whole, and then each segment
  const step_timing *timing; // likewise; NULL if nothing is timed
  size_t *named_by;          // for each layer, the last step that named it, plus 1
} lister;

static int compare_doubles(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

double median_of(double *samples, size_t count) {
  qsort(samples, count, sizeof *samples, compare_doubles);
  return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

static uint64_t bytes_of(const tn_shape *shape, tn_type type) {
  return (uint64_t)shape_elements(shape) * tn_type_size(type);
}

// The step is valid until the next is added.
static tn_step *add_step(lister *l, tn_step shown, plan_values values) {
  step_list *list = l->list;
  const ir_graph *g = l->s->plan->graph;
  listed_step step = {shown, ARENA_NEW(list->memory, uint32_t, values.count), UINT32_MAX};
  const char **names = ARENA_NEW(list->memory, const char *, values.count);
  const char **kinds = ARENA_NEW(list->memory, const char *, values.count);
  bool is_pinned = false;
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(g, values.items[i]);
    if (node->is_constant) continue;
    const ir_layer *layer = &g->layers.items[node->layer];
    step.shown.flops = saturating_add(step.shown.flops, cost_flops(g, values.items[i]));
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
  list->totals.flops = saturating_add(list->totals.flops, step.shown.flops);
  ARRAY_PUSH(list->memory, list->steps, step);
  return &list->steps.items[list->steps.count - 1].shown;
}

// For a step on the cpu unit or the plug-in.
static const char *host_reason(lister *l, ir_value v) {
  const ir_graph *g = l->s->plan->graph;
  const ir_layer *layer = &g->layers.items[ir_at(g, v)->layer];
  const char *cause = l->p->layers[layer->place].obstacles[AT_GPU].cause;
  if (!cause || !(l->p->allowed & DEVICE_UNITS)) return l->p->decision ? l->p->decision : "";
  return arena_format(&l->scratch, "the device can't run it: layer \"%s\" %s", layer->name, cause);
}

static void add_plan_steps(lister *l) {
  const plan *p = l->s->plan;
  for (const plan_step *source = p->steps.items; source < p->steps.items + p->steps.count; source++) {
    const plan_tensor *root = p->tensor_of[source->root];
    tn_step step = {.unit = source->unit,
                    .reason = l->s->on_device ? source->reason : host_reason(l, source->root),
                    .kernel = plan_step_name(p, source),
                    .type = root->type,
                    .shape = *ir_shape(p->graph, source->root),
                    .barrier = source->barrier,
                    .bytes = root->bytes,
                    .depth = (uint32_t)source->depth};
    for (int i = 0; i < source->read_count; i++) step.bytes += p->tensor_of[source->reads[i]]->bytes;
    bool computes = plan_step_has_kernel(source);
    add_step(l, step,
             computes ? plan_step_values(p, source, &l->scratch)
                      : (plan_values){(ir_value[]){source->root}, 1});
  }
}

static void add_fast_steps(lister *l) {
  const fast_program *program = &l->s->fast;
  for (const fast_step *source = program->steps.items; source < program->steps.items + program->steps.count;
       source++) {
    tn_step step = {TN_UNIT_CPU,
                    host_reason(l, source->root),
                    source->name,
                    .type = source->out.type,
                    .shape = *ir_shape(program->graph, source->root),
                    .barrier = source > program->steps.items,
                    .bytes = bytes_of(&source->out.shape, source->out.type),
                    .depth = (uint32_t)source->depth};
    for (int i = 0; i < source->in_count; i++)
      step.bytes += bytes_of(&source->in[i].shape, source->in[i].type);
    add_step(l, step, source->values.count ? source->values : (plan_values){(ir_value[]){source->root}, 1});
  }
}

static uint64_t binding_bytes(const specialisation *s, bool of_outputs) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < s->input_count + s->output_count; i++)
    if (s->bindings[i].is_output == of_outputs) bytes += s->bindings[i].bytes;
  return bytes;
}

static void add_plugin_step(lister *l) {
  const specialisation *s = l->s;
  const uint32_t *uses = ir_count_uses(s->ir, &l->scratch);
  plan_values values = {0};
  for (ir_value v = 1; v < s->ir->nodes.count; v++)
    if (uses[v] && ir_at(s->ir, v)->op != IR_INPUT) ARRAY_PUSH(&l->scratch, values, v);
  if (!s->output_count) return;
  tn_step step = {TN_UNIT_NPU,
                  host_reason(l, s->ir->outputs.items[0].value),
                  arena_format(&l->scratch, "plug-in %s", s->plugged->plugin->info.name),
                  .type = s->plugged->bindings[s->input_count].given_as,
                  .shape = s->bindings[s->input_count].shape,
                  .bytes = binding_bytes(s, false) + binding_bytes(s, true) + s->weight_bytes};
  add_step(l, step, values);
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

static void describe_dispatches(step_list *list, const vulkan_program *program, size_t first_step) {
  for (size_t i = 0; i < program->dispatches.count; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->pipeline == VK_NULL_HANDLE) continue;
    tn_step *step = &list->steps.items[first_step + dispatch->step].shown;
    if (!dispatch->is_verdict)
      step->kernel = step->dispatches
                         ? arena_format(list->memory, "%s, then %s", step->kernel, dispatch->name)
                         : arena_string(list->memory, dispatch->name);
    step->dispatches++;
    list->totals.dispatches++;
    list->totals.barriers += dispatch->barrier && i > 0;
  }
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
  size_t count = s->plan->steps.count;
  vulkan_timing timing = {.warmup_runs = l->timing->warmup_runs, .timed_runs = l->timing->timed_runs};
  if (l->timing->time_steps) timing.step_ms = ARENA_NEW(&l->scratch, double, count);
  TRY(vulkan_program_time(&s->program, runner_last_pass(l->timing->runner), &timing));
  list->totals.encode_us += timing.encode_us;
  list->has_encode_us = true;
  if (!s->program.device->physical.timestamp_bits) return TN_OK;
  list->totals.gpu_ms += timing.gpu_ms;
  list->has_gpu_ms = true;
  for (size_t i = 0; timing.step_ms && i < count; i++)
    list->steps.items[first_step + i].shown.ms = timing.step_ms[i];
  return timing.step_ms && has_copies ? time_copies(l, first_step, timing.gpu_ms) : TN_OK;
}

static tn_status time_fast(lister *l, size_t first_step) {
  const host_pass *pass = l->timing->pass;
  size_t count = l->s->fast.steps.count, runs = l->timing->timed_runs;
  double *seconds = ARENA_NEW(&l->scratch, double, count);
  double *samples = arena_alloc(&l->scratch, runs, count * sizeof *samples);
  cpu_arguments arguments = {pass->inputs,       pass->outputs,
                             l->s->host_weights, runner_host_heap(l->timing->runner, pass),
                             pass->seed,         pass->timeout_ns == TN_FOREVER ? 0 : pass->timeout_ns};
  for (size_t run = 0; run < runs; run++) {
    TRY(variables_cpu_run(l->s->graph, l->timing->pipeline->base.device, l->s->plan, &l->s->fast, &arguments,
                          seconds));
    for (size_t i = 0; i < count; i++) samples[i * runs + run] = seconds[i] * 1e3;
  }
  for (size_t i = 0; i < count; i++)
    l->list->steps.items[first_step + i].shown.ms = median_of(samples + i * runs, runs);
  return TN_OK;
}

// The portable kernels are not timed step by step.
static tn_status add_side(lister *l, bool has_copies) {
  step_list *list = l->list;
  const specialisation *s = l->s;
  l->named_by = ARENA_NEW(&l->scratch, size_t, s->plan->graph->layers.count);
  has_copies &= s->on_device;
  if (has_copies) add_copy(l, false);
  size_t first = list->steps.count;
  (s->plugged ? add_plugin_step : s->fast.graph ? add_fast_steps : add_plan_steps)(l);
  describe_dispatches(list, &s->program, first);
  if (has_copies) add_copy(l, true);
  if (!l->timing || !l->timing->timed_runs) return TN_OK;
  if (s->on_device) return time_device(l, first, has_copies);
  if (!l->timing->time_steps || list->steps.count == first) return TN_OK;
  if (s->plugged) return time_wall(l, &list->steps.items[first].shown.ms);
  return s->fast.graph ? time_fast(l, first) : TN_OK;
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
      pass = split_pass(timing->runner, whole, i, timing->pass);
      own.pass = &pass;
      TRY(runner_of_segment(timing->runner, i, &own.runner));
    }
    l->s = whole->segments.items[i]->part;
    l->timing = &own;
    tn_status status = add_side(l, true);
    l->timing = timing;
    TRY(status);
    *heap_bytes += l->s->plan->heap_bytes;
    if (l->s->units != TN_UNIT_CPU && i + 1 < whole->segments.count) note_wait(l->list);
  }
  return TN_OK;
}

static tn_status add_stage(void *context) {
  lister *l = context;
  const specialisation *s = l->s;
  tn_plan_info *totals = &l->list->totals;
  uint64_t heap_bytes = s->plan->heap_bytes;
  TRY(s->segments.count ? add_segments(l, &heap_bytes) : add_side(l, l->list->shows_all_copies));
  if (s->question) note_wait(l->list);
  totals->step_count = l->list->steps.count;
  totals->units |= s->units;
  // The stages share one heap, and the last has the weights of them all, or nearly.
  if (heap_bytes > totals->heap_bytes) totals->heap_bytes = heap_bytes;
  if (s->weight_bytes > totals->weight_bytes) totals->weight_bytes = s->weight_bytes;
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

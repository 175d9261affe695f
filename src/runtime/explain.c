// Describes a pipeline's steps, and times them.
#include "ir/shape.h"
#include "runtime/pipeline.h"
#include "runtime/run.h"
#include "units/vulkan/timing.h"

#include <tenon/explain.h>

#define NOT_TIMED (-1.0)

struct tn_plan {
  object base;
  arena memory;
  tn_plan_info info;
  ARRAY(tn_step) steps;
};

typedef struct explain_call {
  tn_pipeline *pipeline;
  tn_explain_desc desc;
  tn_plan *report;
  arena scratch;
} explain_call;

// An exponential counts as one operation, like a sum.
static uint64_t flops_of(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  uint64_t elements = shape_elements(&node->shape);
  const ir_value *operands = node->operands;
  switch (node->op) {
  case IR_MAP:
    return node->scalar == IR_COPY || node->scalar == IR_CAST || node->scalar == IR_BITCAST ? 0 : elements;
  case IR_MATMUL: return 2 * elements * ir_dim(g, operands[0], -1);
  case IR_CONV: return 2 * elements * shape_span(ir_shape(g, operands[1]), 1, ir_rank(g, operands[1]));
  case IR_ATTENTION:
    return 2 * shape_span(&node->shape, 0, node->shape.rank - 1) * ir_dim(g, operands[1], -2) *
           (ir_dim(g, operands[1], -1) + ir_dim(g, v, -1));
  case IR_STENCIL:
    for (int axis = 0; axis < node->shape.rank; axis++) elements *= node->stencil.window[axis];
    return elements;
  default: return ir_is_anchor(node->op) ? ir_elements(g, operands[0]) : 0;
  }
}

// `named_by` holds for each layer the last step that named it, plus 1.
static void describe_work(explain_call *call, const plan *p, size_t index, size_t *named_by, tn_step *step) {
  arena *memory = &call->report->memory;
  const ir_graph *g = p->graph;
  plan_values values = plan_step_values(p, &p->steps.items[index], &call->scratch);
  const char **names = ARENA_NEW(memory, const char *, values.count);
  const char **kinds = ARENA_NEW(memory, const char *, values.count);
  for (size_t i = 0; i < values.count; i++) {
    if (ir_at(g, values.items[i])->is_constant) continue;
    step->flops += flops_of(g, values.items[i]);
    uint32_t layer = ir_at(g, values.items[i])->layer;
    if (layer >= g->layers.count || named_by[layer] == index + 1) continue;
    named_by[layer] = index + 1;
    names[step->layer_count] = arena_string(memory, g->layers.items[layer].name);
    kinds[step->layer_count++] = arena_string(memory, g->layers.items[layer].kind);
  }
  step->layers = names;
  step->layer_kinds = kinds;
}

static tn_step describe_step(explain_call *call, const plan *p, size_t index, size_t *named_by) {
  const plan_step *source = &p->steps.items[index];
  const plan_tensor *root = p->tensor_of[source->root];
  tn_step step = {.unit = source->unit,
                  .reason = arena_string(&call->report->memory, source->reason ? source->reason : ""),
                  .kernel = ir_node_name(ir_at(p->graph, source->root)),
                  .type = root->type,
                  .shape = *ir_shape(p->graph, source->root),
                  .barrier = source->barrier,
                  .bytes = root->bytes,
                  .gpu_ms = NOT_TIMED,
                  .depth = (uint32_t)source->depth};
  for (int i = 0; i < source->read_count; i++) step.bytes += p->tensor_of[source->reads[i]]->bytes;
  describe_work(call, p, index, named_by, &step);
  return step;
}

static void describe_dispatches(tn_plan *report, const vulkan_program *program, size_t first_step) {
  for (size_t i = 0; i < program->dispatches.count; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->pipeline == VK_NULL_HANDLE) continue;
    tn_step *step = &report->steps.items[first_step + dispatch->step];
    step->kernel = step->dispatches++
                       ? arena_format(&report->memory, "%s, then %s", step->kernel, dispatch->name)
                       : arena_string(&report->memory, dispatch->name);
    report->info.dispatches++;
    report->info.barriers += dispatch->barrier && i > 0;
  }
}

static void add_time(double *total, double time) { *total = (*total < 0 ? 0 : *total) + time; }

static tn_status time_stage(explain_call *call, const specialisation *s, const vulkan_pass *pass,
                            size_t first_step) {
  tn_plan *report = call->report;
  size_t count = s->plan->steps.count;
  vulkan_timing timing = {.warmup_runs = call->desc.warmup_runs, .timed_runs = call->desc.timed_runs};
  if (call->desc.time_steps) timing.step_ms = ARENA_NEW(&call->scratch, double, count);
  TRY(vulkan_program_time(&s->program, pass, &timing));
  add_time(&report->info.encode_us, timing.encode_us);
  if (!s->program.device->physical.timestamp_bits) return TN_OK;
  add_time(&report->info.gpu_ms, timing.gpu_ms);
  for (size_t i = 0; timing.step_ms && i < count; i++)
    report->steps.items[first_step + i].gpu_ms = timing.step_ms[i];
  return TN_OK;
}

static tn_status add_stage(void *context, const specialisation *s, const vulkan_pass *pass) {
  explain_call *call = context;
  tn_plan *report = call->report;
  const plan *p = s->plan;
  size_t first_step = report->steps.count;
  size_t *named_by = ARENA_NEW(&call->scratch, size_t, p->graph->layers.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    tn_step step = describe_step(call, p, i, named_by);
    step.host_wait = s->question && i + 1 == p->steps.count;
    report->info.flops += step.flops;
    ARRAY_PUSH(&report->memory, report->steps, step);
  }
  describe_dispatches(report, &s->program, first_step);
  report->info.step_count = report->steps.count;
  report->info.host_waits += s->question != NULL;
  report->info.units |= s->units;
  // The stages share one heap, and the last has the weights of them all, or nearly.
  if (p->heap_bytes > report->info.heap_bytes) report->info.heap_bytes = p->heap_bytes;
  if (s->weight_bytes > report->info.weight_bytes) report->info.weight_bytes = s->weight_bytes;
  return pass && call->desc.timed_runs ? time_stage(call, s, pass, first_step) : TN_OK;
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
  const specialisation *s = pipeline->profiles[call->desc.profile];
  call->report->info.is_partial = s->question != NULL;
  return s->plan ? add_stage(call, s, NULL) : TN_OK;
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
  call.report->info = (tn_plan_info){.gpu_ms = NOT_TIMED, .encode_us = NOT_TIMED};
  tn_status status = call.desc.run ? run_observed(pipeline, call.desc.run, add_stage, &call, NULL)
                                   : arena_guard(explain_profile, &call);
  arena_free(&call.scratch);
  return OBJECT_FINISH(status, call.report, report);
}

void tn_plan_retain(tn_plan *report) { object_retain(report); }
void tn_plan_release(tn_plan *report) { object_release(report); }

const tn_plan_info *tn_plan_get_info(const tn_plan *report) {
  return object_check(report, "plan") == TN_OK ? &report->info : NULL;
}

const tn_step *tn_plan_step(const tn_plan *report, size_t index) {
  if (!tn_plan_get_info(report) || index_check(index, report->steps.count, "step") != TN_OK) return NULL;
  return &report->steps.items[index];
}

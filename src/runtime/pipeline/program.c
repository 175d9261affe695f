// Has a unit make a specialisation's program, and gives that its weights.
#include "base/number.h"
#include "runtime/objects/variable.h"
#include "runtime/pipeline/pipeline.h"

typedef struct build {
  tn_pipeline *pipeline;
  specialisation *s;
  const unit_calls *unit;
  unit_job job;
  size_t task_count;
  ARRAY(size_t) missing_weights; // among the plan's tensors
  arena scratch;
} build;

static void find_weights(build *b) {
  specialisation *s = b->s;
  const plan *p = b->job.plan;
  s->weights = ARENA_NEW(&s->memory, weight *, p->tensors.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space != PLAN_WEIGHT) continue;
    s->weight_bytes += tensor->bytes;
    // The host reads a constant where it already lies.
    const ir_node *node = ir_at(p->graph, tensor->value);
    if (!s->on_device && node->type == tensor->type) s->host_weights[i] = node->data;
    if (s->host_weights[i]) continue;
    s->weights[i] = weight_find(s->store, p, tensor, s->on_device);
    if (s->weights[i])
      s->host_weights[i] = s->weights[i]->memory.host;
    else
      ARRAY_PUSH(&b->scratch, b->missing_weights, i);
  }
}

static tn_status check_footprint(const specialisation *s) {
  static const char subject[] = "its weights, heap, inputs and outputs need";
  uint64_t bytes = saturating_add(s->heap_bytes, s->weight_bytes);
  for (size_t i = 0; i < s->input_count + s->output_count; i++)
    bytes = saturating_add(bytes, s->bindings[i].bytes);
  for (size_t i = 0; i < s->ir->variables.count; i++) {
    ir_value v = s->ir->variables.items[i].source;
    bytes = saturating_add(bytes, (uint64_t)ir_elements(s->ir, v) * tn_type_size(ir_type(s->ir, v)));
  }
  if (s->on_device) TRY(limit_check(LIMIT_DEVICE_BYTES, bytes, subject));
  bool is_on_host = !s->on_device || s->base.device->info.shares_memory;
  return is_on_host ? limit_check(LIMIT_HOST_BYTES, bytes, subject) : TN_OK;
}

// The unit's tasks come first, because one shader may take longer than all the weights.
static tn_status run_task_or_pack(void *context, size_t index, int worker) {
  (void)worker;
  build *b = context;
  specialisation *s = b->s;
  const plan *p = b->job.plan;
  if (index < b->task_count) {
    TRY(b->unit->run_task(s->program, index));
  } else {
    size_t tensor = b->missing_weights.items[index - b->task_count];
    TRY(weight_create(s->store, p, p->tensors.items[tensor], s->on_device, b->job.in_frame,
                      &s->weights[tensor]));
    s->host_weights[tensor] = s->weights[tensor]->memory.host;
  }
  progress_advance(b->job.meter);
  return TN_OK;
}

static tn_status link_program(build *b) {
  specialisation *s = b->s;
  const plan *p = b->job.plan;
  uint64_t *addresses = ARENA_NEW(&b->scratch, uint64_t, p->graph->nodes.count);
  for (size_t i = 0; i < p->tensors.count; i++)
    if (s->weights[i]) addresses[p->tensors.items[i]->value] = s->weights[i]->memory.range.address;
  TRY(variables_link(s->graph, s->base.device, p, addresses));
  fault_codes *codes = &b->pipeline->faults;
  unit_links links = {addresses, fault_codes_assign(codes, p, &b->scratch)};
  links.watch_codes = fault_codes_of_watches(codes, p, s->generation, &b->scratch);
  return b->unit->link(s->program, &links);
}

static tn_status finish(void *context) {
  build *b = context;
  specialisation *s = b->s;
  bool will_run = !device_is_absent(s->base.device);
  TRY(b->unit->create(&b->job, &s->program));
  s->heap_bytes = s->program->heap_bytes;
  s->weight_bytes = s->program->weight_bytes;
  if (b->job.plan) {
    s->host_weights = ARENA_NEW(&s->memory, const void *, b->job.plan->tensors.count);
    if (s->program->is_given_weights && will_run) find_weights(b);
  }
  TRY(check_footprint(s));
  if (!b->unit->list_tasks) return TN_OK;
  TRY(b->unit->list_tasks(s->program, &b->job, &b->task_count));
  size_t jobs = b->task_count + b->missing_weights.count;
  progress_begin(b->job.meter, "kernels", jobs);
  TRY(jobs_run(b->job.threads, jobs, run_task_or_pack, b));
  return b->unit->link && will_run ? link_program(b) : TN_OK;
}

tn_status specialisation_finish(const compile_job *job, specialisation *s, tn_units units, const plan *p) {
  tn_pipeline *pipeline = job->pipeline;
  progress meter = compile_job_meter(job);
  bool in_frame = !job->ahead && (pipeline->cache_count || pipeline->info.profile_count);
  // Every size of a profile is a literal, which is fastest.
  build b = {pipeline,
             s,
             unit_of_side(units),
             {pipeline_view(pipeline, units, s->ir), p, pipeline->base.device->threads, &s->store->table,
              &meter, pipeline->tune, job->ahead ? NULL : &pipeline->history, in_frame,
              pipeline->is_described}};
  s->plugin = object_retain(pipeline->steering.plugin);
  tn_status status = arena_guard(finish, &b);
  arena_free(&b.scratch);
  return status;
}

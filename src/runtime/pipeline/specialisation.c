#include "runtime/pipeline/specialisation.h"

#include "ir/build.h"
#include "runtime/objects/variable.h"
#include "runtime/pipeline/footprint.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/placement/split.h"
#include "runtime/plugin/plugin.h"
#include "units/vulkan/tuner.h"

#include <stdlib.h>

typedef struct build {
  const compile_job *job;
  tn_device *device;
  specialisation *s;
  arena scratch;
  progress meter;
  ARRAY(size_t) missing_weights; // among the plan's tensors
} build;

static void clear_specialisation(void *self) {
  specialisation *s = self;
  object_release(s->replaced);
  object_release(s->from_host);
  object_release(s->placement);
  for (size_t i = 0; i < s->segments.count; i++) object_release(s->segments.items[i]->part);
  plugin_program_destroy(s->plugged);
  fast_program_destroy(&s->fast);
  vulkan_program_destroy(&s->program);
  for (size_t i = 0; s->weights && i < s->plan->tensors.count; i++) weight_release(s->store, s->weights[i]);
  arena_free(&s->memory);
  object_release(s->store);
  object_release(s->graph);
}

tn_status specialisation_start(const compile_job *job, specialisation **s) {
  tn_pipeline *pipeline = job->pipeline;
  specialisation *made = *s = object_create(sizeof *made, clear_specialisation, pipeline->base.device);
  if (!made) return TN_ERROR_MEMORY;
  made->graph = object_retain(pipeline->graph);
  made->store = object_retain(pipeline->store);
  made->key = job->request->key;
  made->generation = pipeline->widenings.generation;
  made->trace.memory = &made->memory;
  made->ir = ir_graph_create(&made->memory, cpu_evaluator(pipeline->base.device->threads));
  return TN_OK;
}

// Makes the question the graph's only output.
static void pose_question(specialisation *s, ir_graph *g) {
  const ir_layer *asker = &g->layers.items[g->current_layer];
  s->question = arena_format(&s->memory, "layer \"%s\" (%s)", asker->name, asker->kind);
  ir_value question = g->question;
  g->status = TN_OK;
  g->question = IR_NONE;
  g->outputs.count = 0;
  ir_output(g, "question", question);
}

static tn_status lower(const compile_job *job, specialisation *s) {
  ir_graph *g = s->ir;
  for (size_t i = 0; i < job->request->answer_count; i++) {
    const answer *known = &job->request->answers[i];
    ARRAY_PUSH(g->memory, g->answers, arena_copy(g->memory, known->data, known->bytes));
  }
  g->loop_bound = job->pipeline->loop_bound;
  onnx_request request = job->pipeline->lowering;
  request.input_shapes = job->request->shapes;
  tn_status status = graph_lower(s->graph, &request, g);
  if (status == TN_OK || g->question == IR_NONE) return status;
  pose_question(s, g);
  return g->status;
}

void specialisation_describe_bindings(specialisation *s) {
  const ir_graph *g = s->ir;
  s->input_count = g->inputs.count;
  s->output_count = g->outputs.count;
  s->bindings = ARENA_NEW(&s->memory, tn_binding, s->input_count + s->output_count);
  for (size_t i = 0; i < s->input_count + s->output_count; i++) {
    const ir_port *port = i < s->input_count ? &g->inputs.items[i] : &g->outputs.items[i - s->input_count];
    const ir_node *node = ir_at(g, port->value);
    s->bindings[i] = (tn_binding){.name = port->name,
                                  .index = i,
                                  .is_output = i >= s->input_count,
                                  .type = node->type,
                                  .shape = node->shape,
                                  .bytes = shape_elements(&node->shape) * tn_type_size(node->type)};
  }
}

static bool find_question_input(specialisation *s, const ir_graph *g) {
  if (!s->question) return false;
  const ir_node *node = ir_at(g, g->outputs.items[0].value);
  while (node->op == IR_RESHAPE) node = ir_at(g, node->operands[0]);
  if (node->op == IR_INPUT) s->question_input = node->input;
  return node->op == IR_INPUT;
}

static compile_options options_for(const compile_job *job, specialisation *s) {
  compile_options options = job->pipeline->options;
  if (job->ahead && job->ahead->on_trace) options.trace = &s->trace;
  return options;
}

static bool is_bytes(tn_type type) { return type == TN_TYPE_I8 || type == TN_TYPE_U8; }

// Without this, a run in floats would pass for one in int8.
static tn_status check_is_quantised(const ir_graph *g) {
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v), *source = ir_at(g, node->operands[0]);
    if (node->op != IR_MAP || node->scalar != IR_CAST) continue;
    bool dequantises = is_bytes(source->type) && node->type == TN_TYPE_I32;
    if (dequantises || (is_bytes(node->type) && source->op == IR_MAP && source->scalar == IR_MIN))
      return TN_OK;
  }
  return g->is_partial
             ? TN_OK
             : fail(TN_ERROR_UNSUPPORTED, "the int8 precision needs a quantised model, and this one has no "
                                          "quantised layer. Run `tenon quantize` on it first.");
}

tn_status specialisation_lower(const compile_job *job, specialisation *s) {
  TRY(lower(job, s));
  specialisation_describe_bindings(s);
  if (find_question_input(s, s->ir)) s->ir = NULL;
  if (!s->ir) return TN_OK;
  s->assigns_variables = ir_assigns_variables(s->ir);
  widenings_apply(job->pipeline, s->ir);
  compile_options options = options_for(job, s);
  if (options.precision == TN_PRECISION_INT8) TRY(check_is_quantised(s->ir));
  if (job->keeps_quantisers) options.precision = TN_PRECISION_MODEL;
  return compile_prepare(s->ir, &options);
}

tn_status specialisation_plan(const compile_job *job, specialisation *s, tn_units units,
                              const tn_units *layer_units) {
  compile_options options = options_for(job, s);
  options.is_prepared = true;
  options.target.units = units;
  options.layer_units = layer_units;
  TRY(compile_graph(s->ir, &options, &s->plan));
  for (size_t i = 0; i < s->plan->steps.count; i++) s->units |= s->plan->steps.items[i].unit;
  s->on_device = units & DEVICE_UNITS;
  const ir_graph *g = s->plan->graph;
  for (size_t v = 0; v < g->nodes.count; v++) s->uses_seed |= ir_at(g, v)->op == IR_SEED;
  return TN_OK;
}

void specialisation_plan_nothing(specialisation *s, uint64_t heap_bytes) {
  s->plan = ARENA_NEW(&s->memory, plan, 1);
  *s->plan = (plan){.graph = s->ir, .heap_bytes = heap_bytes};
}

static void find_weights(build *b) {
  specialisation *s = b->s;
  const plan *p = s->plan;
  s->host_weights = ARENA_NEW(&s->memory, const void *, p->tensors.count);
  s->weights = ARENA_NEW(&s->memory, weight *, p->tensors.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space != PLAN_WEIGHT) continue;
    s->weight_bytes += tensor->bytes;
    // The cpu unit reads a constant where it already lies.
    const ir_node *node = ir_at(p->graph, tensor->value);
    if (!s->on_device && node->type == tensor->type) s->host_weights[i] = node->data;
    if (s->host_weights[i]) continue;
    s->weights[i] = weight_find(s->store, p, tensor, s->on_device);
    if (!s->weights[i]) ARRAY_PUSH(&b->scratch, b->missing_weights, i);
  }
}

static tn_status generate_program(build *b) {
  specialisation *s = b->s;
  vulkan_device *vulkan = b->device->vulkan;
  int *variants = ARENA_NEW(&b->scratch, int, s->plan->steps.count);
  const char *forced = getenv("TENON_VARIANT");
  if (forced && forced[0])
    TRY(vulkan_force_variant(vulkan, s->plan, strtoul(forced, NULL, 10), variants));
  else if (b->job->pipeline->tune)
    TRY(vulkan_tune(vulkan, s->plan, b->device->threads, &b->meter, variants));
  // Every size of a profile is a literal, which is fastest.
  size_history *history = b->job->ahead ? NULL : &b->job->pipeline->history;
  return vulkan_program_generate(&s->program, vulkan, s->plan, b->device->threads, history, variants);
}

// Shaders come first, because one of them may take longer than all the weights.
static tn_status make_shader_or_weight(void *context, size_t index, int worker) {
  (void)worker;
  build *b = context;
  specialisation *s = b->s;
  if (index < s->program.missing.count) {
    TRY(vulkan_program_compile(&s->program, index));
  } else {
    size_t tensor = b->missing_weights.items[index - s->program.missing.count];
    TRY(weight_create(s->store, s->plan, s->plan->tensors.items[tensor], s->on_device, &s->weights[tensor]));
  }
  progress_advance(&b->meter);
  return TN_OK;
}

static tn_status link_weights(build *b) {
  specialisation *s = b->s;
  const plan *p = s->plan;
  uint64_t *addresses = ARENA_NEW(&b->scratch, uint64_t, p->graph->nodes.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    if (!s->weights[i]) continue;
    s->host_weights[i] = s->weights[i]->memory.host;
    addresses[p->tensors.items[i]->value] = s->weights[i]->memory.range.address;
  }
  if (!s->on_device) return TN_OK;
  TRY(variables_link(s->graph, b->device, p, addresses));
  fault_codes *codes = &b->job->pipeline->faults;
  const uint32_t *of_steps = fault_codes_assign(codes, p, &b->scratch);
  return vulkan_program_link(&s->program, addresses, of_steps,
                             fault_codes_of_watches(codes, p, s->generation, &b->scratch));
}

static tn_status run_fast_job(void *context, size_t index, int worker) {
  (void)worker;
  build *b = context;
  TRY(fast_program_run_job(&b->s->fast, index));
  progress_advance(&b->meter);
  return TN_OK;
}

static tn_status finish_fast(build *b) {
  specialisation *s = b->s;
  fast_options options = {b->device->threads, &s->store->table, b->job->pipeline->options.precision};
  TRY(fast_program_create(&s->fast, s->plan, &options));
  s->host_weights = ARENA_NEW(&s->memory, const void *, s->plan->tensors.count);
  s->plan->heap_bytes = s->fast.heap_bytes;
  s->weight_bytes = s->fast.weight_bytes;
  TRY(footprint_check(b->job, s));
  progress_begin(&b->meter, "kernels", fast_program_job_count(&s->fast));
  return jobs_run(b->device->threads, fast_program_job_count(&s->fast), run_fast_job, b);
}

static tn_status finish(void *context) {
  build *b = context;
  specialisation *s = b->s;
  if (!s->on_device && !b->job->pipeline->options.no_fusion) return finish_fast(b);
  find_weights(b);
  TRY(footprint_check(b->job, s));
  if (s->on_device) TRY(generate_program(b));
  size_t jobs = s->program.missing.count + b->missing_weights.count;
  progress_begin(&b->meter, "kernels", jobs);
  TRY(jobs_run(b->device->threads, jobs, make_shader_or_weight, b));
  return link_weights(b);
}

progress compile_job_meter(const compile_job *job) {
  // Nothing else wants this lock while progress is reported.
  if (!job->ahead) return (progress){0};
  return (progress){job->ahead->on_progress, job->ahead->user, job->pipeline->cache_lock};
}

tn_status specialisation_finish(const compile_job *job, specialisation *s) {
  build b = {job, job->pipeline->base.device, s, .meter = compile_job_meter(job)};
  tn_status status = arena_guard(finish, &b);
  arena_free(&b.scratch);
  return status;
}

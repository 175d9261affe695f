#include "runtime/specialisation.h"

#include "ir/build.h"
#include "runtime/pipeline.h"
#include "units/cpu/cpu.h"
#include "units/vulkan/tuner.h"

#include <stdlib.h>

typedef struct build {
  tn_pipeline *pipeline;
  tn_device *device;
  const specialisation_request *request;
  const tn_compile_desc *ahead;
  specialisation *s;
  arena scratch;
  progress meter;
  ARRAY(size_t) missing_weights; // among the plan's tensors
} build;

static void clear_specialisation(void *self) {
  specialisation *s = self;
  vulkan_program_destroy(&s->program);
  for (size_t i = 0; s->weights && i < s->plan->tensors.count; i++) weight_release(s->store, s->weights[i]);
  arena_free(&s->memory);
  object_release(s->store);
  object_release(s->graph);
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

static tn_status lower(build *b, ir_graph *g) {
  for (size_t i = 0; i < b->request->answer_count; i++) {
    const answer *known = &b->request->answers[i];
    ARRAY_PUSH(g->memory, g->answers, arena_copy(g->memory, known->data, known->bytes));
  }
  g->loop_bound = b->pipeline->loop_bound;
  onnx_request request = b->pipeline->lowering;
  request.input_shapes = b->request->shapes;
  tn_status status = graph_lower(b->s->graph, &request, g);
  if (status == TN_OK || g->question == IR_NONE) return status;
  pose_question(b->s, g);
  return g->status;
}

static void describe_bindings(specialisation *s, const ir_graph *g) {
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

static tn_status make_plan(build *b, ir_graph *g) {
  specialisation *s = b->s;
  compile_options options = b->pipeline->options;
  text trace = {.memory = &b->scratch};
  const tn_compile_desc *traced = b->ahead && b->ahead->on_trace ? b->ahead : NULL;
  if (traced) options.trace = &trace;
  tn_status status = compile_graph(g, &options, &s->plan);
  if (traced) traced->on_trace(traced->user, text_string(&trace));
  TRY(status);
  b->device->specialisations++;
  for (size_t i = 0; i < s->plan->steps.count; i++) s->units |= s->plan->steps.items[i].unit;
  s->on_device = (s->units ? s->units : options.target.units) & DEVICE_UNITS;
  g = s->plan->graph;
  for (size_t v = 0; v < g->nodes.count; v++) s->uses_seed |= ir_at(g, v)->op == IR_SEED;
  return TN_OK;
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
  else if (b->pipeline->tune)
    TRY(vulkan_tune(vulkan, s->plan, b->device->threads, &b->meter, variants));
  // Every size of a profile is a literal, which is fastest.
  size_history *history = b->ahead ? NULL : &b->pipeline->history;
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
  return vulkan_program_link(&s->program, addresses,
                             fault_codes_assign(&b->pipeline->faults, p, &b->scratch));
}

static tn_status build_all(void *context) {
  build *b = context;
  specialisation *s = b->s;
  ir_graph *g = ir_graph_create(&s->memory, cpu_evaluator(b->device->threads));
  TRY(lower(b, g));
  describe_bindings(s, g);
  if (find_question_input(s, g)) return TN_OK;
  TRY(make_plan(b, g));
  find_weights(b);
  if (s->on_device) TRY(generate_program(b));
  size_t jobs = s->program.missing.count + b->missing_weights.count;
  progress_begin(&b->meter, "kernels", jobs);
  TRY(jobs_run(b->device->threads, jobs, make_shader_or_weight, b));
  return link_weights(b);
}

tn_status specialisation_create(tn_pipeline *pipeline, const specialisation_request *request,
                                const tn_compile_desc *ahead, specialisation **result) {
  tn_device *device = pipeline->base.device;
  specialisation *s = object_create(sizeof *s, clear_specialisation, device);
  if (!s) return TN_ERROR_MEMORY;
  s->graph = object_retain(pipeline->graph);
  s->store = object_retain(pipeline->store);
  s->key = request->key;
  build b = {.pipeline = pipeline, .device = device, .request = request, .ahead = ahead, .s = s};
  // Nothing else wants this lock until the pipeline has been made.
  if (ahead) b.meter = (progress){ahead->on_progress, ahead->user, pipeline->cache_lock};
  tn_status status = arena_guard(build_all, &b);
  arena_free(&b.scratch);
  return OBJECT_FINISH(status, s, result);
}

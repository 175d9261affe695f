#include "runtime/pipeline/specialisation.h"

#include "ir/analysis/logits.h"
#include "ir/build.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/ranges.h"
#include "units/cpu/portable/cpu.h"

static void clear_specialisation(void *self) {
  specialisation *s = self;
  object_release(s->replaced);
  object_release(s->from_host);
  object_release(s->placement);
  for (size_t i = 0; i < s->segments.count; i++) object_release(s->segments.items[i]->part);
  if (s->program) s->program->unit->destroy(s->program);
  object_release(s->plugin);
  for (size_t i = 0; s->program && s->weights && i < s->program->plan->tensors.count; i++)
    weight_release(s->store, s->weights[i]);
  arena_free(&s->memory);
  object_release(s->largest);
  object_release(s->store);
  object_release(s->graph);
}

specialisation *specialisation_share(specialisation *largest) {
  specialisation *s = object_create(sizeof *s, clear_specialisation, largest->base.device);
  if (!s) return NULL;
  s->largest = object_retain(largest);
  s->graph = object_retain(largest->graph);
  s->placement = object_retain(largest->placement);
  s->generation = largest->generation;
  s->ir = largest->ir;
  s->input_count = largest->input_count;
  s->output_count = largest->output_count;
  s->units = largest->units;
  s->on_device = largest->on_device;
  s->uses_seed = largest->uses_seed;
  s->assigns_variables = largest->assigns_variables;
  s->heap_bytes = largest->heap_bytes;
  s->weight_bytes = largest->weight_bytes;
  return s;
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
  made->ir = ir_graph_create(&made->memory, cpu_folder(pipeline->base.device->threads));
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

// A device may compute with a type that it can't hand on.
static uint32_t types_to_keep(const tn_pipeline *pipeline) {
  return pipeline->steering.allowed & DEVICE_UNITS ? pipeline->options.target.gpu_types : UINT32_MAX;
}

static tn_status lower(const compile_job *job, specialisation *s) {
  ir_graph *g = s->ir;
  for (size_t i = 0; i < job->request->answer_count; i++) {
    const answer *known = &job->request->answers[i];
    ARRAY_PUSH(g->memory, g->answers, arena_copy(g->memory, known->data, known->bytes));
  }
  if (job->request->family) g->shortcuts = &job->pipeline->ranges->shortcuts;
  g->loop_bound = job->pipeline->loop_bound;
  onnx_request request = job->pipeline->lowering;
  request.input_shapes = job->request->shapes;
  tn_status status = graph_lower(s->graph, &request, g);
  if (status != TN_OK && g->question == IR_NONE) return status;
  if (status != TN_OK) pose_question(s, g);
  if (s->question || g->answers.count)
    s->links = stage_cut(g, job->request->kept, job->request->kept_count, types_to_keep(job->pipeline));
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
                                  .bytes = shape_elements(&node->shape) * tn_type_size(node->type),
                                  .is_linear = ir_is_linear_score(g, port->value)};
  }
}

static bool find_question_input(specialisation *s, const ir_graph *g) {
  if (!s->question || g->outputs.count > 1) return false;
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
  TRY(compile_prepare(s->ir, &options));
  s->ir->shortcuts = NULL; // they are the pipeline's, which the graph may outlive
  const ir_family *family = job->request->family;
  return family ? fail_context(family_mask(family, s->ir), "the ranges can't be served") : TN_OK;
}

tn_status specialisation_plan(const compile_job *job, specialisation *s, tn_units units,
                              const tn_units *layer_units, plan **p) {
  *p = NULL;
  s->on_device = units & DEVICE_UNITS;
  s->units = unit_of_side(units)->takes_plan ? 0 : units;
  if (s->units) return TN_OK;
  compile_options options = options_for(job, s);
  options.is_prepared = true;
  options.target.units = units;
  options.layer_units = layer_units;
  TRY(compile_graph(s->ir, &options, p));
  for (size_t i = 0; i < (*p)->steps.count; i++) s->units |= (*p)->steps.items[i].unit;
  for (size_t v = 0; v < s->ir->nodes.count; v++) s->uses_seed |= ir_at(s->ir, v)->op == IR_SEED;
  return TN_OK;
}

progress compile_job_meter(const compile_job *job) {
  // Nothing else wants this lock while progress is reported.
  if (!job->ahead) return (progress){0};
  return (progress){job->ahead->on_progress, job->ahead->user, job->pipeline->cache_lock};
}

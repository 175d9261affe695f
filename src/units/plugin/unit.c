// Hands a graph to a plug-in, and runs what it makes of it.
#include "base/number.h"
#include "base/type.h"
#include "ir/constant.h"
#include "units/plugin/plugin.h"

typedef struct plugin_binding {
  tn_type type, given_as;
  size_t elements;
  uint64_t offset; // in the heap, of its converted elements
} plugin_binding;

typedef struct plugin_program {
  unit_program base;
  loaded_plugin *plugin; // whoever has the program keeps it alive
  const ir_graph *graph;
  void *handle;
  bool is_compiled;
  plugin_binding *bindings;
} plugin_program;

typedef struct handover {
  const unit_view *view;
  plugin_program *program;
  arena scratch;
  const tn_unit_node **node_of; // for each value
  tn_unit_node *nodes;
  size_t count;
} handover;

// What leads to a constant is left out.
static bool *find_needed(const ir_graph *g, arena *scratch, size_t *count) {
  bool *needed = ARENA_NEW(scratch, bool, g->nodes.count);
  for (size_t i = 0; i < g->outputs.count; i++) needed[g->outputs.items[i].value] = true;
  *count = g->inputs.count;
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    needed[v] &= node->op != IR_INPUT;
    *count += needed[v];
    for (int i = 0; needed[v] && !node->is_constant && i < node->operand_count; i++)
      needed[node->operands[i]] = true;
  }
  return needed;
}

static tn_status add_data(handover *h, ir_value v, tn_unit_node *node) {
  const ir_graph *g = h->view->graph;
  size_t elements = (size_t)ir_elements(g, v);
  h->program->base.weight_bytes += elements * tn_type_size(node->type);
  TRY(ir_constant_compute(g, v, &h->scratch, &node->data));
  if (node->type == ir_type(g, v)) return TN_OK;
  void *converted = arena_alloc(&h->scratch, elements, tn_type_size(node->type));
  type_convert(node->type, converted, ir_type(g, v), node->data, elements);
  node->data = converted;
  return TN_OK;
}

static tn_status add_node(handover *h, ir_value v) {
  const ir_node *from = ir_at(h->view->graph, v);
  tn_unit_node *node = &h->nodes[h->count];
  plugin_describe_node(h->view, v, node);
  node->index = h->count++;
  h->node_of[v] = node;
  for (int i = 0; i < node->operand_count; i++) node->operands[i] = h->node_of[from->operands[i]];
  return from->is_constant ? add_data(h, v, node) : TN_OK;
}

// The heap starts with a pointer for each binding.
static void describe_bindings(const handover *h) {
  const ir_graph *g = h->view->graph;
  plugin_program *program = h->program;
  size_t count = g->inputs.count + g->outputs.count;
  program->bindings = ARENA_NEW(g->memory, plugin_binding, count);
  program->base.heap_bytes = count * sizeof(void *);
  for (size_t i = 0; i < count; i++) {
    ir_value v = (i < g->inputs.count ? g->inputs.items[i] : g->outputs.items[i - g->inputs.count]).value;
    plugin_binding *binding = &program->bindings[i];
    *binding = (plugin_binding){ir_type(g, v), h->node_of[v]->type, (size_t)ir_elements(g, v),
                                program->base.heap_bytes};
    if (binding->given_as != binding->type)
      program->base.heap_bytes +=
          (uint64_t)round_up((int64_t)(binding->elements * tn_type_size(binding->given_as)), 8);
  }
}

static tn_precision precision_for(const unit_view *view) {
  // A plug-in can't be told of single layers.
  for (size_t i = 0; i < view->graph->layers.count; i++)
    if (view->graph->layers.items[i].precision == IR_LAYER_WIDE || view->graph->layers.items[i].needs)
      return TN_PRECISION_MODEL;
  return view->options->fp32_layer_count ? TN_PRECISION_MODEL : view->options->precision;
}

static tn_status hand_over(void *context) {
  handover *h = context;
  const ir_graph *g = h->view->graph;
  loaded_plugin *plugin = h->view->processor;
  size_t count;
  const bool *needed = find_needed(g, &h->scratch, &count);
  h->nodes = ARENA_NEW(&h->scratch, tn_unit_node, count);
  h->node_of = ARENA_NEW(&h->scratch, const tn_unit_node *, g->nodes.count);
  for (size_t i = 0; i < g->inputs.count; i++) TRY(add_node(h, g->inputs.items[i].value));
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (needed[v]) TRY(add_node(h, v));
  const tn_unit_node **outputs = ARENA_NEW(&h->scratch, const tn_unit_node *, g->outputs.count);
  for (size_t i = 0; i < g->outputs.count; i++) outputs[i] = h->node_of[g->outputs.items[i].value];
  describe_bindings(h);
  tn_unit_graph graph = {h->nodes, count, g->inputs.count, outputs, g->outputs.count, precision_for(h->view)};
  tn_unit_text error = {""};
  mutex_lock(plugin->lock);
  h->program->is_compiled = plugin->calls->compile(plugin->unit, &graph, &h->program->handle, &error);
  mutex_unlock(plugin->lock);
  return h->program->is_compiled ? TN_OK : plugin_fail(plugin, "compile its layers", &error);
}

static tn_status create(const unit_job *job, unit_program **program) {
  const ir_graph *g = job->view.graph;
  handover h = {&job->view, ARENA_NEW(g->memory, plugin_program, 1)};
  *h.program = (plugin_program){{&plugin_unit}, job->view.processor, g};
  *program = &h.program->base;
  tn_status status = arena_guard(hand_over, &h);
  arena_free(&h.scratch);
  return status;
}

static tn_status run(const unit_program *base, const unit_arguments *arguments) {
  const plugin_program *program = (const plugin_program *)base;
  loaded_plugin *plugin = program->plugin;
  double start = clock_seconds();
  void **given = (void **)arguments->heap;
  size_t first_output = program->graph->inputs.count, count = first_output + program->graph->outputs.count;
  for (size_t i = 0; i < count; i++) {
    const plugin_binding *binding = &program->bindings[i];
    void *own = i < first_output ? (void *)arguments->inputs[i] : arguments->outputs[i - first_output];
    given[i] = binding->given_as == binding->type ? own : (char *)arguments->heap + binding->offset;
    if (i < first_output && given[i] != own)
      type_convert(binding->given_as, given[i], binding->type, own, binding->elements);
  }
  tn_unit_text error;
  error.chars[0] = '\0';
  mutex_lock(plugin->lock);
  bool ran = plugin->calls->run(program->handle, (const void *const *)given, given + first_output, &error);
  mutex_unlock(plugin->lock);
  if (!ran) return plugin_fail(plugin, "run its layers", &error);
  for (size_t i = first_output; i < count; i++) {
    const plugin_binding *binding = &program->bindings[i];
    if (binding->given_as != binding->type)
      type_convert(binding->type, arguments->outputs[i - first_output], binding->given_as, given[i],
                   binding->elements);
  }
  if (arguments->step_seconds) *arguments->step_seconds = clock_seconds() - start;
  return TN_OK;
}

static void destroy(unit_program *base) {
  plugin_program *program = (plugin_program *)base;
  mutex_lock(program->plugin->lock);
  if (program->is_compiled) program->plugin->calls->destroy(program->handle);
  mutex_unlock(program->plugin->lock);
}

// All is one step.
static unit_steps list_steps(const unit_program *base, arena *memory) {
  const plugin_program *program = (const plugin_program *)base;
  const ir_graph *g = program->graph;
  unit_steps steps = {0};
  if (!g->outputs.count) return steps;
  unit_step step = {.root = g->outputs.items[0].value};
  step.shown = (tn_step){.unit = TN_UNIT_NPU,
                         .kernel = arena_format(memory, "plug-in %s", program->plugin->info.name),
                         .type = program->bindings[g->inputs.count].given_as,
                         .shape = *ir_shape(g, step.root),
                         .bytes = base->weight_bytes};
  for (size_t i = 0; i < g->inputs.count + g->outputs.count; i++)
    step.shown.bytes += program->bindings[i].elements * tn_type_size(program->bindings[i].type);
  const uint32_t *uses = ir_count_uses(g, memory);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (uses[v] && ir_at(g, v)->op != IR_INPUT) ARRAY_PUSH(memory, step.values, v);
  ARRAY_PUSH(memory, steps.list, step);
  return steps;
}

const unit_calls plugin_unit = {false,      plugin_obstacle,         create, .destroy = destroy,
                                .run = run, .list_steps = list_steps};

// Resolves names, and expands calls of the model's own functions.
#include "base/limit.h"
#include "frontend/onnx/program.h"

#include <string.h>

#define MAX_NAME 400

typedef struct linker {
  arena *memory;
  program *program;
  const source_model *source;
  hash_table functions;  // see program_index_functions
  hash_table step_names; // how often each has been asked for
} linker;

// The names of a graph, or of one call of a function.
typedef struct scope {
  const struct scope *outer; // NULL for a function, which sees only its arguments
  hash_table slots;          // ids, plus one
  program_block *block;      // takes the steps
  slot_id first_output;      // of its nodes; its inputs and initializers come before
  int depth;
  const char *prefix;              // of the steps' names
  const source_function *function; // NULL outside any
  hash_table arguments;            // the call's attributes over the function's defaults
} scope;

static tn_status link_graph(linker *l, const source_graph *graph, scope *s);
static tn_status link_nodes(linker *l, const source_node *nodes, size_t count, scope *s);

// Each call of a function reads its names again. A long one counts as several.
static tn_status charge(const scope *s, const char *name) {
  if (!s->function) return TN_OK;
  return limit_spend(LIMIT_FIELDS, 1 + strlen(name) / 64, "with its functions expanded, the model has");
}

static tn_status bind(scope *s, const char *name, slot_id id) {
  TRY(charge(s, name));
  if (!hash_table_add(&s->slots, hash_name(name), (uintptr_t)id + 1))
    return fail(TN_ERROR_MODEL, "the value \"%s\" is defined twice", name);
  return TN_OK;
}

static tn_status define(linker *l, scope *s, const char *name, const onnx_tensor *initializer) {
  ARRAY_PUSH(l->memory, l->program->slots, (program_slot){name, s->block, initializer});
  return bind(s, name, (slot_id)(l->program->slots.count - 1));
}

static tn_status resolve(const scope *s, const char *name, slot_id *id) {
  TRY(charge(s, name));
  *id = 0;
  if (!*name) return TN_OK;
  for (hash128 key = hash_name(name); s; s = s->outer) {
    uintptr_t found = hash_table_get(&s->slots, key);
    if (!found) continue;
    *id = (slot_id)(found - 1);
    return TN_OK;
  }
  return fail(TN_ERROR_MODEL, "the value \"%s\" is not defined: no input, initializer or node gives it",
              name);
}

static slot_list new_list(linker *l, size_t count) {
  return (slot_list){ARENA_NEW(l->memory, slot_id, count), count};
}

static tn_status resolve_all(linker *l, const scope *s, source_names names, slot_list *list) {
  *list = new_list(l, names.count);
  for (size_t i = 0; i < names.count; i++) TRY(resolve(s, names.items[i], &list->items[i]));
  return TN_OK;
}

static const char *unique_name(linker *l, const char *name) {
  hash128 key = hash_name(name);
  const char *unique = name;
  while (!hash_table_add(&l->step_names, hash_name(unique), 1)) {
    uintptr_t count = hash_table_get(&l->step_names, key) + 1;
    hash_table_set(&l->step_names, key, count);
    unique = arena_format(l->memory, "%s#%zu", name, (size_t)count);
  }
  return unique;
}

static const char *full_name(linker *l, const scope *s, const source_node *node) {
  const char *label = source_node_label(node);
  return *s->prefix ? arena_format(l->memory, "%.*s/%.*s", MAX_NAME, s->prefix, MAX_NAME, label) : label;
}

static void add_step(linker *l, const scope *s, program_step *step) {
  step->name = unique_name(l, step->name);
  step->row = onnx_find_operator(step->kind, step->opset, &step->other_opsets);
  for (size_t i = 0; i < step->outputs.count; i++) {
    if (step->outputs.items[i]) l->program->slots.items[step->outputs.items[i]].producer = step;
  }
  ARRAY_PUSH(l->memory, s->block->steps, step);
}

// NULL for a reference to an attribute that the call leaves out.
static tn_status dereference(const scope *s, const source_attribute *attribute,
                             const source_attribute **value) {
  TRY(charge(s, attribute->name));
  *value = attribute;
  if (!attribute->reference) return TN_OK;
  TRY(charge(s, attribute->reference));
  if (!s->function)
    return fail(TN_ERROR_MODEL, "attribute \"%s\" is a reference outside a function", attribute->name);
  uintptr_t found = hash_table_get(&s->arguments, hash_name(attribute->reference));
  *value = (const source_attribute *)found; // NOLINT(performance-no-int-to-ptr)
  if (!*value || (*value)->type != ATTRIBUTE_GRAPH) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "a graph as a function's attribute (\"%s\") is not supported",
              attribute->reference);
}

static tn_status link_attributes(linker *l, const scope *s, const source_node *node, program_step *step) {
  program_attribute *attributes = ARENA_NEW(l->memory, program_attribute, node->attribute_count);
  step->attributes = attributes;
  for (size_t i = 0; i < node->attribute_count; i++) {
    program_attribute *attribute = &attributes[step->attribute_count];
    attribute->name = node->attributes[i].name;
    TRY(dereference(s, &node->attributes[i], &attribute->value));
    if (!attribute->value) continue;
    step->attribute_count++;
    if (attribute->value->type != ATTRIBUTE_GRAPH) continue;
    scope inner = *s;
    inner.outer = s;
    inner.slots = (hash_table){.memory = l->memory};
    inner.block = ARENA_NEW(l->memory, program_block, 1);
    inner.depth++;
    attribute->block = inner.block;
    TRY(link_graph(l, attribute->value->graph, &inner));
  }
  return TN_OK;
}

static slot_list list_reads(linker *l, const program_step *step) {
  ARRAY(slot_id) reads = {step->inputs.items, step->inputs.count, step->inputs.count};
  for (size_t i = 0; i < step->attribute_count; i++) {
    const program_block *block = step->attributes[i].block;
    for (size_t c = 0; block && c < block->captures.count; c++)
      ARRAY_PUSH(l->memory, reads, block->captures.items[c]);
  }
  return (slot_list){reads.items, reads.count};
}

static tn_status link_operator(linker *l, const scope *s, const source_node *node) {
  program_step *step = ARENA_NEW(l->memory, program_step, 1);
  *step = (program_step){.name = full_name(l, s, node), .kind = node->kind};
  if (s->function) step->opset = source_opset(&s->function->opsets, node->domain);
  if (!step->opset) step->opset = source_opset(&l->source->opsets, node->domain);
  // Tools that add fused operators often forget to import their domain, and ONNX Runtime lets that pass.
  if (!step->opset && *node->domain) step->opset = 1;
  if (!step->opset) return fail(TN_ERROR_MODEL, "the model imports no opset of the default domain");
  TRY(resolve_all(l, s, node->inputs, &step->inputs));
  TRY(resolve_all(l, s, node->outputs, &step->outputs));
  TRY(link_attributes(l, s, node, step));
  step->reads = list_reads(l, step);
  add_step(l, s, step);
  return TN_OK;
}

static tn_status pass_arguments(const scope *caller, const source_node *call, scope *body) {
  const source_function *function = body->function;
  if (call->inputs.count > function->inputs.count || call->outputs.count > function->outputs.count) {
    return fail(TN_ERROR_MODEL, "it has more inputs or outputs than its function");
  }
  for (size_t i = 0; i < function->inputs.count; i++) {
    slot_id id = 0;
    if (i < call->inputs.count) TRY(resolve(caller, call->inputs.items[i], &id));
    TRY(bind(body, function->inputs.items[i], id));
  }
  for (size_t i = 0; i < function->default_count + call->attribute_count; i++) {
    bool is_default = i < function->default_count;
    const source_attribute *value;
    const source_attribute *given =
        is_default ? &function->defaults[i] : &call->attributes[i - function->default_count];
    TRY(dereference(is_default ? body : caller, given, &value));
    if (value) hash_table_set(&body->arguments, hash_name(given->name), (uintptr_t)value);
  }
  return TN_OK;
}

static tn_status return_results(linker *l, const scope *caller, const source_node *call, const scope *body) {
  for (size_t i = 0; i < call->outputs.count; i++) {
    if (!*call->outputs.items[i]) continue;
    program_step *step = ARENA_NEW(l->memory, program_step, 1);
    *step = (program_step){body->prefix, "Identity", ONNX_NEWEST_OPSET, .is_function_result = true};
    TRY(resolve_all(l, body, (source_names){&body->function->outputs.items[i], 1}, &step->inputs));
    TRY(resolve_all(l, caller, (source_names){&call->outputs.items[i], 1}, &step->outputs));
    step->reads = step->inputs;
    add_step(l, caller, step);
  }
  return TN_OK;
}

static tn_status expand_call(linker *l, const scope *caller, const source_node *call,
                             const source_function *function) {
  scope body = {.slots.memory = l->memory,
                .block = caller->block,
                .depth = caller->depth + 1,
                .prefix = full_name(l, caller, call),
                .function = function,
                .arguments.memory = l->memory};
  TRY(pass_arguments(caller, call, &body));
  TRY(link_nodes(l, function->nodes, function->node_count, &body));
  return return_results(l, caller, call, &body);
}

static tn_status link_node(linker *l, const scope *s, const source_node *node) {
  TRY(charge(s, node->name));
  TRY(charge(s, node->kind));
  const source_function *callee = program_callee(l->source, &l->functions, node);
  return callee ? expand_call(l, s, node, callee) : link_operator(l, s, node);
}

// A subgraph's node may reuse only a name that is defined after the node that holds it, as ONNX's checker has
// it.
static tn_status check_unshadowed(const linker *l, const scope *s, const char *name) {
  for (const scope *outer = s->outer; outer; outer = outer->outer) {
    uintptr_t found = hash_table_get(&outer->slots, hash_name(name));
    if (found && (found - 1 < outer->first_output || l->program->slots.items[found - 1].producer))
      return fail(TN_ERROR_MODEL, "the value \"%s\" is defined twice: a graph around this one has it too",
                  name);
  }
  return TN_OK;
}

static tn_status define_outputs(linker *l, scope *s, const source_node *node) {
  for (size_t i = 0; i < node->outputs.count; i++) {
    if (!*node->outputs.items[i]) continue;
    TRY(check_unshadowed(l, s, node->outputs.items[i]));
    TRY(define(l, s, node->outputs.items[i], NULL));
  }
  return TN_OK;
}

// Naming every enclosing node would crowd the cause out of the message.
static tn_status name_failure(tn_status status, const scope *s, const source_node *node) {
  return s->depth > 2 ? status
                      : fail_context(status, "node \"%s\" (%s)", source_node_label(node), node->kind);
}

// All outputs are defined first, so the nodes may come in any order.
static tn_status link_nodes(linker *l, const source_node *nodes, size_t count, scope *s) {
  s->first_output = (slot_id)l->program->slots.count;
  for (size_t i = 0; i < count; i++) TRY(name_failure(define_outputs(l, s, &nodes[i]), s, &nodes[i]));
  for (size_t i = 0; i < count; i++) TRY(name_failure(link_node(l, s, &nodes[i]), s, &nodes[i]));
  return TN_OK;
}

static tn_status define_inputs(linker *l, const source_graph *graph, scope *s) {
  for (size_t i = 0; i < graph->initializer_count; i++) {
    TRY(define(l, s, graph->initializers[i].name, &graph->initializers[i]));
  }
  size_t first_input = l->program->slots.count;
  for (size_t i = 0; i < graph->input_count; i++) {
    const char *name = graph->inputs[i].name;
    uintptr_t found = hash_table_get(&s->slots, hash_name(name));
    if (found && found - 1 < first_input) continue;
    TRY(define(l, s, name, NULL));
    ARRAY_PUSH(l->memory, s->block->inputs, (slot_id)(l->program->slots.count - 1));
  }
  return TN_OK;
}

static tn_status link_graph(linker *l, const source_graph *graph, scope *s) {
  TRY(define_inputs(l, graph, s));
  TRY(link_nodes(l, graph->nodes, graph->node_count, s));
  s->block->outputs = new_list(l, graph->output_count);
  for (size_t i = 0; i < graph->output_count; i++) {
    TRY(fail_context(resolve(s, graph->outputs[i].name, &s->block->outputs.items[i]), "output %zu", i));
  }
  return program_order(l->program, s->block, l->memory);
}

tn_status program_link(const source_model *source, arena *memory, program *result) {
  linker l = {memory, result, source, .functions.memory = memory, .step_names.memory = memory};
  TRY(program_index_functions(source, &l.functions));
  if (!source->graph.output_count) return fail(TN_ERROR_MODEL, "the model has no outputs");
  ARRAY_PUSH(memory, result->slots, (program_slot){""});
  scope top = {.slots.memory = memory, .block = &result->main, .prefix = ""};
  TRY(link_graph(&l, &source->graph, &top));
  result->names = top.slots;
  return TN_OK;
}

#include "generation/pairs.h"

#include "frontend/onnx/call.h"
#include "ir/block.h"
#include "runtime/objects/ports.h"

#include <string.h>

static size_t find_output(const hash_table *outputs, const char *name) {
  return (size_t)hash_table_get(outputs, hash_name(name)) - 1;
}

static size_t output_by_name(const hash_table *outputs, const char *input, arena *memory) {
  static const struct {
    const char *before, *after, *new_before, *new_after;
  } forms[] = {{"past_key_values", "", "present", ""},
               {"past", "", "present", ""},
               {"", "_in", "", "_out"},
               {"", "", "", "N"},
               {"", "", "", "n"},
               {"", "", "new_", ""},
               {"", "", "next_", ""}};
  size_t found = NO_OUTPUT, length = strlen(input);
  for (size_t i = 0; i < COUNT_OF(forms) && found == NO_OUTPUT; i++) {
    size_t before = strlen(forms[i].before), after = strlen(forms[i].after);
    if (length < before + after || strncmp(input, forms[i].before, before) != 0 ||
        strcmp(input + length - after, forms[i].after) != 0)
      continue;
    found = find_output(outputs,
                        arena_format(memory, "%s%.*s%s", forms[i].new_before, (int)(length - before - after),
                                     input + before, forms[i].new_after));
  }
  return found;
}

tn_status pairs_find(const tn_graph *graph, const tn_state_pair *pairs, size_t count, arena *memory,
                     size_t **outputs) {
  if (!graph->model)
    return fail(TN_ERROR_ARGUMENT,
                "only a loaded ONNX model can have state. Use variables in a graph of your own.");
  if (count && !pairs) return fail(TN_ERROR_ARGUMENT, "the list of pairs is NULL, but its count is not 0");
  size_t inputs = graph->info.input_count, found = count;
  hash_table names = {.memory = memory};
  for (size_t i = 0; i < graph->info.output_count; i++)
    hash_table_set(&names, hash_name(graph->ports[inputs + i].name), i + 1);
  *outputs = ARENA_NEW(memory, size_t, inputs);
  for (size_t i = 0; i < inputs; i++) {
    (*outputs)[i] = count ? NO_OUTPUT : output_by_name(&names, graph->ports[i].name, memory);
    found += (*outputs)[i] != NO_OUTPUT;
  }
  for (size_t i = 0, input = 0; i < count; i++) {
    TRY(input_find(graph, pairs[i].input, &input));
    if ((*outputs)[input] != NO_OUTPUT)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" is in two pairs", pairs[i].input);
    (*outputs)[input] = pairs[i].output ? find_output(&names, pairs[i].output) : NO_OUTPUT;
    if ((*outputs)[input] == NO_OUTPUT)
      return fail(TN_ERROR_ARGUMENT, "the model has no output \"%s\"",
                  pairs[i].output ? pairs[i].output : "");
  }
  if (found) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "no input has a name like \"past_key_values.0.key\" with an output like "
                                 "\"present.0.key\". Export the model with its past, or name the pairs.");
}

ir_value pairs_variable(ir_graph *g, ir_value input) {
  const ir_node *node = ir_at(g, input);
  return node->op == IR_INPUT && input
             ? ir_variable(g, IR_FIRST_BOUND_VARIABLE + node->input, node->type, &node->shape)
             : input;
}

// The model behind tn_graph_with_state.
typedef struct stateful {
  object base;
  arena memory;
  tn_graph *source;
  const tn_state_pair *pairs; // only while it is made
  size_t pair_count;
  size_t *outputs;
  bool *is_state, *is_taken; // for each input, and for each of the source's outputs
  tn_graph *made;
} stateful;

static void clear_stateful(void *self) { arena_free(&((stateful *)self)->memory); }

static tn_status lower_stateful(void *context, const onnx_request *request, ir_graph *g) {
  const stateful *s = context;
  const tn_graph *source = s->source;
  size_t count = source->info.input_count;
  ir_value *inputs = ARENA_NEW(g->memory, ir_value, count),
           *outputs = ARENA_NEW(g->memory, ir_value, source->info.output_count);
  for (size_t i = 0; i < count; i++) {
    inputs[i] = ir_input(g, source->ports[i].name, source->ports[i].type, &request->input_shapes[i]);
    if (s->is_state[i]) inputs[i] = pairs_variable(g, inputs[i]);
  }
  onnx_lower_call(g, source->model, &(onnx_call){inputs, .extension = source->extension}, outputs);
  for (size_t i = 0; i < count && g->status == TN_OK; i++) {
    if (!s->is_state[i]) continue;
    const ir_node *old = ir_at(g, inputs[i]), *next = ir_at(g, outputs[s->outputs[i]]);
    if (old->type != next->type || !shape_equal(&old->shape, &next->shape))
      return fail(TN_ERROR_ARGUMENT,
                  "output \"%s\" is %s %s, so it can't replace input \"%s\", which is %s %s. For a cache "
                  "that grows, use a generator.",
                  source->ports[count + s->outputs[i]].name, tn_type_name(next->type),
                  shape_describe(&next->shape).chars, source->ports[i].name, tn_type_name(old->type),
                  shape_describe(&old->shape).chars);
    if (old->op == IR_VARIABLE) ir_assign(g, inputs[i], outputs[s->outputs[i]]);
  }
  for (size_t i = 0; i < source->info.output_count && g->status == TN_OK; i++)
    if (!s->is_taken[i]) ir_output(g, source->ports[count + i].name, outputs[i]);
  return g->status;
}

static tn_status derive_stateful(void *context) {
  stateful *s = context;
  tn_graph *source = s->source;
  tn_graph_info info = source->info;
  TRY(pairs_find(source, s->pairs, s->pair_count, &s->memory, &s->outputs));
  TRY(tn_graph_check(source));
  s->is_state = ARENA_NEW(&s->memory, bool, info.input_count);
  s->is_taken = ARENA_NEW(&s->memory, bool, info.output_count);
  for (size_t i = 0; i < info.input_count; i++)
    if (s->outputs[i] != NO_OUTPUT) s->is_state[i] = s->is_taken[s->outputs[i]] = true;
  const char **names = ARENA_NEW(&s->memory, const char *, info.input_count);
  for (size_t i = 0; i < info.input_count; i++)
    if (s->is_state[i]) names[i] = source->ports[info.input_count + s->outputs[i]].name;
  tn_port *ports =
      arena_copy(&s->memory, source->ports, (info.input_count + info.output_count) * sizeof *ports);
  info.output_count = info.operator_count = 0;
  for (size_t i = 0; i < source->info.output_count; i++)
    if (!s->is_taken[i]) ports[info.input_count + info.output_count++] = source->ports[info.input_count + i];
  TRY(graph_create_derived(source, &info, ports, lower_stateful, s, &s->made));
  s->made->is_state = s->is_state;
  s->made->state_outputs = names;
  return TN_OK;
}

tn_status tn_graph_with_state(tn_graph *graph, const tn_state_pair *pairs, size_t count, tn_graph **result) {
  CLEAR_RESULT(result);
  TRY(object_check(graph, "graph"));
  stateful *s = object_create(sizeof *s, clear_stateful, NULL);
  if (!s) return TN_ERROR_MEMORY;
  s->source = graph;
  s->pairs = pairs;
  s->pair_count = count;
  tn_status status = arena_guard(derive_stateful, s);
  *result = s->made;
  object_release(s);
  return status;
}

bool tn_graph_input_is_state(const tn_graph *graph, size_t index) {
  return tn_graph_input(graph, index) && graph->is_state && graph->is_state[index];
}

const char *tn_graph_state_output(const tn_graph *graph, size_t index) {
  return tn_graph_input(graph, index) && graph->state_outputs ? graph->state_outputs[index] : NULL;
}

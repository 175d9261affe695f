// A loaded model as one call. Its operands are the model's inputs, and then the variables that replace
// weights.
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/trial.h"
#include "frontend/onnx/call.h"
#include "runtime/objects/ports.h"

#include <string.h>

// A weight is stored as its name and the count of earlier ones with that name, which other graphs of the
// model may have. Its place among the weights could differ in the release that reads it.
static int64_t count_name(hash_table *counts, const char *name) {
  hash128 key = hash_name(name);
  uintptr_t earlier = hash_table_get(counts, key);
  hash_table_set(counts, key, earlier + 1);
  return (int64_t)earlier;
}

static hash128 weight_key(const char *name, int64_t earlier) {
  return hash_string((hash128){(uint64_t)earlier}, name);
}

static bool read_call(const call_site *site, const onnx_summary *summary, onnx_call *wanted) {
  arena *memory = site->graph->memory;
  ir_value *weights = ARENA_NEW(memory, ir_value, summary->weight_count);
  const char *prefix = field_text(site->fields, "prefix");
  const tn_attribute *names = field_named(site->fields, "weights");
  size_t replaced = names->count;
  if (summary->input_count + replaced != site->operand_count) return false;
  hash_table counts = {.memory = memory}, places = {.memory = memory};
  for (size_t i = 0; replaced && i < summary->weight_count; i++) {
    const char *name = summary->weights[i].tensor.name;
    hash_table_set(&places, weight_key(name, count_name(&counts, name)), i + 1);
  }
  for (size_t i = 0; i < replaced; i++) {
    const char *name = ((const char *const *)names->items)[i];
    size_t place = hash_table_get(&places, weight_key(name, field_int_at(site->fields, "namesakes", i)));
    if (!place) return false;
    weights[place - 1] = site->operands[summary->input_count + i];
  }
  *wanted = (onnx_call){site->operands, weights, prefix[0] ? prefix : NULL};
  return site->result_count <= summary->output_count;
}

static void lower_model(call_site *site) {
  const tn_graph *model = site->attachment;
  onnx_call wanted;
  if (!read_call(site, onnx_summarise(model->model), &wanted)) {
    ir_fail(site->graph, TN_ERROR_MODEL, "its description is damaged");
    return;
  }
  wanted.extension = model->extension;
  ir_value *outputs = ARENA_NEW(site->graph->memory, ir_value, model->info.output_count);
  onnx_lower_call(site->graph, model->model, &wanted, outputs);
  memcpy(site->results, outputs, site->result_count * sizeof *outputs);
}

static tn_status agree_model(call_ports *ports) {
  const tn_graph *model = ports->attachment;
  for (size_t i = 0; i < model->info.input_count; i++) {
    tn_port declared = model->ports[i];
    if (!ports_agree(&declared, &ports->operands[i]))
      return fail(TN_ERROR_ARGUMENT, "the model's input \"%s\" is %s, but was given %s", declared.name,
                  port_describe(&declared).chars, port_describe(&ports->operands[i]).chars);
  }
  return TN_OK;
}

const call_kind model_call = {"model", lower_model, .agree = agree_model,
                              .fields = "prefix:text weights:texts namesakes:ints", .hides_sizes = true};

typedef struct model_step {
  tn_graph *graph, *model;
  tn_call_desc desc;
  arena scratch;
  ARRAY(tn_value) operands;
  ARRAY(const char *) weights; // those that variables replace
  ARRAY(int64_t) namesakes;
} model_step;

static tn_status check_step(const model_step *s) {
  const tn_call_desc *desc = &s->desc;
  TRY(object_check(s->model, "model"));
  if (!s->model->model)
    return fail(TN_ERROR_ARGUMENT, "only a graph that was loaded from ONNX can be called");
  const tn_graph_info *info = &s->model->info;
  if (desc->inputs && desc->input_count != info->input_count)
    return fail(TN_ERROR_ARGUMENT, "%zu inputs were given, and the model has %zu", desc->input_count,
                info->input_count);
  if (desc->output_count > (desc->output_names ? UINT16_MAX : info->output_count))
    return fail(TN_ERROR_ARGUMENT, "%zu outputs are wanted, and the model has %zu", desc->output_count,
                info->output_count);
  if (desc->variable_count && !desc->variables)
    return fail(TN_ERROR_ARGUMENT, "the list of variables is NULL, but its count is not 0");
  return TN_OK;
}

static const char *prefixed(model_step *s, const char *name) {
  return s->desc.prefix ? arena_format(&s->scratch, "%s%s", s->desc.prefix, name) : name;
}

static void take_inputs(model_step *s) {
  for (size_t i = 0; i < s->model->info.input_count; i++) {
    tn_port port = s->model->ports[i];
    port.name = prefixed(s, port.name);
    ARRAY_PUSH(&s->scratch, s->operands, s->desc.inputs ? s->desc.inputs[i] : tn_input_like(s->graph, &port));
  }
}

static tn_status choose_weights(model_step *s, const onnx_summary *summary, bool *is_chosen) {
  hash_table places = {.memory = &s->scratch};
  for (size_t i = summary->weight_count; i-- > 0;) {
    hash_table_set(&places, hash_name(summary->weights[i].tensor.name), i + 1);
    is_chosen[i] = s->desc.all_variables && summary->weights[i].is_learned;
  }
  for (size_t i = 0; i < s->desc.variable_count; i++) {
    const char *name = s->desc.variables[i] ? s->desc.variables[i] : "";
    size_t place = hash_table_get(&places, hash_name(name));
    if (!place) return fail(TN_ERROR_ARGUMENT, "the model reads no float initializer named \"%s\"", name);
    is_chosen[place - 1] = true;
  }
  return TN_OK;
}

// Two graphs of one model may each have a weight of one name, which are then different variables.
static tn_value variable_for(model_step *s, const tn_host_tensor *weight, size_t place, hash_table *taken) {
  const char *name = prefixed(s, weight->name);
  if (hash_table_get(taken, hash_name(name))) name = arena_format(&s->scratch, "%s.%zu", name, place);
  hash_table_set(taken, hash_name(name), 1);
  tn_value found = draft_value(s->graph->draft, draft_find(s->graph->draft, name));
  if (record_is_variable(s->graph, found)) return found;
  return record_variable(
      s->graph, "tn_call",
      &(variable_desc){name, weight->type, &weight->shape, weight->data, .is_borrowed = true});
}

tn_status model_cut(record *r, const char *const *names, size_t count, tn_graph **model) {
  for (size_t i = 0; i < count; i++)
    if (!names[i]) return fail(TN_ERROR_ARGUMENT, "the name of output %zu is NULL", i);
  onnx_model *view;
  tn_graph *cut;
  TRY(onnx_with_outputs((*model)->model, names, count, &view));
  TRY(graph_of_view(*model, view, &cut));
  record_attach(r, *model = cut);
  tn_graph_release(cut);
  return TN_OK;
}

static tn_status prepare_step(void *context) {
  model_step *s = context;
  TRY(check_step(s));
  if (s->desc.output_names)
    TRY(model_cut(s->graph->draft->record, s->desc.output_names, s->desc.output_count, &s->model));
  TRY(tn_graph_check(s->model));
  const onnx_summary *summary = onnx_summarise(s->model->model);
  bool *is_chosen = ARENA_NEW(&s->scratch, bool, summary->weight_count);
  TRY(choose_weights(s, summary, is_chosen));
  record_attach(s->graph->draft->record, s->model); // the variables borrow from it, even if the call fails
  take_inputs(s);
  hash_table taken = {.memory = &s->scratch}, counts = {.memory = &s->scratch};
  for (size_t i = 0; i < summary->weight_count; i++) {
    const tn_host_tensor *weight = &summary->weights[i].tensor;
    int64_t earlier = count_name(&counts, weight->name);
    if (!is_chosen[i]) continue;
    ARRAY_PUSH(&s->scratch, s->operands, variable_for(s, weight, i, &taken));
    ARRAY_PUSH(&s->scratch, s->weights, weight->name);
    ARRAY_PUSH(&s->scratch, s->namesakes, earlier);
  }
  return TN_OK;
}

// Where the trial could tell nothing of an output, what the model declares is still known.
static void take_declared_ports(const model_step *s, tn_value first) {
  for (size_t i = 0; first && i < s->desc.output_count; i++) {
    tn_port *port = &draft_facts(s->graph->draft, first + i)->port;
    const tn_port *declared = &s->model->ports[s->model->info.input_count + i];
    if (!port->type) *port = (tn_port){NULL, declared->type, declared->shape};
  }
}

tn_value tn_call(tn_graph *g, tn_graph *model, const tn_call_desc *desc, tn_value *outputs) {
  model_step s = {g, model};
  RECORD_DESC(g, tn_call_desc, desc, &s.desc);
  if (!s.desc.output_count) s.desc.output_count = 1;
  record_try(g, __func__, prepare_step, &s);
  call_fields fields =
      FIELDS(TEXT_FIELD("prefix", s.desc.prefix),
             {"weights", TN_ATTRIBUTE_STRINGS, (const void *)s.weights.items, s.weights.count},
             {"namesakes", TN_ATTRIBUTE_INTS, s.namesakes.items, s.namesakes.count});
  tn_value first = record_call(g,
                               &(call_desc){&model_call, __func__, s.operands.items, s.operands.count, fields,
                                            (uint32_t)s.desc.output_count, .attachment = s.model},
                               outputs);
  take_declared_ports(&s, first);
  arena_free(&s.scratch);
  return first;
}

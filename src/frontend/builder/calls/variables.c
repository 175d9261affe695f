// Variables, as a graph records them.
#include "base/type.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/trial.h"
#include "ir/block.h"

static void lower_variable(call_site *site) {
  tn_shape shape = field_shape(site->fields, "shape");
  site->results[0] = ir_variable(site->graph, (uint64_t)field_int(site->fields, "index"),
                                 (tn_type)field_int(site->fields, "type"), &shape);
}

static tn_status infer_variable(call_ports *ports) {
  ports->results[0] =
      (tn_port){NULL, (tn_type)field_int(ports->fields, "type"), field_shape(ports->fields, "shape")};
  return TN_OK;
}

const call_kind variable_call = {"variable", lower_variable, infer_variable,
                                 .fields = "index:int type:int shape:axes"};

tn_status record_add_variable(record *r, const variable_desc *desc) {
  graph_variable *v = ARENA_NEW(&r->memory, graph_variable, 1);
  *v = (graph_variable){r->variables.count,
                        {arena_string(&r->memory, desc->name), desc->type, shape_or_scalar(desc->shape)},
                        .fill = desc->fill,
                        .is_frozen = desc->is_frozen,
                        .lock = r->lock};
  TRY(fail_context(tensor_bytes(desc->type, &v->port.shape, &v->bytes), "variable \"%s\"", desc->name));
  v->data = desc->data && !desc->is_borrowed ? arena_copy(&r->memory, desc->data, v->bytes) : desc->data;
  ARRAY_PUSH(&r->memory, r->variables, v);
  return TN_OK;
}

typedef struct variable_step {
  tn_graph *graph;
  const char *function;
  const variable_desc *desc;
  tn_value value;
} variable_step;

static tn_status add_variable(void *context) {
  variable_step *s = context;
  draft *d = s->graph->draft;
  record *r = d->record;
  tn_host_tensor start = {NULL, s->desc->type, shape_or_scalar(s->desc->shape), s->desc->data};
  size_t index = r->variables.count;
  value_id id;
  uint64_t bytes;
  TRY(draft_check_name(d, s->desc->name));
  TRY(fail_context(start.data ? host_tensor_check(&start) : tensor_bytes(start.type, &start.shape, &bytes),
                   "variable \"%s\"", s->desc->name));
  call_fields fields = FIELDS(INT_FIELD("index", (int64_t)index), INT_FIELD("type", start.type),
                              shape_field(s->graph, s->function, "shape", &start.shape));
  TRY(draft_add(d, &(call_desc){&variable_call, s->function, .fields = fields}, &id));
  TRY(record_add_variable(r, s->desc));
  draft_set_name(d, id, s->desc->name);
  value_facts *facts = draft_facts(d, id);
  facts->block = 0;
  facts->variable = r->variables.items[index];
  facts->variable->value = id;
  draft_call(d, id)->name = facts->port.name;
  s->graph->variables = r->variables.items;
  s->graph->variable_count = r->variables.count;
  s->value = draft_value(d, id);
  return TN_OK;
}

tn_value record_variable(tn_graph *g, const char *function, const variable_desc *desc) {
  variable_step s = {g, function, desc};
  record_try(g, function, add_variable, &s);
  return s.value;
}

tn_value tn_variable(tn_graph *g, const char *name, tn_type type, const tn_shape *shape, const void *data) {
  return record_variable(g, __func__, &(variable_desc){name, type, shape, data});
}

bool record_is_variable(const tn_graph *g, tn_value x) {
  const draft *d = g ? g->draft : NULL;
  return d && x >> 32 == d->tag && (value_id)x < d->values.count && draft_facts(d, x)->variable;
}

size_t tn_variable_count(const tn_graph *g) { return g ? g->variable_count : 0; }

tn_value tn_variable_at(const tn_graph *g, size_t index) {
  if (index_check(index, tn_variable_count(g), "variable") != TN_OK) return TN_NO_VALUE;
  if (g->draft) return draft_value(g->draft, g->variables[index]->value);
  fail(TN_ERROR_ARGUMENT, "only a graph from tn_graph_create has values");
  return TN_NO_VALUE;
}

static void lower_assign(call_site *site) {
  ir_assign(site->graph, site->variables[0], site->operands[1]);
  site->results[0] = site->operands[1];
}

static tn_status infer_assign(call_ports *ports) {
  tn_port *target = &ports->operands[0], *x = &ports->operands[1];
  if (ports_agree(target, x)) return infer_like_first(ports);
  return fail(TN_ERROR_ARGUMENT, "variable \"%s\" is %s, but was given %s", target->name,
              port_describe(target).chars, port_describe(x).chars);
}

const call_kind assign_call = {"assign", lower_assign, infer_assign, .assigns = true};

tn_value record_assign(tn_graph *g, const char *function, tn_value target, tn_value x) {
  if (!record_is_variable(g, target))
    return record_fail(g, function, "what it assigns to is not a variable of this graph");
  return record_call(g, &(call_desc){&assign_call, function, CALL_OPERANDS(target, x)}, NULL);
}

tn_value tn_assign(tn_graph *g, tn_value variable, tn_value x) {
  return record_assign(g, __func__, variable, x);
}

typedef struct weight_search {
  const draft *draft;
  tn_value x;
  tn_value *found;
  size_t count;
  arena scratch;
} weight_search;

static tn_status find_weights(void *context) {
  weight_search *s = context;
  const draft *d = s->draft;
  value_id root;
  TRY(draft_resolve(d, s->x, "an operand", &root));
  const bool *needed = draft_mark_needed(d, (value_list){&root, 1}, &s->scratch);
  for (size_t i = 0; i < d->record->variables.count; i++) {
    const graph_variable *v = d->record->variables.items[i];
    if (needed[v->value] && !v->is_frozen && type_is_float(v->port.type))
      s->found[s->count++] = draft_value(d, v->value);
  }
  return TN_OK;
}

size_t record_weights_behind(tn_graph *g, const char *function, tn_value x, tn_value *weights) {
  weight_search s = {g ? g->draft : NULL, x};
  s.found = weights;
  record_try(g, function, find_weights, &s);
  arena_free(&s.scratch);
  return s.count;
}

tn_status tn_variable_tensor(tn_device *device, tn_graph *g, tn_value variable, tn_tensor **tensor) {
  CLEAR_RESULT(tensor);
  TRY(device_check(device));
  if (!record_is_variable(g, variable))
    return fail(TN_ERROR_ARGUMENT, "that is not a variable of this graph");
  tn_tensor *found;
  TRY(variable_tensor(draft_facts(g->draft, variable)->variable, device, &found));
  *tensor = object_retain(found);
  return TN_OK;
}

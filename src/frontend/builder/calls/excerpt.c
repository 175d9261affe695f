#include "frontend/builder/calls/excerpt.h"

#include "frontend/builder/calls/kinds.h"

#include <string.h>

typedef struct cutting {
  const draft *draft;
  const tn_extract_desc *desc; // NULL for the draft's own outputs
  excerpt *excerpt;
  arena scratch;
  value_list inputs, outputs;
  const bool *needed;
  value_id *numbers; // in the excerpt, by id in the draft
} cutting;

static void clear_excerpt(void *self) {
  excerpt *e = self;
  arena_free(&e->memory);
  object_release(e->record);
}

excerpt *excerpt_create(record *r) {
  excerpt *e = object_create(sizeof *e, clear_excerpt, NULL);
  if (e) e->record = object_retain(r);
  return e;
}

tn_status excerpt_to_graph(excerpt *e, tn_graph **graph) {
  tn_graph_info info = {e->input_count, e->outputs.count, .producer = "tenon"};
  for (size_t i = 0; i < e->calls.count; i++) {
    const call *c = &e->calls.items[i];
    if (c->kind == &constant_call) info.weight_bytes += host_tensor_bytes(field_tensor(c->fields, "value"));
    if (c->kind == &variable_call)
      info.weight_bytes += e->record->variables.items[field_int(c->fields, "index")]->bytes;
  }
  TRY(graph_create_derived(NULL, &info, e->ports, excerpt_replay, e, graph));
  // The record's array moves as it grows, but an arena keeps the old one as it was.
  (*graph)->variables = e->record->variables.items;
  (*graph)->variable_count = e->record->variables.count;
  return TN_OK;
}

static tn_status resolve_all(const draft *d, const tn_value *values, size_t count, const char *role,
                             value_id *ids) {
  if (count && !values) return fail(TN_ERROR_ARGUMENT, "a list of values is NULL, but its count is not 0");
  for (size_t i = 0; i < count; i++) TRY(draft_resolve(d, values[i], role, &ids[i]));
  return TN_OK;
}

static tn_status choose_calls(cutting *c) {
  const draft *d = c->draft;
  const tn_extract_desc *desc = c->desc;
  size_t outputs = desc ? desc->target_count : d->outputs.count;
  size_t operations = desc ? desc->operation_count : d->performed.count;
  if (outputs > INT32_MAX || operations > INT32_MAX)
    return fail(TN_ERROR_ARGUMENT, "there are too many targets");
  if (!outputs && !operations)
    return fail(TN_ERROR_ARGUMENT, desc ? "there are no targets and no operations"
                                        : "the graph has no outputs. Give it some with tn_output.");
  value_id *roots = ARENA_NEW(&c->scratch, value_id, outputs + operations);
  if (desc) {
    TRY(resolve_all(d, desc->targets, outputs, "a target", roots));
    TRY(resolve_all(d, desc->operations, operations, "an operation", roots + outputs));
  } else {
    for (size_t i = 0; i < outputs + operations; i++)
      roots[i] = i < outputs ? d->outputs.items[i] : d->performed.items[i - outputs];
  }
  c->outputs = (value_list){roots, outputs};
  c->needed = draft_mark_needed(d, (value_list){roots, outputs + operations}, &c->scratch);
  return TN_OK;
}

static tn_status choose_inputs(cutting *c) {
  const draft *d = c->draft;
  bool is_listed = c->desc && c->desc->inputs;
  size_t count = is_listed ? c->desc->input_count : 0;
  value_id *ids = ARENA_NEW(&c->excerpt->memory, value_id, is_listed ? count : d->inputs.count);
  if (is_listed) TRY(resolve_all(d, c->desc->inputs, count, "an input", ids));
  for (size_t i = 0; !is_listed && i < d->inputs.count; i++)
    if (!c->desc || c->needed[d->inputs.items[i]]) ids[count++] = d->inputs.items[i];
  for (size_t i = 0; i < count; i++) {
    if (draft_call(d, ids[i])->kind != &input_call)
      return fail(TN_ERROR_ARGUMENT, "input %zu is from %s, and not from tn_input", i,
                  draft_call(d, ids[i])->function);
    if (c->numbers[ids[i]])
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" is listed twice", draft_facts(d, ids[i])->port.name);
    c->numbers[ids[i]] = (value_id)i + 1;
  }
  c->inputs = (value_list){ids, count};
  return TN_OK;
}

static value_list renumber(cutting *c, value_list list) {
  value_id *items = ARENA_NEW(&c->excerpt->memory, value_id, list.count);
  for (size_t i = 0; i < list.count; i++) items[i] = c->numbers[list.items[i]];
  return (value_list){items, list.count};
}

static void copy_call(cutting *c, const call *from) {
  excerpt *e = c->excerpt;
  call made = *from;
  made.operands = renumber(c, from->operands);
  made.needs = (value_list){0};
  made.first = (value_id)e->value_count;
  // By the draft's numbers, so that a layer has one name in every pipeline.
  const char *operation = from->function + (strncmp(from->function, "tn_", 3) == 0 ? 3 : 0);
  if (!made.name) made.name = arena_format(&e->memory, "%s_%u", operation, from->first);
  for (uint32_t i = 0; i < from->result_count; i++) c->numbers[from->first + i] = (value_id)e->value_count++;
  ARRAY_PUSH(&e->memory, e->calls, made);
}

// Variables come first, since one that was made in a block is not part of it.
static tn_status copy_calls(cutting *c) {
  const draft *d = c->draft;
  c->excerpt->value_count = 1 + c->inputs.count;
  for (size_t i = 0; i < d->record->variables.count; i++) {
    value_id id = d->record->variables.items[i]->value;
    if (c->needed[id]) copy_call(c, draft_call(d, id));
  }
  for (const call *from = d->calls.items; from && from < d->calls.items + d->calls.count; from++) {
    if (!c->needed[from->first] || c->numbers[from->first]) continue;
    if (from->kind == &input_call)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" is needed, but is not listed",
                  draft_facts(d, from->first)->port.name);
    copy_call(c, from);
  }
  return TN_OK;
}

static void describe_ports(cutting *c) {
  const draft *d = c->draft;
  excerpt *e = c->excerpt;
  e->ports = ARENA_NEW(&e->memory, tn_port, c->inputs.count + c->outputs.count);
  for (size_t i = 0; i < c->inputs.count; i++) e->ports[i] = draft_facts(d, c->inputs.items[i])->port;
  for (size_t i = 0; i < c->outputs.count; i++) {
    tn_port *port = &e->ports[c->inputs.count + i];
    *port = c->desc ? draft_facts(d, c->outputs.items[i])->port : *d->output_ports.items[i];
    if (!port->name) port->name = arena_format(&e->memory, "output_%zu", i);
  }
}

static tn_status cut(void *context) {
  cutting *c = context;
  c->numbers = ARENA_NEW(&c->scratch, value_id, c->draft->values.count);
  TRY(choose_calls(c));
  TRY(choose_inputs(c));
  TRY(copy_calls(c));
  c->excerpt->input_count = c->inputs.count;
  c->excerpt->drafted_inputs = c->inputs.items;
  c->excerpt->outputs = renumber(c, c->outputs);
  describe_ports(c);
  return TN_OK;
}

static tn_status extract(const tn_graph *g, const tn_extract_desc *desc, tn_graph **graph) {
  const draft *d = g->draft;
  TRY(draft_check(d));
  cutting c = {d, desc, excerpt_create(d->record)};
  if (!c.excerpt) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(cut, &c);
  if (status == TN_OK) status = excerpt_to_graph(c.excerpt, graph);
  if (status == TN_OK) (*graph)->limits = g->limits;
  arena_free(&c.scratch);
  object_release(c.excerpt);
  return status;
}

tn_status excerpt_of_outputs(tn_graph *g, tn_graph **graph) { return extract(g, NULL, graph); }

tn_status tn_graph_extract(tn_graph *g, const tn_extract_desc *desc, tn_graph **graph) {
  CLEAR_RESULT(graph);
  tn_extract_desc wanted;
  TRY(object_check(g, "graph"));
  if (!g->draft) return fail(TN_ERROR_ARGUMENT, "only a graph from tn_graph_create has values");
  TRY(DESC_READ(tn_extract_desc, desc, &wanted));
  return extract(g, &wanted, graph);
}

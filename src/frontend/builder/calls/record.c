#include "frontend/builder/calls/record.h"

#include "frontend/builder/calls/excerpt.h"
#include "frontend/builder/calls/trial.h"
#include "frontend/builder/run/pipeline_cache.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RESULTS UINT16_MAX

static void clear_record(void *self) {
  record *r = self;
  for (size_t i = 0; i < r->variables.count; i++) variable_release_copies(r->variables.items[i]);
  for (size_t i = 0; i < r->attachments.count; i++) object_release(r->attachments.items[i]);
  mutex_destroy(r->lock);
  arena_free(&r->memory);
}

tn_status record_create(record **made) {
  *made = object_create(sizeof **made, clear_record, NULL);
  return *made ? mutex_create(&(*made)->lock) : TN_ERROR_MEMORY;
}

void record_attach(record *r, void *attachment) {
  if (attachment) ARRAY_PUSH(&r->memory, r->attachments, object_retain(attachment));
}

static void destroy_draft(draft *d) {
  object_release(d->pipelines);
  object_release(d->record);
  free(d);
}

static const tn_port *port_of_draft(const draft *d, bool is_output, size_t index) {
  return is_output ? d->output_ports.items[index] : draft_input(d, index);
}

static const draft_calls drafter = {destroy_draft, draft_check, port_of_draft, excerpt_of_outputs};

static tn_status start_draft(void *context) {
  static atomic_uint graphs_made;
  tn_graph *g = context;
  g->drafter = &drafter;
  draft *d = g->draft = calloc(1, sizeof *d);
  if (!d) return fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  TRY(record_create(&d->record));
  TRY(pipeline_cache_create(&d->pipelines));
  while (!d->tag) d->tag = ++graphs_made;
  arena *memory = d->names.memory = &d->record->memory;
  value_facts none = {.port.shape.rank = -1};
  ARRAY_PUSH(memory, d->values, arena_copy(memory, &none, sizeof none));
  ARRAY_PUSH(memory, d->block_is_open, true);
  g->info.producer = "tenon";
  return TN_OK;
}

tn_status tn_graph_create(tn_graph **graph) {
  CLEAR_RESULT(graph);
  tn_graph *made = graph_create_empty();
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(start_draft, made);
  return OBJECT_FINISH(status, made, graph);
}

tn_status tn_graph_clear_error(tn_graph *g) {
  if (record_is_open(g)) return TN_OK;
  if (!g || !g->draft) return TN_ERROR_ARGUMENT;
  tn_status status = draft_check(g->draft);
  g->draft->status = TN_OK;
  return status;
}

tn_status draft_check(const draft *d) {
  if (d->status != TN_OK) return fail(d->status, "%s", d->message);
  if (!d->blocks.count) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the block of %s has not ended",
              draft_call(d, d->blocks.items[d->blocks.count - 1].head)->function);
}

bool record_is_open(tn_graph *g) {
  if (g && g->draft) return g->draft->status == TN_OK;
  fail(TN_ERROR_ARGUMENT,
       g ? "only a graph from tn_graph_create can be added to: see tn_call" : "the graph is NULL");
  return false;
}

tn_value record_fail_with(tn_graph *g, const char *function, tn_status status) {
  if (!record_is_open(g)) return TN_NO_VALUE;
  draft *d = g->draft;
  // What breaks the rules of an operator is here the caller's doing, and no model's.
  d->status = fail_context(status == TN_ERROR_MODEL ? TN_ERROR_ARGUMENT : status, "%s", function);
  snprintf(d->message, sizeof d->message, "%s", tn_last_error());
  return TN_NO_VALUE;
}

tn_value record_fail(tn_graph *g, const char *function, const char *format, ...) {
  if (!record_is_open(g)) return TN_NO_VALUE;
  phrase message;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message.chars, sizeof message.chars, format, arguments);
  va_end(arguments);
  return record_fail_with(g, function, fail(TN_ERROR_ARGUMENT, "%s", message.chars));
}

bool record_try(tn_graph *g, const char *function, tn_status (*work)(void *context), void *context) {
  if (!record_is_open(g)) return false;
  tn_status status = limits_guard(&g->limits, work, context);
  if (status != TN_OK) record_fail_with(g, function, status);
  return g->draft->status == TN_OK;
}

bool record_read_desc(tn_graph *g, const char *function, const void *given, void *copy, size_t bytes,
                      const char *name) {
  memset(copy, 0, bytes);
  if (!record_is_open(g)) return false;
  tn_status status = desc_read(given, copy, bytes, name);
  if (status != TN_OK) record_fail_with(g, function, status);
  return status == TN_OK;
}

tn_status draft_resolve(const draft *d, tn_value x, const char *role, value_id *id) {
  *id = 0;
  if (x == TN_NO_VALUE) return fail(TN_ERROR_ARGUMENT, "%s is TN_NO_VALUE", role);
  if (x >> 32 != d->tag || !(value_id)x || (value_id)x >= d->values.count)
    return fail(TN_ERROR_ARGUMENT, "%s is not a value of this graph", role);
  if (!d->block_is_open.items[draft_facts(d, x)->block])
    return fail(TN_ERROR_ARGUMENT,
                "%s, from %s, is used outside the block that made it. Make it a result of that block.", role,
                draft_call(d, x)->function);
  *id = (value_id)x;
  return TN_OK;
}

static tn_status resolve_list(draft *d, const tn_value *values, size_t count, size_t optional_count,
                              const char *role, value_list *list) {
  if (count && !values) return fail(TN_ERROR_ARGUMENT, "a list of values is NULL, but its count is not 0");
  value_id *ids = ARENA_NEW(&d->record->memory, value_id, count);
  for (size_t i = 0; i < count; i++)
    if (values[i] != TN_NO_VALUE || count - i > optional_count)
      TRY(draft_resolve(d, values[i], role, &ids[i]));
  *list = (value_list){ids, count};
  return TN_OK;
}

tn_status draft_add(draft *d, const call_desc *desc, value_id *first) {
  arena *memory = &d->record->memory;
  call made = {desc->kind,
               desc->function,
               .watched_count = desc->watched_count,
               .attachment = desc->attachment,
               .first = (value_id)d->values.count,
               .result_count = desc->result_count ? desc->result_count : 1};
  if (made.result_count > MOST_RESULTS || d->values.count > INT32_MAX)
    return fail(TN_ERROR_ARGUMENT, "the graph would have too many values");
  TRY(resolve_list(d, desc->operands, desc->operand_count, desc->optional_count, "an operand",
                   &made.operands));
  TRY(resolve_list(d, desc->needs, desc->need_count, 0, "an operation", &made.needs));
  made.fields = fields_copy(desc->fields, memory);
  value_facts *results = ARENA_NEW(memory, value_facts, made.result_count);
  TRY(trial_run(d, &made, results));

  record_attach(d->record, desc->attachment);
  ARRAY_PUSH(memory, d->calls, made);
  for (uint32_t i = 0; i < made.result_count; i++) {
    results[i].call = (uint32_t)d->calls.count - 1;
    results[i].block = d->blocks.count ? d->blocks.items[d->blocks.count - 1].block : 0;
    ARRAY_PUSH(memory, d->values, &results[i]);
  }
  if (desc->kind->assigns && d->blocks.count) ARRAY_PUSH(memory, d->effects, made.first);
  *first = made.first;
  return TN_OK;
}

typedef struct addition {
  draft *draft;
  const call_desc *desc;
  value_id first;
} addition;

static tn_status add_call(void *context) {
  addition *a = context;
  return draft_add(a->draft, a->desc, &a->first);
}

tn_value record_call(tn_graph *g, const call_desc *desc, tn_value *results) {
  addition a = {g ? g->draft : NULL, desc};
  bool is_added = record_try(g, desc->function, add_call, &a);
  uint32_t count = desc->result_count ? desc->result_count : 1;
  for (uint32_t i = 0; results && count <= MOST_RESULTS && i < count; i++)
    results[i] = is_added ? draft_value(a.draft, a.first + i) : TN_NO_VALUE;
  return is_added ? draft_value(a.draft, a.first) : TN_NO_VALUE;
}

value_id draft_find(const draft *d, const char *name) {
  return (value_id)hash_table_get(&d->names, hash_name(name));
}

tn_status draft_check_name(const draft *d, const char *name) {
  if (!name || !*name) return fail(TN_ERROR_ARGUMENT, "the name is NULL or empty");
  if (draft_find(d, name)) return fail(TN_ERROR_ARGUMENT, "the graph already has a value named \"%s\"", name);
  return TN_OK;
}

void draft_set_name(draft *d, value_id id, const char *name) {
  d->values.items[id]->port.name = arena_string(&d->record->memory, name);
  hash_table_set(&d->names, hash_name(name), id);
}

static void mark_list(const draft *d, value_list list, bool *needed) {
  for (size_t i = 0; i < list.count; i++)
    if (list.items[i]) needed[draft_call(d, list.items[i])->first] = true;
}

bool *draft_mark_needed(const draft *d, value_list roots, arena *memory) {
  bool *needed = ARENA_NEW(memory, bool, d->values.count);
  mark_list(d, roots, needed);
  for (size_t i = d->calls.count; i-- > 0;) {
    const call *c = &d->calls.items[i];
    if (!needed[c->first]) continue;
    mark_list(d, c->operands, needed);
    mark_list(d, c->needs, needed);
  }
  return needed;
}

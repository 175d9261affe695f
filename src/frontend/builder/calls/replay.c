// Lowers an excerpt's calls, in their order, for one set of shapes.
#include "base/type.h"
#include "frontend/builder/calls/excerpt.h"
#include "frontend/builder/calls/kinds.h"
#include "ir/block.h"
#include "ir/constant.h"

// So that a call from a file that lacks some operands or results fails as if they were IR_NONE.
#define SPARE_VALUES 8

// A call that takes gradients, and the variables among its operands as they were when its first was computed.
typedef struct watcher {
  const call *call;
  ir_value *snapshots; // by operand
  struct watcher *next;
} watcher;

typedef struct replayed_value {
  ir_value value;
  bool is_variable, is_watched;
  watcher *watchers; // whose first operand this is
} replayed_value;

typedef struct replay {
  const excerpt *excerpt;
  const onnx_request *request;
  ir_graph *graph;
  replayed_value *values;
  watcher **watcher_of; // by call
  ARRAY(ir_port) layer_outputs;
} replay;

static void find_watchers(replay *r) {
  arena *memory = r->graph->memory;
  for (size_t i = 0; i < r->excerpt->calls.count; i++) {
    const call *c = &r->excerpt->calls.items[i];
    r->values[c->first].is_variable = c->kind == &variable_call;
    if (!c->watched_count) continue;
    for (size_t j = c->operands.count - c->watched_count; j < c->operands.count; j++)
      r->values[c->operands.items[j]].is_watched = true;
    replayed_value *first = &r->values[c->operands.items[0]];
    watcher made = {c, ARENA_NEW(memory, ir_value, c->operands.count), first->watchers};
    first->watchers = r->watcher_of[i] = arena_copy(memory, &made, sizeof made);
  }
}

static ir_value read_value(replay *r, value_id id) {
  const replayed_value *v = &r->values[id];
  return v->is_variable && v->value ? ir_read(r->graph, v->value) : v->value;
}

static void set_value(replay *r, value_id id, ir_value value) {
  replayed_value *v = &r->values[id];
  v->value = v->is_watched && !v->is_variable ? ir_isolate(r->graph, value) : value;
  for (const watcher *w = v->watchers; w; w = w->next) {
    value_list operands = w->call->operands;
    for (size_t i = operands.count - w->call->watched_count; i < operands.count; i++)
      if (r->values[operands.items[i]].is_variable) w->snapshots[i] = read_value(r, operands.items[i]);
  }
}

static void note_layer_output(replay *r, const call *c) {
  ir_value first = r->values[c->first].value;
  const ir_node *node = ir_at(r->graph, first);
  if (type_is_float(node->type) && !node->is_constant && !node->scope && c->kind != &variable_call)
    ARRAY_PUSH(r->graph->memory, r->layer_outputs, (ir_port){c->name, first});
}

static void replay_call(replay *r, const call *c, const watcher *w) {
  ir_graph *g = r->graph;
  size_t count = c->operands.count;
  ir_value *operands = ARENA_NEW(g->memory, ir_value, count + SPARE_VALUES);
  ir_value *variables = ARENA_NEW(g->memory, ir_value, count + SPARE_VALUES);
  ir_begin_layer(g, c->name, c->function);
  for (size_t i = 0; i < count; i++) {
    const replayed_value *v = &r->values[c->operands.items[i]];
    operands[i] = w && w->snapshots[i] ? w->snapshots[i] : read_value(r, c->operands.items[i]);
    variables[i] = v->is_variable ? v->value : IR_NONE;
  }
  call_site site = {g,
                    r->request,
                    operands,
                    variables,
                    count,
                    c->fields,
                    c->attachment,
                    ARENA_NEW(g->memory, ir_value, c->result_count + SPARE_VALUES),
                    c->result_count};
  if (c->kind == &assign_call && r->values[c->operands.items[0]].is_watched)
    operands[1] = ir_isolate(g, operands[1]);
  c->kind->lower(&site);
  for (uint32_t i = 0; i < c->result_count; i++) set_value(r, c->first + i, site.results[i]);
  if (g->status == TN_ERROR_MODEL) g->status = TN_ERROR_ARGUMENT; // the run's shapes don't fit the calls
  fail_context(g->status, "layer \"%s\" (%s)", c->name, c->function);
  if (r->request->layer_outputs) note_layer_output(r, c);
}

// Holds what is still to be read when a call has asked a question.
static void hold_for_later_calls(replay *r, size_t asker) {
  const excerpt *e = r->excerpt;
  for (size_t i = asker; i < e->calls.count; i++) {
    value_list operands = e->calls.items[i].operands;
    for (size_t at = 0; at < operands.count; at++) ir_hold(r->graph, r->values[operands.items[at]].value);
  }
  for (size_t i = 0; i < e->outputs.count; i++) ir_hold(r->graph, r->values[e->outputs.items[i]].value);
  for (size_t i = 0; i < r->layer_outputs.count; i++) ir_hold(r->graph, r->layer_outputs.items[i].value);
}

tn_status excerpt_replay(void *context, const onnx_request *request, ir_graph *g) {
  const excerpt *e = context;
  replay r = {e, request, g, ARENA_NEW(g->memory, replayed_value, e->value_count),
              ARENA_NEW(g->memory, watcher *, e->calls.count)};
  find_watchers(&r);
  for (size_t i = 0; i < e->input_count; i++)
    set_value(&r, (value_id)i + 1,
              ir_input(g, e->ports[i].name, e->ports[i].type, &request->input_shapes[i]));
  for (size_t i = 0; i < e->calls.count && g->status == TN_OK; i++) {
    replay_call(&r, &e->calls.items[i], r.watcher_of[i]);
    if (g->question) hold_for_later_calls(&r, i);
  }
  for (size_t i = 0; i < e->outputs.count && g->status == TN_OK; i++)
    ir_output(g, e->ports[e->input_count + i].name, read_value(&r, e->outputs.items[i]));
  for (size_t i = 0; i < r.layer_outputs.count; i++)
    ir_output(g, r.layer_outputs.items[i].name, r.layer_outputs.items[i].value);
  return g->status;
}

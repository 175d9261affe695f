// Models that share another's memory, and differ in their inputs or outputs.
#include "frontend/onnx/program.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct view_job {
  onnx_model *view;
  const int64_t *lengths, *places;
  const char *const *names;
  size_t count;
  tn_status (*change)(struct view_job *job);
} view_job;

static tn_status fill_view(void *context) {
  view_job *job = context;
  job->view->users = ARENA_NEW(&job->view->memory, atomic_size_t, 1);
  atomic_init(job->view->users, 1);
  return job->change(job);
}

static tn_status make_view(onnx_model *model, view_job job, onnx_model **result) {
  *result = NULL;
  onnx_model *view = job.view = malloc(sizeof *view);
  if (!view) return fail(TN_ERROR_MEMORY, "out of memory");
  *view = *model;
  view->memory = (arena){0};
  view->users = NULL;
  view->base = model;
  atomic_fetch_add(model->users, 1);
  tn_status status = arena_guard(fill_view, &job);
  if (status == TN_OK)
    *result = view;
  else
    onnx_free(view);
  return status;
}

static tn_status check_length(const onnx_port *port, int64_t length) {
  if (length == TN_ABSENT) {
    if (port->kind & TN_PORT_OPTIONAL) return TN_OK;
    return fail(TN_ERROR_ARGUMENT, "input \"%s\" is not optional, so it can't be absent", port->name);
  }
  bool is_list = port->kind & TN_PORT_SEQUENCE;
  if (is_list ? length >= 0 && length <= ONNX_LONGEST_LIST : length == 1) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "input \"%s\" can't have the length %" PRId64 ": it %s", port->name, length,
              is_list ? "takes from 0 to 65536 tensors" : "is not a sequence");
}

static tn_status list_tensors(view_job *job) {
  onnx_model *view = job->view;
  size_t count = view->program.main.inputs.count;
  view->lengths = arena_copy(&view->memory, job->lengths, count * sizeof *view->lengths);
  ARRAY(onnx_port) tensors = {0};
  for (size_t i = 0; i < count; i++) {
    onnx_port port = view->declared_inputs[i];
    TRY(check_length(&port, view->lengths[i]));
    bool is_list = port.kind & TN_PORT_SEQUENCE;
    port.kind = TN_PORT_TENSOR;
    for (int64_t at = 0; at < view->lengths[i]; at++) {
      if (is_list)
        port.name = arena_format(&view->memory, "%s[%" PRId64 "]", view->declared_inputs[i].name, at);
      ARRAY_PUSH(&view->memory, tensors, port);
    }
  }
  view->summary.inputs = tensors.count ? tensors.items : view->declared_inputs;
  view->summary.input_count = tensors.count;
  return TN_OK;
}

tn_status onnx_with_lengths(onnx_model *model, const int64_t *lengths, onnx_model **result) {
  *result = NULL;
  if (model->lengths)
    return fail(TN_ERROR_ARGUMENT,
                "the graph's sequences already have lengths. Use the graph that was loaded");
  return make_view(model, (view_job){.lengths = lengths, .change = list_tensors}, result);
}

static void drop_fed_weights(onnx_model *view, const bool *is_fed) {
  onnx_summary *summary = &view->summary;
  onnx_weight *weights = ARENA_NEW(&view->memory, onnx_weight, summary->weight_count);
  slot_id *slots = ARENA_NEW(&view->memory, slot_id, summary->weight_count);
  size_t kept = 0;
  for (size_t i = 0; i < summary->weight_count; i++) {
    if (is_fed[view->weight_slots[i]]) continue;
    weights[kept] = summary->weights[i];
    slots[kept++] = view->weight_slots[i];
  }
  summary->weights = weights;
  summary->weight_count = kept;
  view->weight_slots = slots;
}

// A slot that is bound to an input is never read from its initializer.
static tn_status add_inputs(view_job *job) {
  onnx_model *view = job->view;
  onnx_summary *summary = &view->summary;
  size_t own = summary->input_count, count = own + job->count;
  onnx_port *ports = ARENA_NEW(&view->memory, onnx_port, count);
  slot_id *slots = ARENA_NEW(&view->memory, slot_id, count);
  bool *is_fed = ARENA_NEW(&view->memory, bool, view->program.slots.count);
  for (size_t i = 0; i < count; i++) {
    if (i >= own && (uint64_t)job->places[i - own] >= summary->default_count)
      return fail(TN_ERROR_MODEL, "the model has no such input with an initializer");
    ports[i] = i < own ? summary->inputs[i] : summary->defaults[job->places[i - own]];
    slots[i] = program_find(&view->program, ports[i].name);
    if (is_fed[slots[i]]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" is named twice", ports[i].name);
    is_fed[slots[i]] = true;
  }
  drop_fed_weights(view, is_fed);
  view->fed = arena_copy(&view->memory, job->places, job->count * sizeof *view->fed);
  view->fed_count = job->count;
  view->program.main.inputs.items = slots;
  view->program.main.inputs.count = view->program.main.inputs.capacity = summary->input_count = count;
  summary->inputs = view->declared_inputs = ports;
  summary->default_count = 0;
  return TN_OK;
}

tn_status onnx_with_inputs(onnx_model *model, const int64_t *places, size_t count, onnx_model **result) {
  *result = NULL;
  if (model->lengths || model->fed_count)
    return fail(TN_ERROR_ARGUMENT,
                "the graph's inputs have been changed already. Use the graph that was loaded");
  return make_view(model, (view_job){.places = places, .count = count, .change = add_inputs}, result);
}

slot_id program_find(const program *p, const char *name) {
  uintptr_t found = hash_table_get(&p->names, hash_name(name));
  return found ? (slot_id)(found - 1) : 0;
}

static void keep_needed_steps(program *p, arena *memory) {
  bool *needed = ARENA_NEW(memory, bool, p->slots.count);
  for (size_t i = 0; i < p->main.outputs.count; i++) needed[p->main.outputs.items[i]] = true;
  size_t count = p->main.steps.count, first = count;
  program_step **kept = ARENA_NEW(memory, program_step *, count);
  for (size_t i = count; i-- > 0;) {
    program_step *step = p->main.steps.items[i];
    bool is_live = false;
    for (size_t at = 0; at < step->outputs.count; at++)
      is_live |= step->outputs.items[at] && needed[step->outputs.items[at]];
    if (!is_live) continue;
    kept[--first] = step;
    for (size_t at = 0; at < step->reads.count; at++) needed[step->reads.items[at]] = true;
  }
  p->main.steps.items = kept + first;
  p->main.steps.count = p->main.steps.capacity = count - first;
}

static tn_status choose_outputs(view_job *job) {
  onnx_model *view = job->view;
  slot_list slots = {ARENA_NEW(&view->memory, slot_id, job->count), job->count};
  onnx_port *ports = ARENA_NEW(&view->memory, onnx_port, job->count);
  for (size_t i = 0; i < job->count; i++) {
    slots.items[i] = program_find(&view->program, job->names[i]);
    const program_slot *slot = &view->program.slots.items[slots.items[i]];
    if (!slot->wanted)
      return fail(TN_ERROR_ARGUMENT, "the model has no value \"%s\" that leads to its outputs",
                  job->names[i]);
    ports[i] = (onnx_port){slot->name, .shape.rank = -1};
  }
  view->program.main.outputs = slots;
  view->source.graph.outputs = view->summary.outputs = ports;
  view->source.graph.output_count = view->summary.output_count = job->count;
  keep_needed_steps(&view->program, &view->memory);
  return TN_OK;
}

tn_status onnx_with_outputs(onnx_model *model, const char *const *names, size_t count, onnx_model **result) {
  return make_view(model, (view_job){.names = names, .count = count, .change = choose_outputs}, result);
}

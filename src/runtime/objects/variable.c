#include "runtime/objects/variable.h"

#include "base/type.h"

#include <stdlib.h>
#include <string.h>

typedef struct variable_copy {
  tn_tensor *tensor; // keeps its device's struct, so no other device has that address
  struct variable_copy *next;
} variable_copy;

static tn_status create_tensor(const graph_variable *v, tn_device *device, tn_tensor **tensor) {
  uint8_t *filled = v->data ? NULL : calloc(v->bytes + 1, 1);
  if (!v->data && !filled) return fail(TN_ERROR_MEMORY, "the host has no memory left for it");
  size_t size = tn_type_size(v->port.type);
  if (filled && v->bytes && v->fill != 0) {
    type_convert(v->port.type, filled, TN_TYPE_F64, &v->fill, 1);
    for (uint64_t at = size; at < v->bytes; at += size) memcpy(filled + at, filled, size);
  }
  tn_status status = tn_tensor_create(device,
                                      TN_DESC(tn_tensor_desc, .type = v->port.type, .shape = v->port.shape,
                                              .data = filled ? filled : v->data),
                                      tensor);
  free(filled);
  return status;
}

static tn_status find_or_add_copy(graph_variable *v, tn_device *device, tn_tensor **tensor) {
  variable_copy *copy = v->copies;
  while (copy && copy->tensor->base.device != device) copy = copy->next;
  if (copy) {
    *tensor = copy->tensor;
    return TN_OK;
  }
  // A new copy would start from the first values, as if the parent had never trained.
  if (v->copies && object_is_inherited(v->copies->tensor)) return object_check(v->copies->tensor, "graph");
  TRY(create_tensor(v, device, tensor));
  copy = malloc(sizeof *copy);
  if (!copy) {
    tn_tensor_release(*tensor);
    return fail(TN_ERROR_MEMORY, "the host has no memory left for it");
  }
  *copy = (variable_copy){*tensor, v->copies};
  v->copies = copy;
  return TN_OK;
}

tn_status variable_tensor(graph_variable *v, tn_device *device, tn_tensor **tensor) {
  mutex_lock(v->lock);
  tn_status status = find_or_add_copy(v, device, tensor);
  mutex_unlock(v->lock);
  return fail_context(status, "variable \"%s\"", v->port.name);
}

void variable_release_copies(graph_variable *v) {
  while (v->copies) {
    variable_copy *gone = v->copies;
    v->copies = gone->next;
    tn_tensor_release(gone->tensor);
    free(gone);
  }
}

// NULL if the plan's tensor is not a variable.
static tn_status tensor_in_plan(const tn_graph *graph, tn_device *device, const plan *p, size_t index,
                                tn_tensor **tensor) {
  *tensor = NULL;
  const plan_tensor *used = p->tensors.items[index];
  if (used->space != PLAN_VARIABLE || ir_is_bound(ir_at(p->graph, used->value))) return TN_OK;
  return variable_tensor(graph->variables[ir_at(p->graph, used->value)->variable], device, tensor);
}

tn_status variables_link(const tn_graph *graph, tn_device *device, const plan *p, uint64_t *addresses) {
  for (size_t i = 0; i < p->tensors.count; i++) {
    tn_tensor *tensor;
    TRY(tensor_in_plan(graph, device, p, i, &tensor));
    if (tensor) addresses[p->tensors.items[i]->value] = tensor->memory.range.address;
  }
  return TN_OK;
}

typedef struct staged_variable {
  tn_tensor *tensor;
  void *data;
  hash128 as_read; // so that only what has changed goes back
} staged_variable;

typedef struct host_run {
  const tn_graph *graph;
  tn_device *device;
  const unit_program *program;
  unit_arguments arguments;
  arena scratch;
  ARRAY(staged_variable) staged;
} host_run;

static tn_status find_on_host(host_run *run, tn_tensor *tensor, const void **data) {
  *data = tensor->memory.host;
  if (!run->device->vulkan) return TN_OK;
  staged_variable staged = {tensor, arena_alloc(&run->scratch, tensor->info.bytes, 1)};
  TRY(tn_tensor_read(tensor, NULL, staged.data, tensor->info.bytes));
  staged.as_read = hash_bytes((hash128){0}, staged.data, tensor->info.bytes);
  ARRAY_PUSH(&run->scratch, run->staged, staged);
  *data = staged.data;
  return TN_OK;
}

static tn_status run_on_host(void *context) {
  host_run *run = context;
  const plan *p = run->program->plan;
  const void **weights =
      arena_copy(&run->scratch, (const void *)run->arguments.weights, p->tensors.count * sizeof *weights);
  for (size_t i = 0; i < p->tensors.count; i++) {
    tn_tensor *tensor;
    TRY(tensor_in_plan(run->graph, run->device, p, i, &tensor));
    if (tensor)
      TRY(find_on_host(run, tensor, &weights[i]));
    else if (p->tensors.items[i]->space == PLAN_VARIABLE)
      weights[i] = run->arguments.inputs[ir_bound_input(ir_at(p->graph, p->tensors.items[i]->value))];
  }
  run->arguments.weights = weights;
  TRY(run->program->unit->run(run->program, &run->arguments));
  for (const staged_variable *v = run->staged.items; v && v < run->staged.items + run->staged.count; v++)
    if (!hash_equal(v->as_read, hash_bytes((hash128){0}, v->data, v->tensor->info.bytes)))
      TRY(tn_tensor_write(v->tensor, NULL, v->data, v->tensor->info.bytes));
  return TN_OK;
}

tn_status variables_run_on_host(const tn_graph *graph, tn_device *device, const unit_program *program,
                                const unit_arguments *arguments) {
  if (!(graph->variable_count || graph->is_state) || !program->plan)
    return program->unit->run(program, arguments);
  host_run run = {graph, device, program, *arguments};
  tn_status status = arena_guard(run_on_host, &run);
  arena_free(&run.scratch);
  return status;
}

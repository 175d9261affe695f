#include "pipelines.h"

#include "memory.h"
#include "model.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

// An input of the fused node.
typedef struct slot {
  char *name;
  int element;
  tn_shape shape;
  bool is_constant;
  XXH128_hash_t digest; // of the constant that the graph has
} slot;

struct pipelines {
  tn_device *device;
  tn_compile_desc options;
  outline model;
  _Atomic(tn_pipeline *) ahead; // NULL once a run has shown that its constants are not the session's
  // Each is NULL until a run needs it. The second takes any shapes.
  _Atomic(tn_pipeline *) declared, open;
  size_t slot_count;
  slot slots[];
};

static XXH128_hash_t digest_of(task *t, const OrtValue *constant) {
  tn_host_tensor tensor;
  size_t bytes = 0;
  int element = tensor_describe(t, constant, &tensor);
  if (!ORT(t, GetTensorSizeInBytes, constant, &bytes)) return (XXH128_hash_t){0};
  XXH64_hash_t form =
      XXH64(tensor.shape.dims, (size_t)tensor.shape.rank * sizeof(int64_t), (uint64_t)element);
  return XXH3_128bits_withSeed(tensor.data, bytes, form);
}

static bool has_open_input(const tn_graph *graph) {
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++) {
    const tn_shape *shape = &tn_graph_input(graph, i)->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] < 0) return true;
    if (shape->rank < 0) return true;
  }
  return false;
}

static tn_pipeline *compile(task *t, const pipelines *self, const operand *operands) {
  tn_graph *model = outline_load(t, &self->model, operands, self->slot_count);
  if (!model) return NULL;
  tn_compile_desc options = self->options;
  options.just_in_time = has_open_input(model);
  tn_pipeline *made = NULL;
  task_check(t, tn_compile(self->device, model, &options, &made));
  tn_graph_release(model);
  return made;
}

static int compare_names(const void *first, const void *second) {
  return strcmp(((const operand *)first)->name, ((const operand *)second)->name);
}

// Sorted by name. The fused node's own inputs don't tell which they are.
static operand *list_constants(task *t, node_list nodes, size_t *count) {
  size_t room = 0;
  value_list *reads = task_alloc(t, nodes.count, sizeof *reads);
  for (size_t i = 0; reads && i < nodes.count; i++) room += (reads[i] = node_reads(t, nodes.items[i])).count;
  operand *constants = task_alloc(t, room, sizeof *constants);
  if (!reads || !constants) return NULL;
  for (size_t i = 0; i < nodes.count; i++) {
    for (const OrtValueInfo **value = reads[i].items; value < reads[i].items + reads[i].count; value++) {
      bool is_constant = false;
      if (*value && ORT(t, ValueInfo_IsConstantInitializer, *value, &is_constant) && is_constant)
        constants[(*count)++] = operand_of(t, *value, true);
    }
  }
  qsort(constants, *count, sizeof *constants, compare_names);
  return constants;
}

static void fill_slot(task *t, slot *empty, const operand *from) {
  size_t bytes = strlen(from->name) + 1;
  *empty = (slot){malloc(bytes), from->element, from->shape, from->content != NULL};
  if (!task_require(t, empty->name != NULL, "the host has no memory left")) return;
  memcpy(empty->name, from->name, bytes);
  if (from->content) empty->digest = digest_of(t, from->content);
}

pipelines *pipelines_create(task *t, const provider *owner, const OrtGraph *graph, const OrtNode *fused) {
  node_list nodes;
  value_list inputs;
  ORT_LIST(t, nodes, graph, Graph, Nodes);
  ORT_LIST(t, inputs, fused, Node, Inputs);
  size_t constant_count = 0;
  const operand *constants = list_constants(t, nodes, &constant_count);
  operand *operands = task_alloc(t, inputs.count, sizeof *operands);
  pipelines *self = constants && operands ? calloc(1, sizeof *self + inputs.count * sizeof(slot)) : NULL;
  if (!self) {
    task_fail(t, ORT_FAIL, "the host has no memory left");
    return NULL;
  }
  tn_device_retain(self->device = owner->device);
  self->options = owner->options;
  self->slot_count = inputs.count;
  for (size_t i = 0; i < inputs.count; i++) {
    operands[i] = operand_of(t, inputs.items[i], false);
    const operand *constant =
        bsearch(&operands[i], constants, constant_count, sizeof *constants, compare_names);
    if (constant) operands[i] = *constant;
    fill_slot(t, &self->slots[i], &operands[i]);
  }
  self->model = outline_write(t, graph, nodes, node_outputs(t, fused));
  self->ahead = compile(t, self, operands);
  return self;
}

void pipelines_free(pipelines *gone) {
  if (!gone) return;
  tn_pipeline_release(gone->ahead);
  tn_pipeline_release(gone->declared);
  tn_pipeline_release(gone->open);
  tn_device_release(gone->device);
  outline_free(&gone->model);
  for (size_t i = 0; i < gone->slot_count; i++) free(gone->slots[i].name);
  free(gone);
}

// Threads that come here together all find the same constants.
static tn_pipeline *compile_for_run(task *t, pipelines *self, OrtKernelContext *context, bool is_open) {
  operand *operands = task_alloc(t, self->slot_count, sizeof *operands);
  bool is_replaced = false;
  for (size_t i = 0; operands && i < self->slot_count; i++) {
    const slot *each = &self->slots[i];
    operands[i] = (operand){each->name, each->element, is_open ? (tn_shape){-1} : each->shape};
    if (each->is_constant && ORT(t, KernelContext_GetInput, context, i, &operands[i].content))
      is_replaced = is_replaced || !XXH128_isEqual(digest_of(t, operands[i].content), each->digest);
  }
  if (t->status) return NULL;
  if (is_replaced) tn_pipeline_release(atomic_exchange(&self->ahead, NULL));
  tn_pipeline *ahead = is_open ? NULL : self->ahead;
  tn_pipeline_retain(ahead);
  return ahead ? ahead : compile(t, self, operands);
}

static bool fits(const tn_shape *given, const tn_shape *declared) {
  if (given->rank != declared->rank) return declared->rank < 0;
  for (int axis = 0; axis < given->rank; axis++)
    if (declared->dims[axis] >= 0 && declared->dims[axis] != given->dims[axis]) return false;
  return true;
}

tn_pipeline *pipelines_choose(task *t, pipelines *self, OrtKernelContext *context, tn_run_desc *run) {
  tn_host_tensor *inputs = task_alloc(t, self->slot_count, sizeof *inputs);
  bool is_open = false;
  run->inputs = inputs;
  for (size_t i = 0; i < self->slot_count; i++) {
    const OrtValue *value = NULL;
    if (self->slots[i].is_constant || !ORT(t, KernelContext_GetInput, context, i, &value)) continue;
    tn_host_tensor *input = &inputs[run->input_count++];
    tensor_locate(t, value, input);
    is_open |= !fits(&input->shape, &self->slots[i].shape);
  }
  if (t->status) return NULL;
  _Atomic(tn_pipeline *) *kept = is_open ? &self->open : &self->declared;
  if (!*kept) {
    tn_pipeline *made = compile_for_run(t, self, context, is_open), *none = NULL;
    if (!atomic_compare_exchange_strong(kept, &none, made)) tn_pipeline_release(made);
  }
  return t->status ? NULL : *kept;
}

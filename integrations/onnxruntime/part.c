// A part of the graph as a pipeline, which ONNX Runtime runs as one node.
#include "device_pass.h"
#include "memory.h"
#include "pipelines.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct part {
  OrtNodeComputeInfo base;
  const OrtApi *api;
  pipelines *pipelines; // NULL if nothing uses its results: ONNX Runtime keeps such nodes
  size_t output_count;
  // NULL, or the types and shapes of the last run's inputs and outputs. Another like it can write straight to
  // ONNX Runtime's memory.
  _Atomic(tn_host_tensor *) known;
  tn_device *device;       // NULL unless ONNX Runtime keeps the values there
  _Atomic(tn_heap *) heap; // NULL while a pass has it
} part;

static void *make_output(task *t, OrtKernelContext *context, size_t index, const tn_host_tensor *like) {
  const tn_shape *shape = &like->shape;
  OrtValue *value = NULL;
  tn_host_tensor made = {0};
  if (ORT(t, KernelContext_GetOutput, context, index, shape->dims, (size_t)shape->rank, &value))
    tensor_locate(t, value, &made);
  return task_require(t, made.type == like->type, "an output has another type than ONNX Runtime expects")
             ? (void *)made.data
             : NULL;
}

static bool has_same_shapes(const tn_host_tensor *known, const tn_run_desc *run) {
  for (size_t i = 0; i < run->input_count; i++) {
    const tn_shape *a = &known[i].shape, *b = &run->inputs[i].shape;
    if (a->rank != b->rank || memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) != 0) return false;
  }
  return true;
}

// Takes the shapes for the time being, so that another thread that comes meanwhile does without them.
static tn_host_buffer *make_known_outputs(task *t, part *self, const tn_run_desc *run,
                                          OrtKernelContext *context) {
  tn_host_tensor *known = atomic_exchange(&self->known, NULL);
  if (!known) return NULL;
  tn_host_buffer *rooms =
      !t->status && has_same_shapes(known, run) ? task_alloc(t, self->output_count, sizeof *rooms) : NULL;
  for (size_t i = 0; rooms && i < self->output_count; i++) {
    const tn_host_tensor *output = &known[run->input_count + i];
    rooms[i] = (tn_host_buffer){make_output(t, context, i, output), tensor_bytes(output)};
  }
  free(atomic_exchange(&self->known, known));
  return rooms;
}

static bool overlaps(const tn_host_buffer *room, const void *data, size_t bytes) {
  uintptr_t a = (uintptr_t)room->data, b = (uintptr_t)data;
  return a < b + bytes && b < a + room->bytes;
}

// The caller may bind one value in several places, as for a state that each run updates.
static bool rooms_overlap(const tn_host_buffer *rooms, size_t count, const tn_run_desc *run) {
  for (size_t i = 0; i < count; i++) {
    for (size_t n = 0; n < i; n++)
      if (overlaps(&rooms[i], rooms[n].data, rooms[n].bytes)) return true;
    for (size_t n = 0; n < run->input_count; n++)
      if (overlaps(&rooms[i], run->inputs[n].data, tensor_bytes(&run->inputs[n]))) return true;
  }
  return false;
}

static void remember_shapes(part *self, const tn_run_desc *run, const tn_result *result) {
  tn_host_tensor *known = calloc(run->input_count + self->output_count + 1, sizeof *known);
  for (size_t i = 0; known && i < run->input_count + self->output_count; i++)
    known[i] = i < run->input_count ? run->inputs[i] : *tn_result_output(result, i - run->input_count);
  free(atomic_exchange(&self->known, known));
}

static void run_and_copy(task *t, part *self, tn_pipeline *pipeline, const tn_run_desc *run,
                         OrtKernelContext *context) {
  tn_result *result = NULL;
  if (t->status || !task_check(t, tn_run(pipeline, run, &result))) return;
  for (size_t i = 0; i < self->output_count; i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    void *room = make_output(t, context, i, output);
    if (tensor_bytes(output) && task_require(t, room != NULL, "there is no memory left for an output"))
      memory_copy(t, room, output->data, tensor_bytes(output));
  }
  if (tn_result_has_fixed_shapes(result)) remember_shapes(self, run, result);
  tn_result_release(result);
}

static tn_status run_pass(task *t, part *self, const device_pass *pass, OrtKernelContext *context) {
  tn_host_buffer *rooms = task_alloc(t, self->output_count, sizeof *rooms);
  for (size_t i = 0; rooms && i < self->output_count; i++) {
    const tn_binding *output = tn_arguments_binding(pass->arguments, pass->run->input_count + i);
    tn_host_tensor like = {NULL, output->type, output->shape};
    rooms[i] = (tn_host_buffer){make_output(t, context, i, &like), output->bytes};
    task_require(t, rooms[i].data || !output->bytes, "there is no memory left for an output");
  }
  if (!rooms || t->status) return TN_ERROR_MEMORY;
  tn_heap *heap = atomic_exchange(&self->heap, NULL);
  tn_status status = device_pass_run(t, pass, rooms, self->output_count,
                                     rooms_overlap(rooms, self->output_count, pass->run), &heap);
  tn_heap_release(atomic_exchange(&self->heap, heap));
  return status;
}

// What one pass can't do goes through the host: a size that depends on data, or the repair of an overflow.
static void run_on_device(task *t, part *self, tn_pipeline *pipeline, const tn_run_desc *run,
                          OrtKernelContext *context) {
  device_pass pass = {self->device, pipeline, run};
  tn_status status = device_pass_prepare(t, &pass) ? run_pass(t, self, &pass, context) : TN_ERROR_UNSUPPORTED;
  tn_arguments_release(pass.arguments);
  tn_host_tensor *inputs = status == TN_OK ? NULL : task_alloc(t, run->input_count, sizeof *inputs);
  if (!inputs) return;
  for (size_t i = 0; i < run->input_count; i++) {
    inputs[i] = run->inputs[i];
    inputs[i].data = memory_fetch(t, inputs[i].data, tensor_bytes(&inputs[i]));
  }
  run_and_copy(t, self, pipeline, TN_DESC(tn_run_desc, .inputs = inputs, .input_count = run->input_count),
               context);
  if (status == TN_ERROR_RANGE && !t->status) task_check(t, tn_pipeline_repair(pipeline));
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context) {
  (void)state;
  part *self = (part *)info;
  if (!self->pipelines) return NULL;
  task t = {self->api};
  tn_run_desc run = {sizeof run};
  tn_pipeline *pipeline = pipelines_choose(&t, self->pipelines, context, &run);
  if (self->device) {
    run_on_device(&t, self, pipeline, &run, context);
    return task_end(&t);
  }
  const tn_host_buffer *rooms = make_known_outputs(&t, self, &run, context);
  if (!rooms || t.status || rooms_overlap(rooms, self->output_count, &run)) {
    run_and_copy(&t, self, pipeline, &run, context);
  } else {
    run.outputs = rooms;
    run.output_count = self->output_count;
    task_check(&t, tn_run(pipeline, &run, NULL));
  }
  return task_end(&t);
}

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                                            void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

static void compile_part(task *t, const provider *owner, const OrtGraph *graph, const OrtNode *fused,
                         part *self) {
  *self = (part){
      {API_VERSION, create_state, compute, release_state}, owner->api, NULL, node_outputs(t, fused).count};
  if (owner->options.data_home == TN_DATA_DEVICE) self->device = owner->device; // which the pipelines keep
  if (self->output_count) self->pipelines = pipelines_create(t, owner, graph, fused);
}

OrtStatus *ORT_API_CALL compile_parts(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused_nodes,
                                      size_t count, OrtNodeComputeInfo **parts, OrtNode **context_nodes) {
  (void)context_nodes;
  provider *owner = (provider *)ep;
  task t = {owner->api};
  owner->has_compiled = true;
  for (size_t i = 0; i < count; i++) {
    part *made = calloc(1, sizeof *made);
    parts[i] = (OrtNodeComputeInfo *)made;
    if (task_require(&t, made != NULL, "the host has no memory left"))
      compile_part(&t, owner, graphs[i], fused_nodes[i], made);
  }
  if (t.status) release_parts(ep, parts, count);
  return task_end(&t);
}

void ORT_API_CALL release_parts(OrtEp *ep, OrtNodeComputeInfo **parts, size_t count) {
  (void)ep;
  for (size_t i = 0; i < count; i++) {
    part *gone = (part *)parts[i];
    if (!gone) continue;
    tn_heap_release(gone->heap);
    pipelines_free(gone->pipelines);
    free(gone->known);
    free(gone);
    parts[i] = NULL;
  }
}

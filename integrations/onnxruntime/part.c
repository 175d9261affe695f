// A part of the graph as a pipeline, which ONNX Runtime runs as one node.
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
} part;

static void *make_output(task *t, OrtKernelContext *context, size_t index, const tn_host_tensor *like) {
  const tn_shape *shape = &like->shape;
  OrtValue *value = NULL;
  tn_host_tensor made = {0};
  if (ORT(t, KernelContext_GetOutput, context, index, shape->dims, (size_t)shape->rank, &value))
    tensor_describe(t, value, &made);
  return task_require(t, made.type == like->type, "an output has another type than ONNX Runtime expects")
             ? (void *)made.data
             : NULL;
}

static size_t bytes_of(const tn_host_tensor *tensor) {
  size_t bytes = tn_type_size(tensor->type);
  for (int axis = 0; axis < tensor->shape.rank; axis++) bytes *= (size_t)tensor->shape.dims[axis];
  return bytes;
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
    rooms[i] = (tn_host_buffer){make_output(t, context, i, output), bytes_of(output)};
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
      if (overlaps(&rooms[i], run->inputs[n].data, bytes_of(&run->inputs[n]))) return true;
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
    if (room && bytes_of(output)) memcpy(room, output->data, bytes_of(output));
  }
  if (tn_result_has_fixed_shapes(result)) remember_shapes(self, run, result);
  tn_result_release(result);
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context) {
  (void)state;
  part *self = (part *)info;
  if (!self->pipelines) return NULL;
  task t = {self->api};
  tn_run_desc run = {sizeof run};
  tn_pipeline *pipeline = pipelines_choose(&t, self->pipelines, context, &run);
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
    pipelines_free(gone->pipelines);
    free(gone->known);
    free(gone);
    parts[i] = NULL;
  }
}

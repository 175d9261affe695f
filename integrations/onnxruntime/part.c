// A part of the graph as a pipeline, which ONNX Runtime runs as one node.
#include "model.h"
#include "provider.h"

#include <stdlib.h>
#include <string.h>

typedef struct part {
  OrtNodeComputeInfo base;
  const OrtApi *api;
  tn_pipeline *pipeline;
  size_t input_count, output_count;
  bool knows_outputs; // before a run, which can then write to ONNX Runtime's own memory
} part;

static void *make_output(task *t, OrtKernelContext *context, size_t index, tn_type type,
                         const tn_shape *shape) {
  OrtValue *value = NULL;
  tn_host_tensor made = {0};
  if (ORT(t, KernelContext_GetOutput, context, index, shape->dims, (size_t)shape->rank, &value))
    tensor_describe(t, value, &made);
  return task_require(t, made.type == type, "an output has another type than ONNX Runtime expects")
             ? (void *)made.data
             : NULL;
}

static void run_in_place(task *t, const part *self, tn_run_desc *run, OrtKernelContext *context) {
  tn_host_buffer *rooms = task_alloc(t, self->output_count, sizeof *rooms);
  for (size_t i = 0; rooms && i < self->output_count; i++) {
    const tn_binding *output = tn_pipeline_binding(self->pipeline, self->input_count + i);
    rooms[i] = (tn_host_buffer){make_output(t, context, i, output->type, &output->shape), output->bytes};
  }
  run->outputs = rooms;
  run->output_count = self->output_count;
  if (!t->status) task_check(t, tn_run(self->pipeline, run, NULL));
}

static void run_and_copy(task *t, const part *self, const tn_run_desc *run, OrtKernelContext *context) {
  tn_result *result = NULL;
  if (t->status || !task_check(t, tn_run(self->pipeline, run, &result))) return;
  for (size_t i = 0; i < self->output_count; i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    size_t bytes = tn_type_size(output->type);
    for (int axis = 0; axis < output->shape.rank; axis++) bytes *= (size_t)output->shape.dims[axis];
    void *room = make_output(t, context, i, output->type, &output->shape);
    if (room && bytes) memcpy(room, output->data, bytes);
  }
  tn_result_release(result);
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context) {
  (void)state;
  const part *self = (const part *)info;
  task t = {self->api};
  tn_host_tensor *inputs = task_alloc(&t, self->input_count, sizeof *inputs);
  for (size_t i = 0; i < self->input_count; i++) {
    const OrtValue *value = NULL;
    if (ORT(&t, KernelContext_GetInput, context, i, &value)) tensor_describe(&t, value, &inputs[i]);
  }
  tn_run_desc *run = TN_DESC(tn_run_desc, .inputs = inputs, .input_count = self->input_count);
  if (self->knows_outputs)
    run_in_place(&t, self, run, context);
  else
    run_and_copy(&t, self, run, context);
  return task_end(&t);
}

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                                            void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

static bool has_open_input(const tn_graph *graph) {
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++) {
    const tn_shape *shape = &tn_graph_input(graph, i)->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] < 0) return true;
    if (shape->rank < 0) return true;
  }
  return false;
}

static void compile_part(task *t, const provider *owner, const OrtGraph *graph, const OrtNode *fused,
                         part *self) {
  excerpt whole = {graph, .outputs = node_outputs(t, fused)};
  ORT_LIST(t, whole.nodes, graph, Graph, Nodes);
  ORT_LIST(t, whole.inputs, fused, Node, Inputs);
  *self = (part){{API_VERSION, create_state, compute, release_state},
                 owner->api,
                 NULL,
                 whole.inputs.count,
                 whole.outputs.count};
  tn_graph *model = excerpt_load(t, &whole);
  if (!model) return;
  tn_compile_desc options = owner->options;
  options.just_in_time = has_open_input(model);
  if (task_check(t, tn_compile(owner->device, model, &options, &self->pipeline)))
    self->knows_outputs = !options.just_in_time && !tn_pipeline_get_info(self->pipeline)->needs_host;
  tn_graph_release(model);
}

OrtStatus *ORT_API_CALL compile_parts(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused_nodes,
                                      size_t count, OrtNodeComputeInfo **parts, OrtNode **context_nodes) {
  (void)context_nodes;
  const provider *owner = (const provider *)ep;
  task t = {owner->api};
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
    if (parts[i]) tn_pipeline_release(((part *)parts[i])->pipeline);
    free(parts[i]);
    parts[i] = NULL;
  }
}

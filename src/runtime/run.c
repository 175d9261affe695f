#include "runtime/run.h"

#include "ir/shape.h"
#include "runtime/profiles.h"
#include "runtime/queue.h"
#include "runtime/runner.h"

#include <inttypes.h>
#include <string.h>

typedef struct run_call {
  tn_pipeline *pipeline;
  tn_run_desc desc;
  stage_observer observe;
  void *context;
  tn_result *result;
  arena scratch;
  runner *runner;
  specialisation *stage;
  uint32_t seed;
  const void **inputs; // in the model's order
  tn_shape *shapes;
  ARRAY(answer) answers;
} run_call;

static void clear_result(void *self) { arena_free(&((tn_result *)self)->memory); }

tn_result *result_create(void) { return object_create(sizeof(tn_result), clear_result, NULL); }

static tn_status take_input(run_call *call, const tn_host_tensor *input, size_t index) {
  const tn_graph *graph = call->pipeline->graph;
  if (input->name)
    TRY(input_find(graph, input->name, &index));
  else if (index >= graph->info.input_count)
    return fail(TN_ERROR_ARGUMENT, "%zu inputs were given, and the model has %zu", call->desc.input_count,
                graph->info.input_count);
  const tn_port *port = &graph->ports[index];
  uint64_t bytes;
  TRY(input_check(port, input->type, &input->shape, &bytes));
  if (call->inputs[index]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was given twice", port->name);
  if (bytes && (!input->data || (uintptr_t)input->data % tn_type_size(input->type)))
    return fail(TN_ERROR_ARGUMENT, "the data of input \"%s\" is %s", port->name,
                input->data ? "not aligned for its type" : "NULL");
  static const uint64_t nothing = 0;
  call->inputs[index] = bytes ? input->data : &nothing;
  call->shapes[index] = input->shape;
  return TN_OK;
}

static tn_status take_inputs(run_call *call) {
  const tn_graph *graph = call->pipeline->graph;
  if ((call->desc.input_count && !call->desc.inputs) || (call->desc.output_count && !call->desc.outputs))
    return fail(TN_ERROR_ARGUMENT, "the list of inputs or outputs is NULL, but its count is not 0");
  call->inputs = ARENA_NEW(&call->scratch, const void *, graph->info.input_count);
  call->shapes = ARENA_NEW(&call->scratch, tn_shape, graph->info.input_count);
  for (size_t i = 0; i < call->desc.input_count; i++) TRY(take_input(call, &call->desc.inputs[i], i));
  for (size_t i = 0; i < graph->info.input_count; i++)
    if (!call->inputs[i]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was not given", graph->ports[i].name);
  return TN_OK;
}

static tn_status run_stage(run_call *call, void *const *outputs) {
  host_pass pass = {call->inputs, outputs, call->seed,
                    call->desc.timeout_ns ? call->desc.timeout_ns : TN_FOREVER};
  TRY(runner_run(call->runner, call->pipeline, call->stage, &pass));
  call->result->units |= call->stage->units;
  if (!call->observe) return TN_OK;
  return call->observe(call->context, call->stage,
                       call->stage->on_device ? runner_last_pass(call->runner) : NULL);
}

static tn_status answer_question(run_call *call) {
  const specialisation *s = call->stage;
  answer found = {.bytes = s->bindings[s->input_count].bytes};
  if (s->plan) {
    void *data = arena_alloc(&call->scratch, found.bytes, 1);
    TRY(run_stage(call, &data));
    found.data = data;
  } else {
    found.data = call->inputs[s->question_input];
  }
  ARRAY_PUSH(&call->scratch, call->answers, found);
  return TN_OK;
}

// Follows the answers down to the stage that computes the outputs.
static tn_status find_last_stage(run_call *call) {
  specialisation_request request = {shapes_key(call->shapes, call->pipeline->info.input_count), call->shapes};
  for (;;) {
    TRY(pipeline_specialise(call->pipeline, &request, &call->stage));
    if (!call->stage->question) return TN_OK;
    TRY(answer_question(call));
    object_release(call->stage);
    call->stage = NULL;
    const answer *last = &call->answers.items[request.answer_count++];
    request.answers = call->answers.items;
    request.key = hash_bytes(hash_string(request.key, "answer"), last->data, last->bytes);
  }
}

static tn_status check_room(const run_call *call, size_t index) {
  const specialisation *s = call->stage;
  const tn_host_buffer *room = &call->desc.outputs[index];
  const tn_binding *output = &s->bindings[s->input_count + index];
  if (room->bytes < output->bytes)
    return fail(TN_ERROR_ARGUMENT, "output \"%s\" is %s %s and takes %" PRIu64 " bytes, but has room for %zu",
                output->name, tn_type_name(output->type), shape_describe(&output->shape).chars, output->bytes,
                room->bytes);
  if ((uintptr_t)room->data % tn_type_size(output->type))
    return fail(TN_ERROR_ARGUMENT, "the room for output \"%s\" is not aligned for its type", output->name);
  for (size_t i = 0; i < output->index; i++) {
    const void *other = i < s->input_count ? call->inputs[i] : call->desc.outputs[i - s->input_count].data;
    if (other && ranges_overlap((uintptr_t)room->data, output->bytes, (uintptr_t)other, s->bindings[i].bytes))
      return fail(TN_ERROR_ARGUMENT, "the room for output \"%s\" overlaps \"%s\"", output->name,
                  s->bindings[i].name);
  }
  return TN_OK;
}

static tn_status compute_outputs(run_call *call) {
  const specialisation *s = call->stage;
  tn_result *result = call->result;
  if (call->desc.output_count > s->output_count)
    return fail(TN_ERROR_ARGUMENT, "room was given for %zu outputs, and the model has %zu",
                call->desc.output_count, s->output_count);
  void **outputs = ARENA_NEW(&call->scratch, void *, s->output_count);
  result->tensors = ARENA_NEW(&result->memory, tn_host_tensor, s->output_count);
  result->count = s->output_count;
  for (size_t i = 0; i < s->output_count; i++) {
    const tn_binding *output = &s->bindings[s->input_count + i];
    if (i < call->desc.output_count) outputs[i] = call->desc.outputs[i].data;
    if (outputs[i])
      TRY(check_room(call, i));
    else
      outputs[i] = arena_alloc(&result->memory, output->bytes, 1);
    result->tensors[i] = (tn_host_tensor){arena_string(&result->memory, output->name), output->type,
                                          output->shape, outputs[i]};
  }
  return run_stage(call, outputs);
}

static tn_status run(void *context) {
  run_call *call = context;
  TRY(take_inputs(call));
  TRY(runner_take(call->pipeline, &call->runner));
  TRY(find_last_stage(call));
  return compute_outputs(call);
}

tn_status run_observed(tn_pipeline *pipeline, const tn_run_desc *desc, stage_observer observe, void *context,
                       tn_result **result) {
  if (result) *result = NULL;
  run_call call = {.pipeline = pipeline, .observe = observe, .context = context};
  TRY(object_check(pipeline, "pipeline"));
  TRY(DESC_READ(tn_run_desc, desc, &call.desc));
  tn_device *device = pipeline->base.device;
  queue_retire(device);
  // Every stage computes again what led to its questions, and must draw the same numbers.
  call.seed = device_choose_seed(device, call.desc.seed);
  call.result = result_create();
  if (!call.result) return TN_ERROR_MEMORY;
  tn_status status = device_check_messages(device, arena_guard(run, &call));
  runner_return(pipeline, call.runner);
  object_release(call.stage);
  arena_free(&call.scratch);
  if (status == TN_OK && result)
    *result = call.result;
  else
    object_release(call.result);
  return status;
}

tn_status tn_run(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result) {
  return run_observed(pipeline, desc, NULL, NULL, result);
}

void tn_result_retain(tn_result *result) { object_retain(result); }
void tn_result_release(tn_result *result) { object_release(result); }
size_t tn_result_count(const tn_result *result) { return result ? result->count : 0; }
tn_units tn_result_units(const tn_result *result) { return result ? result->units : 0; }

const tn_host_tensor *tn_result_output(const tn_result *result, size_t index) {
  return index_check(index, tn_result_count(result), "output") == TN_OK ? &result->tensors[index] : NULL;
}

const tn_host_tensor *tn_result_find(const tn_result *result, const char *name) {
  for (size_t i = 0; name && i < tn_result_count(result); i++)
    if (strcmp(result->tensors[i].name, name) == 0) return &result->tensors[i];
  fail(TN_ERROR_ARGUMENT, "the result has no output \"%s\"", name ? name : "");
  return NULL;
}

typedef struct parse_call {
  const void *data;
  size_t bytes;
  tn_result *result;
} parse_call;

static tn_status parse_tensor(void *context) {
  const parse_call *call = context;
  arena *memory = &call->result->memory;
  tn_host_tensor *tensor = call->result->tensors = ARENA_NEW(memory, tn_host_tensor, 1);
  call->result->count = 1;
  return onnx_read_tensor(call->data, call->bytes, memory, tensor);
}

tn_status tn_result_from_onnx_tensor(const void *data, size_t bytes, tn_result **result) {
  CLEAR_RESULT(result);
  if (!data && bytes) return fail(TN_ERROR_ARGUMENT, "the tensor's data is NULL");
  tn_result *made = result_create();
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(parse_tensor, &(parse_call){data, bytes, made});
  return OBJECT_FINISH(status, made, result);
}

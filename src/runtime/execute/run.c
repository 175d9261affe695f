#include "runtime/execute/run.h"

#include "ir/shape.h"
#include "runtime/execute/image.h"
#include "runtime/objects/overlap.h"
#include "runtime/objects/queue.h"
#include "runtime/pipeline/profiles.h"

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
  specialisation *found, *stage; // the second is the first, or its plan for host memory
  uint32_t seed;
  bool takes_any_shape;
  const void **inputs; // in the model's order
  tn_shape *shapes;
  ARRAY(answer) answers;
  kept_memory *kept_memory;
  tn_tensor **kept; // what the stage before has left
} run_call;

static void clear_result(void *self) { arena_free(&((tn_result *)self)->memory); }

tn_result *result_create(void) { return object_create(sizeof(tn_result), clear_result, NULL); }

void **result_rooms(const tn_result *result, arena *memory) {
  void **rooms = ARENA_NEW(memory, void *, result->count);
  for (size_t i = 0; i < result->count; i++) rooms[i] = (void *)result->tensors[i].data;
  return rooms;
}

static tn_status take_input(const tn_graph *graph, const tn_run_desc *desc, size_t index, const void **data,
                            tn_shape *shapes) {
  const tn_host_tensor *input = &desc->inputs[index];
  if (input->name)
    TRY(input_find(graph, input->name, &index));
  else if (index >= graph->info.input_count)
    return fail(TN_ERROR_ARGUMENT, "%zu inputs were given, and the model has %zu", desc->input_count,
                graph->info.input_count);
  const tn_port *port = &graph->ports[index];
  uint64_t bytes;
  TRY(input_check(port, input->type, &input->shape, &bytes));
  if (data[index]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was given twice", port->name);
  if (bytes && (!input->data || (uintptr_t)input->data % tn_type_size(input->type)))
    return fail(TN_ERROR_ARGUMENT, "the data of input \"%s\" is %s", port->name,
                input->data ? "not aligned for its type" : "NULL");
  static const uint64_t nothing = 0;
  data[index] = bytes ? input->data : &nothing;
  shapes[index] = input->shape;
  return TN_OK;
}

tn_status run_read_inputs(const tn_pipeline *pipeline, const tn_run_desc *desc, arena *scratch,
                          const void ***data, tn_shape **shapes) {
  const tn_graph *graph = pipeline->graph;
  TRY(images_check_none(pipeline));
  if (graph->is_state)
    return fail(
        TN_ERROR_UNSUPPORTED,
        "the pipeline keeps state in its inputs' tensors. Bind those in an argument table, and submit it.");
  if ((desc->input_count && !desc->inputs) || (desc->output_count && !desc->outputs))
    return fail(TN_ERROR_ARGUMENT, "the list of inputs or outputs is NULL, but its count is not 0");
  *data = ARENA_NEW(scratch, const void *, graph->info.input_count);
  *shapes = ARENA_NEW(scratch, tn_shape, graph->info.input_count);
  for (size_t i = 0; i < desc->input_count; i++) TRY(take_input(graph, desc, i, *data, *shapes));
  for (size_t i = 0; i < graph->info.input_count; i++)
    if (!(*data)[i]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was not given", graph->ports[i].name);
  return TN_OK;
}

// Where a stage's bindings lie.
typedef struct stage_bindings {
  void **on_host;
  uint64_t *resident; // as in host_pass
} stage_bindings;

static void bind_kept(run_call *call, stage_bindings *bound, size_t index, const tn_tensor *value) {
  bound->on_host[index] = value->memory.host;
  if (value->memory.host) return;
  size_t count = call->stage->input_count + call->stage->output_count;
  if (!bound->resident) bound->resident = ARENA_NEW(&call->scratch, uint64_t, count);
  bound->resident[index] = value->memory.range.address;
}

static tn_status bind_inputs(run_call *call, stage_bindings *bound) {
  const specialisation *s = call->stage;
  size_t first_kept = s->input_count - s->links.taken.count;
  *bound = (stage_bindings){ARENA_NEW(&call->scratch, void *, s->input_count + s->output_count)};
  for (size_t i = 0; i < first_kept; i++) bound->on_host[i] = (void *)call->inputs[i];
  for (size_t i = 0; i < s->links.taken.count; i++) {
    tn_tensor **value = &call->kept[s->links.taken.items[i]];
    if (!s->on_device) TRY(kept_move_to_host(call->kept_memory, value));
    bind_kept(call, bound, first_kept + i, *value);
  }
  return TN_OK;
}

static tn_status run_stage(run_call *call, const stage_bindings *bound) {
  host_pass pass = {(const void *const *)bound->on_host,
                    bound->on_host + call->stage->input_count,
                    call->seed,
                    call->desc.timeout_ns ? call->desc.timeout_ns : TN_FOREVER,
                    .while_waiting = call->stage->question ? NULL : call->desc.while_waiting,
                    .user = call->desc.user,
                    .resident = bound->resident};
  if (call->stage->assigns_variables && call->pipeline->runs_samples)
    return fail(TN_ERROR_UNSUPPORTED,
                "the graph assigns variables, which a sample would change. Give no samples.");
  if (pass.while_waiting && call->stage->on_device) call->desc.while_waiting = NULL;
  TRY(runner_run(call->runner, call->pipeline, call->stage, &pass));
  call->result->units |= call->stage->units;
  return call->observe ? call->observe(call->context, call->stage, call->runner, &pass) : TN_OK;
}

// Fills in the list that the stage leaves. Those that it passes on keep their memory.
static tn_status bind_next_kept(run_call *call, stage_bindings *bound, tn_tensor **next) {
  const specialisation *s = call->stage;
  kept_places passed = s->links.passed_on;
  for (size_t i = 0; i < passed.count; i++) next[i] = call->kept[passed.items[i]];
  for (size_t i = 1; i < s->output_count; i++) {
    tn_tensor **value = &next[passed.count + i - 1];
    TRY(kept_take(call->kept_memory, s->on_device, s->bindings[s->input_count + i].bytes, value));
    bind_kept(call, bound, s->input_count + i, *value);
  }
  return TN_OK;
}

static void return_spent(run_call *call, size_t kept_count) {
  kept_places passed = call->stage->links.passed_on;
  for (size_t i = 0, at = 0; i < kept_count; i++) {
    if (at < passed.count && passed.items[at] == i)
      at++;
    else
      kept_return(call->kept_memory, call->kept[i]);
  }
}

// Turns the request into the one for the next stage.
static tn_status answer_question(run_call *call, specialisation_request *request) {
  const specialisation *s = call->stage;
  const stage_links *links = &s->links;
  if (!request->answer_count) TRY(runner_kept_memory(call->runner, &call->kept_memory));
  stage_bindings bound;
  tn_tensor **next = ARENA_NEW(&call->scratch, tn_tensor *, links->keys.count);
  TRY(bind_inputs(call, &bound));
  TRY(bind_next_kept(call, &bound, next));
  answer found = {.bytes = s->bindings[s->input_count].bytes};
  if (s->ir) {
    found.data = bound.on_host[s->input_count] = arena_alloc(&call->scratch, found.bytes, 1);
    TRY(run_stage(call, &bound));
  } else {
    found.data = arena_copy(&call->scratch, bound.on_host[s->question_input], found.bytes);
  }
  return_spent(call, request->kept_count);
  call->kept = next;
  ARRAY_PUSH(&call->scratch, call->answers, found);
  call->result->sizes_came_from_data = true;
  request->answers = call->answers.items;
  request->answer_count++;
  request->kept = arena_copy(&call->scratch, links->keys.items, links->keys.count * sizeof(hash128));
  request->kept_count = links->keys.count;
  request->key =
      hash_bytes(hash_bytes(request->key, &links->key, sizeof links->key), found.data, found.bytes);
  return TN_OK;
}

// Follows the answers down to the stage that computes the outputs.
static tn_status find_last_stage(run_call *call) {
  specialisation_request request = {shapes_key(call->shapes, call->pipeline->info.input_count), call->shapes,
                                    .takes_any_shape = call->takes_any_shape};
  for (;;) {
    TRY(pipeline_specialise(call->pipeline, &request, &call->found));
    call->stage = call->found->from_host ? call->found->from_host : call->found;
    if (!call->stage->question) return TN_OK;
    TRY(answer_question(call, &request));
    object_release(call->found);
    call->found = NULL;
  }
}

static tn_status check_room(const specialisation *s, const tn_run_desc *desc, size_t index) {
  const tn_host_buffer *room = &desc->outputs[index];
  const tn_binding *output = &s->bindings[s->input_count + index];
  if (room->bytes < output->bytes)
    return fail(TN_ERROR_ARGUMENT, "output \"%s\" is %s %s and takes %" PRIu64 " bytes, but has room for %zu",
                output->name, tn_type_name(output->type), shape_describe(&output->shape).chars, output->bytes,
                room->bytes);
  if ((uintptr_t)room->data % tn_type_size(output->type))
    return fail(TN_ERROR_ARGUMENT, "the room for output \"%s\" is not aligned for its type", output->name);
  return TN_OK;
}

static tn_status check_rooms_apart(const specialisation *s, const tn_run_desc *desc,
                                   const void *const *inputs, arena *memory) {
  size_t count = s->input_count + desc->output_count, found[2];
  bound_range *ranges = ARENA_NEW(memory, bound_range, count);
  for (size_t i = 0; i < count; i++) {
    const void *data = i < s->input_count ? inputs[i] : desc->outputs[i - s->input_count].data;
    ranges[i] = (bound_range){(uintptr_t)data, data ? s->bindings[i].bytes : 0, i, i >= s->input_count};
  }
  if (!find_overlap(ranges, count, found)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the room for output \"%s\" overlaps \"%s\"", s->bindings[found[1]].name,
              s->bindings[found[0]].name);
}

tn_status run_prepare_result(const specialisation *s, const tn_run_desc *desc, const void *const *inputs,
                             tn_result *result) {
  if (desc->output_count > s->output_count)
    return fail(TN_ERROR_ARGUMENT, "room was given for %zu outputs, and the model has %zu",
                desc->output_count, s->output_count);
  result->tensors = ARENA_NEW(&result->memory, tn_host_tensor, s->output_count);
  result->count = s->output_count;
  result->units |= s->units;
  for (size_t i = 0; i < s->output_count; i++) {
    const tn_binding *output = &s->bindings[s->input_count + i];
    void *data = i < desc->output_count ? desc->outputs[i].data : NULL;
    if (data)
      TRY(check_room(s, desc, i));
    else
      data = arena_alloc(&result->memory, output->bytes, 1);
    result->tensors[i] =
        (tn_host_tensor){arena_string(&result->memory, output->name), output->type, output->shape, data};
  }
  return desc->output_count ? check_rooms_apart(s, desc, inputs, &result->memory) : TN_OK;
}

static tn_status run_stages(run_call *call) {
  TRY(find_last_stage(call));
  stage_bindings bound;
  TRY(bind_inputs(call, &bound));
  TRY(run_prepare_result(call->stage, &call->desc, (const void *const *)bound.on_host, call->result));
  for (size_t i = 0; i < call->result->count; i++)
    bound.on_host[call->stage->input_count + i] = (void *)call->result->tensors[i].data;
  return run_stage(call, &bound);
}

// An earlier stage's answer may change once its layers are wider.
static tn_status start_again(run_call *call) {
  object_release(call->found);
  call->found = NULL;
  call->answers.count = 0;
  arena_free(&call->result->memory);
  call->result->units = 0;
  return call->observe ? call->observe(call->context, NULL, NULL, NULL) : TN_OK;
}

static tn_status run(void *context) {
  run_call *call = context;
  TRY(run_read_inputs(call->pipeline, &call->desc, &call->scratch, &call->inputs, &call->shapes));
  TRY(runner_take(call->pipeline, &call->runner));
  for (int repairs = 0;; repairs++) {
    uint32_t generation = call->pipeline->widenings.generation;
    tn_status status = run_stages(call);
    if (status != TN_ERROR_RANGE) return status;
    // The variables have changed, so only the next run can be right.
    bool is_last = call->stage->assigns_variables;
    TRY(widenings_learn(call->pipeline, generation, is_last ? NO_MORE_REPAIRS : repairs));
    if (is_last) return status;
    TRY(start_again(call));
  }
}

static tn_status run_as(run_call call, const tn_run_desc *desc, tn_result **result) {
  if (result) *result = NULL;
  tn_pipeline *pipeline = call.pipeline;
  TRY(object_check(pipeline, "pipeline"));
  TRY(DESC_READ(tn_run_desc, desc, &call.desc));
  tn_device *device = pipeline->base.device;
  queue_retire(device);
  // A stage may draw again what an earlier one drew, and must get the same numbers.
  call.seed = device_choose_seed(device, call.desc.seed);
  call.result = result_create();
  if (!call.result) return TN_ERROR_MEMORY;
  tn_status status = device_check_messages(device, arena_guard(run, &call));
  runner_return(pipeline, call.runner);
  object_release(call.found);
  arena_free(&call.scratch);
  if (status == TN_OK && result)
    *result = call.result;
  else
    object_release(call.result);
  return status;
}

tn_status run_observed(tn_pipeline *pipeline, const tn_run_desc *desc, stage_observer observe, void *context,
                       tn_result **result) {
  return run_as((run_call){pipeline, .observe = observe, .context = context}, desc, result);
}

tn_status run_in_any_shape(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result) {
  return run_as((run_call){pipeline, .takes_any_shape = true}, desc, result);
}

tn_status tn_run(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result) {
  return run_observed(pipeline, desc, NULL, NULL, result);
}

void tn_result_retain(tn_result *result) { object_retain(result); }
void tn_result_release(tn_result *result) { object_release(result); }
size_t tn_result_count(const tn_result *result) { return result ? result->count : 0; }
tn_units tn_result_units(const tn_result *result) { return result ? result->units : 0; }
bool tn_result_has_fixed_shapes(const tn_result *result) { return result && !result->sizes_came_from_data; }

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

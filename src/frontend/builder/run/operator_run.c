// One operator with no model: a graph of one call, whose inputs have open shapes, kept by the device.
#include "frontend/builder/calls/operator.h"
#include "frontend/builder/run/pipeline_cache.h"
#include "runtime/objects/device.h"

#include <stdio.h>
#include <tenon/queue.h>

typedef struct operator_run {
  tn_device *device;
  tn_operator_run_desc desc;
  tn_result **result; // one of these two
  tn_tensor **outputs;
  arena scratch;
  size_t output_count;
  tn_type *types;         // of each input; TN_TYPE_NONE for one that is left out
  tn_value *values;       // room for the inputs and the outputs
  tn_host_tensor *inputs; // those that are not left out
  tn_tensor **tensors;    // the same, if they were given so
  size_t input_count;
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;
  tn_result *on_host;
} operator_run;

static tn_status take_inputs(operator_run *run) {
  const tn_operator_run_desc *desc = &run->desc;
  if (desc->input_count && !(run->outputs ? (const void *)desc->tensors : desc->inputs))
    return fail(TN_ERROR_ARGUMENT, "the list of %s is NULL, but its count is not 0",
                run->outputs ? "tensors" : "inputs");
  run->types = ARENA_NEW(&run->scratch, tn_type, desc->input_count);
  run->inputs = ARENA_NEW(&run->scratch, tn_host_tensor, desc->input_count);
  run->tensors = ARENA_NEW(&run->scratch, tn_tensor *, desc->input_count);
  for (size_t i = 0; i < desc->input_count; i++) {
    tn_host_tensor input = run->outputs ? (tn_host_tensor){0} : desc->inputs[i];
    if (run->outputs && desc->tensors[i]) {
      TRY(object_check_on(desc->tensors[i], "input", run->device));
      const tn_tensor_info *info = tn_tensor_get_info(run->tensors[run->input_count] = desc->tensors[i]);
      input = (tn_host_tensor){NULL, info->type, info->shape};
    }
    input.name = NULL;
    run->types[i] = input.type;
    if (input.type) run->inputs[run->input_count++] = input;
  }
  return TN_OK;
}

static tn_status make_graph(void *context, tn_graph **graph) {
  const operator_run *run = context;
  size_t count = run->desc.input_count;
  char name[32];
  TRY(tn_graph_create(graph));
  for (size_t i = 0; i < count; i++) {
    snprintf(name, sizeof name, "input_%zu", i);
    if (run->types[i]) run->values[i] = tn_input(*graph, name, run->types[i], &(tn_shape){.rank = -1});
  }
  tn_operator(*graph, run->desc.op, run->values, count, run->values + count);
  for (size_t i = 0; i < run->output_count; i++) {
    snprintf(name, sizeof name, "output_%zu", i);
    tn_output(*graph, name, run->values[count + i]);
  }
  return TN_OK; // a failure shows when it is compiled
}

static tn_status cache_of(tn_device *device, pipeline_cache **cache) {
  void *kept = device->operators;
  if (!kept) {
    pipeline_cache *made;
    tn_status status = pipeline_cache_create(&made);
    if (status == TN_OK && atomic_compare_exchange_strong(&device->operators, &kept, made))
      kept = made;
    else
      object_release(made);
    TRY(status);
  }
  *cache = kept;
  return TN_OK;
}

static tn_status find_pipeline(operator_run *run) {
  call_fields fields;
  pipeline_cache *cache;
  TRY(operator_fields(run->desc.op, &run->scratch, &fields, &run->output_count));
  for (size_t i = 0; run->outputs && i < run->output_count; i++) run->outputs[i] = NULL;
  TRY(take_inputs(run));
  hash128 key = hash_bytes(fields_hash(fields), &run->output_count, sizeof run->output_count);
  key = hash_bytes(key, run->types, run->desc.input_count * sizeof *run->types);
  run->values = ARENA_NEW(&run->scratch, tn_value, run->desc.input_count + run->output_count);
  TRY(cache_of(run->device, &cache));
  cached_compile wanted = {key, run->device, run->desc.units, run->desc.precision, make_graph, run};
  return pipeline_cache_get(cache, &wanted, &run->pipeline);
}

static tn_status run_inputs(const operator_run *run, tn_result **result) {
  return tn_run(run->pipeline, TN_DESC(tn_run_desc, .inputs = run->inputs, .input_count = run->input_count),
                result);
}

static tn_status create_output(operator_run *run, size_t index, tn_type type, const tn_shape *shape,
                               const void *data) {
  return tn_tensor_create(run->device, TN_DESC(tn_tensor_desc, .type = type, .shape = *shape, .data = data),
                          &run->outputs[index]);
}

// For an operator whose outputs have sizes that depend on its inputs' data.
static tn_status run_through_host(operator_run *run) {
  for (size_t i = 0; i < run->input_count; i++) {
    uint64_t bytes = tn_tensor_get_info(run->tensors[i])->bytes;
    void *data = arena_alloc(&run->scratch, bytes, 1);
    TRY(tn_tensor_read(run->tensors[i], NULL, data, bytes));
    run->inputs[i].data = data;
  }
  TRY(run_inputs(run, &run->on_host));
  for (size_t i = 0; i < run->output_count; i++) {
    const tn_host_tensor *output = tn_result_output(run->on_host, i);
    TRY(create_output(run, i, output->type, &output->shape, output->data));
  }
  return TN_OK;
}

static tn_status run_tensors(operator_run *run) {
  TRY(tn_arguments_create(run->pipeline, &run->arguments));
  for (size_t i = 0; i < run->input_count; i++) TRY(tn_arguments_set_at(run->arguments, i, run->tensors[i]));
  tn_status status = tn_arguments_prepare(run->arguments);
  if (status == TN_ERROR_UNSUPPORTED)
    return run_through_host(run); // which fails too, if that is not the reason
  TRY(status);
  for (size_t i = 0; i < run->output_count; i++) {
    const tn_binding *binding = tn_arguments_binding(run->arguments, run->input_count + i);
    TRY(create_output(run, i, binding->type, &binding->shape, NULL));
    TRY(tn_arguments_set_at(run->arguments, binding->index, run->outputs[i]));
  }
  TRY(tn_heap_create(run->device, tn_arguments_heap_size(run->arguments), &run->heap));
  TRY(tn_submit(run->device, TN_DESC(tn_submit_desc, .pipeline = run->pipeline, .arguments = run->arguments,
                                     .heap = run->heap)));
  TRY(tn_device_wait(run->device, TN_FOREVER));
  status = tn_arguments_check_fault(run->arguments);
  if (status != TN_ERROR_RANGE) return status;
  for (size_t i = 0; i < run->output_count; i++) {
    tn_tensor_release(run->outputs[i]);
    run->outputs[i] = NULL;
  }
  return run_through_host(run); // which repairs the pipeline
}

static tn_status find_and_run(void *context) {
  operator_run *run = context;
  TRY(find_pipeline(run));
  return run->outputs ? run_tensors(run) : run_inputs(run, run->result);
}

static tn_status run_operator(operator_run *run, const tn_operator_run_desc *desc) {
  TRY(device_check(run->device));
  TRY(DESC_READ(tn_operator_run_desc, desc, &run->desc));
  tn_status status = arena_guard(find_and_run, run);
  for (size_t i = 0; status != TN_OK && run->outputs && i < run->output_count; i++) {
    if (run->pipeline) tn_tensor_release(run->outputs[i]);
    run->outputs[i] = NULL;
  }
  tn_result_release(run->on_host);
  tn_heap_release(run->heap);
  tn_arguments_release(run->arguments);
  tn_pipeline_release(run->pipeline);
  arena_free(&run->scratch);
  return status;
}

tn_status tn_operator_run(tn_device *device, const tn_operator_run_desc *desc, tn_result **result) {
  CLEAR_RESULT(result);
  return run_operator(&(operator_run){device, .result = result}, desc);
}

tn_status tn_operator_run_tensors(tn_device *device, const tn_operator_run_desc *desc, tn_tensor **outputs) {
  CLEAR_RESULT(outputs);
  return run_operator(&(operator_run){device, .outputs = outputs}, desc);
}

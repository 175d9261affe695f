// Splits a run's items into the batches that a pipeline has, through tn_run.
#include "base/number.h"
#include "ir/shape.h"
#include "runtime/execute/run.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/profiles.h"

#include <inttypes.h>
#include <string.h>
#include <tenon/batch.h>

typedef struct batch_call {
  tn_pipeline *pipeline;
  tn_run_desc desc;
  arena scratch;
  const void **data; // in the model's order
  tn_shape *shapes;
  int64_t items;
  tn_result *result, *part;
} batch_call;

static int64_t first_size(const tn_shape *shape) { return shape->rank > 0 ? shape->dims[0] : 0; }

static const tn_binding *input_of(const tn_pipeline *pipeline, size_t profile, size_t index) {
  return tn_pipeline_profile_binding(pipeline, profile, index);
}

static int64_t batch_of(const tn_pipeline *pipeline, size_t profile) {
  return pipeline->info.input_count ? first_size(&input_of(pipeline, profile, 0)->shape) : 0;
}

// `best` is 0 until there is one.
static bool is_better(int64_t batch, int64_t best, int64_t items) {
  return best < items ? batch > best : batch >= items && batch < best;
}

int64_t tn_pipeline_batch_size(const tn_pipeline *pipeline, int64_t items) {
  if (!tn_pipeline_get_info(pipeline)) return 0;
  if (items < 1) {
    fail(TN_ERROR_ARGUMENT, "a batch needs an item, and %" PRId64 " are left", items);
    return 0;
  }
  int64_t best = 0;
  for (size_t i = 0; i < pipeline->info.profile_count; i++)
    if (is_better(batch_of(pipeline, i), best, items)) best = batch_of(pipeline, i);
  return best ? best : items;
}

static bool is_split(const batch_call *call, size_t profile, size_t input) {
  return first_size(&call->shapes[input]) == call->items &&
         first_size(&input_of(call->pipeline, profile, input)->shape) == batch_of(call->pipeline, profile);
}

static bool takes_inputs(const batch_call *call, size_t profile) {
  for (size_t i = 0; i < call->pipeline->info.input_count; i++) {
    tn_shape shape = call->shapes[i];
    if (is_split(call, profile, i)) shape.dims[0] = batch_of(call->pipeline, profile);
    if (!shape_equal(&shape, &input_of(call->pipeline, profile, i)->shape)) return false;
  }
  return true;
}

// False if no profile takes these inputs.
static bool choose_profile(const batch_call *call, int64_t left, size_t *profile) {
  int64_t best = 0;
  for (size_t i = 0; i < call->pipeline->info.profile_count; i++) {
    if (!is_better(batch_of(call->pipeline, i), best, left) || !takes_inputs(call, i)) continue;
    best = batch_of(call->pipeline, i);
    *profile = i;
  }
  return best > 0;
}

// Copies of a real item fill a short batch, because zeros might not be valid: as a size or a divisor, say.
static const void *take_items(batch_call *call, const tn_binding *input, int64_t first, int64_t count) {
  int64_t batch = input->shape.dims[0];
  size_t bytes = input->bytes / batch;
  const char *items = (const char *)call->data[input->index] + first * bytes;
  if (count == batch) return items;
  char *filled = arena_alloc(&call->scratch, input->bytes, 1);
  for (int64_t i = 0; i < batch; i++)
    memcpy(filled + i * bytes, items + min_i64(i, count - 1) * bytes, bytes);
  return filled;
}

static tn_status start_output(batch_call *call, size_t index, const tn_host_tensor *part) {
  tn_host_tensor *whole = &call->result->tensors[index];
  *whole = (tn_host_tensor){arena_string(&call->result->memory, part->name), part->type, part->shape};
  whole->shape.dims[0] = call->items;
  uint64_t bytes;
  TRY(tensor_bytes(whole->type, &whole->shape, &bytes));
  const tn_host_buffer *room = index < call->desc.output_count ? &call->desc.outputs[index] : NULL;
  if (room && room->data && room->bytes < bytes)
    return fail(TN_ERROR_ARGUMENT, "it takes %" PRIu64 " bytes, but has room for %zu", bytes, room->bytes);
  whole->data = room && room->data ? room->data : arena_alloc(&call->result->memory, bytes, 1);
  return TN_OK;
}

static tn_status keep_output(batch_call *call, size_t index, int64_t batch, int64_t first, int64_t count) {
  const tn_host_tensor *part = &call->part->tensors[index], *whole = &call->result->tensors[index];
  if (first_size(&part->shape) != batch)
    return fail(TN_ERROR_ARGUMENT, "its shape is %s, which does not start with the batch of %" PRId64,
                shape_describe(&part->shape).chars, batch);
  if (first == 0) TRY(start_output(call, index, part));
  tn_shape shape = part->shape;
  shape.dims[0] = call->items;
  if (!shape_equal(&shape, &whole->shape))
    return fail(TN_ERROR_ARGUMENT, "the shape of an item differs from batch to batch. Use tn_run for each.");
  size_t bytes = shape_span(&shape, 1, shape.rank) * tn_type_size(part->type);
  if (whole->data && bytes) memcpy((char *)whole->data + first * bytes, part->data, count * bytes);
  return TN_OK;
}

static tn_status keep_outputs(batch_call *call, int64_t batch, int64_t first, int64_t count) {
  tn_result *result = call->result;
  if (first == 0) {
    result->count = call->part->count;
    result->tensors = ARENA_NEW(&result->memory, tn_host_tensor, result->count);
  }
  if (call->desc.output_count > result->count)
    return fail(TN_ERROR_ARGUMENT, "room was given for %zu outputs, and the model has %zu",
                call->desc.output_count, result->count);
  result->units |= call->part->units;
  for (size_t i = 0; i < result->count && i < call->part->count; i++)
    TRY(fail_context(keep_output(call, i, batch, first, count), "output \"%s\"",
                     call->part->tensors[i].name));
  return TN_OK;
}

// A model that fixes its batch takes any count of items here, so the inputs are checked with that batch.
static tn_status read_inputs(batch_call *call) {
  const tn_graph *graph = call->pipeline->graph;
  tn_run_desc checked = call->desc;
  size_t count = checked.inputs ? checked.input_count : 0;
  tn_host_tensor *inputs = ARENA_NEW(&call->scratch, tn_host_tensor, count);
  const tn_shape **given = ARENA_NEW(&call->scratch, const tn_shape *, graph->info.input_count);
  for (size_t i = 0, index = 0; i < count; index = ++i) {
    inputs[i] = checked.inputs[i];
    if (inputs[i].name) TRY(input_find(graph, inputs[i].name, &index));
    if (index >= graph->info.input_count) continue;
    given[index] = &checked.inputs[i].shape;
    uint64_t bytes;
    TRY(fail_context(tensor_bytes(inputs[i].type, given[index], &bytes), "input \"%s\"",
                     graph->ports[index].name));
    if (first_size(&graph->ports[index].shape) > 0)
      inputs[i].shape.dims[0] = graph->ports[index].shape.dims[0];
  }
  if (count) checked.inputs = inputs;
  TRY(run_read_inputs(call->pipeline, &checked, &call->scratch, &call->data, &call->shapes));
  for (size_t i = 0; i < graph->info.input_count; i++) call->shapes[i] = *given[i];
  return TN_OK;
}

static tn_status run_all(void *context) {
  batch_call *call = context;
  tn_pipeline *pipeline = call->pipeline;
  size_t input_count = pipeline->info.input_count, profile = 0;
  TRY(read_inputs(call));
  call->items = input_count ? first_size(&call->shapes[0]) : 0;
  if (call->items == 0 || !choose_profile(call, call->items, &profile))
    return tn_run(pipeline, &call->desc, &call->result);
  call->result = result_create();
  if (!call->result) return TN_ERROR_MEMORY;
  tn_host_tensor *inputs = ARENA_NEW(&call->scratch, tn_host_tensor, input_count);
  tn_run_desc run = call->desc;
  run.inputs = inputs;
  run.output_count = 0;
  for (int64_t first = 0; first < call->items && choose_profile(call, call->items - first, &profile);) {
    int64_t batch = batch_of(pipeline, profile), count = min_i64(batch, call->items - first);
    for (size_t i = 0; i < input_count; i++) {
      const tn_binding *input = input_of(pipeline, profile, i);
      const void *data = is_split(call, profile, i) ? take_items(call, input, first, count) : call->data[i];
      inputs[i] = (tn_host_tensor){NULL, input->type, input->shape, data};
    }
    tn_result_release(call->part);
    TRY(fail_context(tn_run(pipeline, &run, &call->part), "items %" PRId64 " to %" PRId64, first,
                     first + count - 1));
    TRY(keep_outputs(call, batch, first, count));
    first += count;
    // Each batch draws numbers of its own, and never with the seed 0.
    if (run.seed) run.seed = run.seed % UINT32_MAX + 1;
  }
  return TN_OK;
}

tn_status tn_run_batches(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result) {
  if (result) *result = NULL;
  batch_call call = {pipeline};
  TRY(object_check(pipeline, "pipeline"));
  TRY(DESC_READ(tn_run_desc, desc, &call.desc));
  tn_status status = arena_guard(run_all, &call);
  tn_result_release(call.part);
  arena_free(&call.scratch);
  if (status == TN_OK && result)
    *result = call.result;
  else
    tn_result_release(call.result);
  return status;
}

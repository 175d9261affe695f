// Splits a run's items into the batches that a pipeline has, where its graph keeps them apart.
#include "base/number.h"
#include "ir/shape.h"
#include "runtime/execute/run.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/profiles.h"
#include "runtime/pipeline/ranges.h"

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

// The inputs of one run.
typedef struct batch_form {
  int64_t size;
  tn_shape *shapes;
  bool *has_items;
} batch_form;

static int64_t first_size(const tn_shape *shape) { return shape->rank > 0 ? shape->dims[0] : 0; }

static const tn_shape *profile_shape(const tn_pipeline *pipeline, size_t profile, size_t index) {
  return &tn_pipeline_profile_binding(pipeline, profile, index)->shape;
}

static int64_t batch_of(const tn_pipeline *pipeline, size_t profile) {
  return pipeline->info.input_count ? first_size(profile_shape(pipeline, profile, 0)) : 0;
}

// 0 if the model leaves it open.
static int64_t fixed_size(const tn_pipeline *pipeline, size_t input) {
  return max_i64(first_size(&pipeline->graph->ports[input].shape), 0);
}

// `best` is 0 until there is one.
static bool is_better(int64_t batch, int64_t best, int64_t items) {
  return best < items ? batch > best : batch >= items && batch < best;
}

static batch_form form_create(batch_call *call) {
  size_t count = call->pipeline->info.input_count;
  return (batch_form){0, ARENA_NEW(&call->scratch, tn_shape, count), ARENA_NEW(&call->scratch, bool, count)};
}

static void resize_form(const batch_call *call, batch_form *form, int64_t size) {
  form->size = size;
  for (size_t i = 0; i < call->pipeline->info.input_count; i++) {
    form->shapes[i] = call->shapes[i];
    if (form->has_items[i]) form->shapes[i].dims[0] = size;
  }
}

// A size that the model fixes, and that is not its batch, equals the count of items only by chance.
static bool may_have_items(const batch_call *call, size_t input) {
  int64_t fixed = fixed_size(call->pipeline, input);
  return first_size(&call->shapes[input]) == call->items &&
         (fixed != call->items || fixed == fixed_size(call->pipeline, 0));
}

// False if the profile does not take the inputs.
static bool form_of_profile(const batch_call *call, size_t profile, batch_form *form) {
  const tn_pipeline *pipeline = call->pipeline;
  int64_t size = batch_of(pipeline, profile);
  for (size_t i = 0; i < pipeline->info.input_count; i++)
    form->has_items[i] = may_have_items(call, i) && first_size(profile_shape(pipeline, profile, i)) == size;
  resize_form(call, form, size);
  if (pipeline->ranges) return ranges_check(pipeline, form->shapes) == TN_OK;
  for (size_t i = 0; i < pipeline->info.input_count; i++)
    if (!shape_equal(&form->shapes[i], profile_shape(pipeline, profile, i))) return false;
  return true;
}

static void form_just_in_time(const batch_call *call, batch_form *form) {
  for (size_t i = 0; i < call->pipeline->info.input_count; i++) form->has_items[i] = may_have_items(call, i);
  resize_form(call, form, fixed_size(call->pipeline, 0) ? fixed_size(call->pipeline, 0) : call->items);
}

// False if no profile takes the inputs.
static bool choose_profile(const batch_call *call, int64_t left, batch_form *form) {
  int64_t best = 0;
  size_t chosen = 0;
  for (size_t i = 0; i < call->pipeline->info.profile_count; i++) {
    if (!is_better(batch_of(call->pipeline, i), best, left) || !form_of_profile(call, i, form)) continue;
    best = form->size;
    chosen = i;
  }
  if (best == 0 || !form_of_profile(call, chosen, form)) return false;
  if (!call->pipeline->ranges || left >= best) return true;
  // A batch with a range need not be filled.
  resize_form(call, form, left);
  if (ranges_check(call->pipeline, form->shapes) != TN_OK) resize_form(call, form, best);
  return true;
}

static bool is_named_as_batch(const tn_graph *graph, size_t input) {
  const char *batch = graph->ports[0].dim_names[0], *name = graph->ports[input].dim_names[0];
  return input == 0 || (batch && name && strcmp(batch, name) == 0);
}

// An input that is as long as the batch by chance is found to be shared here.
static tn_status prove_form(batch_call *call, const batch_form *form, bool *is_apart) {
  tn_pipeline *pipeline = call->pipeline;
  *is_apart = form->size == 1;
  if (*is_apart) return TN_OK;
  TRY(pipeline_keeps_items_apart(pipeline, form->size, form->shapes, form->has_items, is_apart));
  if (*is_apart || form->size != call->items) return TN_OK;
  bool *named = ARENA_NEW(&call->scratch, bool, pipeline->info.input_count);
  for (size_t i = 0; i < pipeline->info.input_count; i++)
    named[i] = form->has_items[i] && is_named_as_batch(pipeline->graph, i);
  return pipeline_keeps_items_apart(pipeline, form->size, form->shapes, named, is_apart);
}

static tn_status refuse_form(const batch_call *call, const batch_form *form) {
  tn_status status = tn_graph_check_batch(call->pipeline->graph, form->size, form->shapes, form->has_items);
  if (status == TN_OK) status = fail(TN_ERROR_UNSUPPORTED, "an output that an option adds may mix the items");
  return fail_context(status, "the items can't run alone, and so must be given as whole batches, to tn_run");
}

static tn_status size_for_profiles(batch_call *call, int64_t items, batch_form *form, bool *is_apart) {
  const tn_pipeline *pipeline = call->pipeline;
  call->items = 0;
  for (size_t i = 0; i < pipeline->info.profile_count; i++)
    if (is_better(batch_of(pipeline, i), call->items, items)) call->items = batch_of(pipeline, i);
  *is_apart = true;
  for (size_t profile = 0; profile < pipeline->info.profile_count && call->items && *is_apart; profile++) {
    if (batch_of(pipeline, profile) != call->items) continue;
    for (size_t i = 0; i < pipeline->info.input_count; i++)
      call->shapes[i] = *profile_shape(pipeline, profile, i);
    form_of_profile(call, profile, form);
    TRY(prove_form(call, form, is_apart));
  }
  if (!call->items) call->items = items;
  return TN_OK;
}

// With no profile, only the model's declarations give the shapes. Others that it leaves open allow no proof.
static tn_status size_for_ports(batch_call *call, int64_t items, batch_form *form, bool *is_apart) {
  const tn_pipeline *pipeline = call->pipeline;
  call->items = fixed_size(pipeline, 0) ? fixed_size(pipeline, 0) : items;
  for (size_t i = 0; i < pipeline->info.input_count; i++) {
    call->shapes[i] = pipeline->graph->ports[i].shape;
    if (first_size(&call->shapes[i]) < 0) call->shapes[i].dims[0] = call->items;
  }
  form_just_in_time(call, form);
  return prove_form(call, form, is_apart);
}

static bool takes_one_item(const tn_pipeline *pipeline) {
  for (size_t i = 0; i < pipeline->info.profile_count; i++)
    if (batch_of(pipeline, i) == 1) return true;
  return pipeline->just_in_time && fixed_size(pipeline, 0) <= 1;
}

// Leaves the size in `items`.
static tn_status choose_size(void *context) {
  batch_call *call = context;
  const tn_pipeline *pipeline = call->pipeline;
  call->shapes = ARENA_NEW(&call->scratch, tn_shape, pipeline->info.input_count);
  batch_form form = form_create(call);
  bool is_apart = false;
  TRY((pipeline->info.profile_count ? size_for_profiles : size_for_ports)(call, call->items, &form,
                                                                          &is_apart));
  if (is_apart) return TN_OK;
  call->items = 1;
  return takes_one_item(pipeline) ? TN_OK : refuse_form(call, &form);
}

int64_t tn_pipeline_batch_size(const tn_pipeline *pipeline, int64_t items) {
  if (!tn_pipeline_get_info(pipeline)) return 0;
  if (items < 1) {
    fail(TN_ERROR_ARGUMENT, "a batch needs an item, and %" PRId64 " are left", items);
    return 0;
  }
  if (!pipeline->info.input_count) return items;
  batch_call call = {(tn_pipeline *)pipeline, .items = items};
  tn_status status = arena_guard(choose_size, &call);
  arena_free(&call.scratch);
  return status == TN_OK ? call.items : 0;
}

// Copies of a real item fill a short batch, because zeros might not be valid: as a size or a divisor, say.
static const void *take_items(batch_call *call, size_t input, int64_t batch, int64_t first, int64_t count) {
  const tn_shape *shape = &call->shapes[input];
  size_t bytes = shape_span(shape, 1, shape->rank) * tn_type_size(call->pipeline->graph->ports[input].type);
  const char *items = (const char *)call->data[input] + first * bytes;
  if (count == batch) return items;
  char *filled = arena_alloc(&call->scratch, batch, bytes);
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
  result->sizes_came_from_data |= call->part->sizes_came_from_data;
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

// The best batch for the items that are left, or one item if the graph does not prove that it keeps them
// apart.
static tn_status choose_form(batch_call *call, int64_t left, batch_form *form) {
  if (!choose_profile(call, left, form)) form_just_in_time(call, form);
  bool is_apart = false;
  TRY(prove_form(call, form, &is_apart));
  if (is_apart) return TN_OK;
  for (size_t i = 0; i < call->pipeline->info.input_count; i++)
    if (form->has_items[i] && fixed_size(call->pipeline, i) > 1) return refuse_form(call, form);
  resize_form(call, form, 1);
  return TN_OK;
}

static tn_status run_all(void *context) {
  batch_call *call = context;
  tn_pipeline *pipeline = call->pipeline;
  size_t input_count = pipeline->info.input_count;
  TRY(read_inputs(call));
  call->items = input_count ? first_size(&call->shapes[0]) : 0;
  batch_form form = form_create(call);
  if (call->items == 0 || (!pipeline->just_in_time && !choose_profile(call, call->items, &form)))
    return tn_run(pipeline, &call->desc, &call->result);
  call->result = result_create();
  if (!call->result) return TN_ERROR_MEMORY;
  tn_host_tensor *inputs = ARENA_NEW(&call->scratch, tn_host_tensor, input_count);
  tn_run_desc run = call->desc;
  run.inputs = inputs;
  run.output_count = 0;
  for (int64_t first = 0; first < call->items;) {
    if (first == 0 || form.size > 1) TRY(choose_form(call, call->items - first, &form));
    int64_t count = min_i64(form.size, call->items - first);
    for (size_t i = 0; i < input_count; i++) {
      const void *data = form.has_items[i] ? take_items(call, i, form.size, first, count) : call->data[i];
      inputs[i] = (tn_host_tensor){NULL, pipeline->graph->ports[i].type, form.shapes[i], data};
    }
    tn_result_release(call->part);
    TRY(fail_context(run_in_any_shape(pipeline, &run, &call->part), "items %" PRId64 " to %" PRId64, first,
                     first + count - 1));
    TRY(keep_outputs(call, form.size, first, count));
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

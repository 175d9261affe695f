// A stream's runs from host memory. Each takes a slot, so that one can be staged and uploaded while another
// computes and a third comes back.
#include "runtime/execute/encode.h"
#include "runtime/execute/run.h"
#include "runtime/objects/stream.h"
#include "runtime/pipeline/profiles.h"

typedef struct run_slot {
  atomic_bool is_busy;
  round_trip *trip;
} run_slot;

typedef struct run_slots {
  object base;
  tn_heap *heap;
  run_slot items[STREAM_DEPTH];
} run_slots;

typedef struct run_job {
  job base;
  arena memory;
  tn_pipeline *pipeline;
  tn_run_desc desc;
  const void **inputs; // in the model's order
  specialisation *chosen;
  host_pass pass;
  run_slot *slot;
} run_job;

static void clear_slots(void *self) {
  run_slots *slots = self;
  for (size_t i = 0; i < STREAM_DEPTH; i++) object_release(slots->items[i].trip);
  object_release(slots->heap);
}

// Best is one that has the commands, then a new one, then another, and last one that a timeout has left busy.
static int fitness(const round_trip *trip, const specialisation *s) {
  if (!trip) return 2;
  if (flight_settle(trip->flight, 0) != TN_OK) return 0;
  return trip->recorded == s ? 3 : 1;
}

// The stream has no more jobs in flight than slots.
static run_slot *choose_slot(run_slots *slots, const specialisation *s) {
  run_slot *chosen = NULL;
  int best = -1;
  for (run_slot *slot = slots->items; slot < slots->items + STREAM_DEPTH; slot++) {
    int own = slot->is_busy ? -1 : fitness(slot->trip, s);
    if (own <= best) continue;
    chosen = slot;
    best = own;
  }
  return chosen;
}

static tn_status start_in_slot(job *self, void **kept) {
  run_job *work = (run_job *)self;
  if (!*kept) *kept = object_create(sizeof(run_slots), clear_slots, NULL);
  run_slots *slots = *kept;
  if (!slots) return TN_ERROR_MEMORY;
  work->slot = choose_slot(slots, work->chosen);
  work->pass.seed = device_choose_seed(self->base.device, work->desc.seed);
  TRY(round_trip_start(&work->slot->trip, work->chosen, &work->pass, &slots->heap));
  work->slot->is_busy = true;
  return TN_OK;
}

// The caller may have changed the inputs since, but the slot still has them.
static tn_status run_again(void *context) {
  run_job *work = context;
  const specialisation *s = work->chosen;
  tn_host_tensor *inputs = ARENA_NEW(&work->memory, tn_host_tensor, s->input_count);
  for (size_t i = 0; i < s->input_count; i++) {
    void *data = arena_alloc(&work->memory, s->bindings[i].bytes, 1);
    staging_read_input(&work->slot->trip->room, s, i, data);
    inputs[i] = (tn_host_tensor){NULL, s->bindings[i].type, s->bindings[i].shape, data};
  }
  tn_host_buffer *outputs = ARENA_NEW(&work->memory, tn_host_buffer, s->output_count);
  for (size_t i = 0; i < s->output_count; i++)
    outputs[i] = (tn_host_buffer){work->pass.outputs[i], s->bindings[s->input_count + i].bytes};
  TRY(widenings_learn(work->pipeline, s->generation, 0));
  tn_run_desc again = {sizeof again,    inputs,          s->input_count,       outputs,
                       s->output_count, work->pass.seed, work->desc.timeout_ns};
  return tn_run(work->pipeline, &again, NULL);
}

static tn_status finish_in_slot(job *self) {
  run_job *work = (run_job *)self;
  tn_status status = round_trip_finish(work->slot->trip, work->pipeline, &work->pass);
  if (status == TN_ERROR_RANGE && !work->chosen->assigns_variables) status = arena_guard(run_again, work);
  work->slot->is_busy = false;
  return device_check_messages(self->base.device, status);
}

// For a run that the host takes part in.
static tn_status run_whole(job *self, void **kept) {
  (void)kept;
  run_job *work = (run_job *)self;
  return tn_run(work->pipeline, &work->desc, &self->result);
}

static tn_status finish_nothing(job *self) {
  (void)self;
  return TN_OK;
}

// The description then points to nothing of the caller's but the tensors' data.
static void keep_desc(run_job *work, const tn_shape *shapes) {
  tn_run_desc *desc = &work->desc;
  tn_host_tensor *inputs = ARENA_NEW(&work->memory, tn_host_tensor, desc->input_count);
  for (size_t i = 0; i < desc->input_count; i++)
    inputs[i] = (tn_host_tensor){NULL, work->chosen->bindings[i].type, shapes[i], work->inputs[i]};
  tn_host_buffer *outputs = ARENA_NEW(&work->memory, tn_host_buffer, desc->output_count);
  for (size_t i = 0; i < desc->output_count; i++) outputs[i] = desc->outputs[i];
  desc->struct_size = sizeof *desc;
  desc->inputs = inputs;
  desc->outputs = outputs;
}

static void list_uses(run_job *work) {
  const specialisation *s = work->chosen;
  size_t count = s->input_count + s->output_count;
  memory_use *uses = ARENA_NEW(&work->memory, memory_use, count);
  for (size_t i = 0; i < count; i++) {
    bool writes = i >= s->input_count;
    const void *data = writes ? work->pass.outputs[i - s->input_count] : work->inputs[i];
    uses[i] = (memory_use){(uintptr_t)data, s->bindings[i].bytes, writes};
  }
  work->base.uses = uses;
  work->base.use_count = count;
}

static tn_status prepare(void *context) {
  run_job *work = context;
  job *self = &work->base;
  tn_shape *shapes;
  TRY(run_read_inputs(work->pipeline, &work->desc, &work->memory, &work->inputs, &shapes));
  specialisation_request request = {shapes_key(shapes, work->pipeline->info.input_count), shapes};
  TRY(pipeline_specialise(work->pipeline, &request, &work->chosen));
  const specialisation *s = work->chosen;
  if (!s->question) {
    self->result = result_create();
    TRY(self->result ? run_prepare_result(s, &work->desc, work->inputs, self->result) : TN_ERROR_MEMORY);
  }
  self->runs_alone = s->question || !specialisation_is_recordable(s);
  self->start = self->runs_alone ? run_whole : start_in_slot;
  self->finish = self->runs_alone ? finish_nothing : finish_in_slot;
  if (self->runs_alone) {
    object_release(self->result);
    self->result = NULL;
    keep_desc(work, shapes);
  } else {
    work->pass = (host_pass){work->inputs, result_rooms(self->result, &work->memory),
                             .timeout_ns = work->desc.timeout_ns ? work->desc.timeout_ns : TN_FOREVER};
    list_uses(work);
  }
  return TN_OK;
}

static void clear_run_job(void *self) {
  run_job *work = self;
  object_release(work->base.result);
  object_release(work->chosen);
  object_release(work->pipeline);
  arena_free(&work->memory);
}

tn_status tn_stream_run(tn_stream *stream, tn_pipeline *pipeline, const tn_run_desc *run,
                        const tn_async_desc *async) {
  tn_async_desc ending;
  TRY(stream_check(stream, async, &ending, pipeline, "pipeline"));
  run_job *work = object_create(sizeof *work, clear_run_job, pipeline->base.device);
  if (!work) return TN_ERROR_MEMORY;
  work->pipeline = object_retain(pipeline);
  tn_status status = DESC_READ(tn_run_desc, run, &work->desc);
  work->desc.while_waiting = NULL;
  if (status == TN_OK) status = arena_guard(prepare, work);
  if (status == TN_OK) return stream_add(stream, &work->base, &ending);
  object_release(work);
  return status;
}

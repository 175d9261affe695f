// A stream's runs from host memory. Each takes a slot, so that one can be staged and uploaded while another
// computes and a third comes back.
#include "runtime/objects/stream.h"

#include "runtime/execute/run.h"
#include "runtime/execute/staging.h"
#include "runtime/pipeline/profiles.h"

#include <stdlib.h>

// A smaller copy goes with the pass, since it takes less time than a semaphore between queues.
#define SMALLEST_LANE_COPY (256 << 10)

enum { STAGE_UP, STAGE_PASS, STAGE_DOWN, STAGE_COUNT };

typedef struct run_slot {
  atomic_bool is_busy;
  bool is_late;             // its job timed out, and the device may not have reached `done`
  specialisation *recorded; // NULL if the commands hold nothing
  tn_heap *heap;
  staging room;
  uint32_t seed;
  vulkan_commands *commands[STAGE_COUNT];
  vulkan_lane *lanes[STAGE_COUNT]; // a copy that has none is in the pass's commands
  vulkan_point done;
} run_slot;

struct run_slots {
  vulkan_device *vulkan;
  tn_heap *heap; // the queue runs one pass at a time, so they share it
  run_slot items[STREAM_DEPTH];
};

typedef struct run_job {
  job base;
  arena memory;
  tn_pipeline *pipeline;
  tn_run_desc desc;
  const void **inputs; // in the model's order
  specialisation *chosen;
  run_slot *slot;
} run_job;

static uint64_t timeout_of(const run_job *work) {
  return work->desc.timeout_ns ? work->desc.timeout_ns : TN_FOREVER;
}

static tn_status wait_for_slot(vulkan_device *vulkan, run_slot *slot, uint64_t timeout_ns) {
  tn_status status = vulkan_wait_eagerly_within(vulkan, slot->done, timeout_ns);
  slot->is_late = status == TN_ERROR_TIMEOUT;
  return status;
}

void run_slots_free(run_slots *slots) {
  for (size_t i = 0; slots && i < STREAM_DEPTH; i++) {
    run_slot *slot = &slots->items[i];
    if (slot->is_late) (void)wait_for_slot(slots->vulkan, slot, TN_FOREVER);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
      vulkan_commands_return(slots->vulkan, slot->commands[stage]);
    staging_free(slots->vulkan, &slot->room);
    object_release(slot->recorded);
    object_release(slot->heap);
  }
  if (slots) object_release(slots->heap);
  free(slots);
}

// Records the copy in commands of its own if it is worth a lane, and else in the pass's.
static tn_status record_copy(vulkan_device *vulkan, run_slot *slot, int stage) {
  bool is_up = stage == STAGE_UP;
  uint64_t begin = is_up ? 0 : slot->room.input_bytes,
           end = is_up ? slot->room.input_bytes : slot->room.all_bytes;
  vulkan_lane *lane = &vulkan->lanes[is_up ? LANE_UP : LANE_DOWN];
  slot->lanes[stage] =
      !slot->room.is_direct && lane->queue && end - begin >= SMALLEST_LANE_COPY ? lane : NULL;
  if (slot->room.is_direct) return TN_OK;
  if (slot->lanes[stage] && !slot->commands[stage])
    TRY(vulkan_lane_commands_take(vulkan, &slot->commands[stage]));
  vulkan_commands *commands = slot->commands[slot->lanes[stage] ? stage : STAGE_PASS];
  if (slot->lanes[stage]) TRY(vulkan_commands_begin(vulkan, commands));
  if (!slot->lanes[stage] && !is_up) vulkan_full_barrier(vulkan, commands->buffer);
  vulkan_record_copy(vulkan, commands->buffer, is_up ? &slot->room.host : &slot->room.device,
                     is_up ? &slot->room.device : &slot->room.host,
                     (VkBufferCopy){begin, begin, end - begin});
  if (!slot->lanes[stage] && is_up) vulkan_full_barrier(vulkan, commands->buffer);
  return slot->lanes[stage] ? vulkan_commands_end(vulkan, commands) : TN_OK;
}

static tn_status record(run_slots *slots, run_slot *slot, specialisation *s, uint32_t seed) {
  vulkan_device *vulkan = slots->vulkan;
  object_release(slot->recorded);
  slot->recorded = NULL;
  if (!slots->heap || slots->heap->memory.bytes < s->heap_bytes) {
    object_release(slots->heap);
    TRY(tn_heap_create(s->base.device, s->heap_bytes, &slots->heap));
  }
  object_release(slot->heap);
  slot->heap = object_retain(slots->heap);
  TRY(staging_place(&slot->room, s, (staging_layout){.may_be_direct = true}));
  vulkan_pass pass = staging_pass(&slot->room, &slot->heap->memory.range, seed);
  TRY(pass_check_encoding(s, &pass));
  if (!slot->commands[STAGE_PASS]) TRY(vulkan_commands_take(vulkan, &slot->commands[STAGE_PASS]));
  TRY(vulkan_commands_begin(vulkan, slot->commands[STAGE_PASS]));
  TRY(record_copy(vulkan, slot, STAGE_UP));
  vulkan_program_encode(device_program(s), slot->commands[STAGE_PASS]->buffer, &pass);
  TRY(record_copy(vulkan, slot, STAGE_DOWN));
  TRY(vulkan_commands_end(vulkan, slot->commands[STAGE_PASS]));
  slot->recorded = object_retain(s);
  slot->seed = seed;
  return TN_OK;
}

// Each stage waits for the one before it.
static tn_status submit_stages(vulkan_device *vulkan, run_slot *slot) {
  slot->done = (vulkan_point){0};
  for (int stage = 0; stage < STAGE_COUNT; stage++) {
    vulkan_lane *lane = slot->lanes[stage];
    if (!lane && stage != STAGE_PASS) continue;
    uint64_t ticket;
    tn_status status = vulkan_submit(
        vulkan, &(vulkan_work){slot->commands[stage], .wait = slot->done, .lane = lane}, &ticket);
    if (status != TN_OK && slot->done.semaphore) (void)vulkan_timeline_wait(vulkan, slot->done, TN_FOREVER);
    TRY(status);
    slot->done = (vulkan_point){lane ? lane->progress.semaphore : vulkan->progress.semaphore, ticket};
  }
  return TN_OK;
}

// The stream has no more jobs in flight than slots.
static run_slot *choose_slot(run_slots *slots, const specialisation *s) {
  run_slot *chosen = NULL;
  for (run_slot *slot = slots->items; slot < slots->items + STREAM_DEPTH; slot++) {
    if (slot->is_busy) continue;
    if (slot->is_late) (void)wait_for_slot(slots->vulkan, slot, 0);
    if (slot->recorded == s && !slot->is_late) return slot;
    if (!chosen || chosen->is_late || (chosen->recorded && !slot->recorded && !slot->is_late)) chosen = slot;
  }
  return chosen;
}

static tn_status start_in_slot(job *self, run_slots **slots) {
  run_job *work = (run_job *)self;
  tn_device *device = self->base.device;
  specialisation *s = work->chosen;
  if (!*slots) *slots = calloc(1, sizeof **slots);
  if (!*slots) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
  (*slots)->vulkan = device->vulkan;
  run_slot *slot = work->slot = choose_slot(*slots, s);
  if (slot->is_late) TRY(wait_for_slot(device->vulkan, slot, timeout_of(work)));
  uint32_t seed = device_choose_seed(device, work->desc.seed);
  if (slot->recorded != s || (s->uses_seed && slot->seed != seed)) TRY(record(*slots, slot, s, seed));
  for (size_t i = 0; i < s->input_count; i++)
    device_copy_on_host(device, staging_on_host(&slot->room, i), work->inputs[i], s->bindings[i].bytes);
  *staging_fault(&slot->room) = 0;
  TRY(submit_stages(device->vulkan, slot));
  slot->is_busy = true;
  return TN_OK;
}

// The caller may have changed the inputs since, but the slot still has them.
static tn_status run_again(void *context) {
  run_job *work = context;
  const specialisation *s = work->chosen;
  tn_host_tensor *inputs = ARENA_NEW(&work->memory, tn_host_tensor, s->input_count);
  for (size_t i = 0; i < s->input_count; i++)
    inputs[i] = (tn_host_tensor){NULL, s->bindings[i].type, s->bindings[i].shape,
                                 staging_on_host(&work->slot->room, i)};
  tn_host_buffer *outputs = ARENA_NEW(&work->memory, tn_host_buffer, s->output_count);
  for (size_t i = 0; i < s->output_count; i++)
    outputs[i] =
        (tn_host_buffer){(void *)work->base.result->tensors[i].data, s->bindings[s->input_count + i].bytes};
  TRY(widenings_learn(work->pipeline, s->generation, 0));
  tn_run_desc again = {sizeof again,    inputs,           s->input_count,       outputs,
                       s->output_count, work->slot->seed, work->desc.timeout_ns};
  return tn_run(work->pipeline, &again, NULL);
}

static tn_status collect_outputs(run_job *work) {
  tn_device *device = work->base.base.device;
  const specialisation *s = work->chosen;
  TRY(wait_for_slot(device->vulkan, work->slot, timeout_of(work)));
  tn_status status = pipeline_report_fault(work->pipeline, *staging_fault(&work->slot->room));
  if (status == TN_ERROR_RANGE && !s->assigns_variables) return arena_guard(run_again, work);
  TRY(status);
  for (size_t i = 0, at = s->input_count; i < s->output_count; i++, at++)
    device_copy_on_host(device, (void *)work->base.result->tensors[i].data,
                        staging_on_host(&work->slot->room, at), s->bindings[at].bytes);
  return device_check_messages(device, TN_OK);
}

static tn_status finish_in_slot(job *self) {
  run_job *work = (run_job *)self;
  tn_status status = collect_outputs(work);
  work->slot->is_busy = false;
  return status;
}

// For a run that the host takes part in.
static tn_status run_whole(job *self, run_slots **slots) {
  (void)slots;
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
    const void *data = writes ? work->base.result->tensors[i - s->input_count].data : work->inputs[i];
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
    self->result->units = s->units;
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

tn_status run_job_create(tn_pipeline *pipeline, const tn_run_desc *desc, job **result) {
  run_job *work = object_create(sizeof *work, clear_run_job, pipeline->base.device);
  if (!work) return TN_ERROR_MEMORY;
  work->pipeline = object_retain(pipeline);
  tn_status status = DESC_READ(tn_run_desc, desc, &work->desc);
  work->desc.while_waiting = NULL;
  if (status == TN_OK) status = arena_guard(prepare, work);
  return OBJECT_FINISH(status, &work->base, result);
}

#include "runtime/execute/runner.h"

#include "base/interrupt.h"
#include "base/number.h"
#include "runtime/execute/staging.h"
#include "runtime/objects/queue.h"
#include "runtime/objects/variable.h"
#include "runtime/placement/split.h"

#include <stdlib.h>
#include <string.h>

// The validation layer can't see behind a buffer address. So while it is on, the heap and the outputs start
// as NaNs, and the bytes around each output are checked afterwards.
#define POISON 0xFF
#define GUARD_BYTES PLAN_ALIGNMENT

// Large inputs and outputs move in parts, each a submit of its own, so that the host copies one part while
// the device moves another. The last part in and the first part out go with the pass.
// Smaller parts lose more to waking the copying threads than they gain.
#define SMALLEST_PART ((int64_t)16 << 20)
#define MOST_PARTS 4
#define MOST_SUBMITS (2 * MOST_PARTS)

typedef struct span {
  uint64_t begin, end;
} span;

typedef struct runner_submit {
  vulkan_commands *commands;
  span in, out; // what it copies to the device, and back
  uint64_t ticket;
} runner_submit;

struct runner {
  object base;
  struct runner *next;
  bool is_in_flight; // its last run failed before the device had finished
  region host_heap;
  struct runner **segment_runners;
  size_t segment_count;

  staging room;
  vulkan_range heap;
  runner_submit submits[MOST_SUBMITS];
  int submit_count, pass_submit;
  int first_out; // the one with the pass; if that is streamed, it runs between `pass_submit` and this one
  specialisation *recorded; // NULL if the commands hold nothing
  vulkan_pass pass;
};

static void clear_runner(void *self) {
  runner *r = self;
  tn_device *device = r->base.device;
  for (int i = 0; i < MOST_SUBMITS; i++) vulkan_commands_return(device->vulkan, r->submits[i].commands);
  vulkan_range_destroy(device->vulkan, &r->heap);
  staging_free(device->vulkan, &r->room);
  region_destroy(device, &r->host_heap);
  object_release(r->recorded);
  for (size_t i = 0; i < r->segment_count; i++) object_release(r->segment_runners[i]);
  free((void *)r->segment_runners);
}

tn_status runner_take(tn_pipeline *pipeline, runner **result) {
  mutex_lock(pipeline->cache_lock);
  *result = pipeline->idle_runners;
  if (*result) pipeline->idle_runners = (*result)->next;
  mutex_unlock(pipeline->cache_lock);
  if (!*result) *result = object_create(sizeof **result, clear_runner, pipeline->base.device);
  return *result ? TN_OK : TN_ERROR_MEMORY;
}

static bool is_in_flight(const runner *r) {
  for (size_t i = 0; i < r->segment_count; i++)
    if (r->segment_runners[i]->is_in_flight) return true;
  return r->is_in_flight;
}

void runner_return(tn_pipeline *pipeline, runner *r) {
  if (!r || is_in_flight(r)) {
    object_release(r);
    return;
  }
  mutex_lock(pipeline->cache_lock);
  r->next = pipeline->idle_runners;
  pipeline->idle_runners = r;
  mutex_unlock(pipeline->cache_lock);
}

void runners_clear(tn_pipeline *pipeline) {
  for (runner *r = pipeline->idle_runners, *next; r; r = next) {
    next = r->next;
    object_release(r);
  }
}

const vulkan_pass *runner_last_pass(const runner *r) { return &r->pass; }

void *runner_host_heap(const runner *r, const host_pass *pass) {
  return pass->heap ? pass->heap : r->host_heap.host;
}

tn_status runner_of_segment(runner *r, size_t index, runner **result) {
  for (; r->segment_count <= index; r->segment_count++) {
    runner **grown = (runner **)realloc((void *)r->segment_runners, (r->segment_count + 1) * sizeof *grown);
    if (!grown) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
    r->segment_runners = grown;
    grown[r->segment_count] = object_create(sizeof *r, clear_runner, r->base.device);
    if (!grown[r->segment_count]) return TN_ERROR_MEMORY;
  }
  *result = r->segment_runners[index];
  return TN_OK;
}

static tn_status run_on_host(runner *r, tn_pipeline *pipeline, const specialisation *s,
                             const host_pass *pass) {
  tn_device *device = r->base.device;
  if (!pass->heap && (!r->host_heap.host || r->host_heap.bytes < s->heap_bytes)) {
    region_destroy(device, &r->host_heap);
    TRY(region_create(device, false, s->heap_bytes, &r->host_heap));
  }
  void *heap = runner_host_heap(r, pass);
  if (device->validates) memset(heap, POISON, s->heap_bytes);
  if (s->segments.count) return split_run(r, pipeline, s, pass);
  uint64_t timeout_ns = pass->timeout_ns == TN_FOREVER ? 0 : pass->timeout_ns;
  unit_arguments arguments = {pass->inputs, pass->outputs, s->host_weights,   heap,
                              pass->seed,   timeout_ns,    pass->step_seconds};
  return variables_run_on_host(s->graph, device, s->program, &arguments);
}

static int count_parts(uint64_t bytes) {
  return (int)max_i64(1, min_i64(MOST_PARTS, (int64_t)bytes / SMALLEST_PART));
}

// Empty unless the index is one of its parts'.
static span part_of(span whole, int index) {
  int count = count_parts(whole.end - whole.begin);
  if (index < 0 || index >= count) return (span){0};
  uint64_t bytes = round_up((int64_t)(whole.end - whole.begin) / count, PLAN_ALIGNMENT);
  return (span){whole.begin + index * bytes,
                index + 1 < count ? whole.begin + (index + 1) * bytes : whole.end};
}

static VkBufferCopy copy_of(span part) {
  return (VkBufferCopy){part.begin, part.begin, part.end - part.begin};
}

static void record_poison(const runner *r, VkCommandBuffer buffer, const vulkan_range *range, span part) {
  uint64_t bytes = (part.end - part.begin) / 4 * 4;
  if (r->base.device->validates && bytes)
    r->base.device->vulkan->vk.CmdFillBuffer(buffer, range->buffer, range->offset + part.begin, bytes,
                                             POISON * 0x01010101U);
}

static tn_status record_submit(runner *r, const specialisation *s, int index) {
  vulkan_device *device = r->base.device->vulkan;
  runner_submit *submit = &r->submits[index];
  span outputs = {r->room.input_bytes, r->room.all_bytes};
  submit->in = part_of((span){0, r->room.input_bytes}, index);
  submit->out = part_of(outputs, index - r->first_out);
  if (!submit->commands) TRY(vulkan_commands_take(device, &submit->commands));
  TRY(vulkan_commands_begin(device, submit->commands));
  VkCommandBuffer buffer = submit->commands->buffer;
  vulkan_record_copy(device, buffer, &r->room.host, &r->room.device, copy_of(submit->in));
  if (index == r->pass_submit) {
    record_poison(r, buffer, &r->heap, (span){0, s->heap_bytes});
    record_poison(r, buffer, &r->room.device, outputs);
  }
  if (index == r->pass_submit && !device_program(s)->is_streamed) {
    vulkan_full_barrier(device, buffer);
    vulkan_program_encode_part(device_program(s), buffer, &r->pass, 0, device_program(s)->dispatches.count);
    vulkan_full_barrier(device, buffer);
  }
  vulkan_record_copy(device, buffer, &r->room.device, &r->room.host, copy_of(submit->out));
  return vulkan_commands_end(device, submit->commands);
}

static tn_status record(runner *r, specialisation *s, uint32_t seed) {
  object_release(r->recorded);
  r->recorded = NULL;
  TRY(vulkan_range_reserve(r->base.device->vulkan, MEMORY_DEVICE, s->heap_bytes, &r->heap));
  TRY(staging_place(&r->room, s, (staging_layout){.guard_bytes = GUARD_BYTES}));
  r->pass = staging_pass(&r->room, &r->heap, seed);
  r->pass_submit = count_parts(r->room.input_bytes) - 1;
  r->first_out = r->pass_submit + device_program(s)->is_streamed;
  if (!device_program(s)->is_streamed) TRY(vulkan_program_check(device_program(s), &r->pass));
  r->submit_count = r->first_out + count_parts(r->room.all_bytes - r->room.input_bytes);
  for (int i = 0; i < r->submit_count; i++) TRY(record_submit(r, s, i));
  r->recorded = object_retain(s);
  return TN_OK;
}

static tn_status check_guards(const runner *r, const specialisation *s) {
  for (size_t i = s->input_count; i < s->input_count + s->output_count; i++) {
    const uint8_t *before = staging_on_host(&r->room, i) - GUARD_BYTES;
    const uint8_t *after = before + GUARD_BYTES + s->bindings[i].bytes;
    for (size_t at = 0; at < GUARD_BYTES; at++)
      if (before[at] != POISON || after[at] != POISON)
        return fail(TN_ERROR_DEVICE, "a kernel wrote outside output \"%s\". This is a fault in Tenon.",
                    s->bindings[i].name);
  }
  return TN_OK;
}

// Copies what lies in a part of the staging memory from the caller's inputs, or to the caller's outputs.
static void copy_part(const runner *r, const host_pass *pass, span part) {
  const specialisation *s = r->recorded;
  for (size_t i = 0; i < s->input_count + s->output_count; i++) {
    int64_t offset = (int64_t)staging_offset(&r->room, i), begin = max_i64(part.begin, offset);
    int64_t bytes = min_i64(part.end, offset + s->bindings[i].bytes) - begin;
    if (bytes <= 0) continue;
    uint8_t *staged = r->room.host.mapped + begin;
    if (i < s->input_count)
      device_copy_on_host(r->base.device, staged, (const char *)pass->inputs[i] + (begin - offset), bytes);
    else
      device_copy_on_host(r->base.device, (char *)pass->outputs[i - s->input_count] + (begin - offset),
                          staged, bytes);
  }
}

typedef struct awaited {
  vulkan_device *device;
  uint64_t ticket;
} awaited;

static tn_status wait_for(void *context, uint64_t timeout_ns) {
  const awaited *work = context;
  vulkan_point point = {work->device->progress.semaphore, work->ticket};
  return vulkan_wait_eagerly_within(work->device, point, timeout_ns);
}

// `last` is the ticket of the last submit that was made.
static tn_status submit_and_wait(runner *r, const host_pass *pass, uint64_t *last) {
  vulkan_device *device = r->base.device->vulkan;
  for (runner_submit *submit = r->submits; submit < r->submits + r->submit_count; submit++) {
    if (r->first_out > r->pass_submit && submit == r->submits + r->first_out)
      TRY(vulkan_program_stream(device_program(r->recorded), &r->pass, pass->timeout_ns));
    copy_part(r, pass, submit->in);
    TRY(vulkan_submit(device, &(vulkan_work){.commands = submit->commands}, &submit->ticket));
    *last = submit->ticket;
  }
  if (pass->while_waiting) pass->while_waiting(pass->user);
  for (int i = r->first_out; i < r->submit_count; i++) {
    TRY(interrupt_wait(wait_for, &(awaited){device, r->submits[i].ticket}, pass->timeout_ns));
    copy_part(r, pass, r->submits[i].out);
  }
  return TN_OK;
}

static tn_status run_on_device(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  if (r->recorded != s || (s->uses_seed && r->pass.seed != pass->seed)) TRY(record(r, s, pass->seed));
  *staging_fault(&r->room) = 0;
  uint64_t last = 0;
  tn_status status = submit_and_wait(r, pass, &last);
  r->is_in_flight = status != TN_OK && last;
  if (r->is_in_flight) queue_hold(r->base.device, r, last);
  TRY(status);
  uint32_t code = *staging_fault(&r->room);
  // Made-up inputs say nothing of fp16, and take as long if it does not serve.
  if (code && pass->is_trial && !fault_is_of_fp16(&pipeline->faults, code))
    return fail(TN_ERROR_ARGUMENT, "a made-up input is out of range");
  TRY(pipeline_report_fault(pipeline, pass->is_trial ? 0 : code));
  return r->base.device->validates ? check_guards(r, s) : TN_OK;
}

tn_status runner_run(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  return s->on_device ? run_on_device(r, pipeline, s, pass) : run_on_host(r, pipeline, s, pass);
}

tn_status runner_run_once(tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  runner *r;
  TRY(runner_take(pipeline, &r));
  tn_status status = runner_run(r, pipeline, s, pass);
  runner_return(pipeline, r);
  return status;
}

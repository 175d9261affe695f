#include "runtime/runner.h"

#include "base/number.h"
#include "runtime/queue.h"
#include "units/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

// The validation layer can't see behind a buffer address. So while it is on, the heap and the outputs start
// as NaNs, and the bytes around each output are checked afterwards.
#define POISON 0xFF
#define GUARD_BYTES PLAN_ALIGNMENT

struct runner {
  object base;
  struct runner *next;
  bool is_in_flight; // its last run timed out
  region host_heap;

  // The bindings lie at the same offsets in both. The fault flag follows them in `staging`.
  vulkan_range staging, bindings;
  vulkan_range heap;
  uint64_t input_bytes, all_bytes;
  vulkan_commands *commands;
  specialisation *recorded; // NULL if the commands hold nothing
  uint64_t *bases;
  vulkan_pass pass;
};

static void clear_runner(void *self) {
  runner *r = self;
  tn_device *device = r->base.device;
  vulkan_commands_return(device->vulkan, r->commands);
  vulkan_range_destroy(device->vulkan, &r->heap);
  vulkan_range_destroy(device->vulkan, &r->bindings);
  vulkan_range_destroy(device->vulkan, &r->staging);
  region_destroy(device, &r->host_heap);
  object_release(r->recorded);
  free(r->bases);
}

tn_status runner_take(tn_pipeline *pipeline, runner **result) {
  mutex_lock(pipeline->cache_lock);
  *result = pipeline->idle_runners;
  if (*result) pipeline->idle_runners = (*result)->next;
  mutex_unlock(pipeline->cache_lock);
  if (!*result) *result = object_create(sizeof **result, clear_runner, pipeline->base.device);
  return *result ? TN_OK : TN_ERROR_MEMORY;
}

void runner_return(tn_pipeline *pipeline, runner *r) {
  if (!r || r->is_in_flight) {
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

static tn_status run_on_host(runner *r, const specialisation *s, const host_pass *pass) {
  tn_device *device = r->base.device;
  if (!r->host_heap.host || r->host_heap.bytes < s->plan->heap_bytes) {
    region_destroy(device, &r->host_heap);
    TRY(region_create(device, false, s->plan->heap_bytes, &r->host_heap));
  }
  if (device->validates) memset(r->host_heap.host, POISON, s->plan->heap_bytes);
  return cpu_run(
      device->threads, s->plan,
      &(cpu_arguments){pass->inputs, pass->outputs, s->host_weights, r->host_heap.host, pass->seed});
}

// Grows by half again, so that shapes that creep upwards don't allocate at every run.
static tn_status reserve(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                         vulkan_range *range) {
  if (range->owner && range->bytes >= bytes) return TN_OK;
  uint64_t roomy = range->bytes + range->bytes / 2;
  vulkan_range_destroy(device, range);
  if (roomy > bytes && vulkan_range_create(device, kind, roomy, range) == TN_OK) return TN_OK;
  return vulkan_range_create(device, kind, bytes, range);
}

static uint64_t offset_of(const runner *r, size_t binding) {
  return r->bases[BASE_BINDINGS + binding] - r->bindings.address;
}

static tn_status place_bindings(runner *r, const specialisation *s) {
  vulkan_device *device = r->base.device->vulkan;
  size_t count = s->input_count + s->output_count;
  free(r->bases);
  r->bases = calloc(BASE_BINDINGS + count, sizeof *r->bases);
  if (!r->bases) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
  r->input_bytes = r->all_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (i == s->input_count) r->all_bytes += GUARD_BYTES;
    r->bases[BASE_BINDINGS + i] = r->all_bytes;
    r->all_bytes += round_up(s->bindings[i].bytes, PLAN_ALIGNMENT);
    if (i < s->input_count)
      r->input_bytes = r->all_bytes;
    else
      r->all_bytes += GUARD_BYTES;
    if (r->all_bytes > INT64_MAX / 2) return fail(TN_ERROR_MEMORY, "the inputs and outputs are too large");
  }
  TRY(reserve(device, MEMORY_DEVICE, s->plan->heap_bytes, &r->heap));
  TRY(reserve(device, MEMORY_DEVICE, r->all_bytes, &r->bindings));
  TRY(reserve(device, MEMORY_HOST, r->all_bytes + sizeof(uint32_t), &r->staging));
  r->bases[BASE_HEAP] = r->heap.address;
  for (size_t i = 0; i < count; i++) r->bases[BASE_BINDINGS + i] += r->bindings.address;
  return TN_OK;
}

static void record_poison(const runner *r, const vulkan_range *range, uint64_t offset, uint64_t bytes) {
  if (r->base.device->validates && bytes >= 4)
    r->base.device->vulkan->vk.CmdFillBuffer(r->commands->buffer, range->buffer, range->offset + offset,
                                             bytes / 4 * 4, POISON * 0x01010101U);
}

static tn_status record(runner *r, specialisation *s, uint32_t seed) {
  vulkan_device *device = r->base.device->vulkan;
  object_release(r->recorded);
  r->recorded = NULL;
  TRY(place_bindings(r, s));
  r->pass = (vulkan_pass){r->bases, r->staging.address + r->all_bytes, seed};
  if (!r->commands) TRY(vulkan_commands_take(device, &r->commands));
  TRY(vulkan_commands_begin(device, r->commands));
  VkCommandBuffer buffer = r->commands->buffer;
  uint64_t output_bytes = r->all_bytes - r->input_bytes;
  record_poison(r, &r->heap, 0, s->plan->heap_bytes);
  record_poison(r, &r->bindings, r->input_bytes, output_bytes);
  vulkan_record_copy(device, buffer, &r->staging, &r->bindings, (VkBufferCopy){0, 0, r->input_bytes});
  vulkan_full_barrier(device, buffer);
  vulkan_program_encode_part(&s->program, buffer, &r->pass, 0, s->program.dispatches.count);
  vulkan_full_barrier(device, buffer);
  vulkan_record_copy(device, buffer, &r->bindings, &r->staging,
                     (VkBufferCopy){r->input_bytes, r->input_bytes, output_bytes});
  TRY(vulkan_commands_end(device, r->commands));
  r->recorded = object_retain(s);
  return TN_OK;
}

static tn_status check_guards(const runner *r, const specialisation *s) {
  for (size_t i = s->input_count; i < s->input_count + s->output_count; i++) {
    const uint8_t *before = r->staging.mapped + offset_of(r, i) - GUARD_BYTES;
    const uint8_t *after = before + GUARD_BYTES + s->bindings[i].bytes;
    for (size_t at = 0; at < GUARD_BYTES; at++)
      if (before[at] != POISON || after[at] != POISON)
        return fail(TN_ERROR_DEVICE, "a kernel wrote outside output \"%s\". This is a fault in Tenon.",
                    s->bindings[i].name);
  }
  return TN_OK;
}

static tn_status submit_and_wait(runner *r, uint64_t timeout_ns) {
  tn_device *device = r->base.device;
  uint64_t ticket;
  TRY(vulkan_submit(device->vulkan, &(vulkan_work){.commands = r->commands}, &ticket));
  tn_status status = vulkan_wait(device->vulkan, ticket, timeout_ns);
  if (status == TN_ERROR_TIMEOUT) {
    r->is_in_flight = true;
    queue_hold(device, r, ticket);
  }
  return status;
}

static tn_status run_on_device(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  tn_device *device = r->base.device;
  if (r->recorded != s || (s->uses_seed && r->pass.seed != pass->seed)) TRY(record(r, s, pass->seed));
  uint8_t *staging = r->staging.mapped;
  for (size_t i = 0; i < s->input_count; i++)
    device_copy_on_host(device, staging + offset_of(r, i), pass->inputs[i], s->bindings[i].bytes);
  uint32_t fault = 0;
  memcpy(staging + r->all_bytes, &fault, sizeof fault);
  TRY(submit_and_wait(r, pass->timeout_ns));
  memcpy(&fault, staging + r->all_bytes, sizeof fault);
  TRY(pipeline_report_fault(pipeline, fault));
  if (device->validates) TRY(check_guards(r, s));
  for (size_t i = s->input_count; i < s->input_count + s->output_count; i++)
    device_copy_on_host(device, pass->outputs[i - s->input_count], staging + offset_of(r, i),
                        s->bindings[i].bytes);
  return TN_OK;
}

tn_status runner_run(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  return s->on_device ? run_on_device(r, pipeline, s, pass) : run_on_host(r, s, pass);
}

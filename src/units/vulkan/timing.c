#include "units/vulkan/timing.h"

#include "base/number.h"
#include "units/vulkan/encoder.h"
#include "units/vulkan/queue.h"

#include <stdlib.h>

// A pass is timed in parts, with a timestamp before the first and after each: one part, or one for each step.
typedef struct stopwatch {
  const vulkan_program *program;
  const vulkan_pass *pass;
  vulkan_timing *timing;
  bool by_step;
  size_t part_count;
  vulkan_commands *commands;
  vulkan_object queries;
  uint64_t *ticks;
  double *samples; // a row of timed runs for each part, then one for encoding
} stopwatch;

static void stamp(const stopwatch *watch, size_t index) {
  vulkan_device *device = watch->program->device;
  if (device->physical.timestamp_bits)
    device->vk.CmdWriteTimestamp(watch->commands->buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                 watch->queries.query_pool, index);
}

static void record_parts(const stopwatch *watch) {
  const vulkan_program *program = watch->program;
  for (size_t part = 0, first = 0; part < watch->part_count; part++) {
    size_t end = watch->by_step ? first : program->dispatches.count;
    while (end < program->dispatches.count && program->dispatches.items[end].step == part) end++;
    if (part > 0) vulkan_full_barrier(program->device, watch->commands->buffer);
    (watch->by_step ? vulkan_program_encode_once : vulkan_program_encode_part)(program, watch->commands,
                                                                               watch->pass, first, end);
    stamp(watch, part + 1);
    first = end;
  }
}

// A stream records as it runs, so it lies between two command buffers that hold only the timestamps.
static tn_status stream_between_stamps(const stopwatch *watch) {
  vulkan_device *device = watch->program->device;
  TRY(vulkan_commands_finish(device, watch->commands));
  TRY(vulkan_program_stream(watch->program, watch->pass, TN_FOREVER));
  TRY(vulkan_commands_begin(device, watch->commands));
  stamp(watch, 1);
  return TN_OK;
}

static tn_status take_sample(const stopwatch *watch, uint32_t run) {
  vulkan_device *device = watch->program->device;
  uint32_t stamps = watch->part_count + 1, runs = watch->timing->timed_runs,
           bits = device->physical.timestamp_bits;
  TRY(vulkan_commands_begin(device, watch->commands));
  device->vk.CmdResetQueryPool(watch->commands->buffer, watch->queries.query_pool, 0, stamps);
  stamp(watch, 0);
  double start = clock_seconds();
  if (watch->program->is_streamed && !watch->by_step)
    TRY(stream_between_stamps(watch));
  else
    record_parts(watch);
  watch->samples[watch->part_count * runs + run] = (clock_seconds() - start) * 1e6;
  TRY(vulkan_commands_finish(device, watch->commands));
  if (!bits) return TN_OK;
  TRY(vulkan_check(device->vk.GetQueryPoolResults(device->handle, watch->queries.query_pool, 0, stamps,
                                                  stamps * sizeof(uint64_t), watch->ticks, sizeof(uint64_t),
                                                  VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                   "read timestamps"));
  for (size_t part = 0; part < watch->part_count; part++) {
    uint64_t ticks = (watch->ticks[part + 1] - watch->ticks[part]) & (UINT64_MAX >> (64 - bits));
    watch->samples[part * runs + run] = (double)ticks * device->physical.timestamp_ns * 1e-6;
  }
  return TN_OK;
}

static double median_of_row(const stopwatch *watch, size_t row) {
  size_t runs = watch->timing->timed_runs;
  return median_of(watch->samples + row * runs, runs);
}

static tn_status measure(stopwatch *watch) {
  vulkan_device *device = watch->program->device;
  vulkan_timing *timing = watch->timing;
  if (!watch->ticks || !watch->samples)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for timings");
  TRY(vulkan_commands_take(device, &watch->commands));
  VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                .queryCount = watch->part_count + 1};
  VkResult result = device->vk.CreateQueryPool(device->handle, &info, NULL, &watch->queries.query_pool);
  TRY(vulkan_object_adopt(device, &watch->queries, VK_OBJECT_TYPE_QUERY_POOL, result, "create a query pool"));
  for (uint32_t run = 0; !watch->by_step && run < watch->timing->warmup_runs; run++)
    TRY(take_sample(watch, 0));
  for (uint32_t run = 0; run < watch->timing->timed_runs; run++) TRY(take_sample(watch, run));
  if (watch->by_step) {
    for (size_t step = 0; step < watch->part_count; step++)
      timing->step_ms[step] = median_of_row(watch, step);
  } else {
    timing->gpu_ms = median_of_row(watch, 0);
    timing->encode_us = median_of_row(watch, 1);
  }
  return TN_OK;
}

static tn_status time_parts(stopwatch watch) {
  watch.ticks = calloc(watch.part_count + 1, sizeof *watch.ticks);
  watch.samples = calloc(watch.timing->timed_runs, (watch.part_count + 1) * sizeof *watch.samples);
  tn_status status = measure(&watch);
  vulkan_object_destroy(watch.program->device, &watch.queries);
  vulkan_commands_return(watch.program->device, watch.commands);
  free(watch.samples);
  free(watch.ticks);
  return status;
}

tn_status vulkan_program_time(const vulkan_program *program, const vulkan_pass *pass, vulkan_timing *timing) {
  stopwatch watch = {.program = program, .pass = pass, .timing = timing, .part_count = 1};
  TRY(encoder_check(program, pass));
  TRY(time_parts(watch));
  watch.by_step = true;
  watch.part_count = program->plan->steps.count;
  return timing->step_ms ? time_parts(watch) : TN_OK;
}

#include "runtime/execute/engine.h"

#include "base/interrupt.h"

static void clear_flight(void *self) {
  flight *f = self;
  for (size_t i = 0; i < f->capacity; i++)
    vulkan_commands_return(f->base.device->vulkan, f->legs[i].commands);
}

tn_status flight_create(tn_device *device, const flight_calls *calls, size_t leg_count, flight **result) {
  flight *made = *result = object_create(sizeof *made + leg_count * sizeof(leg), clear_flight, device);
  if (!made) return TN_ERROR_MEMORY;
  made->calls = calls;
  made->leg_count = made->capacity = leg_count;
  return TN_OK;
}

typedef struct awaited {
  vulkan_device *vulkan;
  vulkan_point point;
} awaited;

static tn_status wait_for(void *context, uint64_t timeout_ns) {
  const awaited *work = context;
  return vulkan_wait_eagerly_within(work->vulkan, work->point, timeout_ns);
}

static tn_status collect_started(flight *f, void *context, uint64_t timeout_ns) {
  for (; f->finished < f->started; f->finished++) {
    const leg *one = &f->legs[f->finished];
    if (one->is_on_host || (!one->has_results && f->finished + 1 < f->started)) continue;
    awaited work = {f->base.device->vulkan, one->done};
    TRY(f->owner ? interrupt_wait(wait_for, &work, timeout_ns) : wait_for(&work, TN_FOREVER));
    if (f->finished + 1 == f->started) f->last = (vulkan_point){0};
    if (one->has_results) TRY(f->calls->collect(context, f->finished));
  }
  return TN_OK;
}

static tn_status record_leg(const flight *f, leg *one, void *context) {
  vulkan_device *vulkan = f->base.device->vulkan;
  if (one->commands && one->commands->is_for_lanes != (one->lane != NULL)) {
    vulkan_commands_return(vulkan, one->commands);
    one->commands = NULL;
  }
  if (!one->commands)
    TRY((one->lane ? vulkan_lane_commands_take : vulkan_commands_take)(vulkan, &one->commands));
  TRY(vulkan_commands_begin(vulkan, one->commands));
  TRY(f->calls->record(context, (size_t)(one - f->legs), one->commands));
  return vulkan_commands_end(vulkan, one->commands);
}

static tn_status submit_leg(flight *f, leg *one) {
  tn_device *device = f->base.device;
  if (f->carrier && one + 1 == f->legs + f->leg_count) return queue_submit(device, f->carrier, one->commands);
  one->done.semaphore = (one->lane ? one->lane->progress : device->vulkan->progress).semaphore;
  vulkan_work work = {one->commands, .lane = one->lane};
  // Within one queue, the commands' own barriers keep the order.
  if (f->last.semaphore != one->done.semaphore) work.wait = f->last;
  TRY(vulkan_submit(device->vulkan, &work, &one->done.value));
  f->last = one->done;
  return TN_OK;
}

static tn_status start_legs(flight *f, void *context, uint64_t timeout_ns) {
  for (f->started = f->finished = 0; f->started < f->leg_count; f->started++) {
    leg *one = &f->legs[f->started];
    if (one->waits_for_earlier) TRY(collect_started(f, context, timeout_ns));
    if (f->calls->stage) TRY(f->calls->stage(context, f->started));
    if (one->is_on_host) continue;
    if (!f->is_recorded) TRY(record_leg(f, one, context));
    TRY(submit_leg(f, one));
  }
  f->is_recorded = true;
  return TN_OK;
}

// Sees to it that what a failure has left running keeps its memory.
static tn_status give_up_if_failed(flight *f, tn_status status) {
  if (status == TN_OK || !f->last.semaphore) return status;
  f->is_late = true;
  if (f->owner)
    queue_hold(f->base.device, f->owner, f->last);
  else
    (void)flight_settle(f, TN_FOREVER);
  return status;
}

tn_status flight_start(flight *f, void *context, uint64_t timeout_ns) {
  return give_up_if_failed(f, start_legs(f, context, timeout_ns));
}

tn_status flight_finish(flight *f, void *context, uint64_t timeout_ns) {
  return give_up_if_failed(f, collect_started(f, context, timeout_ns));
}

tn_status flight_settle(flight *f, uint64_t timeout_ns) {
  if (!f->is_late) return TN_OK;
  TRY(vulkan_wait_eagerly_within(f->base.device->vulkan, f->last, timeout_ns));
  f->is_late = false;
  f->last = (vulkan_point){0};
  return TN_OK;
}

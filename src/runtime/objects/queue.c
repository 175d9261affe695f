#include "runtime/objects/queue.h"

#include "base/system.h"

#include <inttypes.h>
#include <stdlib.h>

#define POLL_SECONDS 1e-4
#define MOST_FAILURES 1024

struct event_failure {
  uint64_t value;
  tn_status status;
  phrase message;
  struct event_failure *next;
};

static void keep_failures(tn_event *event, size_t count) {
  event_failure **place = &event->failures;
  for (; *place && count; count--) place = &(*place)->next;
  while (*place) {
    event_failure *gone = *place;
    *place = gone->next;
    free(gone);
  }
}

static vulkan_point point_of(const tn_event *event, uint64_t value) {
  return (vulkan_point){event ? event->timeline.semaphore : VK_NULL_HANDLE, value};
}

static tn_status read_event(const tn_event *event, uint64_t *value) {
  vulkan_device *vulkan = event->base.device->vulkan;
  *value = event->host_value;
  return vulkan ? vulkan_timeline_read(vulkan, event->timeline.semaphore, value) : TN_OK;
}

static uint64_t largest_step(const tn_event *event) {
  const vulkan_device *vulkan = event->base.device->vulkan;
  return vulkan ? vulkan->physical.largest_timeline_step : UINT64_MAX;
}

// A driver may keep only the low bits of a semaphore.
static tn_status check_step(const tn_event *event, uint64_t now, uint64_t value) {
  if (value <= now || value - now <= largest_step(event)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "the event is at %" PRIu64 ", and %" PRIu64
              " is too far ahead. This device allows steps of %" PRIu64 ".",
              now, value, largest_step(event));
}

// For the same reason, the queue is not asked to wait for a value that has long passed.
static tn_status find_wait(const submission *work, vulkan_point *point) {
  *point = point_of(work->wait, work->wait_value);
  if (!work->wait || largest_step(work->wait) == UINT64_MAX) return TN_OK;
  uint64_t now;
  TRY(read_event(work->wait, &now));
  if (point->value < now) point->value = now;
  return check_step(work->wait, now, point->value);
}

static void clear_event(void *self) {
  tn_event *event = self;
  keep_failures(event, 0);
  if (event->base.device->vulkan) vulkan_object_destroy(event->base.device->vulkan, &event->timeline);
}

tn_status tn_event_create(tn_device *device, tn_event **event) {
  CLEAR_RESULT(event);
  TRY(device_check(device));
  tn_event *made = object_create(sizeof *made, clear_event, device);
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = device->vulkan ? vulkan_timeline_create(device->vulkan, &made->timeline) : TN_OK;
  return OBJECT_FINISH(status, made, event);
}

void tn_event_retain(tn_event *event) { object_retain(event); }
void tn_event_release(tn_event *event) { object_release(event); }

static tn_status signal_from_host(tn_event *event, uint64_t value) {
  tn_device *device = event->base.device;
  uint64_t now;
  TRY(read_event(event, &now));
  if (value <= now)
    return fail(TN_ERROR_ARGUMENT,
                "the event is at %" PRIu64 ", and can't be set to %" PRIu64 ": it only rises", now, value);
  TRY(check_step(event, now, value));
  for (const submission *work = device->first_submission; work; work = work->next)
    if (work->signal == event && work->signal_value > now && work->signal_value <= value)
      return fail(TN_ERROR_ARGUMENT,
                  "the event can't be set to %" PRIu64 " while a pass is yet to set it to %" PRIu64, value,
                  work->signal_value);
  if (device->vulkan) return vulkan_timeline_signal(device->vulkan, point_of(event, value));
  event->host_value = value;
  return TN_OK;
}

tn_status tn_event_signal(tn_event *event, uint64_t value) {
  TRY(object_check(event, "event"));
  mutex_lock(event->base.device->queue_lock);
  tn_status status = signal_from_host(event, value);
  mutex_unlock(event->base.device->queue_lock);
  return status;
}

static tn_status wait_on_host(const tn_event *event, uint64_t value, uint64_t timeout_ns) {
  double end = clock_seconds() + (double)timeout_ns * 1e-9;
  while (event->host_value < value) {
    if (clock_seconds() >= end)
      return fail(TN_ERROR_TIMEOUT, "the event had not reached %" PRIu64 " after %g ms", value,
                  (double)timeout_ns * 1e-6);
    sleep_seconds(POLL_SECONDS);
  }
  return TN_OK;
}

static tn_status report_failure(const tn_event *event, uint64_t value) {
  if (value > event->owed) return TN_OK;
  mutex_lock(event->base.device->queue_lock);
  const event_failure *failure = event->failures;
  while (failure && failure->value != value) failure = failure->next;
  tn_status status = failure ? fail(failure->status, "%s", failure->message.chars) : TN_OK;
  mutex_unlock(event->base.device->queue_lock);
  return status;
}

static tn_status wait_for_value(const tn_event *event, uint64_t value, uint64_t timeout_ns) {
  vulkan_device *vulkan = event->base.device->vulkan;
  return vulkan ? vulkan_timeline_wait(vulkan, point_of(event, value), timeout_ns)
                : wait_on_host(event, value, timeout_ns);
}

tn_status event_collect(tn_event *event, uint64_t value) {
  uint64_t owed = event ? event->owed : 0;
  return owed ? wait_for_value(event, owed < value ? owed : value, TN_FOREVER) : TN_OK;
}

void event_pay(tn_event *event, uint64_t value, tn_status status, event_failure *failure) {
  tn_device *device = event->base.device;
  mutex_lock(device->queue_lock);
  if (status == TN_OK) {
    free(failure);
  } else {
    *failure = (event_failure){value, status, .next = event->failures};
    phrase_add(&failure->message, "", tn_last_error(), "");
    event->failures = failure;
    keep_failures(event, MOST_FAILURES);
  }
  // The host may not signal past a value that a pass is yet to signal.
  uint64_t earlier = 0;
  for (const submission *work = device->first_submission; work; work = work->next)
    if (work->signal == event && work->signal_value < value) earlier = work->signal_value;
  mutex_unlock(device->queue_lock);
  if (earlier) (void)wait_for_value(event, earlier, TN_FOREVER);
  // It fails only if the event is already past the value, or the device is lost.
  (void)tn_event_signal(event, value);
}

tn_status tn_event_wait(tn_event *event, uint64_t value, uint64_t timeout_ns) {
  TRY(object_check(event, "event"));
  tn_device *device = event->base.device;
  TRY(wait_for_value(event, value, timeout_ns));
  queue_retire(device);
  return device_check_messages(device, report_failure(event, value));
}

tn_status tn_device_wait(tn_device *device, uint64_t timeout_ns) {
  TRY(device_check(device));
  if (!device->vulkan) return TN_OK;
  TRY(vulkan_wait(device->vulkan, device->vulkan->submits, timeout_ns));
  queue_retire(device);
  return device_check_messages(device, TN_OK);
}

static void clear_submission(void *self) {
  submission *work = self;
  for (size_t i = 0; i < work->held_count; i++) object_release(work->held[i]);
  object_release(work->signal);
  object_release(work->wait);
}

submission *submission_create(tn_device *device, const tn_submit_desc *desc, size_t objects) {
  submission *work = object_create(sizeof *work + objects * sizeof(void *), clear_submission, device);
  if (!work) return NULL;
  work->wait = object_retain(desc->wait);
  work->wait_value = desc->wait_value;
  work->signal = object_retain(desc->signal);
  work->signal_value = desc->signal_value;
  return work;
}

void submission_hold(submission *work, void *self) { work->held[work->held_count++] = object_retain(self); }

// The queue keeps order, so a pass can't supply a value that it or an earlier one waits for.
static tn_status check_signal(const submission *work) {
  if (!work->signal) return TN_OK;
  uint64_t floor;
  TRY(read_event(work->signal, &floor));
  TRY(check_step(work->signal, floor, work->signal_value));
  if (work->signal->promised > floor) floor = work->signal->promised;
  if (work->wait == work->signal && work->wait_value > floor) floor = work->wait_value;
  if (work->signal_value > floor) return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "signal_value is %" PRIu64 ". It must be above %" PRIu64
              ", which the event has reached or a pass waits for or signals.",
              work->signal_value, floor);
}

tn_status submission_check(const submission *work) {
  mutex_lock(work->base.device->queue_lock);
  tn_status status = check_signal(work);
  mutex_unlock(work->base.device->queue_lock);
  return status;
}

tn_status event_owe(tn_event *event, uint64_t value, const tn_event *wait, uint64_t wait_value,
                    event_failure **room) {
  *room = malloc(sizeof **room);
  if (!*room) return fail(TN_ERROR_MEMORY, "the host has no memory left for a job");
  mutex_lock(event->base.device->queue_lock);
  tn_status status = check_signal(&(submission){
      .wait = (tn_event *)wait, .wait_value = wait_value, .signal = event, .signal_value = value});
  if (status == TN_OK) event->owed = event->promised = value;
  mutex_unlock(event->base.device->queue_lock);
  if (status != TN_OK) free(*room);
  return status;
}

static void append(tn_device *device, submission *work) {
  if (device->first_submission)
    device->last_submission->next = work;
  else
    device->first_submission = work;
  device->last_submission = object_retain(work);
}

static tn_status submit_locked(tn_device *device, submission *work, const vulkan_commands *commands) {
  TRY(check_signal(work));
  if (device->vulkan) {
    vulkan_work batch = {commands, .signal = point_of(work->signal, work->signal_value)};
    TRY(find_wait(work, &batch.wait));
    TRY(vulkan_submit(device->vulkan, &batch, &work->ticket));
    append(device, work);
  } else if (work->signal) {
    work->signal->host_value = work->signal_value;
  }
  if (work->wait && work->wait_value > work->wait->promised) work->wait->promised = work->wait_value;
  if (work->signal) work->signal->promised = work->signal_value;
  return TN_OK;
}

tn_status queue_submit(tn_device *device, submission *work, const vulkan_commands *commands) {
  mutex_lock(device->queue_lock);
  tn_status status = submit_locked(device, work, commands);
  mutex_unlock(device->queue_lock);
  return status;
}

void queue_hold(tn_device *device, void *self, vulkan_point done) {
  submission *work = submission_create(device, &(tn_submit_desc){0}, 1);
  if (work) work->ticket = done.value;
  // Only the main queue's tickets retire work, so that queue waits for a lane.
  bool is_on_lane = done.semaphore != device->vulkan->progress.semaphore;
  if (!work ||
      (is_on_lane && vulkan_submit(device->vulkan, &(vulkan_work){.wait = done}, &work->ticket) != TN_OK)) {
    (void)vulkan_timeline_wait(device->vulkan, done, TN_FOREVER);
  } else {
    submission_hold(work, self);
    mutex_lock(device->queue_lock);
    append(device, work);
    mutex_unlock(device->queue_lock);
  }
  object_release(work);
}

// The two semaphores of a submit are signalled in no fixed order, and neither may be destroyed before then.
// Errors mean a lost device, which has nothing left in flight.
static void retire_first(tn_device *device) {
  submission *work = device->first_submission;
  (void)vulkan_wait(device->vulkan, work->ticket, TN_FOREVER);
  if (work->signal)
    (void)vulkan_timeline_wait(device->vulkan, point_of(work->signal, work->signal_value), TN_FOREVER);
  device->first_submission = work->next;
  object_release(work);
}

void queue_retire(tn_device *device) {
  uint64_t finished;
  mutex_lock(device->queue_lock);
  if (device->first_submission &&
      vulkan_timeline_read(device->vulkan, device->vulkan->progress.semaphore, &finished) == TN_OK)
    while (device->first_submission && device->first_submission->ticket <= finished) retire_first(device);
  mutex_unlock(device->queue_lock);
}

static void unblock_first(tn_device *device) {
  const submission *work = device->first_submission;
  uint64_t now;
  if (work->wait && !work->wait->is_exported && read_event(work->wait, &now) == TN_OK &&
      now < work->wait_value)
    (void)vulkan_timeline_signal(device->vulkan, point_of(work->wait, work->wait_value));
}

bool queue_unblock(tn_device *device) {
  queue_retire(device);
  mutex_lock(device->queue_lock);
  uint64_t finished;
  bool is_empty =
      !device->first_submission ||
      vulkan_timeline_read(device->vulkan, device->vulkan->progress.semaphore, &finished) != TN_OK;
  if (!is_empty) unblock_first(device);
  mutex_unlock(device->queue_lock);
  return is_empty;
}

void queue_drain(tn_device *device) {
  while (device->first_submission) {
    unblock_first(device);
    retire_first(device);
  }
}

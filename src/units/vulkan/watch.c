// Runs a pass as a row of command buffers. One is always queued behind the one that runs, while the host
// reads the loops' flags and records the next.
#include "base/interrupt.h"
#include "units/vulkan/encoder.h"
#include "units/vulkan/queue.h"

#include <string.h>

typedef struct stream {
  encoder encoder; // first, so that its hook can find the rest
  vulkan_commands *commands[2];
  uint64_t tickets[2];
  int current;
  uint64_t timeout_ns;
  double deadline;
  tn_status status;
} stream;

static tn_status wait_for(const stream *s, uint64_t ticket) {
  vulkan_device *device = s->encoder.program->device;
  return ticket ? vulkan_wait_eagerly(device, (vulkan_point){device->progress.semaphore, ticket}) : TN_OK;
}

static tn_status begin(stream *s) {
  vulkan_device *device = s->encoder.program->device;
  if (!s->commands[s->current]) TRY(vulkan_commands_take(device, &s->commands[s->current]));
  s->encoder.commands = s->commands[s->current];
  return vulkan_commands_begin(device, s->commands[s->current]);
}

static tn_status submit(stream *s) {
  vulkan_device *device = s->encoder.program->device;
  uint64_t ticket;
  TRY(vulkan_commands_end(device, s->commands[s->current]));
  TRY(vulkan_submit(device, &(vulkan_work){.commands = s->commands[s->current]}, &ticket));
  s->tickets[s->current] = ticket;
  s->current = 1 - s->current;
  return TN_OK;
}

static tn_status advance(stream *s) {
  TRY(submit(s));
  TRY(wait_for(s, s->tickets[s->current]));
  TRY(interrupt_check());
  if (clock_seconds() > s->deadline)
    return fail(TN_ERROR_TIMEOUT, "a loop was stopped at the timeout of %g ms", (double)s->timeout_ns * 1e-6);
  return begin(s);
}

static bool submit_hook(encoder *e) {
  stream *s = (stream *)e;
  s->status = advance(s);
  return s->status == TN_OK;
}

// Earlier work may wait for an event that never comes, and what is queued behind it can't be taken back.
static tn_status wait_for_earlier_work(const stream *s) {
  vulkan_device *device = s->encoder.program->device;
  if (s->timeout_ns == TN_FOREVER) return TN_OK;
  uint64_t ticket;
  TRY(vulkan_submit(device, &(vulkan_work){0}, &ticket));
  return vulkan_wait(device, ticket, s->timeout_ns);
}

static tn_status run(stream *s) {
  TRY(wait_for_earlier_work(s));
  TRY(begin(s));
  control_record(&s->encoder, 0, s->encoder.program->dispatches.count);
  TRY(s->status);
  return submit(s);
}

tn_status vulkan_program_stream(const vulkan_program *program, const vulkan_pass *pass, uint64_t timeout_ns) {
  vulkan_device *device = program->device;
  vulkan_range watch;
  TRY(encoder_check(program, pass));
  TRY(vulkan_range_create(device, MEMORY_HOST, IR_MAX_NESTING * sizeof(uint32_t), &watch));
  memset(watch.mapped, 0, watch.bytes);
  stream s = {.encoder = {program, pass, .submit = submit_hook, .watch = &watch},
              .timeout_ns = timeout_ns ? timeout_ns : TN_FOREVER};
  s.deadline = clock_seconds() + (double)s.timeout_ns * 1e-9;
  tn_status status = run(&s);
  tn_status finished = wait_for(&s, s.tickets[1 - s.current]);
  vulkan_commands_return(device, s.commands[0]);
  vulkan_commands_return(device, s.commands[1]);
  vulkan_range_destroy(device, &watch);
  return status != TN_OK ? status : finished;
}

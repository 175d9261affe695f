// Runs a pass on Tenon's own queue.
#include "runtime/execute/encode.h"
#include "runtime/execute/runner.h"

typedef struct host_submit {
  tn_device *device;
  tn_arguments *arguments;
  tn_heap *heap;
  uint32_t seed;
  arena scratch;
} host_submit;

// Moves the part of a tensor that the pass uses between the Vulkan device and the host.
static tn_status copy_binding(tn_tensor *tensor, const tn_binding *binding, void *data, bool is_written) {
  tn_tensor *used;
  TRY(tn_tensor_view(tensor, 0, &binding->shape, &used));
  tn_status status = is_written ? tn_tensor_write(used, NULL, data, binding->bytes)
                                : tn_tensor_read(used, NULL, data, binding->bytes);
  tn_tensor_release(used);
  return fail_context(status, "\"%s\", for the cpu unit", binding->name);
}

static tn_status run_on_host(void *context) {
  host_submit *call = context;
  tn_arguments *arguments = call->arguments;
  const specialisation *s = arguments->chosen;
  bool is_staged = call->device->vulkan != NULL;
  void **data = ARENA_NEW(&call->scratch, void *, arguments->count);
  for (size_t i = 0; i < arguments->count; i++) {
    data[i] =
        is_staged ? arena_alloc(&call->scratch, s->bindings[i].bytes, 1) : arguments->tensors[i]->memory.host;
    if (is_staged && i < s->input_count)
      TRY(copy_binding(arguments->tensors[i], &s->bindings[i], data[i], false));
  }
  void *heap = call->heap && !is_staged ? call->heap->memory.host : NULL;
  host_pass pass = {(const void *const *)data, data + s->input_count, call->seed, TN_FOREVER, heap};
  tn_status status = runner_run_once(arguments->pipeline, arguments->chosen, &pass);
  // A bad value is reported as it is from a shader.
  if (status == TN_ERROR_ARGUMENT) {
    if (!arguments->host_fault.chars[0]) phrase_add(&arguments->host_fault, "", tn_last_error(), "");
    return TN_OK;
  }
  TRY(status);
  for (size_t i = 0; is_staged && i < arguments->count; i++)
    if (arguments_writes(arguments, i))
      TRY(copy_binding(arguments->tensors[i], &s->bindings[i], data[i], true));
  return TN_OK;
}

// For a pass on the cpu unit, or one with a loop that the host watches.
static tn_status run_now(tn_device *device, const tn_submit_desc *desc, const submission *work,
                         const vulkan_pass *pass) {
  TRY(submission_check(work));
  if (desc->wait) TRY(tn_event_wait(desc->wait, desc->wait_value, TN_FOREVER));
  const specialisation *s = desc->arguments->chosen;
  if (s->on_device) return vulkan_program_stream(device_program(s), pass, TN_FOREVER);
  host_submit call = {device, desc->arguments, desc->heap, pass->seed};
  mutex_lock(device->host_lock);
  tn_status status = arena_guard(run_on_host, &call);
  mutex_unlock(device->host_lock);
  arena_free(&call.scratch);
  return status;
}

typedef struct whole_pass {
  const vulkan_program *program;
  const vulkan_pass *pass;
} whole_pass;

static tn_status record_pass(void *context, size_t index, vulkan_commands *commands) {
  (void)index;
  const whole_pass *whole = context;
  vulkan_program_encode(whole->program, commands, whole->pass);
  return TN_OK;
}

// Nobody finishes this flight. The submission holds it, and all that it uses, until the device is done.
static tn_status send_whole(tn_device *device, const tn_submit_desc *desc, submission *work,
                            const vulkan_pass *pass) {
  static const flight_calls calls = {.record = record_pass};
  tn_arguments *arguments = desc->arguments;
  flight *f;
  TRY(pass_check_encoding(arguments->chosen, pass));
  TRY(flight_create(device, &calls, 1, &f));
  submission_hold(work, f);
  object_release(f);
  submission_hold(work, arguments);
  submission_hold(work, arguments->chosen);
  submission_hold(work, desc->heap);
  for (size_t i = 0; i < arguments->count; i++) submission_hold(work, arguments->tensors[i]);
  f->carrier = work;
  return flight_start(f, &(whole_pass){device_program(arguments->chosen), pass}, TN_FOREVER);
}

// A long loop is faster when the host watches it, but the caller may be the one to signal the event.
static bool goes_whole(const tn_submit_desc *desc, const vulkan_pass *pass) {
  const specialisation *s = desc->arguments->chosen;
  return specialisation_is_recordable(s) ||
         (s->on_device && desc->wait && pass_check_encoding(s, pass) == TN_OK);
}

tn_status tn_submit(tn_device *device, const tn_submit_desc *desc) {
  tn_submit_desc submit;
  vulkan_pass pass;
  TRY(device_check(device));
  TRY(DESC_READ(tn_submit_desc, desc, &submit));
  TRY(object_check_on(submit.pipeline, "pipeline", device));
  if (submit.wait) TRY(object_check_on(submit.wait, "event to wait for", device));
  if (submit.signal) TRY(object_check_on(submit.signal, "event to signal", device));
  TRY(arguments_resolve(submit.arguments, submit.pipeline, submit.heap, &pass));
  TRY(event_collect(submit.wait, submit.wait_value));
  TRY(event_collect(submit.signal, submit.signal_value));
  queue_retire(device);
  enum { HELD_BESIDE_TENSORS = 4 };
  submission *work = submission_create(device, &submit, submit.arguments->count + HELD_BESIDE_TENSORS);
  if (!work) return TN_ERROR_MEMORY;
  bool is_whole = goes_whole(&submit, &pass);
  tn_status status =
      is_whole ? send_whole(device, &submit, work, &pass) : run_now(device, &submit, work, &pass);
  if (status == TN_OK && !is_whole) status = queue_submit(device, work, NULL);
  object_release(work);
  return status;
}

// Plays a sequence's operations, as a flight with a leg for each stretch.
#include "runtime/execute/sequence.h"

#include "runtime/execute/engine.h"
#include "runtime/objects/stream.h"

#include <stdlib.h>
#include <string.h>

struct playback {
  script *script; // the caller keeps it alive
  struct playback *next;
  vulkan_range staging;
  flight *flight;
};

static void clear_script(void *self) {
  script *gone = self;
  vulkan_device *vulkan = gone->base.device->vulkan;
  for (playback *p = gone->spares, *next; p; p = next) {
    next = p->next;
    object_release(p->flight);
    vulkan_range_destroy(vulkan, &p->staging);
    free(p);
  }
  for (size_t i = 0; i < gone->count; i++) object_release(gone->operations[i]);
  free((void *)gone->operations);
  free(gone->host_uses);
  free(gone->stretch_starts);
  mutex_destroy(gone->lock);
}

static void add_to_script(script *to, operation *op) {
  to->waits_midway |= op->is_on_host || (op->starts_stretch && to->count);
  to->uses_any_stage |= op->kind == OPERATION_PASS || op->kind == OPERATION_USER;
  to->draws_seeds |= op->table && op->table->chosen->uses_seed && !op->table->seed;
  to->stretch_count += op->starts_stretch;
  to->operations[to->count++] = object_retain(op);
  to->stretch_starts[to->stretch_count] = to->count;
  if (op->host)
    to->host_uses[to->host_use_count++] =
        (memory_use){(uintptr_t)op->host, op->tensors[0]->info.bytes, op->kind == OPERATION_DOWNLOAD};
  if (op->user.before) to->host_uses[to->host_use_count++] = ALL_MEMORY(false);
  if (op->user.after) to->host_uses[to->host_use_count++] = ALL_MEMORY(true);
}

tn_status script_create(tn_device *device, operation *const *operations, size_t count, uint64_t staging_bytes,
                        script **result) {
  script *made = object_create(sizeof *made, clear_script, device);
  if (!made) return TN_ERROR_MEMORY;
  made->staging_bytes = staging_bytes;
  made->operations = (operation **)calloc(count + 1, sizeof *made->operations);
  made->host_uses = calloc(2 * count + 1, sizeof *made->host_uses);
  made->stretch_starts = calloc(count + 1, sizeof *made->stretch_starts);
  tn_status status = made->operations && made->host_uses && made->stretch_starts ? mutex_create(&made->lock)
                                                                                 : TN_ERROR_MEMORY;
  if (status != TN_OK) fail(status, "the host has no memory left for a sequence");
  for (size_t i = 0; i < count && status == TN_OK; i++) add_to_script(made, operations[i]);
  return OBJECT_FINISH(status, made, result);
}

static tn_status call_user(tn_status status, const char *function) {
  return status == TN_OK ? TN_OK : fail(status, "its `%s` returned status %d", function, (int)status);
}

// `staging` is NULL in an application's command buffer.
static tn_status encode_operation(const operation *op, vulkan_commands *commands,
                                  const vulkan_range *staging) {
  VkCommandBuffer buffer = commands->buffer;
  tn_device *device = op->base.device;
  vulkan_device *vulkan = device->vulkan;
  const vulkan_range *first = op->tensor_count ? &op->tensors[0]->memory.range : NULL;
  uint64_t bytes = op->tensor_count ? op->tensors[0]->info.bytes : 0;
  vulkan_pass pass = op->pass;
  switch (op->kind) {
  case OPERATION_UPLOAD:
    vulkan_record_copy(vulkan, buffer, staging, first, (VkBufferCopy){op->staging, 0, bytes});
    return TN_OK;
  case OPERATION_DOWNLOAD:
    vulkan_record_copy(vulkan, buffer, first, staging, (VkBufferCopy){0, op->staging, bytes});
    return TN_OK;
  case OPERATION_COPY:
    vulkan_record_copy(vulkan, buffer, first, &op->tensors[1]->memory.range, (VkBufferCopy){0, 0, bytes});
    return TN_OK;
  case OPERATION_DISPATCH:
    return vulkan_kernel_encode(vulkan, op->kernel->compiled, buffer, &op->call, op->spans,
                                (VkDescriptorBufferInfo){0});
  case OPERATION_PASS:
    pass.fault = staging ? vulkan_range_at(staging, op->staging).address : op->callers_table->fault.address;
    pass.seed = device_choose_seed(device, op->table->seed);
    vulkan_program_encode(device_program(op->table->chosen), commands, &pass);
    return TN_OK;
  default: return call_user(op->user.record(op->user.user, buffer), "record");
  }
}

static void encode_barrier(const script *from, VkCommandBuffer buffer) {
  vulkan_device *vulkan = from->base.device->vulkan;
  if (from->uses_any_stage) {
    vulkan_full_barrier(vulkan, buffer);
    return;
  }
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vulkan->vk.CmdPipelineBarrier(buffer, stages, stages, 0, 1, &memory, 0, NULL, 0, NULL);
}

static tn_status encode_stretch(const script *from, size_t first, size_t end, vulkan_commands *commands,
                                const vulkan_range *staging) {
  for (size_t i = first; i < end; i++) {
    if (from->operations[i]->needs_barrier) encode_barrier(from, commands->buffer);
    TRY(fail_context(encode_operation(from->operations[i], commands, staging), "operation %zu", i));
  }
  return TN_OK;
}

tn_status script_encode(const script *from, VkCommandBuffer buffer) {
  for (size_t i = 0; i < from->count; i++) {
    const operation *op = from->operations[i];
    if (op->is_on_host || op->kind <= OPERATION_DOWNLOAD || op->user.before || op->user.after)
      return fail(TN_ERROR_UNSUPPORTED, "operation %zu needs the host, so a command buffer can't hold it", i);
  }
  return encode_stretch(from, 0, from->count, &(vulkan_commands){buffer}, NULL);
}

static tn_status pass_on_host(const operation *op) {
  mutex_lock(op->table_lock);
  tn_status status = tn_submit(op->base.device, TN_DESC(tn_submit_desc, .pipeline = op->table->pipeline,
                                                        .arguments = op->table, .heap = op->heap));
  if (status == TN_OK) status = tn_arguments_check_fault(op->table);
  mutex_unlock(op->table_lock);
  return status;
}

static tn_status call_hook(tn_status (*hook)(void *user), const operation *op, const char *name) {
  return hook ? call_user(hook(op->user.user), name) : TN_OK;
}

static tn_status run_on_host(const operation *op) {
  tn_tensor *const *tensors = op->tensors;
  switch (op->kind) {
  case OPERATION_UPLOAD: return tn_tensor_write(tensors[0], NULL, op->host, tensors[0]->info.bytes);
  case OPERATION_DOWNLOAD: return tn_tensor_read(tensors[0], NULL, op->host, tensors[0]->info.bytes);
  case OPERATION_COPY:
    return tn_tensor_write(tensors[1], NULL, tensors[0]->memory.host, tensors[0]->info.bytes);
  case OPERATION_PASS: return pass_on_host(op);
  default: TRY(call_hook(op->user.before, op, "before")); return call_hook(op->user.after, op, "after");
  }
}

static tn_status before_submit(const playback *p, const operation *op) {
  if (op->is_on_host) return run_on_host(op);
  if (op->kind == OPERATION_UPLOAD) device_count_transfer(op->base.device, true, op->tensors[0]->info.bytes);
  if (op->kind == OPERATION_UPLOAD)
    device_write_range(op->base.device, &p->staging, op->staging, op->host, op->tensors[0]->info.bytes);
  if (op->kind == OPERATION_PASS)
    memset(vulkan_range_at(&p->staging, op->staging).mapped, 0, sizeof(uint32_t));
  return call_hook(op->user.before, op, "before");
}

static tn_status after_finish(const playback *p, const operation *op) {
  if (op->kind == OPERATION_DOWNLOAD)
    device_count_transfer(op->base.device, false, op->tensors[0]->info.bytes);
  if (op->kind == OPERATION_DOWNLOAD)
    device_read_range(op->base.device, op->host, &p->staging, op->staging, op->tensors[0]->info.bytes);
  if (op->kind != OPERATION_PASS) return call_hook(op->user.after, op, "after");
  uint32_t code;
  memcpy(&code, vulkan_range_at(&p->staging, op->staging).mapped, sizeof code);
  return pipeline_report_fault(op->table->pipeline, code);
}

static tn_status visit_stretch(const playback *p, size_t index,
                               tn_status (*visit)(const playback *p, const operation *op)) {
  const script *from = p->script;
  for (size_t i = from->stretch_starts[index]; i < from->stretch_starts[index + 1]; i++)
    TRY(fail_context(visit(p, from->operations[i]), "operation %zu", i));
  return TN_OK;
}

static tn_status stage(void *context, size_t index) { return visit_stretch(context, index, before_submit); }
static tn_status collect(void *context, size_t index) { return visit_stretch(context, index, after_finish); }

static tn_status record(void *context, size_t index, vulkan_commands *commands) {
  const playback *p = context;
  const size_t *starts = p->script->stretch_starts;
  return encode_stretch(p->script, starts[index], starts[index + 1], commands, &p->staging);
}

static tn_status start(playback *p) {
  static const flight_calls calls = {stage, record, collect};
  const script *from = p->script;
  tn_device *device = from->base.device;
  if (!p->flight) TRY(flight_create(device, &calls, from->stretch_count, &p->flight));
  if (from->staging_bytes && !p->staging.owner)
    TRY(vulkan_range_spread(device->vulkan, MEMORY_HOST, from->staging_bytes, &p->staging));
  if (from->count && from->operations[0]->is_on_host) TRY(tn_device_wait(device, TN_FOREVER));
  for (size_t i = 0; i < from->stretch_count; i++) {
    leg *one = &p->flight->legs[i];
    one->is_on_host = from->operations[from->stretch_starts[i]]->is_on_host;
    one->waits_for_earlier = one->has_results = true;
  }
  if (from->draws_seeds) p->flight->is_recorded = false;
  return flight_start(p->flight, p, TN_FOREVER);
}

static void keep_spare(playback *p) {
  mutex_lock(p->script->lock);
  p->next = p->script->spares;
  p->script->spares = p;
  mutex_unlock(p->script->lock);
}

tn_status playback_start(script *from, playback **started) {
  queue_retire(from->base.device);
  mutex_lock(from->lock);
  playback *p = from->spares;
  if (p) from->spares = p->next;
  mutex_unlock(from->lock);
  if (!p) p = calloc(1, sizeof *p);
  *started = p;
  if (!p) return fail(TN_ERROR_MEMORY, "the host has no memory left for a sequence");
  p->script = from;
  tn_status status = start(p);
  if (status != TN_OK) keep_spare(p);
  return status;
}

tn_status playback_finish(playback *started) {
  tn_status status = device_check_messages(started->script->base.device,
                                           flight_finish(started->flight, started, TN_FOREVER));
  keep_spare(started);
  return status;
}

typedef struct sequence_job {
  job base;
  script *script;
  playback *started;
} sequence_job;

static void clear_sequence_job(void *self) { object_release(((sequence_job *)self)->script); }

static tn_status start_sequence(job *self, void **kept) {
  (void)kept;
  sequence_job *work = (sequence_job *)self;
  return playback_start(work->script, &work->started);
}

static tn_status finish_sequence(job *self) { return playback_finish(((sequence_job *)self)->started); }

tn_status tn_stream_evaluate(tn_stream *stream, tn_sequence *sequence, const tn_async_desc *async) {
  tn_async_desc ending;
  script *from;
  TRY(stream_check(stream, async, &ending, sequence, "sequence"));
  TRY(sequence_script(sequence, &from));
  sequence_job *work = object_create(sizeof *work, clear_sequence_job, from->base.device);
  if (!work) {
    object_release(from);
    return TN_ERROR_MEMORY;
  }
  work->script = from;
  work->base.start = start_sequence;
  work->base.finish = finish_sequence;
  work->base.uses = from->host_uses;
  work->base.use_count = from->host_use_count;
  work->base.runs_alone = from->waits_midway;
  return stream_add(stream, &work->base, &ending);
}

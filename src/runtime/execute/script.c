// Evaluating a sequence's operations.
#include "runtime/execute/sequence.h"

#include "runtime/objects/queue.h"

#include <stdlib.h>
#include <string.h>

struct evaluation {
  script *script; // the caller keeps it alive
  struct evaluation *next;
  vulkan_range staging;
  size_t first, end; // the stretch in flight; empty if there is none
  uint64_t ticket;
  bool is_recorded;
  vulkan_commands *commands[]; // for each operation that starts a stretch on the device
};

static void clear_script(void *self) {
  script *gone = self;
  vulkan_device *vulkan = gone->base.device->vulkan;
  for (evaluation *e = gone->spares, *next; e; e = next) {
    next = e->next;
    for (size_t i = 0; i < gone->count; i++) vulkan_commands_return(vulkan, e->commands[i]);
    vulkan_range_destroy(vulkan, &e->staging);
    free(e);
  }
  for (size_t i = 0; i < gone->count; i++) object_release(gone->operations[i]);
  free((void *)gone->operations);
  free(gone->host_uses);
  mutex_destroy(gone->lock);
}

static void add_to_script(script *to, operation *op) {
  to->waits_midway |= op->is_on_host || (op->starts_stretch && to->count);
  to->uses_any_stage |= op->kind == OPERATION_PASS || op->kind == OPERATION_USER;
  to->draws_seeds |= op->table && op->table->chosen->uses_seed && !op->table->seed;
  to->operations[to->count++] = object_retain(op);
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
  tn_status status = made->operations && made->host_uses ? mutex_create(&made->lock) : TN_ERROR_MEMORY;
  if (status != TN_OK) fail(status, "the host has no memory left for a sequence");
  for (size_t i = 0; i < count && status == TN_OK; i++) add_to_script(made, operations[i]);
  return OBJECT_FINISH(status, made, result);
}

static tn_status call_user(tn_status status, const char *function) {
  return status == TN_OK ? TN_OK : fail(status, "its `%s` returned status %d", function, (int)status);
}

// `staging` is NULL in an application's command buffer.
static tn_status encode_operation(const operation *op, VkCommandBuffer buffer, const vulkan_range *staging) {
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
    pass.fault = staging ? staging->address + op->staging : op->callers_table->fault.address;
    pass.seed = device_choose_seed(device, op->table->seed);
    vulkan_program_encode(device_program(op->table->chosen), buffer, &pass);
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

static tn_status encode_stretch(const script *from, size_t first, size_t end, VkCommandBuffer buffer,
                                const vulkan_range *staging) {
  for (size_t i = first; i < end; i++) {
    if (from->operations[i]->needs_barrier) encode_barrier(from, buffer);
    TRY(fail_context(encode_operation(from->operations[i], buffer, staging), "operation %zu", i));
  }
  return TN_OK;
}

tn_status script_encode(const script *from, VkCommandBuffer buffer) {
  for (size_t i = 0; i < from->count; i++) {
    const operation *op = from->operations[i];
    if (op->is_on_host || op->kind <= OPERATION_DOWNLOAD || op->user.before || op->user.after)
      return fail(TN_ERROR_UNSUPPORTED, "operation %zu needs the host, so a command buffer can't hold it", i);
  }
  return encode_stretch(from, 0, from->count, buffer, NULL);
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

static tn_status before_submit(const evaluation *e, const operation *op) {
  if (op->kind == OPERATION_UPLOAD && op->tensors[0]->info.bytes)
    device_copy_on_host(op->base.device, e->staging.mapped + op->staging, op->host,
                        op->tensors[0]->info.bytes);
  if (op->kind == OPERATION_PASS) memset(e->staging.mapped + op->staging, 0, sizeof(uint32_t));
  return call_hook(op->user.before, op, "before");
}

static tn_status after_finish(const evaluation *e, const operation *op) {
  if (op->kind == OPERATION_DOWNLOAD && op->tensors[0]->info.bytes)
    device_copy_on_host(op->base.device, op->host, e->staging.mapped + op->staging,
                        op->tensors[0]->info.bytes);
  if (op->kind != OPERATION_PASS) return call_hook(op->user.after, op, "after");
  uint32_t code;
  memcpy(&code, e->staging.mapped + op->staging, sizeof code);
  return pipeline_report_fault(op->table->pipeline, code);
}

static tn_status submit_stretch(evaluation *e, size_t first, size_t end) {
  const script *from = e->script;
  vulkan_device *vulkan = from->base.device->vulkan;
  for (size_t i = first; i < end; i++)
    TRY(fail_context(before_submit(e, from->operations[i]), "operation %zu", i));
  if (!e->commands[first]) TRY(vulkan_commands_take(vulkan, &e->commands[first]));
  if (!e->is_recorded) {
    TRY(vulkan_commands_begin(vulkan, e->commands[first]));
    TRY(encode_stretch(from, first, end, e->commands[first]->buffer, &e->staging));
    TRY(vulkan_commands_end(vulkan, e->commands[first]));
  }
  TRY(vulkan_submit(vulkan, &(vulkan_work){.commands = e->commands[first]}, &e->ticket));
  e->first = first;
  e->end = end;
  return TN_OK;
}

static tn_status finish_stretch(evaluation *e) {
  size_t first = e->first, end = e->end;
  if (first == end) return TN_OK;
  e->first = end;
  vulkan_device *vulkan = e->script->base.device->vulkan;
  TRY(vulkan_wait_eagerly(vulkan, (vulkan_point){vulkan->progress.semaphore, e->ticket}));
  for (size_t i = first; i < end; i++)
    TRY(fail_context(after_finish(e, e->script->operations[i]), "operation %zu", i));
  return TN_OK;
}

static tn_status run_stretches(evaluation *e) {
  const script *from = e->script;
  tn_device *device = from->base.device;
  if (from->staging_bytes && !e->staging.owner)
    TRY(vulkan_range_create(device->vulkan, MEMORY_HOST, from->staging_bytes, &e->staging));
  if (from->count && from->operations[0]->is_on_host) TRY(tn_device_wait(device, TN_FOREVER));
  for (size_t first = 0, end; first < from->count; first = end) {
    for (end = first + 1; end < from->count && !from->operations[end]->starts_stretch;) end++;
    TRY(finish_stretch(e));
    const operation *op = from->operations[first];
    TRY(op->is_on_host ? fail_context(run_on_host(op), "operation %zu", first)
                       : submit_stretch(e, first, end));
  }
  e->is_recorded = !from->draws_seeds;
  return TN_OK;
}

static void keep_spare(evaluation *e) {
  mutex_lock(e->script->lock);
  e->next = e->script->spares;
  e->script->spares = e;
  mutex_unlock(e->script->lock);
}

tn_status evaluation_start(script *from, evaluation **started) {
  queue_retire(from->base.device);
  mutex_lock(from->lock);
  evaluation *e = from->spares;
  if (e) from->spares = e->next;
  mutex_unlock(from->lock);
  if (!e) e = calloc(1, sizeof *e + from->count * sizeof(vulkan_commands *));
  *started = e;
  if (!e) return fail(TN_ERROR_MEMORY, "the host has no memory left for an evaluation");
  e->script = from;
  tn_status status = run_stretches(e);
  if (status != TN_OK) keep_spare(e);
  return status;
}

tn_status evaluation_finish(evaluation *started) {
  tn_status status = device_check_messages(started->script->base.device, finish_stretch(started));
  keep_spare(started);
  return status;
}

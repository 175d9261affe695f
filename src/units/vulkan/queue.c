#include "units/vulkan/queue.h"

#include "base/number.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

#define POLL_SECONDS 0.002
#define RETRY_SECONDS 0.001
#define MOST_TRIES 1000
// A wait looks this often whether another thread has lost the device, and with it a signal from the host.
#define WAIT_SLICE_NS ((uint64_t)500 * 1000 * 1000)

static void destroy_commands(vulkan_device *device, vulkan_commands *commands) {
  vulkan_object_destroy(device, &commands->pool);
  free((void *)commands->buffers);
  free(commands);
}

static tn_status create_pool(vulkan_device *device, vulkan_commands *commands) {
  VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .queueFamilyIndex = commands->is_for_lanes ? device->physical.copy_family
                                                                             : device->physical.queue_family};
  VkResult result = device->vk.CreateCommandPool(device->handle, &pool, NULL, &commands->pool.command_pool);
  return vulkan_object_adopt(device, &commands->pool, VK_OBJECT_TYPE_COMMAND_POOL, result,
                             "create a command pool");
}

static tn_status take_commands(vulkan_device *device, bool is_for_lanes, vulkan_commands **commands) {
  mutex_lock(device->queue_lock);
  *commands = device->spare_commands[is_for_lanes];
  if (*commands) device->spare_commands[is_for_lanes] = (*commands)->next;
  mutex_unlock(device->queue_lock);
  if (*commands) return TN_OK;
  vulkan_commands *made = calloc(1, sizeof *made);
  if (!made) return vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate a command buffer");
  made->is_for_lanes = is_for_lanes;
  tn_status status = create_pool(device, made);
  if (status == TN_OK)
    *commands = made;
  else
    destroy_commands(device, made);
  return status;
}

tn_status vulkan_commands_take(vulkan_device *device, vulkan_commands **commands) {
  return take_commands(device, false, commands);
}

tn_status vulkan_lane_commands_take(vulkan_device *device, vulkan_commands **commands) {
  return take_commands(device, true, commands);
}

void vulkan_commands_return(vulkan_device *device, vulkan_commands *commands) {
  if (!commands) return;
  mutex_lock(device->queue_lock);
  commands->next = device->spare_commands[commands->is_for_lanes];
  device->spare_commands[commands->is_for_lanes] = commands;
  mutex_unlock(device->queue_lock);
}

static void barrier(vulkan_device *device, VkCommandBuffer buffer, VkPipelineStageFlags host_stage,
                    VkAccessFlags host_access) {
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                            VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | host_access};
  device->vk.CmdPipelineBarrier(buffer, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | host_stage, 0, 1, &memory, 0, NULL, 0,
                                NULL);
}

void vulkan_full_barrier(vulkan_device *device, VkCommandBuffer buffer) { barrier(device, buffer, 0, 0); }

static VkResult allocate_buffer(vulkan_device *device, vulkan_commands *commands) {
  VkCommandBuffer *more = (VkCommandBuffer *)realloc((void *)commands->buffers,
                                                     (commands->capacity + 1) * sizeof(VkCommandBuffer));
  if (!more) return VK_ERROR_OUT_OF_HOST_MEMORY;
  commands->buffers = more;
  VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandPool = commands->pool.command_pool,
                                      .commandBufferCount = 1};
  VkResult result = device->vk.AllocateCommandBuffers(device->handle, &info, &more[commands->capacity]);
  commands->capacity += result == VK_SUCCESS;
  return result;
}

// After a failure, `buffer` is as it was.
static VkResult begin_buffer(vulkan_device *device, vulkan_commands *commands) {
  VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkResult result = commands->count < commands->capacity ? VK_SUCCESS : allocate_buffer(device, commands);
  if (result == VK_SUCCESS) result = device->vk.BeginCommandBuffer(commands->buffers[commands->count], &info);
  if (result != VK_SUCCESS) return result;
  commands->buffer = commands->buffers[commands->count++];
  commands->seconds = 0;
  vulkan_full_barrier(device, commands->buffer);
  return VK_SUCCESS;
}

tn_status vulkan_commands_begin(vulkan_device *device, vulkan_commands *commands) {
  TRY(vulkan_check(device->vk.ResetCommandPool(device->handle, commands->pool.command_pool, 0),
                   "reset a command pool"));
  commands->count = 0;
  commands->failure = VK_SUCCESS;
  return vulkan_check(begin_buffer(device, commands), "begin a command buffer");
}

void vulkan_commands_continue(vulkan_device *device, vulkan_commands *commands) {
  VkCommandBuffer full = commands->buffer;
  if (!commands->failure) commands->failure = begin_buffer(device, commands);
  if (!commands->failure) commands->failure = device->vk.EndCommandBuffer(full);
}

tn_status vulkan_commands_end(vulkan_device *device, vulkan_commands *commands) {
  barrier(device, commands->buffer, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  VkResult result = device->vk.EndCommandBuffer(commands->buffer);
  return vulkan_check(commands->failure ? commands->failure : result, "record a command buffer");
}

void vulkan_record_copy(vulkan_device *device, VkCommandBuffer buffer, const vulkan_range *from,
                        const vulkan_range *to, VkBufferCopy region) {
  for (uint64_t done = 0, bytes; done < region.size; done += bytes) {
    vulkan_range source = vulkan_range_at(from, region.srcOffset + done);
    vulkan_range target = vulkan_range_at(to, region.dstOffset + done);
    bytes = min_i64(region.size - done, min_i64(source.bytes, target.bytes));
    device->vk.CmdCopyBuffer(buffer, source.buffer, target.buffer, 1,
                             &(VkBufferCopy){source.offset, target.offset, bytes});
  }
}

tn_status vulkan_timeline_create(vulkan_device *device, vulkan_object *timeline) {
  VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                    .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
  VkResult result = device->vk.CreateSemaphore(device->handle, &info, NULL, &timeline->semaphore);
  return vulkan_object_adopt(device, timeline, VK_OBJECT_TYPE_SEMAPHORE, result, "create a semaphore");
}

// After a loss, a wait may succeed although its work never ran.
static tn_status check_progress(vulkan_device *device, VkResult result, const char *action) {
  if (result == VK_ERROR_DEVICE_LOST) device->is_lost = true;
  return vulkan_check(device->is_lost ? VK_ERROR_DEVICE_LOST : result, action);
}

// A failed wait would leave work running on memory that is about to be freed, and a failed signal would leave
// others waiting. So these calls outlast a shortage of memory, or else the device counts as lost.
static bool should_repeat(vulkan_device *device, VkResult result, int *tries) {
  if (result != VK_ERROR_OUT_OF_HOST_MEMORY && result != VK_ERROR_OUT_OF_DEVICE_MEMORY) return false;
  if (++*tries == MOST_TRIES) device->is_lost = true;
  if (device->is_lost) return false;
  sleep_seconds(RETRY_SECONDS);
  return true;
}

tn_status vulkan_timeline_read(vulkan_device *device, VkSemaphore timeline, uint64_t *value) {
  VkResult result;
  int tries = 0;
  do result = device->vk.GetSemaphoreCounterValue(device->handle, timeline, value);
  while (should_repeat(device, result, &tries));
  return check_progress(device, result, "read a semaphore");
}

tn_status vulkan_timeline_signal(vulkan_device *device, vulkan_point point) {
  VkSemaphoreSignalInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, point.semaphore, point.value};
  VkResult result;
  int tries = 0;
  do result = device->vk.SignalSemaphore(device->handle, &info);
  while (should_repeat(device, result, &tries));
  return check_progress(device, result, "signal a semaphore");
}

tn_status vulkan_timeline_wait(vulkan_device *device, vulkan_point point, uint64_t timeout_ns) {
  VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                              .semaphoreCount = 1,
                              .pSemaphores = &point.semaphore,
                              .pValues = &point.value};
  VkResult result;
  int tries = 0;
  uint64_t left = timeout_ns;
  do {
    uint64_t slice = left < WAIT_SLICE_NS ? left : WAIT_SLICE_NS;
    result = device->vk.WaitSemaphores(device->handle, &info, slice);
    if (result == VK_TIMEOUT && left != TN_FOREVER) left -= slice;
  } while (result == VK_TIMEOUT ? left && !device->is_lost : should_repeat(device, result, &tries));
  if (result == VK_TIMEOUT && !device->is_lost)
    return fail(TN_ERROR_TIMEOUT, "the device had not finished after %g ms. It may still finish.",
                (double)timeout_ns * 1e-6);
  return check_progress(device, result, "wait for the device");
}

static void lock_queues(vulkan_device *device) {
  if (device->lock_queue) device->lock_queue(device->user);
  mutex_lock(device->queue_lock);
}

static void unlock_queues(vulkan_device *device) {
  mutex_unlock(device->queue_lock);
  if (device->unlock_queue) device->unlock_queue(device->user);
}

// Binds keep no order with submits, so this one has a semaphore of its own.
tn_status vulkan_bind_sparse(vulkan_device *device, VkBuffer buffer, VkSparseMemoryBind part) {
  vulkan_object bound = {0};
  TRY(vulkan_timeline_create(device, &bound));
  vulkan_point done = {bound.semaphore, 1};
  VkTimelineSemaphoreSubmitInfo timeline = {.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &done.value};
  VkBindSparseInfo info = {.sType = VK_STRUCTURE_TYPE_BIND_SPARSE_INFO,
                           .pNext = &timeline,
                           .bufferBindCount = 1,
                           .pBufferBinds = &(VkSparseBufferMemoryBindInfo){buffer, 1, &part},
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &done.semaphore};
  lock_queues(device);
  VkResult result = device->vk.QueueBindSparse(device->queue, 1, &info, VK_NULL_HANDLE);
  unlock_queues(device);
  tn_status status = result == VK_SUCCESS ? vulkan_timeline_wait(device, done, TN_FOREVER)
                                          : check_progress(device, result, "bind memory");
  vulkan_object_destroy(device, &bound);
  return status;
}

// `buffer` may be NULL.
static VkResult submit_one(vulkan_device *device, const vulkan_work *work, const VkCommandBuffer *buffer,
                           uint64_t *ticket) {
  vulkan_lane *lane = work->lane;
  VkSemaphore signalled[] = {lane ? lane->progress.semaphore : device->progress.semaphore,
                             work->signal.semaphore};
  uint64_t values[] = {0, work->signal.value};
  VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  VkTimelineSemaphoreSubmitInfo timeline = {.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .waitSemaphoreValueCount = work->wait.semaphore ? 1 : 0,
                                            .pWaitSemaphoreValues = &work->wait.value,
                                            .signalSemaphoreValueCount = work->signal.semaphore ? 2 : 1,
                                            .pSignalSemaphoreValues = values};
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .pNext = &timeline,
                       .waitSemaphoreCount = timeline.waitSemaphoreValueCount,
                       .pWaitSemaphores = &work->wait.semaphore,
                       .pWaitDstStageMask = &stage,
                       .commandBufferCount = buffer ? 1 : 0,
                       .pCommandBuffers = buffer,
                       .signalSemaphoreCount = timeline.signalSemaphoreValueCount,
                       .pSignalSemaphores = signalled};
  *ticket = values[0] = (lane ? lane->submits : device->submits) + 1;
  VkResult result =
      device->is_lost ? VK_ERROR_DEVICE_LOST
                      : device->vk.QueueSubmit(lane ? lane->queue : device->queue, 1, &info, VK_NULL_HANDLE);
  if (result == VK_SUCCESS && lane) lane->submits++;
  if (result == VK_SUCCESS && !lane) device->submits++;
  return result;
}

// The lock keeps other work from coming between the command buffers. Once one is running, the rest must
// follow.
tn_status vulkan_submit(vulkan_device *device, const vulkan_work *work, uint64_t *ticket) {
  uint32_t count = work->commands ? work->commands->count : 1;
  VkResult result = VK_SUCCESS;
  *ticket = 0;
  lock_queues(device);
  for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++) {
    vulkan_work part = *work;
    if (i > 0) part.wait = (vulkan_point){0};
    if (i + 1 < count) part.signal = (vulkan_point){0};
    int tries = 0;
    do result = submit_one(device, &part, work->commands ? &work->commands->buffers[i] : NULL, ticket);
    while (i > 0 && should_repeat(device, result, &tries));
  }
  unlock_queues(device);
  // Work that was submitted is its caller's to wait for, even if the device has been lost since.
  return result == VK_SUCCESS ? TN_OK : check_progress(device, result, "submit work");
}

tn_status vulkan_wait(vulkan_device *device, uint64_t ticket, uint64_t timeout_ns) {
  return vulkan_timeline_wait(device, (vulkan_point){device->progress.semaphore, ticket}, timeout_ns);
}

tn_status vulkan_wait_eagerly_within(vulkan_device *device, vulkan_point point, uint64_t timeout_ns) {
  uint64_t reached = 0;
  // A software driver needs the core.
  bool polls = !device->physical.caps.software && (double)timeout_ns * 1e-9 > 10 * POLL_SECONDS;
  double end = polls ? clock_seconds() + POLL_SECONDS : 0;
  while (reached < point.value && clock_seconds() < end)
    TRY(vulkan_timeline_read(device, point.semaphore, &reached));
  return vulkan_timeline_wait(device, point, timeout_ns);
}

tn_status vulkan_wait_eagerly(vulkan_device *device, vulkan_point point) {
  return vulkan_wait_eagerly_within(device, point, TN_FOREVER);
}

tn_status vulkan_commands_finish(vulkan_device *device, vulkan_commands *commands) {
  uint64_t ticket;
  TRY(vulkan_commands_end(device, commands));
  TRY(vulkan_submit(device, &(vulkan_work){.commands = commands}, &ticket));
  return vulkan_wait_eagerly(device, (vulkan_point){device->progress.semaphore, ticket});
}

static tn_status copy_now(vulkan_device *device, const vulkan_range *from, const vulkan_range *to) {
  vulkan_commands *commands;
  TRY(vulkan_commands_take(device, &commands));
  tn_status status = vulkan_commands_begin(device, commands);
  if (status == TN_OK) {
    vulkan_record_copy(device, commands->buffer, from, to, (VkBufferCopy){.size = from->bytes});
    status = vulkan_commands_finish(device, commands);
  }
  vulkan_commands_return(device, commands);
  return status;
}

tn_status vulkan_queue_finish(vulkan_device *device) {
  return copy_now(device, &(vulkan_range){0}, &(vulkan_range){0});
}

// Many discrete GPUs map only 256 MiB, for all programs together.
#define LARGEST_IN_WINDOW ((uint64_t)256 << 10)

// `fill` needs its bytes in one piece.
static tn_status fill_staging(const vulkan_range *staging, tn_status (*fill)(void *context, void *data),
                              void *context) {
  if (!staging->rest) return fill(context, staging->mapped);
  uint8_t *whole = malloc(staging->bytes);
  if (!whole) return fail(TN_ERROR_MEMORY, "the host has no memory left for an upload");
  tn_status status = fill(context, whole);
  for (const vulkan_range *piece = staging; piece && status == TN_OK; piece = piece->rest)
    memcpy(piece->mapped, whole + (staging->bytes - piece->bytes), vulkan_range_at(piece, 0).bytes);
  free(whole);
  return status;
}

tn_status vulkan_upload(vulkan_device *device, uint64_t bytes, bool in_frame,
                        tn_status (*fill)(void *context, void *data), void *context, vulkan_range *range) {
  vulkan_range staging = {0};
  bool takes_window = in_frame && bytes <= LARGEST_IN_WINDOW && !device->physical.shares_memory;
  TRY(vulkan_range_create(device, takes_window ? MEMORY_WINDOW : MEMORY_DEVICE, bytes, range));
  tn_status status = range->mapped ? TN_OK : vulkan_range_spread(device, MEMORY_HOST, bytes, &staging);
  if (status == TN_OK) status = fill_staging(range->mapped ? range : &staging, fill, context);
  if (status == TN_OK && !range->mapped) status = copy_now(device, &staging, range);
  vulkan_range_destroy(device, &staging);
  if (status != TN_OK) vulkan_range_destroy(device, range);
  return status;
}

void vulkan_queue_free(vulkan_device *device) {
  for (size_t i = 0; i < COUNT_OF(device->spare_commands); i++) {
    for (vulkan_commands *commands = device->spare_commands[i], *next; commands; commands = next) {
      next = commands->next;
      destroy_commands(device, commands);
    }
  }
}

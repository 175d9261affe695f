// Tenon's own command buffers, and the queue that runs them in order.
#pragma once

#include "units/vulkan/memory.h"

// One thread records at a time, so each has a pool of its own. Long work goes on in further command buffers,
// which are submitted one by one. An application's command buffer is one with only `buffer` set.
typedef struct vulkan_commands {
  VkCommandBuffer buffer; // the one to record in
  double seconds;         // estimated, of what it holds
  vulkan_object pool;
  VkCommandBuffer *buffers;
  uint32_t count, capacity;
  VkResult failure; // for vulkan_commands_end to report
  bool is_for_lanes;
  struct vulkan_commands *next;
} vulkan_commands;

tn_status vulkan_commands_take(vulkan_device *device, vulkan_commands **commands);
tn_status vulkan_lane_commands_take(vulkan_device *device, vulkan_commands **commands);
// They must not be running. Takes NULL.
void vulkan_commands_return(vulkan_device *device, vulkan_commands *commands);
// What lies between these sees all earlier work on the queue, and is seen by all later work and by the host.
tn_status vulkan_commands_begin(vulkan_device *device, vulkan_commands *commands);
tn_status vulkan_commands_end(vulkan_device *device, vulkan_commands *commands);
// Ends `buffer`, and begins another in its place, after a full barrier. It has no state of the last one's.
void vulkan_commands_continue(vulkan_device *device, vulkan_commands *commands);
// Between any earlier and any later command.
void vulkan_full_barrier(vulkan_device *device, VkCommandBuffer buffer);
// The offsets count from the start of each range. Takes 0 bytes.
void vulkan_record_copy(vulkan_device *device, VkCommandBuffer buffer, const vulkan_range *from,
                        const vulkan_range *to, VkBufferCopy region);

// A value of a timeline semaphore. All zeros is none.
typedef struct vulkan_point {
  VkSemaphore semaphore;
  uint64_t value;
} vulkan_point;

tn_status vulkan_timeline_create(vulkan_device *device, vulkan_object *timeline);
// But for a timeout, these three and the waits below fail only on a lost device.
tn_status vulkan_timeline_read(vulkan_device *device, VkSemaphore timeline, uint64_t *value);
tn_status vulkan_timeline_signal(vulkan_device *device, vulkan_point point);
tn_status vulkan_timeline_wait(vulkan_device *device, vulkan_point point, uint64_t timeout_ns);

typedef struct vulkan_work {
  const vulkan_commands *commands; // may be NULL
  vulkan_point wait, signal;
  vulkan_lane *lane; // NULL means the main queue
} vulkan_work;

// Returns when the part of the buffer has its memory.
tn_status vulkan_bind_sparse(vulkan_device *device, VkBuffer buffer, VkSparseMemoryBind part);

// Tickets count up from 1, on each queue's `progress`. Each command buffer has one, and this gives the last.
tn_status vulkan_submit(vulkan_device *device, const vulkan_work *work, uint64_t *ticket);
tn_status vulkan_wait(vulkan_device *device, uint64_t ticket, uint64_t timeout_ns);
// Waking a thread takes as long as a small pass, so this polls for a while before it sleeps.
tn_status vulkan_wait_eagerly(vulkan_device *device, vulkan_point point);
tn_status vulkan_wait_eagerly_within(vulkan_device *device, vulkan_point point, uint64_t timeout_ns);
// Returns when the host sees what all earlier work on the queue wrote, even if that was the application's.
tn_status vulkan_queue_finish(vulkan_device *device);
// Ends, submits and waits.
tn_status vulkan_commands_finish(vulkan_device *device, vulkan_commands *commands);

// Makes a range of device memory from what `fill` writes, and waits until it is there. `in_frame`, a small
// one does without the queue, which may be the application's.
tn_status vulkan_upload(vulkan_device *device, uint64_t bytes, bool in_frame,
                        tn_status (*fill)(void *context, void *data), void *context, vulkan_range *range);

void vulkan_queue_free(vulkan_device *device);

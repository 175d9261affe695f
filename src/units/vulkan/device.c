#include "units/vulkan/device.h"

#include "units/vulkan/descriptors.h"
#include "units/vulkan/image.h"
#include "units/vulkan/memory.h"
#include "units/vulkan/queue.h"
#include "units/vulkan/shader.h"

#include <stdlib.h>

// Windows and amdgpu reset a GPU after 2 s of one submit. This lets a device be 40 times slower than
// estimated.
#define LONGEST_SUBMIT_SECONDS 0.05

tn_status vulkan_object_adopt(vulkan_device *device, vulkan_object *object, VkObjectType type,
                              VkResult result, const char *action) {
  TRY(vulkan_check(result, action));
  object->type = type;
  mutex_lock(device->object_lock);
  object->next = device->objects;
  object->place = &device->objects;
  if (object->next) object->next->place = &object->next;
  device->objects = object;
  mutex_unlock(device->object_lock);
  return TN_OK;
}

void vulkan_object_destroy(vulkan_device *device, vulkan_object *object) {
  mutex_lock(device->object_lock);
  bool is_alive = object->place != NULL;
  if (is_alive) {
    *object->place = object->next;
    if (object->next) object->next->place = object->place;
    object->place = NULL;
  }
  mutex_unlock(device->object_lock);
  if (!is_alive) return;
  const vulkan_device_api *vk = &device->vk;
  switch (object->type) {
  case VK_OBJECT_TYPE_BUFFER: vk->DestroyBuffer(device->handle, object->buffer, NULL); break;
  case VK_OBJECT_TYPE_DEVICE_MEMORY: vk->FreeMemory(device->handle, object->memory, NULL); break;
  case VK_OBJECT_TYPE_COMMAND_POOL: vk->DestroyCommandPool(device->handle, object->command_pool, NULL); break;
  case VK_OBJECT_TYPE_DESCRIPTOR_POOL:
    vk->DestroyDescriptorPool(device->handle, object->descriptor_pool, NULL);
    break;
  case VK_OBJECT_TYPE_DESCRIPTOR_SET_LAYOUT:
    vk->DestroyDescriptorSetLayout(device->handle, object->set_layout, NULL);
    break;
  case VK_OBJECT_TYPE_IMAGE_VIEW: vk->DestroyImageView(device->handle, object->image_view, NULL); break;
  case VK_OBJECT_TYPE_SAMPLER: vk->DestroySampler(device->handle, object->sampler, NULL); break;
  case VK_OBJECT_TYPE_PIPELINE: vk->DestroyPipeline(device->handle, object->pipeline, NULL); break;
  case VK_OBJECT_TYPE_PIPELINE_LAYOUT: vk->DestroyPipelineLayout(device->handle, object->layout, NULL); break;
  case VK_OBJECT_TYPE_QUERY_POOL: vk->DestroyQueryPool(device->handle, object->query_pool, NULL); break;
  default: vk->DestroySemaphore(device->handle, object->semaphore, NULL); break;
  }
}

static tn_status allocate_device(const tn_device_desc *options, vulkan_device **result) {
  vulkan_device *device = *result = calloc(1, sizeof *device);
  if (!device) {
    fail(TN_ERROR_MEMORY, "the host has no memory left for a device");
    return TN_ERROR_MEMORY;
  }
  device->instance.on_message = options->on_message;
  device->instance.user = options->user;
  disk_cache_open(&device->disk, options->cache_dir, DISK_CACHE_BYTES);
  TRY(mutex_create(&device->object_lock));
  TRY(mutex_create(&device->memory_lock));
  TRY(mutex_create(&device->set_lock));
  TRY(mutex_create(&device->queue_lock));
  TRY(mutex_create(&device->shaders.lock));
  device->kernels.lock = device->shaders.lock;
  return TN_OK;
}

static tn_status start_device(vulkan_device *device) {
  TRY(vulkan_load_device(device->instance.vk.GetDeviceProcAddr, device->handle, &device->vk));
  // An application's device gives the function only if it has the extension on.
  device->physical.pushes_descriptors &= device->vk.CmdPushDescriptorSetKHR != NULL;
  device->physical.caps.conditional_rendering &= device->vk.CmdBeginConditionalRenderingEXT != NULL;
  device->longest_submit = LONGEST_SUBMIT_SECONDS;
  device->buffer_usage = VULKAN_BUFFER_USAGE;
  if (device->physical.caps.conditional_rendering)
    device->buffer_usage |= VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT;
  if (!device->queue)
    device->vk.GetDeviceQueue(device->handle, device->physical.queue_family, 0, &device->queue);
  TRY(vulkan_timeline_create(device, &device->progress));
  for (uint32_t i = 0; i < device->physical.copy_queues; i++) {
    vulkan_lane *lane = &device->lanes[i];
    if (!lane->queue)
      device->vk.GetDeviceQueue(device->handle, device->physical.copy_family, i, &lane->queue);
    TRY(vulkan_timeline_create(device, &lane->progress));
  }
  return vulkan_kernel_layout_create(device);
}

static tn_status create_logical_device(vulkan_device *device) {
  vulkan_feature_chain chain;
  vulkan_physical_chain(&device->physical, &chain);
  // So that a user's kernel that goes past a binding's end does no harm. Tenon's own use addresses.
  chain.core.features.robustBufferAccess = device->physical.can_be_robust;
  static const float priorities[COPY_LANES] = {1, 1};
  VkDeviceQueueCreateInfo queues[] = {
      {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, device->physical.queue_family, 1, priorities},
      {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, device->physical.copy_family,
       device->physical.copy_queues, priorities}};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &chain.core,
                             .queueCreateInfoCount = device->physical.copy_queues ? 2 : 1,
                             .pQueueCreateInfos = queues,
                             .enabledExtensionCount = chain.extension_count,
                             .ppEnabledExtensionNames = chain.extensions};
  TRY(vulkan_check(device->instance.vk.CreateDevice(device->physical.handle, &info, NULL, &device->handle),
                   "create a device"));
  device->is_owned = true;
  return start_device(device);
}

// Leaves the physical device empty if the index is the cpu device's.
static tn_status choose_physical(vulkan_device *device, const tn_device_desc *options) {
  vulkan_physical_list *list = calloc(1, sizeof *list);
  if (!list) return fail(TN_ERROR_MEMORY, "the host has no memory left for a list of devices");
  tn_status started = vulkan_instance_create(&device->instance, options->validate);
  tn_status listed =
      started == TN_OK ? vulkan_physical_enumerate(&device->instance, options->hide, list) : started;
  uint32_t count = list->count;
  if (options->index < count) device->physical = list->items[options->index];
  free(list);
  bool needs_vulkan = options->units && !(options->units & TN_UNIT_CPU);
  // A list that is short for want of memory would give the index to another device.
  if (listed == TN_ERROR_MEMORY) return listed;
  if (count == 0 && (needs_vulkan || options->validate))
    return fail_context(TN_ERROR_DEVICE, "%s", needs_vulkan ? "there is no gpu unit" : "validation is on");
  if (options->index > count)
    return fail(TN_ERROR_ARGUMENT, "there is no device %u. The devices are 0 to %u.", options->index, count);
  return TN_OK;
}

static void discard(vulkan_device **device) {
  if (*device) vulkan_device_close(*device);
  vulkan_device_free(*device);
  *device = NULL;
}

tn_status vulkan_device_create(const tn_device_desc *options, vulkan_device **device) {
  TRY(vulkan_check_process());
  tn_status status = allocate_device(options, device);
  mutex_lock(process_lock());
  if (status == TN_OK) status = choose_physical(*device, options);
  if (status == TN_OK && (*device)->physical.handle) status = create_logical_device(*device);
  mutex_unlock(process_lock());
  if (status != TN_OK || !(*device)->handle) discard(device);
  return status;
}

static tn_status borrow_device(vulkan_device *device, const tn_vulkan_desc *desc, uint32_t hide) {
  TRY(vulkan_instance_borrow(&device->instance, desc->instance, desc->get_instance_proc_addr));
  vulkan_choice choice = {.hide = hide, .enabled = desc->features, .queue_family = &desc->queue_family};
  if (desc->transfer_queue) choice.copy_family = &desc->transfer_family;
  TRY(vulkan_physical_describe(&device->instance, desc->physical_device, &choice, &device->physical));
  if (device->physical.copy_queues) device->lanes[LANE_UP].queue = desc->transfer_queue;
  device->handle = desc->device;
  device->queue = desc->queue;
  device->lock_queue = desc->lock_queue;
  device->unlock_queue = desc->unlock_queue;
  device->allocate_memory = desc->allocate_memory;
  device->free_memory = desc->free_memory;
  device->user = desc->user;
  return start_device(device);
}

tn_status vulkan_device_import(const tn_vulkan_desc *desc, const tn_device_desc *options,
                               vulkan_device **device) {
  tn_status status = allocate_device(options, device);
  mutex_lock(process_lock());
  if (status == TN_OK) status = borrow_device(*device, desc, options->hide);
  mutex_unlock(process_lock());
  if (status != TN_OK) discard(device);
  return status;
}

tn_status vulkan_device_create_absent(const vulkan_physical *physical, vulkan_device **device) {
  tn_status status = allocate_device(&(tn_device_desc){.cache_dir = ""}, device);
  if (status == TN_OK)
    (*device)->physical = *physical;
  else
    discard(device);
  return status;
}

void vulkan_device_close(vulkan_device *device) {
  // A lost device has nothing left to wait for.
  if (device->submits) (void)vulkan_wait(device, device->submits, TN_FOREVER);
  for (vulkan_lane *lane = device->lanes; lane < device->lanes + COPY_LANES; lane++)
    if (lane->submits)
      (void)vulkan_timeline_wait(device, (vulkan_point){lane->progress.semaphore, lane->submits}, TN_FOREVER);
  while (device->objects) vulkan_object_destroy(device, device->objects);
  vulkan_memory_close(device);
  mutex_lock(process_lock());
  if (device->is_owned) device->vk.DestroyDevice(device->handle, NULL);
  vulkan_instance_close(&device->instance);
  mutex_unlock(process_lock());
}

void vulkan_device_free(vulkan_device *device) {
  if (!device) return;
  vulkan_shaders_free(device);
  vulkan_queue_free(device);
  vulkan_sets_free(device);
  vulkan_memory_free(device);
  mutex_destroy(device->shaders.lock);
  mutex_destroy(device->queue_lock);
  mutex_destroy(device->set_lock);
  mutex_destroy(device->memory_lock);
  mutex_destroy(device->object_lock);
  free(device);
}

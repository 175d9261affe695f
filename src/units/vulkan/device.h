// A Vulkan device, Tenon's or the application's. Any thread may use it.
#pragma once

#include "base/share.h"
#include "units/vulkan/disk_cache.h"
#include "units/vulkan/physical.h"

typedef struct vulkan_device vulkan_device;

// A Vulkan object that is destroyed with the device, unless its owner does so first. It must not move.
typedef struct vulkan_object {
  VkObjectType type;
  union {
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkCommandPool command_pool;
    VkDescriptorPool descriptor_pool;
    VkDescriptorSetLayout set_layout;
    VkImageView image_view;
    VkSampler sampler;
    VkPipeline pipeline;
    VkPipelineLayout layout;
    VkQueryPool query_pool;
    VkSemaphore semaphore;
  };
  struct vulkan_object *next, **place; // `place` is NULL if it is not alive
} vulkan_object;

// Takes the result of the call that filled in the object's handle.
tn_status vulkan_object_adopt(vulkan_device *device, vulkan_object *object, VkObjectType type,
                              VkResult result, const char *action);
// Takes one that is all zeros, or that went with the device.
void vulkan_object_destroy(vulkan_device *device, vulkan_object *object);

typedef enum vulkan_memory_kind {
  MEMORY_DEVICE,
  MEMORY_HOST,   // mapped, coherent, and cached where the device allows
  MEMORY_WINDOW, // mapped for writing, and the device's own where it allows. That may be scarce.
  MEMORY_KIND_COUNT
} vulkan_memory_kind;

// A queue that only copies, beside the main one.
typedef struct vulkan_lane {
  VkQueue queue; // null if the device has no such queue
  vulkan_object progress;
  uint64_t submits;
} vulkan_lane;

enum { LANE_UP, LANE_DOWN };

#define RECENT_SHADERS 512

struct vulkan_device {
  vulkan_instance instance;
  vulkan_physical physical;
  VkDevice handle;
  vulkan_device_api vk;
  bool is_owned;
  void *user;          // for the application's callbacks
  atomic_bool is_lost; // every submit and wait then fails
  mutex *object_lock;
  vulkan_object *objects;

  mutex *memory_lock;
  struct vulkan_block *blocks[MEMORY_KIND_COUNT];
  struct vulkan_guest *guests;                 // the application's buffers
  atomic_uint_fast64_t held_bytes, used_bytes; // in allocations, and in ranges of those
  // The application's allocator, if it has lent one.
  tn_vulkan_allocate_fn allocate_memory;
  tn_vulkan_free_fn free_memory;
  VkBufferUsageFlags buffer_usage; // of Tenon's own

  mutex *set_lock;
  struct descriptor_set *sets; // where descriptors can't be pushed

  mutex *queue_lock; // guards the queues and the spare commands
  VkQueue queue;
  void (*lock_queue)(void *user), (*unlock_queue)(void *user);
  vulkan_object progress;       // a timeline semaphore that counts finished submits
  atomic_uint_fast64_t submits; // and so the last ticket
  double longest_submit;        // in estimated seconds
  vulkan_lane lanes[COPY_LANES];
  struct vulkan_commands *spare_commands[2]; // for the main queue, and for the lanes

  vulkan_object layout;       // of every kernel
  vulkan_object image_layout; // of each of its descriptor sets
  share_table shaders;
  share_table kernels; // the user's own; it borrows the lock of `shaders`
  // The newest shaders outlive their pipelines, because the next one often wants them again.
  _Atomic(struct vulkan_shader *) recent_shaders[RECENT_SHADERS];
  atomic_size_t shaders_made;
  atomic_uint_fast64_t shaders_compiled, shaders_from_disk;
  disk_cache disk;
  atomic_uint lane_layout; // its code plus 1, once that is measured
  atomic_uint matrix_rate; // 0 until probes/rate.c has judged it
};

// Both take `options` with the environment already applied. This one gives NULL and no error if its index is
// the one after the last Vulkan device, which is the cpu device's.
tn_status vulkan_device_create(const tn_device_desc *options, vulkan_device **device);
tn_status vulkan_device_import(const tn_vulkan_desc *desc, const tn_device_desc *options,
                               vulkan_device **device);
// One that is only described. It has no handle, and its shaders go no further than SPIR-V.
tn_status vulkan_device_create_absent(const vulkan_physical *physical, vulkan_device **device);
// Waits for the queue and destroys every Vulkan object. What was made from the device can then only be freed.
void vulkan_device_close(vulkan_device *device);
// Comes after all that was made from the device has been freed. Takes NULL.
void vulkan_device_free(vulkan_device *device);

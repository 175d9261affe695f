// Physical devices: finding them, and what each can do.
#pragma once

#include "base/hash.h"
#include "units/vulkan/caps.h"
#include "units/vulkan/feature_set.h"

// What Vulkan guarantees of every device.
#define LEAST_SHARED_BYTES 16384
#define LEAST_INVOCATIONS 128
#define LEAST_GROUPS 65535

#define VULKAN_MAX_DEVICES 32
// One for each direction.
#define COPY_LANES 2
// Without the host's cache, reading it would be far slower than staging.
#define SHARED_MEMORY                                                          \
  (VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | \
   VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)

typedef struct vulkan_physical {
  VkPhysicalDevice handle;
  char name[VK_MAX_PHYSICAL_DEVICE_NAME_SIZE];
  char driver[VK_MAX_DRIVER_NAME_SIZE + VK_MAX_DRIVER_INFO_SIZE];
  uint8_t uuid[VK_UUID_SIZE];
  tn_device_kind kind;
  vulkan_features features; // those in use
  vulkan_caps caps;
  uint32_t hide;           // tn_hide bits
  bool pins_subgroup_size; // the size varies unless a pipeline asks for one
  bool is_portable_subset; // VK_KHR_portability_subset must be enabled
  bool pushes_descriptors;
  bool counts_spills;     // its statistics are known to have them
  bool has_format_flags2; // it answers VkFormatProperties3
  bool can_be_robust;     // it has robustBufferAccess
  VkPhysicalDeviceLimits limits;
  VkSubgroupFeatureFlags subgroup_operations; // in compute shaders
  uint32_t queue_family;
  uint32_t copy_family, copy_queues; // queues that only copy; at most COPY_LANES
  bool queue_draws;
  uint32_t timestamp_bits; // 0 if the family has no timestamps
  double timestamp_ns;
  uint64_t largest_timeline_step; // from a semaphore's value to one that is signalled or waited for
  VkPhysicalDeviceMemoryProperties memory;
  bool shares_memory; // its own memory has a type with SHARED_MEMORY
  uint64_t local_bytes;
  uint64_t largest_allocation, largest_buffer; // the second is larger only if sparse binding is in use
  hash128 driver_key;                          // equal where pipeline caches are compatible
} vulkan_physical;

// What the caller has already decided about a physical device.
typedef struct vulkan_choice {
  uint32_t hide;                            // tn_hide bits
  const VkPhysicalDeviceFeatures2 *enabled; // NULL means all that it has
  const uint32_t *queue_family; // NULL means one with compute, and without graphics if there is one
  const uint32_t *copy_family;  // with `queue_family`: that of the application's queue for copies, or NULL
} vulkan_choice;

// Fails, naming the device, if Tenon can't use it.
tn_status vulkan_physical_describe(const vulkan_instance *instance, VkPhysicalDevice handle,
                                   const vulkan_choice *choice, vulkan_physical *physical);

// The features and extensions to create a device with.
void vulkan_physical_chain(const vulkan_physical *physical, vulkan_feature_chain *chain);

typedef struct vulkan_physical_list {
  vulkan_physical items[VULKAN_MAX_DEVICES]; // best first
  uint32_t count;
} vulkan_physical_list;

// Lists the usable devices. Fails if there are none or one was left out, but still lists the rest.
tn_status vulkan_physical_enumerate(const vulkan_instance *instance, uint32_t hide,
                                    vulkan_physical_list *list);

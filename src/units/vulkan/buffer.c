#include "units/vulkan/buffer.h"

#include "base/number.h"
#include "units/vulkan/inspect.h"
#include "units/vulkan/queue.h"

#include <stdlib.h>

#define MAPPED (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define CACHED (MAPPED | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
// A type with any other bit needs a feature, or is not for buffers.
#define PLAIN (VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | CACHED)

typedef struct vulkan_allocation {
  tn_vulkan_allocation place;
  vulkan_object own; // unless the application's allocator gave it
  uint64_t bytes;    // 0 until it is held
} vulkan_allocation;

uint64_t vulkan_largest_buffer(const vulkan_device *device, vulkan_memory_kind kind) {
  return kind == MEMORY_DEVICE ? device->physical.largest_buffer : device->physical.largest_allocation;
}

uint64_t vulkan_buffer_address(vulkan_device *device, VkBuffer buffer) {
  VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer};
  return device->vk.GetBufferDeviceAddress(device->handle, &info);
}

// Each names the bits that a type must have.
typedef struct preferences {
  int count;
  VkMemoryPropertyFlags flags[3];
} preferences;

// A discrete GPU would crawl in the host's memory. For any other, that is the same memory as its own.
static preferences preferences_of(const vulkan_physical *physical, vulkan_memory_kind kind) {
  if (kind == MEMORY_HOST) return (preferences){2, {CACHED, MAPPED}};
  if (kind == MEMORY_WINDOW) return (preferences){2, {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | MAPPED, MAPPED}};
  if (physical->shares_memory) return (preferences){3, {SHARED_MEMORY, CACHED, MAPPED}};
  return (preferences){physical->kind == TN_DEVICE_DISCRETE ? 1 : 2,
                       {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}};
}

// The best type in each heap that could serve, best first. Drivers list the plainer types first.
static int list_types(const vulkan_physical *physical, vulkan_memory_kind kind,
                      const VkMemoryRequirements *needs, uint32_t types[VK_MAX_MEMORY_HEAPS]) {
  const VkPhysicalDeviceMemoryProperties *memory = &physical->memory;
  preferences wanted = preferences_of(physical, kind);
  bool is_listed[VK_MAX_MEMORY_HEAPS] = {0};
  int count = 0;
  for (const VkMemoryPropertyFlags *flags = wanted.flags; flags < wanted.flags + wanted.count; flags++) {
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
      const VkMemoryType *type = &memory->memoryTypes[i];
      if (!(needs->memoryTypeBits >> i & 1) || (type->propertyFlags & (*flags | ~PLAIN)) != *flags ||
          is_listed[type->heapIndex] || memory->memoryHeaps[type->heapIndex].size < needs->size)
        continue;
      is_listed[type->heapIndex] = true;
      types[count++] = i;
    }
  }
  return count;
}

static tn_status allocate_own(vulkan_device *device, uint64_t bytes, uint32_t type, bool is_mapped,
                              vulkan_allocation *made) {
  VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, bytes, type};
  VkResult result = device->vk.AllocateMemory(device->handle, &info, NULL, &made->own.memory);
  TRY(vulkan_object_adopt(device, &made->own, VK_OBJECT_TYPE_DEVICE_MEMORY, result, "allocate memory"));
  vulkan_name_object(device, &made->own, "Tenon's memory");
  made->place.memory = made->own.memory;
  if (is_mapped)
    result = device->vk.MapMemory(device->handle, made->own.memory, 0, VK_WHOLE_SIZE, 0, &made->place.mapped);
  if (result != VK_SUCCESS) vulkan_object_destroy(device, &made->own);
  return vulkan_check(result, "map memory");
}

static tn_status borrow(vulkan_device *device, VkMemoryRequirements needs, uint32_t type, bool is_mapped,
                        tn_vulkan_allocation *place) {
  needs.memoryTypeBits = 1U << type;
  needs.alignment = max_i64(needs.alignment, RANGE_ALIGNMENT);
  TRY(vulkan_check(device->allocate_memory(device->user, &needs, is_mapped, place),
                   "allocate memory from the application"));
  const char *flaw = !place->memory ? "no `memory`"
                     : place->offset % needs.alignment
                         ? "an `offset` without the alignment that was asked for"
                     : is_mapped && !place->mapped ? "no `mapped`, where that was asked for"
                                                   : NULL;
  if (!flaw) return TN_OK;
  device->free_memory(device->user, place);
  return fail(TN_ERROR_ARGUMENT, "the application's `allocate_memory` gave %s", flaw);
}

static tn_status allocate(vulkan_device *device, vulkan_memory_kind kind, VkMemoryRequirements needs,
                          bool is_mapped, vulkan_allocation *made) {
  uint32_t types[VK_MAX_MEMORY_HEAPS];
  int count = list_types(&device->physical, kind, &needs, types);
  if (!count) return vulkan_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "allocate memory");
  tn_status status = TN_ERROR_MEMORY;
  for (int i = 0; i < count && status == TN_ERROR_MEMORY; i++) {
    *made = (vulkan_allocation){0};
    status = device->allocate_memory ? borrow(device, needs, types[i], is_mapped, &made->place)
                                     : allocate_own(device, needs.size, types[i], is_mapped, made);
  }
  TRY(status);
  made->bytes = needs.size;
  device->held_bytes += needs.size;
  return TN_OK;
}

static tn_status back_whole(vulkan_device *device, vulkan_memory_kind kind, VkMemoryRequirements needs,
                            vulkan_buffer *buffer) {
  bool is_mapped = kind != MEMORY_DEVICE || device->physical.shares_memory;
  const tn_vulkan_allocation *place = &buffer->allocations->place;
  TRY(allocate(device, kind, needs, is_mapped, buffer->allocations));
  if (is_mapped) buffer->mapped = place->mapped;
  return vulkan_check(
      device->vk.BindBufferMemory(device->handle, buffer->object.buffer, place->memory, place->offset),
      "bind memory");
}

static tn_status back_in_parts(vulkan_device *device, VkMemoryRequirements needs, uint64_t part_bytes,
                               vulkan_buffer *buffer) {
  for (size_t i = 0; i < buffer->allocation_count; i++) {
    VkMemoryRequirements part = needs;
    part.size = min_i64(part_bytes, needs.size - i * part_bytes);
    const tn_vulkan_allocation *place = &buffer->allocations[i].place;
    TRY(allocate(device, MEMORY_DEVICE, part, false, &buffer->allocations[i]));
    TRY(vulkan_bind_sparse(device, buffer->object.buffer,
                           (VkSparseMemoryBind){i * part_bytes, part.size, place->memory, place->offset}));
  }
  return TN_OK;
}

tn_status vulkan_buffer_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                               vulkan_buffer *buffer) {
  const vulkan_physical *physical = &device->physical;
  bool is_sparse = bytes > physical->largest_allocation;
  VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                             .flags = is_sparse ? VK_BUFFER_CREATE_SPARSE_BINDING_BIT : 0,
                             .size = bytes,
                             .usage = device->buffer_usage};
  uint32_t families[] = {physical->queue_family, physical->copy_family};
  if (families[0] != families[1]) {
    info.sharingMode = VK_SHARING_MODE_CONCURRENT;
    info.queueFamilyIndexCount = COUNT_OF(families);
    info.pQueueFamilyIndices = families;
  }
  VkResult result = device->vk.CreateBuffer(device->handle, &info, NULL, &buffer->object.buffer);
  TRY(vulkan_object_adopt(device, &buffer->object, VK_OBJECT_TYPE_BUFFER, result, "create a buffer"));
  vulkan_name_object(device, &buffer->object,
                     kind == MEMORY_HOST ? "Tenon's staging" : "Tenon's weights and tensors");
  VkMemoryRequirements needs;
  device->vk.GetBufferMemoryRequirements(device->handle, buffer->object.buffer, &needs);
  uint64_t part_bytes = physical->largest_allocation / needs.alignment * needs.alignment;
  if (is_sparse ? !part_bytes : needs.size > physical->largest_allocation)
    return vulkan_check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "allocate memory");
  size_t count = is_sparse ? divide_up(needs.size, part_bytes) : 1;
  buffer->allocations = calloc(count, sizeof *buffer->allocations);
  if (!buffer->allocations) return vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate memory");
  buffer->allocation_count = count;
  TRY(is_sparse ? back_in_parts(device, needs, part_bytes, buffer) : back_whole(device, kind, needs, buffer));
  buffer->address = vulkan_buffer_address(device, buffer->object.buffer);
  return TN_OK;
}

void vulkan_buffer_destroy(vulkan_device *device, vulkan_buffer *buffer) {
  vulkan_object_destroy(device, &buffer->object);
  for (size_t i = 0; i < buffer->allocation_count; i++) {
    vulkan_allocation *gone = &buffer->allocations[i];
    vulkan_object_destroy(device, &gone->own);
    if (gone->bytes && device->free_memory) device->free_memory(device->user, &gone->place);
    device->held_bytes -= gone->bytes;
  }
  free(buffer->allocations);
  buffer->allocations = NULL;
  buffer->allocation_count = 0;
}

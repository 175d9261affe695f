#include "units/vulkan/memory.h"

#include "base/number.h"
#include "units/vulkan/descriptors.h"

#include <inttypes.h>
#include <stdlib.h>

#define RANGE_ALIGNMENT 256
#define SMALLEST_BLOCK ((uint64_t)4 << 20)
#define LARGEST_SHARED_BLOCK ((uint64_t)128 << 20)
// One empty block up to this size is kept, so that a loop of uploads does not allocate each time.
#define LARGEST_SPARE_BLOCK ((uint64_t)32 << 20)

// A block's spans cover it in order, and no two free ones are neighbours.
typedef struct vulkan_span {
  struct vulkan_block *block;
  uint64_t offset, bytes;
  bool is_free;
  struct vulkan_span *previous, *next;
} vulkan_span;

typedef struct vulkan_block {
  vulkan_object buffer, memory;
  vulkan_memory_kind kind;
  uint64_t bytes, used, address;
  uint8_t *mapped;
  vulkan_span *spans;
  struct vulkan_block *next;
} vulkan_block;

// An application's buffer, for as long as a range lies in it.
typedef struct vulkan_guest {
  VkBuffer buffer;
  VkBufferUsageFlags usage;
  uint64_t address, bytes;
  size_t ranges;
  struct vulkan_guest *next;
} vulkan_guest;

static uint64_t address_of(vulkan_device *device, VkBuffer buffer) {
  VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer};
  return device->vk.GetBufferDeviceAddress(device->handle, &info);
}

// Drivers list the plainer types first. Returns -1 if none has room.
static int choose_type(const vulkan_device *device, vulkan_memory_kind kind,
                       const VkMemoryRequirements *needs) {
  enum { MAPPED = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };
  static const VkMemoryPropertyFlags choices[MEMORY_KIND_COUNT][2] = {
      [MEMORY_DEVICE] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT},
      [MEMORY_HOST] = {MAPPED | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, MAPPED}};
  const VkPhysicalDeviceMemoryProperties *memory = &device->physical.memory;
  for (int choice = 0; choice < 2; choice++) {
    VkMemoryPropertyFlags wanted =
        kind == MEMORY_DEVICE && device->physical.shares_memory ? SHARED_MEMORY : choices[kind][choice];
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
      const VkMemoryType *type = &memory->memoryTypes[i];
      if ((needs->memoryTypeBits >> i & 1) && (type->propertyFlags & wanted) == wanted &&
          memory->memoryHeaps[type->heapIndex].size >= needs->size)
        return (int)i;
    }
  }
  return -1;
}

static tn_status back_block(vulkan_device *device, vulkan_block *block) {
  const vulkan_device_api *vk = &device->vk;
  VkBufferCreateInfo buffer = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = block->bytes, .usage = device->buffer_usage};
  uint32_t families[] = {device->physical.queue_family, device->physical.copy_family};
  if (families[0] != families[1]) {
    buffer.sharingMode = VK_SHARING_MODE_CONCURRENT;
    buffer.queueFamilyIndexCount = COUNT_OF(families);
    buffer.pQueueFamilyIndices = families;
  }
  VkResult result = vk->CreateBuffer(device->handle, &buffer, NULL, &block->buffer.buffer);
  TRY(vulkan_object_adopt(device, &block->buffer, VK_OBJECT_TYPE_BUFFER, result, "create a buffer"));
  VkMemoryRequirements needs;
  vk->GetBufferMemoryRequirements(device->handle, block->buffer.buffer, &needs);
  int type = choose_type(device, block->kind, &needs);
  VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, (uint32_t)type};
  result = type < 0 ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                    : vk->AllocateMemory(device->handle, &memory, NULL, &block->memory.memory);
  TRY(vulkan_object_adopt(device, &block->memory, VK_OBJECT_TYPE_DEVICE_MEMORY, result, "allocate memory"));
  TRY(vulkan_check(vk->BindBufferMemory(device->handle, block->buffer.buffer, block->memory.memory, 0),
                   "bind memory"));
  block->address = address_of(device, block->buffer.buffer);
  void *mapped = NULL;
  if (block->kind == MEMORY_HOST || device->physical.shares_memory)
    TRY(vulkan_check(vk->MapMemory(device->handle, block->memory.memory, 0, VK_WHOLE_SIZE, 0, &mapped),
                     "map memory"));
  block->mapped = mapped;
  return TN_OK;
}

// It is empty, and so has one span.
static void destroy_block(vulkan_device *device, vulkan_block *block) {
  vulkan_object_destroy(device, &block->buffer);
  vulkan_object_destroy(device, &block->memory);
  free(block->spans);
  free(block);
}

// Returns the block's one span, or NULL and a status.
static vulkan_span *add_block(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              tn_status *status) {
  vulkan_block *block = calloc(1, sizeof *block);
  vulkan_span *span = calloc(1, sizeof *span);
  if (!block || !span) {
    free(block);
    free(span);
    *status = vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate memory");
    return NULL;
  }
  *span = (vulkan_span){.block = block, .bytes = bytes, .is_free = true};
  *block = (vulkan_block){.kind = kind, .bytes = bytes, .spans = span, .next = device->blocks[kind]};
  *status = back_block(device, block);
  if (*status != TN_OK) {
    destroy_block(device, block);
    return NULL;
  }
  device->blocks[kind] = block;
  return span;
}

// Each new block is as large as those before it together, so that they stay few.
static vulkan_span *find_room(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              tn_status *status) {
  uint64_t total = 0;
  for (vulkan_block *block = device->blocks[kind]; block; block = block->next) {
    total += block->bytes;
    // A small range would keep a huge block alive.
    if (block->bytes - block->used < bytes || block->bytes > LARGEST_SHARED_BLOCK) continue;
    for (vulkan_span *span = block->spans; span; span = span->next)
      if (span->is_free && span->bytes >= bytes) return span;
  }
  uint64_t roomy = max_i64(SMALLEST_BLOCK, min_i64(total, LARGEST_SHARED_BLOCK));
  vulkan_span *span = roomy > bytes ? add_block(device, kind, roomy, status) : NULL;
  return span ? span : add_block(device, kind, bytes, status);
}

// Takes the end of a free span, so that free room stays at the front of the list, where the search starts.
static vulkan_span *cut_span(vulkan_span *room, uint64_t bytes) {
  vulkan_span *taken = room;
  if (room->bytes > bytes) {
    taken = malloc(sizeof *taken);
    if (!taken) return NULL;
    room->bytes -= bytes;
    *taken = (vulkan_span){room->block, room->offset + room->bytes, bytes, false, room, room->next};
    if (room->next) room->next->previous = taken;
    room->next = taken;
  }
  taken->is_free = false;
  taken->block->used += bytes;
  return taken;
}

tn_status vulkan_range_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range) {
  *range = (vulkan_range){0};
  uint64_t largest =
      device->physical.largest_allocation < INT64_MAX ? device->physical.largest_allocation : INT64_MAX;
  largest -= largest % RANGE_ALIGNMENT;
  if (bytes > largest)
    return fail(TN_ERROR_MEMORY, "%" PRIu64 " bytes are needed in one piece, and the device allows %" PRIu64,
                bytes, largest);
  uint64_t rounded = round_up(max_i64(bytes, 1), RANGE_ALIGNMENT);
  tn_status status = TN_OK;
  mutex_lock(device->memory_lock);
  vulkan_span *room = find_room(device, kind, rounded, &status);
  vulkan_span *span = room ? cut_span(room, rounded) : NULL;
  mutex_unlock(device->memory_lock);
  if (room && !span) status = vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate memory");
  if (!span) return fail_context(status, "%" PRIu64 " bytes", bytes);
  device->memory_bytes += rounded;
  const vulkan_block *block = span->block;
  *range = (vulkan_range){.buffer = block->buffer.buffer,
                          .offset = span->offset,
                          .bytes = bytes,
                          .address = block->address + span->offset,
                          .mapped = block->mapped ? block->mapped + span->offset : NULL,
                          .owner = span,
                          .usage = device->buffer_usage};
  return TN_OK;
}

// Grows by half again, so that shapes that creep upwards don't allocate at every run.
tn_status vulkan_range_reserve(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                               vulkan_range *range) {
  if (range->owner && range->bytes >= bytes) return TN_OK;
  uint64_t roomy = range->bytes + range->bytes / 2;
  vulkan_range_destroy(device, range);
  if (roomy > bytes && vulkan_range_create(device, kind, roomy, range) == TN_OK) return TN_OK;
  return vulkan_range_create(device, kind, bytes, range);
}

static void join_with_next(vulkan_span *span) {
  vulkan_span *next = span->next;
  if (!span->is_free || !next || !next->is_free) return;
  span->bytes += next->bytes;
  span->next = next->next;
  if (span->next) span->next->previous = span;
  free(next);
}

// `newest` has just become empty, and stays as the spare if it may.
static void drop_empty_blocks(vulkan_device *device, const vulkan_block *newest) {
  const vulkan_block *spare = newest->bytes <= LARGEST_SPARE_BLOCK ? newest : NULL;
  for (vulkan_block **place = &device->blocks[newest->kind]; *place;) {
    vulkan_block *block = *place;
    if (block->used || block == spare) {
      place = &block->next;
    } else {
      *place = block->next;
      destroy_block(device, block);
    }
  }
}

static void leave_guest(vulkan_device *device, vulkan_guest *guest) {
  mutex_lock(device->memory_lock);
  if (--guest->ranges == 0) {
    vulkan_guest **place = &device->guests;
    while (*place != guest) place = &(*place)->next;
    *place = guest->next;
    vulkan_forget_buffer(device, guest->buffer, 0, guest->bytes);
    free(guest);
  }
  mutex_unlock(device->memory_lock);
}

void vulkan_range_destroy(vulkan_device *device, vulkan_range *range) {
  vulkan_span *span = range->owner;
  if (range->guest) leave_guest(device, range->guest);
  if (span) vulkan_forget_buffer(device, range->buffer, span->offset, span->bytes);
  *range = (vulkan_range){0};
  if (!span) return;
  mutex_lock(device->memory_lock);
  vulkan_block *block = span->block;
  device->memory_bytes -= span->bytes;
  block->used -= span->bytes;
  span->is_free = true;
  join_with_next(span);
  if (span->previous) join_with_next(span->previous);
  if (block->used == 0) drop_empty_blocks(device, block);
  mutex_unlock(device->memory_lock);
}

// NULL if memory runs out.
static vulkan_guest *join_guest(vulkan_device *device, const vulkan_guest *wanted) {
  mutex_lock(device->memory_lock);
  vulkan_guest *guest = device->guests;
  while (guest && (guest->buffer != wanted->buffer || guest->address != wanted->address)) guest = guest->next;
  if (!guest) {
    guest = calloc(1, sizeof *guest);
    if (guest) {
      *guest = (vulkan_guest){wanted->buffer, .address = wanted->address, .next = device->guests};
      device->guests = guest;
    }
  }
  if (guest) {
    guest->ranges++;
    guest->usage |= wanted->usage;
    guest->bytes = max_i64(guest->bytes, wanted->bytes);
  }
  mutex_unlock(device->memory_lock);
  return guest;
}

tn_status vulkan_range_wrap(vulkan_device *device, VkBuffer buffer, VkBufferUsageFlags usage, uint64_t offset,
                            uint64_t bytes, vulkan_range *range) {
  // Vulkan doesn't tell a buffer's size, but its memory is at least as large.
  VkMemoryRequirements needs;
  device->vk.GetBufferMemoryRequirements(device->handle, buffer, &needs);
  if (offset > needs.size || bytes > needs.size - offset)
    return fail(TN_ERROR_ARGUMENT,
                "%" PRIu64 " bytes at offset %" PRIu64
                " go past the end of the buffer, which has at most %" PRIu64,
                bytes, offset, (uint64_t)needs.size);
  vulkan_guest *guest =
      join_guest(device, &(vulkan_guest){buffer, usage, address_of(device, buffer), offset + bytes});
  if (!guest) return vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "wrap a buffer");
  *range = (vulkan_range){.buffer = buffer,
                          .offset = offset,
                          .bytes = bytes,
                          .address = guest->address + offset,
                          .guest = guest,
                          .usage = usage};
  return TN_OK;
}

static vulkan_location locate(const vulkan_device *device, uint64_t address) {
  for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
    for (const vulkan_block *block = device->blocks[kind]; block; block = block->next)
      if (address - block->address < block->bytes)
        return (vulkan_location){block->buffer.buffer, address - block->address, device->buffer_usage};
  for (const vulkan_guest *guest = device->guests; guest; guest = guest->next)
    if (address - guest->address < guest->bytes)
      return (vulkan_location){guest->buffer, address - guest->address, guest->usage};
  return (vulkan_location){0};
}

vulkan_location vulkan_locate(vulkan_device *device, uint64_t address) {
  mutex_lock(device->memory_lock);
  vulkan_location found = locate(device, address);
  mutex_unlock(device->memory_lock);
  return found;
}

void vulkan_memory_free(vulkan_device *device) {
  for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
    for (vulkan_block *block = device->blocks[kind], *next; block; block = next) {
      next = block->next;
      destroy_block(device, block);
    }
  }
}

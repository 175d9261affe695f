#include "units/vulkan/memory.h"

#include "base/number.h"
#include "units/vulkan/descriptors.h"

#include <inttypes.h>
#include <stdlib.h>

#define SMALLEST_BLOCK ((uint64_t)4 << 20)
#define LARGEST_SHARED_BLOCK ((uint64_t)128 << 20)
// While any range is in use, one empty block up to this size is kept, so that a loop of uploads does not
// allocate each time.
#define LARGEST_SPARE_BLOCK ((uint64_t)32 << 20)

// A block's spans cover it in order, and no two free ones are neighbours.
typedef struct vulkan_span {
  struct vulkan_block *block;
  uint64_t offset, bytes;
  bool is_free;
  struct vulkan_span *previous, *next;
} vulkan_span;

typedef struct vulkan_block {
  vulkan_buffer buffer;
  vulkan_memory_kind kind;
  uint64_t bytes, used;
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

// It is empty, and so has one span.
static void destroy_block(vulkan_device *device, vulkan_block *block) {
  vulkan_buffer_destroy(device, &block->buffer);
  free(block->spans);
  free(block);
}

// But for `spare`, which may be NULL.
static void drop_empty_blocks(vulkan_device *device, vulkan_memory_kind kind, const vulkan_block *spare) {
  for (vulkan_block **place = &device->blocks[kind]; *place;) {
    vulkan_block *block = *place;
    if (block->used || block == spare) {
      place = &block->next;
    } else {
      *place = block->next;
      destroy_block(device, block);
    }
  }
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
  *block = (vulkan_block){.kind = kind, .bytes = bytes, .spans = span};
  // A sparse one waits for the queue, which other threads may need memory to set going.
  bool waits = bytes > device->physical.largest_allocation;
  if (waits) mutex_unlock(device->memory_lock);
  *status = vulkan_buffer_create(device, kind, bytes, &block->buffer);
  if (waits) mutex_lock(device->memory_lock);
  if (*status != TN_OK) {
    destroy_block(device, block);
    return NULL;
  }
  block->next = device->blocks[kind];
  device->blocks[kind] = block;
  return span;
}

// Each new block is as large as those before it together, so that they stay few.
static vulkan_span *find_room(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              tn_status *status) {
  uint64_t total = 0, largest = min_i64(LARGEST_SHARED_BLOCK, device->physical.largest_allocation);
  for (vulkan_block *block = device->blocks[kind]; block; block = block->next) {
    total += block->bytes;
    // A small range would keep a huge block alive.
    if (block->bytes - block->used < bytes || block->bytes > largest) continue;
    for (vulkan_span *span = block->spans; span; span = span->next)
      if (span->is_free && span->bytes >= bytes) return span;
  }
  uint64_t roomy = min_i64(max_i64(SMALLEST_BLOCK, total), largest);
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

tn_status vulkan_check_piece(const vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes) {
  uint64_t largest = vulkan_largest_buffer(device, kind);
  if (bytes <= largest) return TN_OK;
  return fail(TN_ERROR_MEMORY, "%" PRIu64 " bytes are needed in one piece, and the device allows %" PRIu64,
              bytes, largest);
}

tn_status vulkan_range_create(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range) {
  *range = (vulkan_range){0};
  TRY(vulkan_check_piece(device, kind, bytes));
  uint64_t rounded = round_up(max_i64(bytes, 1), RANGE_ALIGNMENT);
  tn_status status = TN_OK;
  mutex_lock(device->memory_lock);
  vulkan_span *room = find_room(device, kind, rounded, &status);
  vulkan_span *span = room ? cut_span(room, rounded) : NULL;
  if (span) device->used_bytes += rounded;
  if (room && !span) drop_empty_blocks(device, kind, NULL);
  mutex_unlock(device->memory_lock);
  if (room && !span) status = vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate memory");
  if (!span) return fail_context(status, "%" PRIu64 " bytes", bytes);
  const vulkan_buffer *buffer = &span->block->buffer;
  *range = (vulkan_range){.buffer = buffer->object.buffer,
                          .offset = span->offset,
                          .bytes = bytes,
                          .address = buffer->address + span->offset,
                          .mapped = buffer->mapped ? buffer->mapped + span->offset : NULL,
                          .owner = span,
                          .usage = device->buffer_usage};
  return TN_OK;
}

// A driver may promise memory that it does not have.
static bool could_hold(const vulkan_device *device, uint64_t bytes) {
  const VkPhysicalDeviceMemoryProperties *memory = &device->physical.memory;
  uint64_t total = 0;
  for (uint32_t i = 0; i < memory->memoryHeapCount; i++)
    total = saturating_add(total, memory->memoryHeaps[i].size);
  return bytes <= total;
}

static tn_status add_pieces(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                            vulkan_range *piece) {
  for (uint64_t largest = vulkan_largest_buffer(device, kind); bytes > largest; bytes -= largest) {
    TRY(vulkan_range_create(device, kind, largest, piece));
    piece->bytes = bytes;
    piece = piece->rest = calloc(1, sizeof *piece);
    if (!piece) return vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate memory");
  }
  return vulkan_range_create(device, kind, bytes, piece);
}

tn_status vulkan_range_spread(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                              vulkan_range *range) {
  *range = (vulkan_range){0};
  if (!could_hold(device, bytes))
    return fail(TN_ERROR_MEMORY, "%" PRIu64 " bytes are needed, which is more than the device has", bytes);
  tn_status status = add_pieces(device, kind, bytes, range);
  if (status != TN_OK) vulkan_range_destroy(device, range);
  return status;
}

vulkan_range vulkan_range_at(const vulkan_range *range, uint64_t offset) {
  for (; range->rest && offset >= range->bytes - range->rest->bytes; range = range->rest)
    offset -= range->bytes - range->rest->bytes;
  return (vulkan_range){.buffer = range->buffer,
                        .offset = range->offset + offset,
                        .bytes = range->bytes - (range->rest ? range->rest->bytes : 0) - offset,
                        .address = range->address + offset,
                        .mapped = range->mapped ? range->mapped + offset : NULL,
                        .usage = range->usage};
}

// Grows by half again, so that shapes that creep upwards don't allocate at every run.
tn_status vulkan_range_reserve(vulkan_device *device, vulkan_memory_kind kind, uint64_t bytes,
                               vulkan_range *range) {
  if (range->owner && range->bytes >= bytes) return TN_OK;
  uint64_t roomy = range->bytes + range->bytes / 2;
  vulkan_range_destroy(device, range);
  if (roomy > bytes && vulkan_range_spread(device, kind, roomy, range) == TN_OK) return TN_OK;
  return vulkan_range_spread(device, kind, bytes, range);
}

static void join_with_next(vulkan_span *span) {
  vulkan_span *next = span->next;
  if (!span->is_free || !next || !next->is_free) return;
  span->bytes += next->bytes;
  span->next = next->next;
  if (span->next) span->next->previous = span;
  free(next);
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

static void free_span(vulkan_device *device, vulkan_span *span) {
  vulkan_block *block = span->block;
  vulkan_forget_buffer(device, block->buffer.object.buffer, span->offset, span->bytes);
  mutex_lock(device->memory_lock);
  device->used_bytes -= span->bytes;
  block->used -= span->bytes;
  span->is_free = true;
  join_with_next(span);
  if (span->previous) join_with_next(span->previous);
  if (block->used == 0)
    drop_empty_blocks(device, block->kind, block->bytes <= LARGEST_SPARE_BLOCK ? block : NULL);
  for (int kind = 0; kind < MEMORY_KIND_COUNT && !device->used_bytes; kind++)
    drop_empty_blocks(device, kind, NULL);
  mutex_unlock(device->memory_lock);
}

void vulkan_range_destroy(vulkan_device *device, vulkan_range *range) {
  if (range->guest) leave_guest(device, range->guest);
  if (range->owner) free_span(device, range->owner);
  for (vulkan_range *piece = range->rest, *next; piece; piece = next) {
    next = piece->rest;
    if (piece->owner) free_span(device, piece->owner);
    free(piece);
  }
  *range = (vulkan_range){0};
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
  vulkan_guest *guest = join_guest(
      device, &(vulkan_guest){buffer, usage, vulkan_buffer_address(device, buffer), offset + bytes});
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
      if (address - block->buffer.address < block->bytes)
        return (vulkan_location){block->buffer.object.buffer, address - block->buffer.address,
                                 device->buffer_usage};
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

void vulkan_memory_close(vulkan_device *device) {
  for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
    for (vulkan_block *block = device->blocks[kind]; block; block = block->next)
      vulkan_buffer_destroy(device, &block->buffer);
}

void vulkan_memory_free(vulkan_device *device) {
  for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
    for (vulkan_block *block = device->blocks[kind], *next; block; block = next) {
      next = block->next;
      destroy_block(device, block);
    }
  }
}

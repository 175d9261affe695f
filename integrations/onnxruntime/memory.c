#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/sequence.h>

#define FIRST_ADDRESS ((uint64_t)1 << 62)
#define BLOCK_ALIGNMENT 256

typedef struct block {
  uint64_t address, bytes;
  tn_device *device;
  tn_tensor *tensor;
} block;

// Addresses only rise, so the blocks are in their order.
static struct {
  pthread_mutex_t lock;
  block *items;
  size_t count, capacity;
  uint64_t used;
} blocks = {.lock = PTHREAD_MUTEX_INITIALIZER};

bool memory_is_on_device(const void *address) { return (uint64_t)(uintptr_t)address >> 62 == 1; }

static int compare_address(const void *address, const void *item) {
  uint64_t wanted = (uintptr_t)address;
  const block *each = item;
  return wanted < each->address ? -1 : wanted > each->address + each->bytes;
}

// Under the lock.
static block *find_block(const void *address) {
  return blocks.count ? bsearch(address, blocks.items, blocks.count, sizeof(block), compare_address) : NULL;
}

// Its address, or 0.
static uint64_t add_block(block added) {
  pthread_mutex_lock(&blocks.lock);
  if (blocks.count == blocks.capacity) {
    size_t capacity = 2 * blocks.capacity + 16;
    block *grown = realloc(blocks.items, capacity * sizeof *grown);
    if (grown) blocks.items = grown, blocks.capacity = capacity;
  }
  uint64_t range = (added.bytes / BLOCK_ALIGNMENT + 1) * BLOCK_ALIGNMENT;
  if (blocks.count < blocks.capacity && range < FIRST_ADDRESS - blocks.used) {
    added.address = FIRST_ADDRESS + blocks.used;
    blocks.used += range;
    blocks.items[blocks.count++] = added;
  }
  pthread_mutex_unlock(&blocks.lock);
  return added.address;
}

static tn_tensor *remove_block(const void *address) {
  pthread_mutex_lock(&blocks.lock);
  block *gone = find_block(address);
  tn_tensor *tensor = gone ? gone->tensor : NULL;
  if (gone) memmove(gone, gone + 1, (size_t)(blocks.items + --blocks.count - gone) * sizeof *gone);
  pthread_mutex_unlock(&blocks.lock);
  return tensor;
}

// The caller has the value, which keeps its block alive.
static block block_at(task *t, const void *address) {
  pthread_mutex_lock(&blocks.lock);
  const block *found = find_block(address);
  block copy = found ? *found : (block){0};
  pthread_mutex_unlock(&blocks.lock);
  task_require(t, copy.tensor != NULL, "a value's memory on the device has been freed");
  return copy;
}

static tn_tensor *view_at(task *t, const void *address, tn_type type, const tn_shape *shape) {
  block whole = block_at(t, address);
  tn_tensor *view = NULL;
  if (!t->status)
    task_check(t, tn_tensor_view_as(whole.tensor, (uintptr_t)address - whole.address, type, shape, &view));
  return view;
}

tn_tensor *memory_view(task *t, const tn_host_tensor *tensor) {
  return view_at(t, tensor->data, tensor->type, &tensor->shape);
}

void memory_store(task *t, void *to, tn_tensor *from) {
  const tn_tensor_info *info = t->status ? NULL : tn_tensor_get_info(from);
  if (!task_require(t, info != NULL, "the device has been closed") || !info->bytes) return;
  if (!memory_is_on_device(to)) {
    task_check(t, tn_tensor_read(from, NULL, to, info->bytes));
    return;
  }
  tn_tensor *room = view_at(t, to, info->type, &info->shape);
  tn_sequence *copy = NULL;
  if (room && task_check(t, tn_sequence_create(block_at(t, to).device, &copy)))
    task_check(t, tn_sequence_evaluate(tn_sequence_copy(copy, room, from)));
  tn_sequence_release(copy);
  tn_tensor_release(room);
}

void memory_copy(task *t, void *to, const void *from, size_t bytes) {
  if (t->status || !bytes || to == from) return;
  bool is_from_device = memory_is_on_device(from);
  if (!is_from_device && !memory_is_on_device(to)) {
    memcpy(to, from, bytes);
    return;
  }
  tn_tensor *view = view_at(t, is_from_device ? from : to, TN_TYPE_U8, &(tn_shape){1, {(int64_t)bytes}});
  if (view && is_from_device) memory_store(t, to, view);
  if (view && !is_from_device) task_check(t, tn_tensor_write(view, NULL, from, bytes));
  tn_tensor_release(view);
}

const void *memory_fetch(task *t, const void *address, size_t bytes) {
  if (!memory_is_on_device(address)) return address;
  void *fetched = task_alloc(t, bytes, 1);
  if (fetched) memory_copy(t, fetched, address, bytes);
  return fetched;
}

int tensor_describe(task *t, const OrtValue *value, tn_host_tensor *tensor) {
  size_t bytes = 0;
  int element = tensor_locate(t, value, tensor);
  if (ORT(t, GetTensorSizeInBytes, value, &bytes)) tensor->data = memory_fetch(t, tensor->data, bytes);
  return t->status ? 0 : element;
}

typedef struct allocator {
  OrtAllocator base;
  const OrtMemoryInfo *info;
  tn_device *device;
} allocator;

static void *ORT_API_CALL allocate(OrtAllocator *base, size_t bytes) {
  tn_device *device = ((allocator *)base)->device;
  if (!device) return malloc(bytes ? bytes : 1);
  tn_tensor *tensor = NULL;
  tn_shape shape = {1, {(int64_t)bytes}};
  if (tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = shape), &tensor) != TN_OK)
    return NULL;
  uint64_t address = add_block((block){0, bytes, device, tensor});
  if (!address) tn_tensor_release(tensor);
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static void ORT_API_CALL give_back(OrtAllocator *base, void *address) {
  (void)base;
  if (memory_is_on_device(address))
    tn_tensor_release(remove_block(address));
  else
    free(address);
}

static const OrtMemoryInfo *ORT_API_CALL describe_memory(const OrtAllocator *base) {
  return ((const allocator *)base)->info;
}

OrtAllocator *allocator_create(const OrtMemoryInfo *info, tn_device *device) {
  allocator *made = malloc(sizeof *made);
  if (!made) return NULL;
  tn_device_retain(device);
  *made = (allocator){{API_VERSION, allocate, give_back, describe_memory, .Reserve = allocate}, info, device};
  return &made->base;
}

void allocator_free(OrtAllocator *gone) {
  if (gone) tn_device_release(((allocator *)gone)->device);
  free(gone);
}

typedef struct transfer {
  OrtDataTransferImpl base;
  const OrtApi *api;
  uint32_t device_index;
} transfer;

static void ORT_API_CALL free_transfer(OrtDataTransferImpl *base) { free(base); }

static bool is_own(const transfer *self, const OrtMemoryDevice *memory) {
  const OrtEpApi *api = self->api->GetEpApi();
  return api->MemoryDevice_GetVendorId(memory) == MEMORY_VENDOR &&
         api->MemoryDevice_GetDeviceId(memory) == self->device_index;
}

static bool is_host(const transfer *self, const OrtMemoryDevice *memory) {
  return self->api->GetEpApi()->MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
}

static bool ORT_API_CALL can_copy(const OrtDataTransferImpl *base, const OrtMemoryDevice *from,
                                  const OrtMemoryDevice *to) {
  const transfer *self = (const transfer *)base;
  return is_own(self, from) ? is_own(self, to) || is_host(self, to) : is_host(self, from) && is_own(self, to);
}

static OrtStatus *ORT_API_CALL copy_values(OrtDataTransferImpl *base, const OrtValue **from, OrtValue **to,
                                           OrtSyncStream **streams, size_t count) {
  (void)streams;
  task t = {((transfer *)base)->api};
  for (size_t i = 0; i < count; i++) {
    tn_host_tensor source, room;
    size_t bytes = 0, room_bytes = 0;
    tensor_locate(&t, from[i], &source);
    tensor_locate(&t, to[i], &room);
    if (ORT(&t, GetTensorSizeInBytes, from[i], &bytes) && ORT(&t, GetTensorSizeInBytes, to[i], &room_bytes) &&
        task_require(&t, bytes == room_bytes, "a value is copied to one of another size"))
      memory_copy(&t, (void *)room.data, source.data, bytes);
  }
  return task_end(&t);
}

OrtDataTransferImpl *transfer_create(const OrtApi *api, uint32_t device_index) {
  transfer *made = malloc(sizeof *made);
  if (made) *made = (transfer){{API_VERSION, free_transfer, can_copy, copy_values}, api, device_index};
  return (OrtDataTransferImpl *)made;
}

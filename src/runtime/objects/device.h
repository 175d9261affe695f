// The device behind tn_device, and its memory.
#pragma once

#include "plan/target.h"
#include "runtime/objects/object.h"
#include "units/vulkan/queue.h"

#define DEVICE_UNITS (TN_UNIT_GPU | TN_UNIT_MATRIX)
#define ALL_UNITS (TN_UNIT_CPU | DEVICE_UNITS)

struct tn_device {
  object base;           // counts the children, and the application as one
  atomic_size_t handles; // the application's references; at 0 the device has been destroyed
  tn_device_info info;
  tn_units default_units;
  bool validates;
  thread_pool *threads;
  vulkan_device *vulkan; // NULL for the cpu device
  atomic_uint_fast64_t specialisations;
  atomic_uint_fast64_t bytes_uploaded, bytes_downloaded;
  atomic_uint seeds;
  _Atomic(void *) operators; // NULL, or an object: the pipelines that tn_operator_run has compiled
  disk_cache disk;           // of the cpu device

  mutex *queue_lock; // guards the submissions and what events have promised
  struct submission *first_submission, *last_submission;
  mutex *host_lock;          // held while a submitted pass runs on the cpu unit
  mutex *stream_lock;        // guards the list
  struct tn_stream *streams; // those whose threads have not been joined
};

tn_status device_check(const tn_device *device);
// For packages: a GPU that is not there, with these facts. Graphs compile for it, and nothing runs.
tn_status device_create_absent(const vulkan_physical *physical, uint32_t threads, tn_device **device);
static inline bool device_is_absent(const tn_device *device) {
  return device->vulkan && !device->vulkan->handle;
}
// Those of `wanted` that the device has. Fails if there is none.
tn_status device_choose_units(const tn_device *device, tn_units wanted, tn_units *units);
// Fills in all but the units.
void device_describe_target(const tn_device *device, plan_target *target);
// Turns success into a failure if the validation layer has said something that no callback took.
tn_status device_check_messages(const tn_device *device, tn_status status);
static inline disk_cache *device_disk_cache(tn_device *device) {
  return device->vulkan ? &device->vulkan->disk : &device->disk;
}
// `seed`, or a new one if that is 0.
uint32_t device_choose_seed(tn_device *device, uint32_t seed);

// Memory of the host or of the Vulkan device. All zeros is none.
typedef struct region {
  uint8_t *host;
  vulkan_range range;
  uint64_t bytes;
} region;

tn_status region_create(tn_device *device, bool on_device, uint64_t bytes, region *memory);
void region_destroy(tn_device *device, region *memory);
static inline uint64_t region_address(const region *memory) {
  return memory->host ? (uintptr_t)memory->host : memory->range.address;
}

// NULL unless the host can reach it.
static inline uint8_t *region_on_host(const region *memory) {
  return memory->host ? memory->host : memory->range.mapped;
}

static inline bool ranges_overlap(uint64_t a, uint64_t a_bytes, uint64_t b, uint64_t b_bytes) {
  return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static inline void device_count_transfer(tn_device *device, bool is_upload, uint64_t bytes) {
  atomic_fetch_add(is_upload ? &device->bytes_uploaded : &device->bytes_downloaded, bytes);
}

// As memcpy, on all cores if it is long. Takes 0 bytes.
void device_copy_on_host(tn_device *device, void *to, const void *from, uint64_t bytes);
// The same, to and from an offset in a mapped range, which may be spread.
void device_write_range(tn_device *device, const vulkan_range *to, uint64_t offset, const void *from,
                        uint64_t bytes);
void device_read_range(tn_device *device, void *to, const vulkan_range *from, uint64_t offset,
                       uint64_t bytes);

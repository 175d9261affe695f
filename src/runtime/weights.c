#include "runtime/weights.h"

#include "units/cpu/cpu.h"

#include <stdlib.h>

typedef struct packing {
  thread_pool *threads;
  const plan *plan;
  const plan_tensor *tensor;
} packing;

static void clear_store(void *self) { mutex_destroy(((weight_store *)self)->table.lock); }

tn_status weight_store_create(tn_device *device, weight_store **store) {
  *store = object_create(sizeof **store, clear_store, device);
  return *store ? mutex_create(&(*store)->table.lock) : TN_ERROR_MEMORY;
}

static hash128 key_of(const plan *p, const plan_tensor *tensor, bool on_device) {
  return hash_bytes(plan_weight_key(p, tensor), &on_device, sizeof on_device);
}

weight *weight_find(weight_store *store, const plan *p, const plan_tensor *tensor, bool on_device) {
  return (weight *)share_find(&store->table, key_of(p, tensor, on_device));
}

static tn_status pack(void *context, void *data) {
  const packing *job = context;
  return cpu_pack_weight(job->threads, job->plan, job->tensor, data);
}

static tn_status fill_weight(tn_device *device, packing *job, bool on_device, region *memory) {
  if (on_device) return vulkan_upload(device->vulkan, job->tensor->bytes, pack, job, &memory->range);
  TRY(region_create(device, false, job->tensor->bytes, memory));
  return pack(job, memory->host);
}

static void destroy_weight(weight_store *store, weight *packed) {
  region_destroy(store->base.device, &packed->memory);
  free(packed);
}

tn_status weight_create(weight_store *store, const plan *p, const plan_tensor *tensor, bool on_device,
                        weight **result) {
  tn_device *device = store->base.device;
  weight *made = calloc(1, sizeof *made);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a weight");
  made->sharing.key = key_of(p, tensor, on_device);
  tn_status status = fill_weight(device, &(packing){device->threads, p, tensor}, on_device, &made->memory);
  *result = status == TN_OK ? (weight *)share_add(&store->table, &made->sharing) : NULL;
  if (*result != made) destroy_weight(store, made);
  return status;
}

void weight_release(weight_store *store, weight *packed) {
  if (packed && share_drop(&store->table, &packed->sharing)) destroy_weight(store, packed);
}

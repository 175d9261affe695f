#include "runtime/pipeline/weights.h"

#include "ir/content_key.h"
#include "units/cpu/portable/cpu.h"

#include <stdlib.h>

typedef struct packing {
  thread_pool *threads;
  const plan *plan;
  const plan_tensor *tensor;
  bool in_frame;
  disk_cache *lender; // NULL, or one that may have the weight under `key`
  hash128 key;
  arena scratch;
} packing;

// A smaller weight is packed in less time than it takes to look up.
#define KEPT_WEIGHT_BYTES 4096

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

bool weight_is_worth_keeping(const plan *p, const plan_tensor *tensor) {
  const ir_node *node = ir_at(p->graph, tensor->value);
  if (node->op == IR_RESHAPE) node = ir_at(p->graph, node->operands[0]);
  plan_layout dense = plan_dense_layout(ir_shape(p->graph, tensor->value));
  bool is_copy = node->op == IR_CONSTANT && node->type == tensor->type && !tensor->layout.fragments.side &&
                 tensor->layout.inner_axis == dense.inner_axis &&
                 tensor->layout.inner_pitch == dense.inner_pitch;
  return !is_copy && tensor->bytes >= KEPT_WEIGHT_BYTES;
}

// The numbers of the IR's enumerations are in the key, so it holds for one release.
static tn_status find_lasting_key(void *context) {
  packing *job = context;
  const plan_tensor *tensor = job->tensor;
  job->key = plan_storage_key(ir_content_key(job->plan->graph, tensor->value, &job->scratch), tensor);
  job->key = hash_string(job->key, tn_version());
  return TN_OK;
}

tn_status weight_lasting_key(const plan *p, const plan_tensor *tensor, hash128 *key) {
  packing job = {.plan = p, .tensor = tensor};
  tn_status status = arena_guard(find_lasting_key, &job);
  arena_free(&job.scratch);
  *key = job.key;
  return status;
}

static tn_status pack(void *context, void *data) {
  const packing *job = context;
  if (job->lender && disk_cache_copy_lent(job->lender, job->key, data, job->tensor->bytes)) return TN_OK;
  return cpu_pack_weight(job->threads, job->plan, job->tensor, data);
}

static tn_status fill_weight(tn_device *device, packing *job, bool on_device, region *memory) {
  if (on_device && disk_cache_has_loans(&device->vulkan->disk) &&
      weight_is_worth_keeping(job->plan, job->tensor)) {
    TRY(weight_lasting_key(job->plan, job->tensor, &job->key));
    job->lender = &device->vulkan->disk;
  }
  if (on_device)
    return vulkan_upload(device->vulkan, job->tensor->bytes, job->in_frame, pack, job, &memory->range);
  TRY(region_create(device, false, job->tensor->bytes, memory));
  return pack(job, memory->host);
}

static void destroy_weight(weight_store *store, weight *packed) {
  region_destroy(store->base.device, &packed->memory);
  free(packed);
}

tn_status weight_create(weight_store *store, const plan *p, const plan_tensor *tensor, bool on_device,
                        bool in_frame, weight **result) {
  tn_device *device = store->base.device;
  weight *made = calloc(1, sizeof *made);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a weight");
  made->sharing.key = key_of(p, tensor, on_device);
  tn_status status =
      fill_weight(device, &(packing){device->threads, p, tensor, in_frame}, on_device, &made->memory);
  *result = status == TN_OK ? (weight *)share_add(&store->table, &made->sharing) : NULL;
  if (*result != made) destroy_weight(store, made);
  return status;
}

void weight_release(weight_store *store, weight *packed) {
  if (packed && share_drop(&store->table, &packed->sharing)) destroy_weight(store, packed);
}

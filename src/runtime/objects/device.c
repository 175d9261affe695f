#include "runtime/objects/device.h"

#include "base/host.h"
#include "base/number.h"
#include "runtime/objects/queue.h"
#include "runtime/objects/stream.h"
#include "units/vulkan/kernels/kernel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define HOST_ALIGNMENT 64
#define COPY_GRAIN (1 << 19)

struct tn_device_list {
  object base;
  vulkan_physical_list vulkan;
  tn_device_info infos[VULKAN_MAX_DEVICES + 1];
  char note[1024];
};

const char *tn_device_kind_name(tn_device_kind kind) {
  static const char *const names[] = {"cpu", "discrete", "integrated", "virtual", "software"};
  return (size_t)kind < COUNT_OF(names) ? names[kind] : "none";
}

// A NULL `physical` is the cpu device.
static tn_device_info describe(const vulkan_physical *physical, uint32_t index) {
  if (!physical)
    return (tn_device_info){
        .index = index, .name = "cpu", .driver = "", .units = TN_UNIT_CPU, .shares_memory = true};
  const vulkan_caps *caps = &physical->caps;
  plan_target target = {0};
  kernel_describe_target(caps, &target);
  tn_device_info info = {.index = index,
                         .name = physical->name,
                         .driver = physical->driver,
                         .kind = physical->kind,
                         .units = TN_UNIT_CPU | TN_UNIT_GPU | (caps->matrix_m ? TN_UNIT_MATRIX : 0),
                         .gpu_types = target.gpu_types,
                         .matrix_shape = {caps->matrix_m, caps->matrix_n, caps->matrix_k},
                         .subgroup_size = caps->subgroup_size,
                         .shared_bytes = caps->shared_bytes,
                         .memory_bytes = physical->local_bytes,
                         .shares_memory = physical->shares_memory,
                         .transfer_queues = physical->copy_queues};
  memcpy(info.uuid, physical->uuid, sizeof info.uuid);
  return info;
}

static tn_status add_hidden_by_environment(uint32_t *hide) {
  static const struct {
    const char *name;
    tn_hide bit;
  } words[] = {{"matrix", TN_HIDE_MATRIX},
               {"subgroups", TN_HIDE_SUBGROUPS},
               {"fp16", TN_HIDE_FP16},
               {"int64", TN_HIDE_INT64},
               {"fp64", TN_HIDE_FP64},
               {"limits", TN_HIDE_LIMITS},
               {"conditional", TN_HIDE_CONDITIONAL},
               {"integer_dot", TN_HIDE_INTEGER_DOT},
               {"formatless", TN_HIDE_FORMATLESS},
               {"push_descriptors", TN_HIDE_PUSH_DESCRIPTORS},
               {"mapping", TN_HIDE_MAPPING},
               {"transfer", TN_HIDE_TRANSFER},
               {"index32", TN_HIDE_INDEX32},
               {"bf16", TN_HIDE_BF16},
               {"lanes", TN_HIDE_LANES},
               {"fragments", TN_HIDE_FRAGMENTS},
               {"narrow", TN_HIDE_NARROW},
               {"all", TN_HIDE_ALL}};
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): strspn and strcspn stay within the string
  for (const char *word = getenv("TENON_HIDE"); word && *word; word += strspn(word, ",")) {
    size_t length = strcspn(word, ","), i = 0;
    while (i < COUNT_OF(words) &&
           (strlen(words[i].name) != length || strncmp(words[i].name, word, length) != 0))
      i++;
    if (i == COUNT_OF(words))
      return fail(TN_ERROR_ARGUMENT,
                  "TENON_HIDE has \"%.*s\". It takes matrix, subgroups, fp16, int64, fp64, limits, "
                  "conditional, integer_dot, formatless, push_descriptors, mapping, transfer, index32, bf16, "
                  "lanes, fragments, "
                  "narrow and all.",
                  (int)length, word);
    *hide |= words[i].bit;
    word += length;
  }
  return TN_OK;
}

static tn_status read_options(const tn_device_desc *desc, tn_device_desc *options) {
  TRY(DESC_READ(tn_device_desc, desc, options));
  const char *validate = getenv("TENON_VALIDATE");
  options->validate |= validate && validate[0] && strcmp(validate, "0") != 0;
  return add_hidden_by_environment(&options->hide);
}

static void clear_list(void *self) { (void)self; }

tn_status tn_device_list_create(tn_device_list **list) {
  CLEAR_RESULT(list);
  TRY(vulkan_check_process());
  uint32_t hide = 0;
  TRY(add_hidden_by_environment(&hide));
  tn_device_list *made = object_create(sizeof *made, clear_list, NULL);
  if (!made) return TN_ERROR_MEMORY;
  vulkan_instance instance = {0};
  mutex_lock(process_lock());
  tn_status status = vulkan_instance_create(&instance, false);
  if (status == TN_OK) status = vulkan_physical_enumerate(&instance, hide, &made->vulkan);
  if (status != TN_OK) strncat(made->note, tn_last_error(), sizeof made->note - 1);
  vulkan_instance_close(&instance);
  mutex_unlock(process_lock());
  if (status == TN_ERROR_MEMORY) return OBJECT_FINISH(status, made, list);
  for (uint32_t i = 0; i <= made->vulkan.count; i++)
    made->infos[i] = describe(i < made->vulkan.count ? &made->vulkan.items[i] : NULL, i);
  *list = made;
  return TN_OK;
}

void tn_device_list_retain(tn_device_list *list) { object_retain(list); }
void tn_device_list_release(tn_device_list *list) { object_release(list); }
size_t tn_device_list_count(const tn_device_list *list) { return list ? list->vulkan.count + 1 : 0; }
const char *tn_device_list_note(const tn_device_list *list) {
  return list && list->note[0] ? list->note : NULL;
}

const tn_device_info *tn_device_list_at(const tn_device_list *list, size_t index) {
  return index_check(index, tn_device_list_count(list), "device") == TN_OK ? &list->infos[index] : NULL;
}

tn_status device_check(const tn_device *device) {
  TRY(object_check(device, "device"));
  return device->handles ? TN_OK : fail(TN_ERROR_ARGUMENT, "the device has been destroyed");
}

tn_status device_choose_units(const tn_device *device, tn_units wanted, tn_units *units) {
  *units = wanted & device->info.units;
  if (*units) return TN_OK;
  if (!(wanted & ALL_UNITS)) return fail(TN_ERROR_ARGUMENT, "0x%x is not a set of units", wanted);
  return fail(TN_ERROR_UNSUPPORTED,
              "device \"%s\" has no %s unit. Allow the %s unit, or choose another device.", device->info.name,
              wanted & TN_UNIT_GPU ? "gpu" : "matrix", device->vulkan ? "gpu" : "cpu");
}

void device_describe_target(const tn_device *device, plan_target *target) {
  if (!device->vulkan) return;
  kernel_describe_target(&device->vulkan->physical.caps, target);
  target->gpu_is_software = device->info.kind == TN_DEVICE_SOFTWARE;
  target->gpu_piece_bytes = vulkan_largest_buffer(device->vulkan, MEMORY_DEVICE);
}

static void clear_device(void *self) {
  tn_device *device = self;
  vulkan_device_free(device->vulkan);
  mutex_destroy(device->stream_lock);
  mutex_destroy(device->host_lock);
  mutex_destroy(device->queue_lock);
}

static tn_status start_device(tn_device *device, const tn_device_desc *options) {
  device->info = describe(device->vulkan ? &device->vulkan->physical : NULL, options->index);
  if (!device->vulkan) disk_cache_open(&device->disk, options->cache_dir, DISK_CACHE_BYTES);
  device->validates = options->validate;
  device->seeds = (uint32_t)(uint64_t)(clock_seconds() * 1e9) + process_id() * 0x85EBCA6BU;
  TRY(device_choose_units(device, options->units ? options->units : ALL_UNITS, &device->default_units));
  TRY(mutex_create(&device->queue_lock));
  TRY(mutex_create(&device->host_lock));
  TRY(mutex_create(&device->stream_lock));
  return thread_pool_create(options->threads < INT32_MAX ? (int)options->threads : INT32_MAX,
                            &device->threads);
}

// `imported` and `absent` may be NULL.
static tn_status make_device(const tn_device_desc *options, const tn_vulkan_desc *imported,
                             const vulkan_physical *absent, tn_device **device) {
  tn_device *made = object_create(sizeof *made, clear_device, NULL);
  if (!made) return TN_ERROR_MEMORY;
  made->base.process = process_id();
  made->handles = 1;
  tn_status status = TN_OK;
  if (imported)
    status = vulkan_device_import(imported, options, &made->vulkan);
  else if (absent)
    status = vulkan_device_create_absent(absent, &made->vulkan);
  else if (options->units != TN_UNIT_CPU || options->index != 0)
    status = vulkan_device_create(options, &made->vulkan);
  if (status == TN_OK) status = start_device(made, options);
  if (status == TN_OK)
    *device = made;
  else
    tn_device_release(made);
  return status;
}

tn_status tn_device_create(const tn_device_desc *desc, tn_device **device) {
  CLEAR_RESULT(device);
  tn_device_desc options;
  TRY(read_options(desc, &options));
  return make_device(&options, NULL, NULL, device);
}

tn_status device_create_absent(const vulkan_physical *physical, uint32_t threads, tn_device **device) {
  return make_device(&(tn_device_desc){.threads = threads}, NULL, physical, device);
}

tn_status tn_device_import_vulkan(const tn_vulkan_desc *desc, tn_device **device) {
  CLEAR_RESULT(device);
  tn_vulkan_desc imported;
  TRY(DESC_READ(tn_vulkan_desc, desc, &imported));
  const char *missing = !imported.instance          ? "instance"
                        : !imported.physical_device ? "physical_device"
                        : !imported.device          ? "device"
                        : !imported.queue           ? "queue"
                        : !imported.features        ? "features"
                                                    : NULL;
  if (missing) return fail(TN_ERROR_ARGUMENT, "tn_vulkan_desc has no `%s`", missing);
  if (!imported.lock_queue != !imported.unlock_queue)
    return fail(TN_ERROR_ARGUMENT, "tn_vulkan_desc has only one of `lock_queue` and `unlock_queue`");
  if (!imported.allocate_memory != !imported.free_memory)
    return fail(TN_ERROR_ARGUMENT, "tn_vulkan_desc has only one of `allocate_memory` and `free_memory`");
  tn_device_desc options;
  TRY(read_options(imported.options, &options));
  options.index = 0;
  if (!options.units) options.units = DEVICE_UNITS;
  return make_device(&options, &imported, NULL, device);
}

void tn_device_retain(tn_device *device) {
  if (device) device->handles++;
}

static void destroy_device(void *context) {
  tn_device *device = context;
  // The jobs that are left need the device alive.
  streams_close(device);
  if (--device->handles) return;
  queue_drain(device);
  object_release(atomic_exchange(&device->operators, NULL));
  if (device->vulkan) vulkan_device_close(device->vulkan);
  thread_pool_destroy(device->threads);
  device->threads = NULL;
  object_release(device);
}

void tn_device_release(tn_device *device) {
  if (!device || object_is_inherited(device)) return;
  for (size_t handles = device->handles; handles > 1;)
    if (atomic_compare_exchange_weak(&device->handles, &handles, handles - 1)) return;
  // A stream's thread can't wait for its own end.
  thread_handle *other;
  if (!is_stream_thread())
    destroy_device(device);
  else if (thread_start(destroy_device, device, &other) == TN_OK)
    thread_detach(other);
}

const tn_device_info *tn_device_get_info(const tn_device *device) {
  return device_check(device) == TN_OK ? &device->info : NULL;
}

uint64_t tn_device_counter(const tn_device *device, tn_counter counter) {
  if (device_check(device) != TN_OK) return 0;
  if (counter == TN_COUNTER_PLANS_COMPILED) return device->specialisations;
  vulkan_device *vulkan = device->vulkan;
  if (!vulkan) return 0;
  switch (counter) {
  case TN_COUNTER_MESSAGES: return vulkan->instance.messages;
  case TN_COUNTER_SHADERS_COMPILED: return vulkan->shaders_compiled;
  case TN_COUNTER_SHADERS_FROM_DISK: return vulkan->shaders_from_disk;
  case TN_COUNTER_SUBMITS: return vulkan->submits;
  case TN_COUNTER_MEMORY_BYTES: return vulkan->held_bytes;
  case TN_COUNTER_MEMORY_USED_BYTES: return vulkan->used_bytes;
  case TN_COUNTER_BYTES_UPLOADED: return device->bytes_uploaded;
  case TN_COUNTER_BYTES_DOWNLOADED: return device->bytes_downloaded;
  case TN_COUNTER_SUBMITS_DONE: {
    uint64_t done;
    return vulkan_timeline_read(vulkan, vulkan->progress.semaphore, &done) == TN_OK ? done : 0;
  }
  default: return 0;
  }
}

tn_status device_check_messages(const tn_device *device, tn_status status) {
  return status == TN_OK && device->vulkan ? vulkan_instance_check_messages(&device->vulkan->instance)
                                           : status;
}

// The step is odd, so seeds repeat only after 2^32 of them.
uint32_t device_choose_seed(tn_device *device, uint32_t seed) {
  return seed ? seed : atomic_fetch_add(&device->seeds, 0x9E3779B9U);
}

tn_status region_create(tn_device *device, bool on_device, uint64_t bytes, region *memory) {
  *memory = (region){0};
  if (on_device) {
    TRY(vulkan_range_create(device->vulkan, MEMORY_DEVICE, bytes, &memory->range));
  } else {
    if (bytes < PTRDIFF_MAX / 2)
      memory->host = aligned_allocate(HOST_ALIGNMENT, (bytes / HOST_ALIGNMENT + 1) * HOST_ALIGNMENT);
    if (!memory->host)
      return fail(TN_ERROR_MEMORY, "the host has no memory left for %" PRIu64 " bytes", bytes);
  }
  memory->bytes = bytes;
  return TN_OK;
}

void region_destroy(tn_device *device, region *memory) {
  aligned_free(memory->host);
  vulkan_range_destroy(device->vulkan, &memory->range);
  *memory = (region){0};
}

typedef struct host_copy {
  char *to;
  const char *from;
} host_copy;

static void copy_part(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const host_copy *copy = context;
  memcpy(copy->to + begin, copy->from + begin, (size_t)(end - begin));
}

void device_copy_on_host(tn_device *device, void *to, const void *from, uint64_t bytes) {
  parallel_for(device->threads, (int64_t)bytes, COPY_GRAIN, copy_part, &(host_copy){to, from});
}

void device_write_range(tn_device *device, const vulkan_range *to, uint64_t offset, const void *from,
                        uint64_t bytes) {
  for (uint64_t done = 0, now; done < bytes; done += now) {
    vulkan_range piece = vulkan_range_at(to, offset + done);
    now = min_i64(bytes - done, piece.bytes);
    device_copy_on_host(device, piece.mapped, (const char *)from + done, now);
  }
}

void device_read_range(tn_device *device, void *to, const vulkan_range *from, uint64_t offset,
                       uint64_t bytes) {
  for (uint64_t done = 0, now; done < bytes; done += now) {
    vulkan_range piece = vulkan_range_at(from, offset + done);
    now = min_i64(bytes - done, piece.bytes);
    device_copy_on_host(device, (char *)to + done, piece.mapped, now);
  }
}

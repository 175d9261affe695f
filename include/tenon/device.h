// Devices: the host's cores, with or without one Vulkan device beside them.
#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_device tn_device;
typedef struct tn_device_list tn_device_list;

typedef enum tn_device_kind {
  TN_DEVICE_CPU = 0, // no Vulkan at all
  TN_DEVICE_DISCRETE,
  TN_DEVICE_INTEGRATED,
  TN_DEVICE_VIRTUAL,
  TN_DEVICE_SOFTWARE, // a Vulkan driver that runs on the host's cores
} tn_device_kind;

// "cpu", "discrete", "integrated", "virtual" or "software".
TN_API const char *tn_device_kind_name(tn_device_kind kind);

typedef struct tn_device_info {
  uint32_t index; // in the list of devices; 0 for an imported device
  const char *name;
  const char *driver; // its name and version; empty for the cpu device
  tn_device_kind kind;
  tn_units units;
  uint32_t gpu_types;       // bit `1 << type` for each type that the gpu unit computes
  uint32_t matrix_shape[3]; // M, N and K of the matrix unit; zeros without one
  uint32_t subgroup_size;   // 0 if kernels do without subgroups
  uint32_t shared_bytes;    // in a workgroup
  uint64_t memory_bytes;    // local to the device; 0 for the cpu device
  bool shares_memory;       // with the host, so that tensors are mapped and not staged
  uint32_t transfer_queues; // on which streams copy while the device computes
  uint8_t uuid[16]; // Vulkan's deviceUUID, which other APIs give the same GPU too; zeros for the cpu device
} tn_device_info;

// Lists the usable Vulkan devices, best first, and then the cpu device, which is there even with no Vulkan
// loader or driver.
TN_API tn_status tn_device_list_create(tn_device_list **list);
TN_API void tn_device_list_retain(tn_device_list *list);
TN_API void tn_device_list_release(tn_device_list *list);
TN_API size_t tn_device_list_count(const tn_device_list *list);
TN_API const tn_device_info *tn_device_list_at(const tn_device_list *list, size_t index);
// Why Vulkan or one of its devices is not in the list. NULL if nothing was left out.
TN_API const char *tn_device_list_note(const tn_device_list *list);

// Makes a device act as a weaker one, to test the paths that such a GPU takes. The environment variable
// TENON_HIDE adds to these: a list of their names, such as "matrix,fp16,push_descriptors", or "all".
typedef enum tn_hide {
  TN_HIDE_MATRIX = 1,
  TN_HIDE_SUBGROUPS = 2, // and with them the matrix unit
  TN_HIDE_FP16 = 4,      // fp16 arithmetic, and with it the matrix unit
  TN_HIDE_INT64 = 8,
  TN_HIDE_FP64 = 16,
  TN_HIDE_LIMITS = 32,       // lowers workgroup sizes, counts and shared memory to what Vulkan guarantees
  TN_HIDE_CONDITIONAL = 64,  // conditional rendering
  TN_HIDE_INTEGER_DOT = 128, // integer dot products
  TN_HIDE_FORMATLESS = 256,  // storage images that a shader gives no format
  TN_HIDE_PUSH_DESCRIPTORS = 512,
  TN_HIDE_MAPPING = 1024,    // memory that is shared with the host, so that tensors are staged
  TN_HIDE_TRANSFER = 2048,   // queues that only copy
  TN_HIDE_INDEX32 = 4096,    // 32-bit indices, so that small tensors are reached as those over 4 GiB are
  TN_HIDE_BF16 = 8192,       // bf16 factors on the matrix unit
  TN_HIDE_NARROW = 16384,    // 8-bit, 16-bit and bool tensors, and with them the matrix unit
  TN_HIDE_LANES = 32768,     // which elements of a cooperative matrix a lane holds
  TN_HIDE_FRAGMENTS = 65536, // the matrix unit's own layout: kernels that need NVIDIA's emulate that, slowly
  TN_HIDE_ALL = 0x7fffffff,
} tn_hide;

typedef struct tn_device_desc {
  size_t struct_size;
  uint32_t index; // in the list of devices; 0 is the best
  // What pipelines may use unless they say otherwise; 0 means all that the device has. TN_UNIT_CPU alone,
  // with index 0, gives the cpu device and never loads Vulkan.
  tn_units units;
  uint32_t threads; // for compiling and for the cpu unit; 0 means one for each core
  uint32_t hide;    // tn_hide bits
  // Compiled shaders are kept here. NULL means TENON_CACHE_DIR, or else "tenon" in the user's cache folder.
  // An empty string keeps nothing on disk.
  const char *cache_dir;
  // Turns on Vulkan's validation layer with synchronisation checks, as TENON_VALIDATE=1 does. It is an error
  // if the layer is not installed.
  bool validate;
  // Takes the validation layer's warnings and errors, on any thread, until the device is destroyed. If it is
  // NULL, the next compile, run or wait fails with TN_ERROR_DEVICE and the first message.
  tn_message_fn on_message;
  void *user;
} tn_device_desc;

// `desc` may be NULL.
TN_API tn_status tn_device_create(const tn_device_desc *desc, tn_device **device);
TN_API void tn_device_retain(tn_device *device);
// The last release destroys the device: it waits for its streams and for work on Tenon's own queue, and frees
// the device memory of everything that was made from it. Their handles are still safe to
// release; any other call on them fails. No other thread may be using them during the last release.
TN_API void tn_device_release(tn_device *device);
TN_API const tn_device_info *tn_device_get_info(const tn_device *device);

typedef enum tn_counter {
  TN_COUNTER_MESSAGES = 0,      // from the validation layer
  TN_COUNTER_SHADERS_COMPILED,  // from GLSL
  TN_COUNTER_SHADERS_FROM_DISK, // found in the cache folder
  TN_COUNTER_PLANS_COMPILED,    // each for one set of shapes
  TN_COUNTER_SUBMITS,           // to the Vulkan queue
  TN_COUNTER_MEMORY_BYTES,      // of Vulkan memory that Tenon holds now; 0 if nothing uses any
  TN_COUNTER_SUBMITS_DONE,      // those of the submits that have finished, which they do in order
  // Of tensors' elements, between the host and the Vulkan device. Weights and mapped tensors don't count.
  TN_COUNTER_BYTES_UPLOADED,
  TN_COUNTER_BYTES_DOWNLOADED,
  TN_COUNTER_MEMORY_USED_BYTES, // the part of the memory that tensors, heaps, weights and staging take
} tn_counter;

// Counts from the device's creation.
TN_API uint64_t tn_device_counter(const tn_device *device, tn_counter counter);

#ifdef __cplusplus
}
#endif

#endif

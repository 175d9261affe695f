// Tenon inside an application's own Vulkan device and command buffers.
//
//   tn_vulkan_features_create(TN_DESC(tn_vulkan_desc, .instance = instance,
//                                     .physical_device = physical), &f);
//   ... vkCreateDevice, with f->features in its pNext chain and f->extensions among its extensions ...
//   tn_device_import_vulkan(TN_DESC(tn_vulkan_desc, .instance = instance, .physical_device = physical,
//                                   .device = vk_device, .queue_family = family, .queue = queue,
//                                   .features = f->features), &device);
//   tn_compile(device, graph, NULL, &pipeline);
//   tn_heap_create(device, tn_pipeline_heap_size(pipeline), &heap);
//   tn_arguments_create(pipeline, &arguments);
//   tn_arguments_set(arguments, "input", frame); // from tn_vulkan_wrap_tensor
//   tn_arguments_set(arguments, "output", upscaled);
//
//   tn_vulkan_encode(command_buffer, pipeline, arguments, heap); // each frame
#ifndef TENON_VULKAN_H
#define TENON_VULKAN_H

#include <tenon/tenon.h>
#include <vulkan/vulkan_core.h>

#ifdef __cplusplus
extern "C" {
#endif

// Memory from the application's allocator.
typedef struct tn_vulkan_allocation {
  VkDeviceMemory memory; // allocated with VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
  VkDeviceSize offset;
  void *mapped; // where the host finds `offset`, if that was asked for
  void *handle; // the allocator's own, such as a VmaAllocation
} tn_vulkan_allocation;

// These are called from any thread, and must not call Tenon. `needs` names one memory type. After an
// out-of-memory error, Tenon may ask for another type, or for less.
typedef VkResult (*tn_vulkan_allocate_fn)(void *user, const VkMemoryRequirements *needs, bool is_mapped,
                                          tn_vulkan_allocation *allocation);
typedef void (*tn_vulkan_free_fn)(void *user, const tn_vulkan_allocation *allocation);

typedef struct tn_vulkan_desc {
  size_t struct_size;
  VkInstance instance; // made for Vulkan 1.2 or later
  VkPhysicalDevice physical_device;
  VkDevice device;
  uint32_t queue_family; // of `queue`, and of the command buffers that passes are encoded in; it has compute
  VkQueue queue;         // for uploading weights, and as Tenon's own queue
  // The chain of features that `device` was created with: Vulkan can't tell. Tenon uses only these. The
  // feature struct of an extension also says that the extension is enabled.
  const VkPhysicalDeviceFeatures2 *features;
  PFN_vkGetInstanceProcAddr get_instance_proc_addr; // NULL means the system loader's
  // If not NULL, called around each use of `queue`, from whichever thread called Tenon or from one of
  // Tenon's own. So don't hold that lock while you call Tenon.
  void (*lock_queue)(void *user);
  void (*unlock_queue)(void *user);
  void *user;
  // NULL means the defaults, with `units` as gpu and matrix. Its `index` and validation fields are not used.
  const tn_device_desc *options;
  // If not NULL, streams upload on this queue while `queue` computes. It is used under the same lock.
  uint32_t transfer_family;
  VkQueue transfer_queue;
  // If not NULL, all of Tenon's Vulkan memory comes from these: weights, staging, tensors and heaps. The
  // device's last release frees what is left.
  tn_vulkan_allocate_fn allocate_memory;
  tn_vulkan_free_fn free_memory;
} tn_vulkan_desc;

// The application's objects must outlive the device's last release, and Tenon never destroys them.
TN_API tn_status tn_device_import_vulkan(const tn_vulkan_desc *desc, tn_device **device);

// The objects behind any Vulkan device, for operations of your own. Set `desc->struct_size` first. It fills
// in `instance`, `physical_device`, `device`, `queue_family` and `get_instance_proc_addr`.
TN_API tn_status tn_vulkan_device_objects(const tn_device *device, tn_vulkan_desc *desc);

// One feature that Tenon needs or can use.
typedef struct tn_vulkan_feature {
  const char *name;          // of its VkBool32 member
  VkStructureType structure; // the struct that holds it; for a core 1.0 feature, VkPhysicalDeviceFeatures2
  size_t offset;             // of the member in that struct
  const char *extension;     // NULL if it is in Vulkan 1.2
  bool required;
  const char *purpose;
} tn_vulkan_feature;

TN_API size_t tn_vulkan_feature_count(void);
TN_API const tn_vulkan_feature *tn_vulkan_feature_at(size_t index);

// Those of the features that one physical device has, ready for vkCreateDevice.
typedef struct tn_vulkan_features {
  // The application may turn on more. The chain has VkPhysicalDeviceVulkan11Features and 12Features. It may
  // have the structs for subgroup size control and integer dot products too, which Vulkan forbids beside
  // 13Features.
  VkPhysicalDeviceFeatures2 *features;
  const char *const *extensions;
  uint32_t extension_count;
} tn_vulkan_features;

// Reads only `instance`, `physical_device` and `get_instance_proc_addr`. Fails with TN_ERROR_UNSUPPORTED if
// the device lacks a required feature.
TN_API tn_status tn_vulkan_features_create(const tn_vulkan_desc *desc, tn_vulkan_features **features);
// Takes NULL. They have one owner, and so no retain.
TN_API void tn_vulkan_features_release(tn_vulkan_features *features);

// A range of a buffer with VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, whose memory is bound.
typedef struct tn_vulkan_buffer_desc {
  size_t struct_size;
  VkBuffer buffer;
  // The buffer's usage, so that Tenon can check it; 0 skips the checks. tn_tensor_read needs TRANSFER_SRC,
  // and tn_tensor_write TRANSFER_DST.
  VkBufferUsageFlags usage;
  uint64_t offset; // a multiple of TN_ALIGNMENT
  uint64_t bytes;  // from `offset` on; for a tensor, 0 means just what it needs
} tn_vulkan_buffer_desc;

// The buffer stays the application's, and must outlive every pass that uses it.
TN_API tn_status tn_vulkan_wrap_tensor(tn_device *device, const tn_tensor_desc *desc,
                                       const tn_vulkan_buffer_desc *buffer, tn_tensor **tensor);
TN_API tn_status tn_vulkan_wrap_heap(tn_device *device, const tn_vulkan_buffer_desc *buffer, tn_heap **heap);

// A 2D image with one sample and optimal tiling, whose memory is bound.
typedef struct tn_vulkan_image_desc {
  size_t struct_size;
  VkImage image;

  // These are those of its VkImageCreateInfo, which Vulkan can't tell.
  VkFormat format; // of floats or normalised integers; a depth format gives its depth
  VkExtent2D extent;
  uint32_t array_layers;    // 0 means 1
  VkImageUsageFlags usage;  // an input needs SAMPLED, and an output STORAGE
  VkImageCreateFlags flags; // an _SRGB output needs MUTABLE_FORMAT, because shaders write it as _UNORM

  VkRect2D region; // within the mip level; a width or height of 0 means up to its edge
  uint32_t mip_level;
  uint32_t first_layer, layer_count; // 0 means 1
  // The layout that it is in while it is read as an input; 0 means GENERAL. An output is in GENERAL.
  VkImageLayout read_layout;
  // Of a multi-planar format, which needs MUTABLE_FORMAT, and for an output EXTENDED_USAGE. Each plane is
  // wrapped on its own, and has one channel or two. `extent` and `region` count the pixels of plane 0 for
  // all.
  size_t plane;
} tn_vulkan_image_desc;

// See <tenon/image.h>. The image stays the application's, and must outlive the handle. So do its barriers and
// layout changes: a pass reads and writes it in the compute stage. Keep the handle until the passes that use
// it have finished.
TN_API tn_status tn_vulkan_wrap_image(tn_device *device, const tn_vulkan_image_desc *desc, tn_image **image);

// Where a tensor lies, for the application's own passes. Set `buffer->struct_size` first. A tensor that Tenon
// made may share its buffer with others, and has storage, transfer and device address usage.
TN_API tn_status tn_vulkan_tensor_buffer(const tn_tensor *tensor, tn_vulkan_buffer_desc *buffer);
// The event's timeline semaphore, for the application's own submits. It lives as long as the event.
TN_API tn_status tn_vulkan_event_semaphore(const tn_event *event, VkSemaphore *semaphore);

// Records one pass in a command buffer, outside a render pass and conditional rendering. On failure nothing
// is recorded. It allocates nothing and never waits, unless it has to compile a shape just in time. `heap`
// may be NULL if the pass needs none. The pipeline must run wholly on the gpu and matrix units, with no size
// that depends on data.
//
// The pass replaces the bound compute pipeline and the push constants, and may disturb the compute descriptor
// sets. All its accesses are shader reads and writes in the compute stage, and uniform reads where a kernel
// node has a uniform buffer. The application owns the barriers before and after it: for the inputs, the
// outputs, and a heap that another pass uses.
//
// Tenon can't see when the command buffer runs. Until it has finished, keep the arguments, the heap and the
// tensors alive, and if the shapes were compiled just in time, give these arguments no other shapes.
TN_API tn_status tn_vulkan_encode(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                  tn_arguments *arguments, tn_heap *heap);

// As tn_vulkan_encode, for part `part` of `part_count`, which are of about equal cost. A dispatch, a branch
// and a loop are never split, so a part may be empty. Submit all of them in order, to one queue; each starts
// with the barrier that it needs after the one before.
//
// From the first part to the last, nothing else may use the heap or the outputs, or write the inputs or the
// pipeline's variables, and the arguments stay as they are. A model with random operators needs a seed from
// tn_arguments_set_seed, so that its parts draw alike.
TN_API tn_status tn_vulkan_encode_part(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                       tn_arguments *arguments, tn_heap *heap, uint32_t part,
                                       uint32_t part_count);

// Records a sequence's operations and the barriers between them, under the same rules; copies are in the
// transfer stage. It may have no upload, download or other work for the host. A pass sets the fault flag of
// the table that it was recorded with. Keep the sequence, and don't clear it, until the command buffer has
// finished.
TN_API tn_status tn_vulkan_encode_sequence(VkCommandBuffer command_buffer, tn_sequence *sequence);

#ifdef __cplusplus
}
#endif

#endif

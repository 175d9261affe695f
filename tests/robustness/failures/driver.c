// Fails Vulkan's calls, and counts its objects. The library finds these functions in place of the loader's.
#include "failures.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PIPELINES 512
#define NO_MEMORY VK_ERROR_OUT_OF_HOST_MEMORY

atomic_bool device_is_lost;
static atomic_long objects;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // of the queues and of `kept`

long driver_objects(void) { return objects; }

// Those that make an object, with the one that destroys it.
#define MAKERS(X)                                                                              \
  X(AllocateMemory, FreeMemory, VkMemoryAllocateInfo, VkDeviceMemory)                          \
  X(CreateBuffer, DestroyBuffer, VkBufferCreateInfo, VkBuffer)                                 \
  X(CreateCommandPool, DestroyCommandPool, VkCommandPoolCreateInfo, VkCommandPool)             \
  X(CreateDescriptorPool, DestroyDescriptorPool, VkDescriptorPoolCreateInfo, VkDescriptorPool) \
  X(CreateDescriptorSetLayout, DestroyDescriptorSetLayout, VkDescriptorSetLayoutCreateInfo,    \
    VkDescriptorSetLayout)                                                                     \
  X(CreateImageView, DestroyImageView, VkImageViewCreateInfo, VkImageView)                     \
  X(CreatePipelineCache, DestroyPipelineCache, VkPipelineCacheCreateInfo, VkPipelineCache)     \
  X(CreatePipelineLayout, DestroyPipelineLayout, VkPipelineLayoutCreateInfo, VkPipelineLayout) \
  X(CreateQueryPool, DestroyQueryPool, VkQueryPoolCreateInfo, VkQueryPool)                     \
  X(CreateSampler, DestroySampler, VkSamplerCreateInfo, VkSampler)                             \
  X(CreateSemaphore, DestroySemaphore, VkSemaphoreCreateInfo, VkSemaphore)

// The rest that can fail for want of memory, and then those that can also find the device lost.
#define OTHERS(X)                                                                                            \
  X(AllocateCommandBuffers, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c),          \
    (a, b, c))                                                                                               \
  X(AllocateDescriptorSets, (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c),          \
    (a, b, c))                                                                                               \
  X(BeginCommandBuffer, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b))                      \
  X(BindBufferMemory, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d))              \
  X(EndCommandBuffer, (VkCommandBuffer a), (a))                                                              \
  X(EnumerateDeviceExtensionProperties,                                                                      \
    (VkPhysicalDevice a, const char *b, uint32_t *c, VkExtensionProperties *d), (a, b, c, d))                \
  X(EnumeratePhysicalDevices, (VkInstance a, uint32_t *b, VkPhysicalDevice *c), (a, b, c))                   \
  X(GetPipelineCacheData, (VkDevice a, VkPipelineCache b, size_t *c, void *d), (a, b, c, d))                 \
  X(MapMemory, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f), \
    (a, b, c, d, e, f))                                                                                      \
  X(ResetCommandPool, (VkDevice a, VkCommandPool b, VkCommandPoolResetFlags c), (a, b, c))                   \
  X(SignalSemaphore, (VkDevice a, const VkSemaphoreSignalInfo *b), (a, b))
#define LOSERS(X)                                                                          \
  X(GetQueryPoolResults,                                                                   \
    (VkDevice a, VkQueryPool b, uint32_t c, uint32_t d, size_t e, void *f, VkDeviceSize g, \
     VkQueryResultFlags h),                                                                \
    (a, b, c, d, e, f, g, h))                                                              \
  X(GetSemaphoreCounterValue, (VkDevice a, VkSemaphore b, uint64_t *c), (a, b, c))         \
  X(WaitSemaphores, (VkDevice a, const VkSemaphoreWaitInfo *b, uint64_t c), (a, b, c))
#define BY_HAND(X)          \
  X(CreateComputePipelines) \
  X(CreateDevice)           \
  X(CreateInstance)         \
  X(CreateShaderModule)     \
  X(DestroyDevice)          \
  X(DestroyInstance) X(DestroyPipeline) X(DestroyShaderModule) X(GetDeviceProcAddr) X(QueueSubmit)

// NOLINTBEGIN(bugprone-macro-parentheses): types and lists of parameters can't have them
#define DECLARE_PAIR(make, destroy, ...) VULKAN_DECLARE(make) VULKAN_DECLARE(destroy)
#define DECLARE_ONE(name, ...) VULKAN_DECLARE(name)
static struct {
  MAKERS(DECLARE_PAIR)
  OTHERS(DECLARE_ONE) LOSERS(DECLARE_ONE) BY_HAND(VULKAN_DECLARE) VULKAN_DECLARE(GetInstanceProcAddr)
} real;

static struct {
  hash128 key;
  VkPipeline pipeline;
} kept[MOST_PIPELINES];
static size_t kept_count;
static _Thread_local hash128 last_code;

// A pipeline needs its layouts to live, so a device that made a new one leaves all of its own behind.
static atomic_bool spares_layouts;
static vulkan_object spared[MOST_PIPELINES];
static atomic_size_t spared_count;

static bool spare(VkPipelineLayout layout, VkDescriptorSetLayout set_layout) {
  if (!spares_layouts || (!layout && !set_layout)) return false;
  size_t at = spared_count++;
  if (at >= COUNT_OF(spared)) abort();
  spared[at] = layout ? (vulkan_object){VK_OBJECT_TYPE_PIPELINE_LAYOUT, .layout = layout}
                      : (vulkan_object){VK_OBJECT_TYPE_DESCRIPTOR_SET_LAYOUT, .set_layout = set_layout};
  return true;
}
#define ONLY_IF(type, handle) _Generic((handle), type: (handle), default: VK_NULL_HANDLE)

// Vulkan leaves the handle undefined after a failure.
static bool refuses(void *handle) {
  if (!fault_strikes(FAULT_ONE_CALL)) return false;
  memset(handle, 0xA5, sizeof(void *));
  return true;
}

static VkResult counted(VkResult result) {
  if (result == VK_SUCCESS && objects++ == 0) spares_layouts = false;
  return result;
}

// A lost device has nothing in flight, so the real one first finishes its work.
static VkResult trouble(VkDevice device) {
  if (!fault_strikes(FAULT_LOSS)) return fault_strikes(FAULT_ONE_CALL) ? NO_MEMORY : VK_SUCCESS;
  pthread_mutex_lock(&lock);
  if (!atomic_exchange(&device_is_lost, true))
    ((PFN_vkDeviceWaitIdle)real.GetDeviceProcAddr(device, "vkDeviceWaitIdle"))(device);
  pthread_mutex_unlock(&lock);
  return VK_ERROR_DEVICE_LOST;
}

#define DEFINE_PAIR(make, destroy, info_type, type)                                               \
  static VkResult make(VkDevice device, const info_type *info, const VkAllocationCallbacks *with, \
                       type *made) {                                                              \
    return refuses(made) ? NO_MEMORY : counted(real.make(device, info, with, made));              \
  }                                                                                               \
  static void destroy(VkDevice device, type gone, const VkAllocationCallbacks *with) {            \
    objects -= gone != VK_NULL_HANDLE;                                                            \
    if (!spare(ONLY_IF(VkPipelineLayout, gone), ONLY_IF(VkDescriptorSetLayout, gone)))            \
      real.destroy(device, gone, with);                                                           \
  }
#define DEFINE_OTHER(name, parameters, arguments) \
  static VkResult name parameters { return fault_strikes(FAULT_ONE_CALL) ? NO_MEMORY : real.name arguments; }
#define DEFINE_LOSER(name, parameters, arguments) \
  static VkResult name parameters {               \
    VkResult result = trouble(a);                 \
    return result ? result : real.name arguments; \
  }
MAKERS(DEFINE_PAIR)
OTHERS(DEFINE_OTHER)
LOSERS(DEFINE_LOSER)
// NOLINTEND(bugprone-macro-parentheses)

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence) {
  VkResult result = trouble(gpu_device->vulkan->handle);
  pthread_mutex_lock(&lock);
  if (!result)
    result = device_is_lost ? VK_ERROR_DEVICE_LOST : real.QueueSubmit(queue, count, submits, fence);
  pthread_mutex_unlock(&lock);
  return result;
}

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *with, VkShaderModule *made) {
  last_code = hash_bytes((hash128){0}, info->pCode, info->codeSize);
  return refuses(made) ? NO_MEMORY : counted(real.CreateShaderModule(device, info, with, made));
}

static void DestroyShaderModule(VkDevice device, VkShaderModule gone, const VkAllocationCallbacks *with) {
  objects -= gone != VK_NULL_HANDLE;
  real.DestroyShaderModule(device, gone, with);
}

// The library makes one at a time, from the module that the thread made last.
static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *info,
                                       const VkAllocationCallbacks *with, VkPipeline *made) {
  *made = VK_NULL_HANDLE;
  if (fault_strikes(FAULT_ONE_CALL)) return NO_MEMORY;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; i < kept_count; i++)
    if (hash_equal(kept[i].key, last_code)) *made = kept[i].pipeline;
  if (!*made) {
    assert_int_equal(real.CreateComputePipelines(device, cache, count, info, with, made), VK_SUCCESS);
    if (kept_count >= MOST_PIPELINES || device != gpu_device->vulkan->handle) abort();
    kept[kept_count].key = last_code;
    spares_layouts = true;
    kept[kept_count++].pipeline = *made;
  }
  pthread_mutex_unlock(&lock);
  return counted(VK_SUCCESS);
}

static void DestroyPipeline(VkDevice device, VkPipeline gone, const VkAllocationCallbacks *with) {
  (void)device, (void)with;
  objects -= gone != VK_NULL_HANDLE;
}

void driver_release_pipelines(void) {
  const vulkan_device *vulkan = gpu_device->vulkan;
  for (size_t i = 0; i < kept_count; i++) vulkan->vk.DestroyPipeline(vulkan->handle, kept[i].pipeline, NULL);
  for (const vulkan_object *gone = spared; gone < spared + spared_count; gone++) {
    if (gone->type == VK_OBJECT_TYPE_PIPELINE_LAYOUT)
      vulkan->vk.DestroyPipelineLayout(vulkan->handle, gone->layout, NULL);
    else
      vulkan->vk.DestroyDescriptorSetLayout(vulkan->handle, gone->set_layout, NULL);
  }
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *with,
                               VkInstance *made) {
  return refuses(made) ? NO_MEMORY : counted(real.CreateInstance(info, with, made));
}

static void DestroyInstance(VkInstance gone, const VkAllocationCallbacks *with) {
  objects--;
  real.DestroyInstance(gone, with);
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *with, VkDevice *made) {
  return refuses(made) ? NO_MEMORY : counted(real.CreateDevice(physical, info, with, made));
}

static void DestroyDevice(VkDevice gone, const VkAllocationCallbacks *with) {
  objects--;
  real.DestroyDevice(gone, with);
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

#define HOOK(name) {"vk" #name, (PFN_vkVoidFunction)(name), &real.name},
#define HOOK_PAIR(make, destroy, ...) HOOK(make) HOOK(destroy)
#define HOOK_ONE(name, ...) HOOK(name)

// One device is in use at a time, and its functions were the last to be asked for.
static PFN_vkVoidFunction stand_in(const char *name, PFN_vkVoidFunction function) {
  static const struct {
    const char *name;
    PFN_vkVoidFunction own;
    void *real;
  } hooks[] = {MAKERS(HOOK_PAIR) OTHERS(HOOK_ONE) LOSERS(HOOK_ONE) BY_HAND(HOOK)};
  for (size_t i = 0; function && i < COUNT_OF(hooks); i++) {
    if (strcmp(name, hooks[i].name) != 0) continue;
    memcpy(hooks[i].real, (const void *)&function, sizeof function);
    return hooks[i].own;
  }
  return function;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
  return stand_in(name, real.GetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
  return stand_in(name, real.GetInstanceProcAddr(instance, name));
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
tn_status __real_vulkan_load(PFN_vkGetInstanceProcAddr *get);
tn_status __wrap_vulkan_load(PFN_vkGetInstanceProcAddr *get);
// `gpu_device` itself goes straight to the driver.
tn_status __wrap_vulkan_load(PFN_vkGetInstanceProcAddr *get) {
  TRY(__real_vulkan_load(&real.GetInstanceProcAddr));
  *get = gpu_device ? GetInstanceProcAddr : real.GetInstanceProcAddr;
  return TN_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

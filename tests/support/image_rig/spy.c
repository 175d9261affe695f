// Linked into the upscaler example, it prints each submit, wait and allocation of the example and of Tenon.
// The linker sends direct calls here, and Tenon asks the example for its Vulkan functions.
#include <stdio.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker chooses these names
#define DECLARE(type, name, parameters) \
  type __real_##name parameters;        \
  type __wrap_##name parameters;        \
  type __wrap_##name parameters
#define SPY(type, name, parameters, arguments, kind, detail)          \
  DECLARE(type, name, parameters) {                                   \
    fprintf(stderr, "spy " kind " " #name " %p\n", (void *)(detail)); \
    return __real_##name arguments;                                   \
  }
#define CREATE(X, name, info, handle)                                                                     \
  X(VkResult, name, (VkDevice d, const info *i, const VkAllocationCallbacks *a, handle *h), (d, i, a, h), \
    "allocate", NULL)

#define VULKAN_CALLS(X)                                                                                      \
  X(VkResult, vkQueueSubmit, (VkQueue q, uint32_t n, const VkSubmitInfo *s, VkFence f), (q, n, s, f),        \
    "submit", f)                                                                                             \
  X(VkResult, vkWaitForFences, (VkDevice d, uint32_t n, const VkFence *f, VkBool32 all, uint64_t ns),        \
    (d, n, f, all, ns), "wait", n == 1 ? *f : NULL)                                                          \
  X(VkResult, vkWaitSemaphores, (VkDevice d, const VkSemaphoreWaitInfo *w, uint64_t ns), (d, w, ns), "wait", \
    NULL)                                                                                                    \
  X(VkResult, vkQueueWaitIdle, (VkQueue q), (q), "wait", NULL)                                               \
  X(VkResult, vkDeviceWaitIdle, (VkDevice d), (d), "wait", NULL)                                             \
  X(VkResult, vkAllocateCommandBuffers,                                                                      \
    (VkDevice d, const VkCommandBufferAllocateInfo *i, VkCommandBuffer *c), (d, i, c), "allocate", NULL)     \
  X(VkResult, vkAllocateDescriptorSets,                                                                      \
    (VkDevice d, const VkDescriptorSetAllocateInfo *i, VkDescriptorSet *s), (d, i, s), "allocate", NULL)     \
  CREATE(X, vkAllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory)                                          \
  CREATE(X, vkCreateBuffer, VkBufferCreateInfo, VkBuffer)                                                    \
  CREATE(X, vkCreateImageView, VkImageViewCreateInfo, VkImageView)                                           \
  CREATE(X, vkCreateShaderModule, VkShaderModuleCreateInfo, VkShaderModule)

VULKAN_CALLS(SPY)
SPY(void *, malloc, (size_t bytes), (bytes), "allocate", NULL)
SPY(void *, calloc, (size_t count, size_t size), (count, size), "allocate", NULL)
SPY(void *, realloc, (void *old, size_t bytes), (old, bytes), "allocate", NULL)
SPY(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), "allocate", NULL)

static PFN_vkVoidFunction get_device_function(VkDevice device, const char *wanted) {
#define OFFER(type, name, ...) \
  if (strcmp(wanted, #name) == 0) return (PFN_vkVoidFunction)__wrap_##name;
  VULKAN_CALLS(OFFER)
  return vkGetDeviceProcAddr(device, wanted);
}

DECLARE(PFN_vkVoidFunction, vkGetInstanceProcAddr, (VkInstance instance, const char *wanted)) {
  if (strcmp(wanted, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)get_device_function;
  return __real_vkGetInstanceProcAddr(instance, wanted);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

#include "units/vulkan/api.h"

#include "base/file.h"

#include <string.h>

// The loader is never closed, because drivers leave threads and exit handlers behind.
tn_status vulkan_load(PFN_vkGetInstanceProcAddr *get) {
#if defined(_WIN32)
  static const char *const names[] = {"vulkan-1.dll"};
#else
  static const char *const names[] = {"libvulkan.so.1", "libvulkan.1.dylib", "libvulkan.so"};
#endif
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    void *symbol = library_symbol(library_open(names[i]), "vkGetInstanceProcAddr");
    if (!symbol) continue;
    memcpy((void *)get, (const void *)&symbol, sizeof *get);
    return TN_OK;
  }
  return fail(TN_ERROR_DEVICE, "the Vulkan loader, %s, is not installed", names[0]);
}

static tn_status report_missing(const char *name) {
  return name ? fail(TN_ERROR_UNSUPPORTED, "Vulkan has no %s here. Tenon needs Vulkan 1.2.", name) : TN_OK;
}

#define LOAD(name)                                  \
  api->name = (PFN_vk##name)get(owner, "vk" #name); \
  if (!api->name) missing = "vk" #name;

tn_status vulkan_load_instance(PFN_vkGetInstanceProcAddr get, VkInstance instance, vulkan_instance_api *api) {
  VkInstance owner = instance;
  const char *missing = NULL;
  api->GetInstanceProcAddr = get;
  VULKAN_DEBUG_FUNCTIONS(LOAD)
  missing = NULL;
  VULKAN_INSTANCE_FUNCTIONS(LOAD)
  return report_missing(missing);
}

tn_status vulkan_load_device(PFN_vkGetDeviceProcAddr get, VkDevice device, vulkan_device_api *api) {
  VkDevice owner = device;
  const char *missing = NULL;
  VULKAN_EXTENSION_FUNCTIONS(LOAD)
  missing = NULL;
  VULKAN_DEVICE_FUNCTIONS(LOAD)
  return report_missing(missing);
}

tn_status vulkan_check(VkResult result, const char *action) {
  static const struct {
    VkResult result;
    tn_status status;
    const char *cause;
  } causes[] = {
      {VK_TIMEOUT, TN_ERROR_TIMEOUT, "the time ran out"},
      {VK_ERROR_OUT_OF_HOST_MEMORY, TN_ERROR_MEMORY, "the host has no memory left"},
      {VK_ERROR_OUT_OF_DEVICE_MEMORY, TN_ERROR_MEMORY, "the device has no memory left"},
      {VK_ERROR_TOO_MANY_OBJECTS, TN_ERROR_MEMORY, "the driver allows no more objects"},
      {VK_ERROR_DEVICE_LOST, TN_ERROR_DEVICE, "the device was lost"},
      {VK_ERROR_INITIALIZATION_FAILED, TN_ERROR_DEVICE, "the driver failed to start"},
      {VK_ERROR_INCOMPATIBLE_DRIVER, TN_ERROR_DEVICE, "no driver is installed"},
      {VK_ERROR_LAYER_NOT_PRESENT, TN_ERROR_DEVICE, "the validation layer is not installed"},
      {VK_ERROR_EXTENSION_NOT_PRESENT, TN_ERROR_DEVICE, "an extension is missing"},
      {VK_ERROR_FEATURE_NOT_PRESENT, TN_ERROR_DEVICE, "a feature is missing"},
  };
  if (result == VK_SUCCESS) return TN_OK;
  for (size_t i = 0; i < COUNT_OF(causes); i++)
    if (causes[i].result == result)
      return fail(causes[i].status, "Vulkan could not %s: %s", action, causes[i].cause);
  return fail(TN_ERROR_DEVICE, "Vulkan could not %s: VkResult %d", action, (int)result);
}

#include "units/vulkan/instance.h"

#include "base/thread.h"

#include <stdio.h>
#include <string.h>

static VKAPI_ATTR VkBool32 VKAPI_CALL take_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                   VkDebugUtilsMessageTypeFlagsEXT types,
                                                   const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                   void *user) {
  (void)severity, (void)types;
  vulkan_instance *instance = user;
  bool is_first = instance->messages++ == 0;
  if (instance->on_message) {
    instance->on_message(instance->user, data->pMessage);
  } else if (is_first) {
    snprintf(instance->first_message, sizeof instance->first_message, "%s", data->pMessage);
    instance->has_first_message = true;
  }
  return VK_FALSE;
}

static tn_status listen_to_layer(vulkan_instance *instance) {
  // General messages are the loader's remarks on drivers that it skipped.
  VkDebugUtilsMessengerCreateInfoEXT info = {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
                                             .messageSeverity =
                                                 VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                                                 VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
                                             .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
                                             .pfnUserCallback = take_message,
                                             .pUserData = instance};
  PFN_vkCreateDebugUtilsMessengerEXT create =
      (PFN_vkCreateDebugUtilsMessengerEXT)instance->vk.GetInstanceProcAddr(instance->handle,
                                                                           "vkCreateDebugUtilsMessengerEXT");
  VkResult result =
      create ? create(instance->handle, &info, NULL, &instance->messenger) : VK_ERROR_EXTENSION_NOT_PRESENT;
  return vulkan_check(result, "listen to the validation layer");
}

static bool has_extension(PFN_vkGetInstanceProcAddr get, const char *name) {
  PFN_vkEnumerateInstanceExtensionProperties enumerate =
      (PFN_vkEnumerateInstanceExtensionProperties)get(NULL, "vkEnumerateInstanceExtensionProperties");
  VkExtensionProperties extensions[64];
  uint32_t count = COUNT_OF(extensions);
  if (!enumerate || enumerate(NULL, &count, extensions) < 0) return false;
  for (uint32_t i = 0; i < count; i++)
    if (strcmp(extensions[i].extensionName, name) == 0) return true;
  return false;
}

// A driver stays loaded, and a fork's child has its state without its threads.
static _Atomic uint32_t driver_process;

tn_status vulkan_check_process(void) {
  if (!driver_process || driver_process == process_id()) return TN_OK;
  return fail(TN_ERROR_DEVICE, "this process was forked from one that had used Vulkan, whose drivers don't "
                               "survive that. Start it with \"spawn\", or allow only the cpu unit.");
}

tn_status vulkan_instance_create(vulkan_instance *instance, bool validate) {
  PFN_vkGetInstanceProcAddr get;
  TRY(vulkan_load(&get));
  const char *extensions[3];
  VkApplicationInfo application = {
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Tenon", .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application,
                               .ppEnabledExtensionNames = extensions};
  if (validate || has_extension(get, VK_EXT_DEBUG_UTILS_EXTENSION_NAME))
    extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  // Without this one the loader hides drivers such as MoltenVK.
  if (has_extension(get, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    extensions[info.enabledExtensionCount++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  }
  const char *layer = "VK_LAYER_KHRONOS_validation";
  VkValidationFeatureEnableEXT synchronisation = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  VkValidationFeaturesEXT checks = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                    .enabledValidationFeatureCount = 1,
                                    .pEnabledValidationFeatures = &synchronisation};
  if (validate) {
    info.pNext = &checks;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    extensions[info.enabledExtensionCount++] = VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME;
  }
  PFN_vkCreateInstance create = (PFN_vkCreateInstance)get(NULL, "vkCreateInstance");
  TRY(vulkan_check(create(&info, NULL, &instance->handle), "start"));
  driver_process = process_id();
  instance->is_owned = true;
  TRY(vulkan_load_instance(get, instance->handle, &instance->vk));
  return validate ? listen_to_layer(instance) : TN_OK;
}

tn_status vulkan_instance_borrow(vulkan_instance *instance, VkInstance handle,
                                 PFN_vkGetInstanceProcAddr get) {
  if (!get) TRY(vulkan_load(&get));
  driver_process = process_id();
  instance->handle = handle;
  return vulkan_load_instance(get, handle, &instance->vk);
}

void vulkan_instance_close(vulkan_instance *instance) {
  if (instance->messenger) {
    PFN_vkDestroyDebugUtilsMessengerEXT destroy =
        (PFN_vkDestroyDebugUtilsMessengerEXT)instance->vk.GetInstanceProcAddr(
            instance->handle, "vkDestroyDebugUtilsMessengerEXT");
    destroy(instance->handle, instance->messenger, NULL);
  }
  if (instance->is_owned) instance->vk.DestroyInstance(instance->handle, NULL);
  instance->messenger = VK_NULL_HANDLE;
  instance->is_owned = false;
}

tn_status vulkan_instance_check_messages(const vulkan_instance *instance) {
  if (!instance->has_first_message) return TN_OK;
  return fail(TN_ERROR_DEVICE, "the validation layer says: %s", instance->first_message);
}

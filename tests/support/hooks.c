#include "hooks.h"

#include <string.h>

static const hook *in_force;

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name);

static PFN_vkVoidFunction stand_in(const char *name, PFN_vkVoidFunction real) {
  if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)GetDeviceProcAddr;
  for (const hook *each = in_force; each->name; each++)
    if (strcmp(name, each->name) == 0) return each->function;
  return real;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
  return stand_in(name, REAL(GetDeviceProcAddr)(device, name));
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *name) {
  return stand_in(name, gpu_device->vulkan->instance.vk.GetInstanceProcAddr(instance, name));
}

tn_vulkan_desc lend_with_hooks(const hook *hooks) {
  in_force = hooks;
  tn_vulkan_desc desc = lend_gpu_device();
  desc.get_instance_proc_addr = GetInstanceProcAddr;
  return desc;
}

tn_vulkan_features *create_vulkan_device(tn_vulkan_desc *desc) {
  tn_vulkan_features *features;
  OK(tn_vulkan_features_create(desc, &features));
  VkDeviceQueueCreateInfo queue = {
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, desc->queue_family, 1, &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             features->features,
                             0,
                             1,
                             &queue,
                             .enabledExtensionCount = features->extension_count,
                             .ppEnabledExtensionNames = features->extensions};
  assert_int_equal(REAL(CreateDevice)(desc->physical_device, &info, NULL, &desc->device), VK_SUCCESS);
  REAL(GetDeviceQueue)(desc->device, desc->queue_family, 0, &desc->queue);
  desc->features = features->features;
  return features;
}

void destroy_vulkan_device(const tn_vulkan_desc *desc, tn_vulkan_features *features) {
  REAL(DestroyDevice)(desc->device, NULL);
  tn_vulkan_features_release(features);
}

// A Vulkan instance, Tenon's or the application's, and what its validation layer says.
//
// The loader walks one list of all the process's devices while another thread may free them, and NVIDIA's
// driver crashes if two threads start it. So instances and devices are opened, listed and closed, and their
// objects are named, under `process_lock`.
#pragma once

#include "units/vulkan/api.h"

#include <stdatomic.h>

// Starts as all zeros but for the callback, and must not move.
typedef struct vulkan_instance {
  tn_message_fn on_message;
  void *user;

  VkInstance handle;
  vulkan_instance_api vk;
  bool is_owned;
  VkDebugUtilsMessengerEXT messenger;
  atomic_uint_fast64_t messages;
  atomic_bool has_first_message;
  char first_message[2048];
} vulkan_instance;

// Fails in the child of a fork, if the parent had started a driver.
tn_status vulkan_check_process(void);
// Close the instance even if these fail.
tn_status vulkan_instance_create(vulkan_instance *instance, bool validate);
// A NULL `get` means the system loader's.
tn_status vulkan_instance_borrow(vulkan_instance *instance, VkInstance handle, PFN_vkGetInstanceProcAddr get);
void vulkan_instance_close(vulkan_instance *instance);

// Fails if the layer has said something that no callback took.
tn_status vulkan_instance_check_messages(const vulkan_instance *instance);

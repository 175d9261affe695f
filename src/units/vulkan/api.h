// Vulkan's functions, loaded for each instance and device, so that Tenon links no loader and has no globals.
#pragma once

#include "base/status.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#define VULKAN_INSTANCE_FUNCTIONS(X)    \
  X(CreateDevice)                       \
  X(DestroyInstance)                    \
  X(EnumerateDeviceExtensionProperties) \
  X(EnumeratePhysicalDevices)           \
  X(GetDeviceProcAddr)                  \
  X(GetPhysicalDeviceFeatures2)         \
  X(GetPhysicalDeviceFormatProperties2) \
  X(GetPhysicalDeviceMemoryProperties)  \
  X(GetPhysicalDeviceProperties)        \
  X(GetPhysicalDeviceProperties2)       \
  X(GetPhysicalDeviceQueueFamilyProperties)

#define VULKAN_DEVICE_FUNCTIONS(X) \
  X(DestroyDevice)                 \
  X(AllocateCommandBuffers)        \
  X(AllocateDescriptorSets)        \
  X(AllocateMemory)                \
  X(BeginCommandBuffer)            \
  X(BindBufferMemory)              \
  X(CmdBindDescriptorSets)         \
  X(CmdBindPipeline)               \
  X(CmdCopyBuffer)                 \
  X(CmdDispatch)                   \
  X(CmdDispatchBase)               \
  X(CmdDispatchIndirect)           \
  X(CmdFillBuffer)                 \
  X(CmdPipelineBarrier)            \
  X(CmdPushConstants)              \
  X(CmdResetQueryPool)             \
  X(CmdUpdateBuffer)               \
  X(CmdWriteTimestamp)             \
  X(CreateBuffer)                  \
  X(CreateCommandPool)             \
  X(CreateComputePipelines)        \
  X(CreateDescriptorPool)          \
  X(CreateDescriptorSetLayout)     \
  X(CreateImageView)               \
  X(CreatePipelineCache)           \
  X(CreatePipelineLayout)          \
  X(CreateQueryPool)               \
  X(CreateSampler)                 \
  X(CreateSemaphore)               \
  X(CreateShaderModule)            \
  X(DestroyBuffer)                 \
  X(DestroyCommandPool)            \
  X(DestroyDescriptorPool)         \
  X(DestroyDescriptorSetLayout)    \
  X(DestroyImageView)              \
  X(DestroyPipeline)               \
  X(DestroyPipelineCache)          \
  X(DestroyPipelineLayout)         \
  X(DestroyQueryPool)              \
  X(DestroySampler)                \
  X(DestroySemaphore)              \
  X(DestroyShaderModule)           \
  X(EndCommandBuffer)              \
  X(FreeMemory)                    \
  X(GetBufferDeviceAddress)        \
  X(GetBufferMemoryRequirements)   \
  X(GetDeviceQueue)                \
  X(GetPipelineCacheData)          \
  X(GetQueryPoolResults)           \
  X(GetSemaphoreCounterValue)      \
  X(MapMemory)                     \
  X(QueueBindSparse)               \
  X(QueueSubmit)                   \
  X(ResetCommandPool)              \
  X(SignalSemaphore)               \
  X(UpdateDescriptorSets)          \
  X(WaitSemaphores)

// NULL unless the device has their extension on. The caps say whether they may be used.
#define VULKAN_EXTENSION_FUNCTIONS(X)   \
  X(CmdBeginConditionalRenderingEXT)    \
  X(CmdEndConditionalRenderingEXT)      \
  X(CmdPushDescriptorSetKHR)            \
  X(GetPipelineExecutablePropertiesKHR) \
  X(GetPipelineExecutableStatisticsKHR)

// NULL unless the instance has VK_EXT_debug_utils on.
#define VULKAN_DEBUG_FUNCTIONS(X) \
  X(CmdBeginDebugUtilsLabelEXT)   \
  X(CmdEndDebugUtilsLabelEXT)     \
  X(SetDebugUtilsObjectNameEXT)

#define VULKAN_DECLARE(name) PFN_vk##name name;

typedef struct vulkan_instance_api {
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
  VULKAN_INSTANCE_FUNCTIONS(VULKAN_DECLARE)
  VULKAN_DEBUG_FUNCTIONS(VULKAN_DECLARE)
} vulkan_instance_api;

typedef struct vulkan_device_api {
  VULKAN_DEVICE_FUNCTIONS(VULKAN_DECLARE)
  VULKAN_EXTENSION_FUNCTIONS(VULKAN_DECLARE)
} vulkan_device_api;

// Finds the system's loader.
tn_status vulkan_load(PFN_vkGetInstanceProcAddr *get);
// On failure, the functions that exist are still filled in.
tn_status vulkan_load_instance(PFN_vkGetInstanceProcAddr get, VkInstance instance, vulkan_instance_api *api);
tn_status vulkan_load_device(PFN_vkGetDeviceProcAddr get, VkDevice device, vulkan_device_api *api);

// `action` follows "Vulkan could not".
tn_status vulkan_check(VkResult result, const char *action);

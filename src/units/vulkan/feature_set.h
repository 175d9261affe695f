// The Vulkan features that Tenon needs or can use.
#pragma once

#include "units/vulkan/instance.h"

#include <tenon/vulkan.h>

typedef enum vulkan_feature {
  FEATURE_ADDRESS,
  FEATURE_TIMELINE,
  FEATURE_INT64,
  FEATURE_FLOAT64,
  FEATURE_FLOAT16,
  FEATURE_INT16,
  FEATURE_INT8,
  FEATURE_STORAGE16,
  FEATURE_STORAGE8,
  FEATURE_SUBGROUP_TYPES,
  FEATURE_SUBGROUP_SIZE,
  FEATURE_FULL_SUBGROUPS,
  FEATURE_MEMORY_MODEL,
  FEATURE_DEVICE_SCOPE,
  FEATURE_CONDITIONAL,
  FEATURE_INTEGER_DOT,
  FEATURE_IMAGE_READ,
  FEATURE_IMAGE_WRITE,
  FEATURE_IMAGE_FORMATS,
  FEATURE_SCALAR_LAYOUT,
  FEATURE_INT64_ATOMICS,
  FEATURE_FLOAT_ATOMICS,
  FEATURE_FLOAT_ATOMIC_ADD,
  FEATURE_SPARSE,
  FEATURE_STATISTICS,
  // These come last, because old Vulkan headers lack them.
  FEATURE_MATRIX,
  FEATURE_BFLOAT16,
  FEATURE_BFLOAT16_MATRIX,
} vulkan_feature;

// Bit i stands for feature i.
typedef uint32_t vulkan_features;
#define FEATURE_BIT(feature) (1U << (feature))

size_t vulkan_feature_count(void);
const tn_vulkan_feature *vulkan_feature_at(size_t index);

// The structs and extensions that turn on a set of features. It points into itself.
typedef struct vulkan_feature_chain {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDeviceVulkan11Features core11;
  VkPhysicalDeviceVulkan12Features core12;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
  VkPhysicalDeviceConditionalRenderingFeaturesEXT conditional;
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR integer_dot;
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics;
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
#ifdef VK_KHR_cooperative_matrix
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
#endif
#ifdef VK_KHR_shader_bfloat16
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif
  const char *extensions[10]; // with room for those that have no feature
  uint32_t extension_count;
} vulkan_feature_chain;

void vulkan_features_to_chain(vulkan_features features, vulkan_feature_chain *chain);
// Takes any chain that vkCreateDevice does.
vulkan_features vulkan_features_from_chain(const VkPhysicalDeviceFeatures2 *chain);
// Names the first required feature that is missing.
tn_status vulkan_features_check(vulkan_features features);
// `hide` has tn_hide bits.
vulkan_features vulkan_features_hide(vulkan_features features, uint32_t hide);

#include "units/vulkan/physical.h"

#include "base/number.h"
#include "units/vulkan/spirv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The kernels are tuned for this size, which every desktop GPU offers.
#define PREFERRED_SUBGROUP_SIZE 32
#define VENDOR_AMD 0x1002
#define VENDOR_APPLE 0x106B
#define VENDOR_INTEL 0x8086
#define LONGEST_MATRIX_SIDE 32
#define MEMORY_PAGE_BYTES 65536

typedef struct known_extensions {
  vulkan_features features; // those whose extension is there
  bool push_descriptors, nvidia_cores, amd_cores, portable_subset, maintenance4, format_flags2;
} known_extensions;

typedef struct properties {
  VkPhysicalDeviceProperties2 core;
  VkPhysicalDeviceVulkan11Properties core11;
  VkPhysicalDeviceVulkan12Properties core12;
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT subgroups;
  VkPhysicalDeviceShaderIntegerDotProductPropertiesKHR dot;
  VkPhysicalDeviceMaintenance4PropertiesKHR buffers;
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
  VkPhysicalDeviceShaderCorePropertiesAMD amd;
} properties;

static tn_status find_extensions(const vulkan_instance *instance, VkPhysicalDevice handle,
                                 known_extensions *known) {
  uint32_t count = 0;
  TRY(vulkan_check(instance->vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL),
                   "list extensions"));
  VkExtensionProperties *all = calloc(count + 1, sizeof *all);
  VkResult result = all ? instance->vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, all)
                        : VK_ERROR_OUT_OF_HOST_MEMORY;
  for (uint32_t i = 0; result == VK_SUCCESS && i < count; i++) {
    const char *name = all[i].extensionName;
    for (size_t feature = 0; feature < vulkan_feature_count(); feature++) {
      const char *extension = vulkan_feature_at(feature)->extension;
      if (extension && strcmp(name, extension) == 0) known->features |= FEATURE_BIT(feature);
    }
    known->push_descriptors |= strcmp(name, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME) == 0;
    known->nvidia_cores |= strcmp(name, "VK_NV_shader_sm_builtins") == 0;
    known->amd_cores |= strcmp(name, "VK_AMD_shader_core_properties") == 0;
    known->portable_subset |= strcmp(name, "VK_KHR_portability_subset") == 0;
    known->maintenance4 |= strcmp(name, VK_KHR_MAINTENANCE_4_EXTENSION_NAME) == 0;
    known->format_flags2 |= strcmp(name, VK_KHR_FORMAT_FEATURE_FLAGS_2_EXTENSION_NAME) == 0;
  }
  free(all);
  return vulkan_check(result, "list extensions");
}

static vulkan_features query_features(const vulkan_instance *instance, const known_extensions *known,
                                      vulkan_physical *physical) {
  vulkan_feature_chain chain;
  vulkan_features_to_chain(known->features, &chain);
  instance->vk.GetPhysicalDeviceFeatures2(physical->handle, &chain.core);
  physical->can_be_robust = chain.core.features.robustBufferAccess;
  return vulkan_features_from_chain(&chain.core);
}

static void query_properties(const vulkan_instance *instance, VkPhysicalDevice handle,
                             const known_extensions *known, properties *p) {
  *p = (properties){.core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &p->core11},
                    .core11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &p->core12},
                    .core12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES},
                    .subgroups = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT},
                    .dot = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES_KHR},
                    .buffers = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR},
                    .nvidia = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV},
                    .amd = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD}};
  void **end = &p->core12.pNext;
  if (known->features & FEATURE_BIT(FEATURE_INTEGER_DOT)) *end = &p->dot, end = &p->dot.pNext;
  if (known->features & FEATURE_BIT(FEATURE_SUBGROUP_SIZE)) *end = &p->subgroups, end = &p->subgroups.pNext;
  if (known->maintenance4) *end = &p->buffers, end = &p->buffers.pNext;
  if (known->nvidia_cores) *end = &p->nvidia, end = &p->nvidia.pNext;
  if (known->amd_cores) *end = &p->amd;
  instance->vk.GetPhysicalDeviceProperties2(handle, &p->core);
}

static tn_status choose_family(const vulkan_instance *instance, const uint32_t *wanted,
                               vulkan_physical *physical) {
  VkQueueFamilyProperties families[32];
  uint32_t count = COUNT_OF(families);
  instance->vk.GetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
  bool found = false;
  for (uint32_t i = 0; i < count; i++) {
    if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) || (wanted && *wanted != i)) continue;
    bool draws = families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT;
    if (found && (draws || !physical->queue_draws || !families[i].timestampValidBits)) continue;
    physical->queue_family = i;
    physical->queue_draws = draws;
    physical->timestamp_bits = families[i].timestampValidBits;
    found = true;
  }
  if (found) return TN_OK;
  if (wanted) return fail(TN_ERROR_ARGUMENT, "it has no queue family %u with compute", *wanted);
  return fail(TN_ERROR_UNSUPPORTED, "it has no compute queue");
}

static tn_status choose_copy_family(const vulkan_instance *instance, const vulkan_choice *choice,
                                    vulkan_physical *physical) {
  VkQueueFamilyProperties families[32];
  uint32_t count = COUNT_OF(families);
  instance->vk.GetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
  VkQueueFlags can_copy = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT;
  physical->copy_family = physical->queue_family;
  if (choice->hide & TN_HIDE_TRANSFER) return TN_OK;
  if (choice->copy_family) {
    physical->copy_family = *choice->copy_family;
    physical->copy_queues = 1;
    if (physical->copy_family < count && families[physical->copy_family].queueFlags & can_copy) return TN_OK;
    return fail(TN_ERROR_ARGUMENT, "it has no queue family %u that can copy", physical->copy_family);
  }
  // A family for video may copy too, but not on the copy engines.
  VkQueueFlags harmless = VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT;
  for (uint32_t i = 0; i < count && !choice->queue_family && !physical->copy_queues; i++) {
    if ((families[i].queueFlags & ~harmless) != VK_QUEUE_TRANSFER_BIT) continue;
    physical->copy_family = i;
    physical->copy_queues = min_i64(families[i].queueCount, COPY_LANES);
  }
  return TN_OK;
}

static bool has(const vulkan_physical *physical, vulkan_feature feature) {
  return physical->features & FEATURE_BIT(feature);
}

static void choose_subgroup_size(const properties *p, vulkan_physical *physical) {
  VkSubgroupFeatureFlags needed =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
  if (!has(physical, FEATURE_FULL_SUBGROUPS) || !has(physical, FEATURE_SUBGROUP_TYPES) ||
      !(p->core11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) ||
      (p->core11.subgroupSupportedOperations & needed) != needed)
    return;
  uint32_t least = p->subgroups.minSubgroupSize, most = p->subgroups.maxSubgroupSize;
  // Apple's GPUs have one width. MoltenVK gives it as the most, and only guesses at the least.
  if (p->core.properties.vendorID == VENDOR_APPLE) least = most;
  physical->pins_subgroup_size = has(physical, FEATURE_SUBGROUP_SIZE) &&
                                 (p->subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT);
  if (least != most && !physical->pins_subgroup_size) return;
  vulkan_caps *caps = &physical->caps;
  // On Intel's GPUs a subgroup has the same registers whatever its size.
  bool is_intel = p->core.properties.vendorID == VENDOR_INTEL;
  caps->subgroup_size = is_intel ? least : max_i64(least, min_i64(most, PREFERRED_SUBGROUP_SIZE));
  if (!physical->pins_subgroup_size) return;
  // Kernels count on the least workgroup, which Vulkan promises only in the largest subgroups.
  int64_t subgroups = p->subgroups.maxComputeWorkgroupSubgroups;
  while (caps->subgroup_size < most && subgroups * caps->subgroup_size < LEAST_INVOCATIONS)
    caps->subgroup_size *= 2;
  caps->max_invocations = min_i64(caps->max_invocations, subgroups * caps->subgroup_size);
}

#ifdef VK_KHR_cooperative_matrix
// Vulkan allows any size. In the kernels a fragment starts at a word of eight halves, and a tile has several.
static bool suits_kernels(uint32_t side, uint32_t longest) {
  return side >= 8 && side <= longest && (side & (side - 1)) == 0;
}

// Takes the shape if it has these types and is larger than the one so far. In attention, each row of a
// fragment needs an invocation.
static void consider_shape(const VkCooperativeMatrixPropertiesKHR *s, uint32_t subgroup_size,
                           VkComponentTypeKHR factor, VkComponentTypeKHR sum, uint32_t *m, uint32_t *n,
                           uint32_t *k) {
  uint32_t rows = min_i64(subgroup_size, LONGEST_MATRIX_SIDE);
  uint32_t depth = LONGEST_MATRIX_SIDE * (factor == VK_COMPONENT_TYPE_SINT8_KHR ? 2 : 1);
  if (!suits_kernels(s->MSize, rows) || !suits_kernels(s->NSize, LONGEST_MATRIX_SIDE) ||
      !suits_kernels(s->KSize, depth))
    return;
  bool fits = s->scope == VK_SCOPE_SUBGROUP_KHR && !s->saturatingAccumulation && s->AType == factor &&
              s->BType == factor && s->CType == sum && s->ResultType == sum;
  if (!fits || s->MSize * s->NSize * s->KSize <= *m * *n * *k) return;
  *m = s->MSize;
  *n = s->NSize;
  *k = s->KSize;
}

// True for the fp16 shape with bf16 factors.
static bool is_bf16_twin(const vulkan_physical *physical, const VkCooperativeMatrixPropertiesKHR *s) {
  const vulkan_caps *caps = &physical->caps;
  uint32_t m = 0, n = 0, k = 0;
#ifdef VK_KHR_shader_bfloat16
  consider_shape(s, caps->subgroup_size, VK_COMPONENT_TYPE_BFLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, &m,
                 &n, &k);
#else
  (void)s;
#endif
  return m && m == caps->matrix_m && n == caps->matrix_n && k == caps->matrix_k && spirv_has_bfloat16() &&
         has(physical, FEATURE_BFLOAT16) && has(physical, FEATURE_BFLOAT16_MATRIX);
}
#endif

static void choose_matrix_shape(const vulkan_instance *instance, vulkan_physical *physical) {
#ifdef VK_KHR_cooperative_matrix
  vulkan_caps *caps = &physical->caps;
  if (!has(physical, FEATURE_MATRIX) || !has(physical, FEATURE_MEMORY_MODEL) || !caps->float16 ||
      !caps->storage16 || !caps->subgroup_size)
    return;
  VkPhysicalDeviceCooperativeMatrixPropertiesKHR matrix = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  instance->vk.GetPhysicalDeviceProperties2(
      physical->handle,
      &(VkPhysicalDeviceProperties2){VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &matrix});
  if (!(matrix.cooperativeMatrixSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT)) return;
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR query =
      (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)instance->vk.GetInstanceProcAddr(
          instance->handle, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  VkCooperativeMatrixPropertiesKHR shapes[256];
  uint32_t count = COUNT_OF(shapes);
  for (uint32_t i = 0; i < count; i++)
    shapes[i] =
        (VkCooperativeMatrixPropertiesKHR){.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  if (!query || query(physical->handle, &count, shapes) < 0) return;
  for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
    consider_shape(s, caps->subgroup_size, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR,
                   &caps->matrix_m, &caps->matrix_n, &caps->matrix_k);
    if (caps->storage8)
      consider_shape(s, caps->subgroup_size, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR,
                     &caps->matrix8_m, &caps->matrix8_n, &caps->matrix8_k);
  }
  for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++)
    caps->matrix_bf16 |= is_bf16_twin(physical, s);
#else
  (void)instance, (void)physical;
#endif
}

static uint32_t count_cores(const properties *p, tn_device_kind kind) {
  uint32_t amd =
      p->amd.shaderEngineCount * p->amd.shaderArraysPerEngineCount * p->amd.computeUnitsPerShaderArray;
  if (p->nvidia.shaderSMCount) return p->nvidia.shaderSMCount;
  if (amd) return amd;
  return kind == TN_DEVICE_DISCRETE ? 32 : 8;
}

// Vulkan doesn't tell. Measured on an H200: a queue that can draw leaves room for one largest workgroup on a
// core, and a queue that can't, for two. So Tenon's own queue is of the second kind.
static uint32_t core_shared_bytes(const properties *p, const vulkan_physical *physical) {
  return p->core.properties.limits.maxComputeSharedMemorySize * (physical->queue_draws ? 1 : 2);
}

// Vulkan doesn't tell. These are fitted to what Mesa's compilers spill: see bench/drivers.py.
static uint32_t count_registers(const properties *p) {
  uint32_t vendor = p->core.properties.vendorID;
  return vendor == VENDOR_INTEL ? 96 : vendor == VENDOR_AMD ? 208 : 0;
}

// RADV, Intel's in Mesa, NVK and Honeykrisp. Older headers lack the names of the last two.
static bool counts_spills(const properties *p) {
  uint32_t driver = p->core12.driverID;
  return driver == VK_DRIVER_ID_MESA_RADV || driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA || driver == 24 ||
         driver == 26;
}

static void fill_caps(const properties *p, uint32_t hide, vulkan_physical *physical) {
  const VkPhysicalDeviceLimits *limits = &p->core.properties.limits;
  bool least = hide & TN_HIDE_LIMITS;
  physical->caps = (vulkan_caps){
      .int64 = has(physical, FEATURE_INT64),
      .float64 = has(physical, FEATURE_FLOAT64),
      .storage8 = has(physical, FEATURE_STORAGE8) && has(physical, FEATURE_INT8),
      .storage16 = has(physical, FEATURE_STORAGE16) && has(physical, FEATURE_INT16),
      .float16 = has(physical, FEATURE_FLOAT16),
      .preserves_specials32 = p->core12.shaderSignedZeroInfNanPreserveFloat32,
      .preserves_specials64 =
          p->core12.shaderSignedZeroInfNanPreserveFloat64 && has(physical, FEATURE_FLOAT64),
      .hides_index32 = hide & TN_HIDE_INDEX32,
      .rounds_halves_to_even =
          p->core12.shaderRoundingModeRTEFloat16 &&
          p->core12.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
      .keeps_subnormal_halves =
          p->core12.shaderDenormPreserveFloat16 &&
          p->core12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
      .keeps_subnormal_floats =
          p->core12.shaderDenormPreserveFloat32 &&
          p->core12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
      .conditional_rendering = has(physical, FEATURE_CONDITIONAL),
      .integer_dot =
          has(physical, FEATURE_INTEGER_DOT) &&
          (p->dot.integerDotProduct4x8BitPackedSignedAccelerated || physical->kind == TN_DEVICE_SOFTWARE),
      .reads_formatless_images = has(physical, FEATURE_IMAGE_READ),
      .writes_formatless_images = has(physical, FEATURE_IMAGE_WRITE),
      .software = physical->kind == TN_DEVICE_SOFTWARE,
      .registers = count_registers(p),
      .shared_bytes = least ? LEAST_SHARED_BYTES : limits->maxComputeSharedMemorySize,
      .max_invocations =
          least ? LEAST_INVOCATIONS
                : min_i64(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
      .core_shared_bytes = core_shared_bytes(p, physical),
      .cores = count_cores(p, physical->kind)};
  for (int axis = 0; axis < 3; axis++)
    physical->caps.max_groups[axis] = least ? LEAST_GROUPS : limits->maxComputeWorkGroupCount[axis];
}

static tn_device_kind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return TN_DEVICE_DISCRETE;
  if (type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return TN_DEVICE_INTEGRATED;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? TN_DEVICE_SOFTWARE : TN_DEVICE_VIRTUAL;
}

static void fill_identity(const properties *p, vulkan_physical *physical) {
  const VkPhysicalDeviceProperties *core = &p->core.properties;
  snprintf(physical->driver, sizeof physical->driver, "%s %s", p->core12.driverName, p->core12.driverInfo);
  memcpy(physical->uuid, p->core11.deviceUUID, sizeof physical->uuid);
  physical->kind = kind_of(core->deviceType);
  physical->limits = core->limits;
  if (p->core11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT)
    physical->subgroup_operations = p->core11.subgroupSupportedOperations;
  physical->timestamp_ns = core->limits.timestampPeriod;
  physical->largest_timeline_step = p->core12.maxTimelineSemaphoreValueDifference;
  uint32_t numbers[] = {core->vendorID, core->deviceID, core->driverVersion};
  physical->driver_key =
      hash_bytes(hash_bytes((hash128){0}, numbers, sizeof numbers), core->pipelineCacheUUID, VK_UUID_SIZE);
}

static bool binds_sparsely(const vulkan_instance *instance, const vulkan_physical *physical) {
  VkQueueFamilyProperties families[32];
  uint32_t count = COUNT_OF(families);
  instance->vk.GetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
  return has(physical, FEATURE_SPARSE) &&
         families[physical->queue_family].queueFlags & VK_QUEUE_SPARSE_BINDING_BIT;
}

// Leaves room for the driver to round a buffer's size up.
static uint64_t usable_bytes(uint64_t limit, uint64_t other_limit) {
  uint64_t least = limit < other_limit ? limit : other_limit;
  return (least < INT64_MAX / 2 ? least : INT64_MAX / 2) / MEMORY_PAGE_BYTES * MEMORY_PAGE_BYTES;
}

static void fill_memory(const vulkan_instance *instance, const properties *p, vulkan_physical *physical) {
  instance->vk.GetPhysicalDeviceMemoryProperties(physical->handle, &physical->memory);
  uint64_t allocation = p->core11.maxMemoryAllocationSize;
  uint64_t buffer = p->buffers.maxBufferSize ? p->buffers.maxBufferSize : allocation;
  physical->largest_buffer = physical->largest_allocation = usable_bytes(buffer, allocation);
  uint64_t sparse = usable_bytes(buffer, physical->limits.sparseAddressSpaceSize);
  if (sparse > physical->largest_allocation && binds_sparsely(instance, physical))
    physical->largest_buffer = sparse;
  else
    physical->features &= ~FEATURE_BIT(FEATURE_SPARSE);
  for (uint32_t i = 0; i < physical->memory.memoryHeapCount; i++) {
    const VkMemoryHeap *heap = &physical->memory.memoryHeaps[i];
    if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > physical->local_bytes)
      physical->local_bytes = heap->size;
  }
}

// A discrete GPU's memory may be mappable too, but the host reaches it slowly.
static bool shares_memory(const vulkan_physical *physical) {
  const VkPhysicalDeviceMemoryProperties *memory = &physical->memory;
  for (const VkMemoryType *type = memory->memoryTypes; type < memory->memoryTypes + memory->memoryTypeCount;
       type++)
    if ((type->propertyFlags & SHARED_MEMORY) == SHARED_MEMORY &&
        memory->memoryHeaps[type->heapIndex].size == physical->local_bytes)
      return physical->kind != TN_DEVICE_DISCRETE;
  return false;
}

static tn_status describe(const vulkan_instance *instance, const vulkan_choice *choice,
                          vulkan_physical *physical) {
  known_extensions known = {0};
  TRY(find_extensions(instance, physical->handle, &known));
  physical->is_portable_subset = known.portable_subset;
  physical->has_format_flags2 = known.format_flags2;
  physical->pushes_descriptors = known.push_descriptors && !(choice->hide & TN_HIDE_PUSH_DESCRIPTORS);
  vulkan_features features = query_features(instance, &known, physical);
  if (choice->enabled) features &= vulkan_features_from_chain(choice->enabled);
  physical->features = vulkan_features_hide(features, choice->hide);
  TRY(vulkan_features_check(physical->features));
  TRY(choose_family(instance, choice->queue_family, physical));
  TRY(choose_copy_family(instance, choice, physical));
  properties p;
  query_properties(instance, physical->handle, &known, &p);
  fill_identity(&p, physical);
  fill_memory(instance, &p, physical);
  physical->shares_memory = !(choice->hide & TN_HIDE_MAPPING) && shares_memory(physical);
  physical->hide = choice->hide;
  physical->counts_spills = has(physical, FEATURE_STATISTICS) && counts_spills(&p);
  fill_caps(&p, choice->hide, physical);
  choose_subgroup_size(&p, physical);
  choose_matrix_shape(instance, physical);
  return TN_OK;
}

tn_status vulkan_physical_describe(const vulkan_instance *instance, VkPhysicalDevice handle,
                                   const vulkan_choice *choice, vulkan_physical *physical) {
  VkPhysicalDeviceProperties core;
  instance->vk.GetPhysicalDeviceProperties(handle, &core);
  *physical = (vulkan_physical){.handle = handle};
  memcpy(physical->name, core.deviceName, sizeof physical->name);
  tn_status status = core.apiVersion >= VK_API_VERSION_1_2
                         ? describe(instance, choice, physical)
                         : fail(TN_ERROR_UNSUPPORTED, "it has Vulkan 1.%u. Tenon needs 1.2.",
                                VK_API_VERSION_MINOR(core.apiVersion));
  return fail_context(status, "device \"%s\"", physical->name);
}

void vulkan_physical_chain(const vulkan_physical *physical, vulkan_feature_chain *chain) {
  vulkan_features_to_chain(physical->features, chain);
  if (physical->pushes_descriptors)
    chain->extensions[chain->extension_count++] = VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME;
  if (physical->is_portable_subset) chain->extensions[chain->extension_count++] = "VK_KHR_portability_subset";
}

tn_status vulkan_physical_enumerate(const vulkan_instance *instance, uint32_t hide,
                                    vulkan_physical_list *list) {
  VkPhysicalDevice handles[VULKAN_MAX_DEVICES];
  uint32_t count = VULKAN_MAX_DEVICES;
  list->count = 0;
  VkResult result = instance->vk.EnumeratePhysicalDevices(instance->handle, &count, handles);
  if (result < 0) return vulkan_check(result, "list its devices");
  tn_status status = count ? TN_OK : fail(TN_ERROR_DEVICE, "Vulkan lists no device");
  for (uint32_t i = 0; i < count; i++) {
    vulkan_physical physical;
    tn_status described =
        vulkan_physical_describe(instance, handles[i], &(vulkan_choice){.hide = hide}, &physical);
    if (described == TN_ERROR_MEMORY) return described;
    if (described != TN_OK) {
      status = described;
      continue;
    }
    uint32_t at = list->count++;
    for (; at > 0 && list->items[at - 1].kind > physical.kind; at--) list->items[at] = list->items[at - 1];
    list->items[at] = physical;
  }
  return status;
}

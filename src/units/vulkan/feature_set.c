#include "units/vulkan/feature_set.h"

#include <string.h>

typedef struct feature_row {
  tn_vulkan_feature facts;
  // An application may turn the feature on in this struct instead. An offset of 0 means that there is none.
  VkStructureType other_structure;
  size_t other_offset;
} feature_row;

#define PLACE(structure, type, member) \
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##structure, offsetof(VkPhysicalDevice##type, member)
#define CORE10(member) #member, PLACE(FEATURES_2, Features2, features.member), NULL
#define CORE11(member) #member, PLACE(VULKAN_1_1_FEATURES, Vulkan11Features, member), NULL
#define CORE12(member) #member, PLACE(VULKAN_1_2_FEATURES, Vulkan12Features, member), NULL
#define SUBGROUPS(member)                                                                     \
  #member, PLACE(SUBGROUP_SIZE_CONTROL_FEATURES_EXT, SubgroupSizeControlFeaturesEXT, member), \
      VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME
#define FLOAT_ATOMICS(member)                                                             \
  #member, PLACE(SHADER_ATOMIC_FLOAT_FEATURES_EXT, ShaderAtomicFloatFeaturesEXT, member), \
      VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME
#define BFLOAT16(member)                                                           \
  #member, PLACE(SHADER_BFLOAT16_FEATURES_KHR, ShaderBfloat16FeaturesKHR, member), \
      VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME

static const feature_row rows[] = {
    [FEATURE_ADDRESS] = {{CORE12(bufferDeviceAddress), true, "shaders reach every tensor by its address"},
                         PLACE(BUFFER_DEVICE_ADDRESS_FEATURES, BufferDeviceAddressFeatures,
                               bufferDeviceAddress)},
    [FEATURE_TIMELINE] = {{CORE12(timelineSemaphore), true, "uploads and events wait on timeline semaphores"},
                          PLACE(TIMELINE_SEMAPHORE_FEATURES, TimelineSemaphoreFeatures, timelineSemaphore)},
    [FEATURE_INT64] = {{CORE10(shaderInt64), false, "int64 tensors"}},
    [FEATURE_FLOAT64] = {{CORE10(shaderFloat64), false, "fp64 tensors"}},
    [FEATURE_FLOAT16] = {{CORE12(shaderFloat16), false, "fp16 arithmetic, and the matrix unit"},
                         PLACE(SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features, shaderFloat16)},
    [FEATURE_INT16] = {{CORE10(shaderInt16), false, "16-bit tensors"}},
    [FEATURE_INT8] = {{CORE12(shaderInt8), false, "8-bit and bool tensors"},
                      PLACE(SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features, shaderInt8)},
    [FEATURE_STORAGE16] = {{CORE11(storageBuffer16BitAccess), false, "16-bit tensors"},
                           PLACE(16BIT_STORAGE_FEATURES, 16BitStorageFeatures, storageBuffer16BitAccess)},
    [FEATURE_STORAGE8] = {{CORE12(storageBuffer8BitAccess), false, "8-bit and bool tensors"},
                          PLACE(8BIT_STORAGE_FEATURES, 8BitStorageFeatures, storageBuffer8BitAccess)},
    [FEATURE_SUBGROUP_TYPES] = {{CORE12(shaderSubgroupExtendedTypes), false, "faster reductions"},
                                PLACE(SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES,
                                      ShaderSubgroupExtendedTypesFeatures, shaderSubgroupExtendedTypes)},
    [FEATURE_SUBGROUP_SIZE] = {{SUBGROUPS(subgroupSizeControl), false,
                                "faster reductions, and the matrix unit"},
                               PLACE(VULKAN_1_3_FEATURES, Vulkan13Features, subgroupSizeControl)},
    [FEATURE_FULL_SUBGROUPS] = {{SUBGROUPS(computeFullSubgroups), false,
                                 "faster reductions, and the matrix unit"},
                                PLACE(VULKAN_1_3_FEATURES, Vulkan13Features, computeFullSubgroups)},
    [FEATURE_MEMORY_MODEL] = {{CORE12(vulkanMemoryModel), false, "the matrix unit"},
                              PLACE(VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures,
                                    vulkanMemoryModel)},
    [FEATURE_DEVICE_SCOPE] = {{CORE12(vulkanMemoryModelDeviceScope), false,
                               "atomics, once vulkanMemoryModel is on"},
                              PLACE(VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures,
                                    vulkanMemoryModelDeviceScope)},
    [FEATURE_CONDITIONAL] = {{"conditionalRendering",
                              PLACE(CONDITIONAL_RENDERING_FEATURES_EXT, ConditionalRenderingFeaturesEXT,
                                    conditionalRendering),
                              VK_EXT_CONDITIONAL_RENDERING_EXTENSION_NAME, false,
                              "faster branches and loops"}},
    [FEATURE_INTEGER_DOT] = {{"shaderIntegerDotProduct",
                              PLACE(SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR,
                                    ShaderIntegerDotProductFeaturesKHR, shaderIntegerDotProduct),
                              VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, false,
                              "faster int8 products"},
                             PLACE(VULKAN_1_3_FEATURES, Vulkan13Features, shaderIntegerDotProduct)},
    [FEATURE_IMAGE_READ] = {{CORE10(shaderStorageImageReadWithoutFormat), false, "images as inputs"}},
    [FEATURE_IMAGE_WRITE] = {{CORE10(shaderStorageImageWriteWithoutFormat), false, "images as outputs"}},
    [FEATURE_IMAGE_FORMATS] = {{CORE10(shaderStorageImageExtendedFormats), false, "images of more formats"}},
    [FEATURE_SCALAR_LAYOUT] = {{CORE12(scalarBlockLayout), false, "your own kernels, if they use it"},
                               PLACE(SCALAR_BLOCK_LAYOUT_FEATURES, ScalarBlockLayoutFeatures,
                                     scalarBlockLayout)},
    [FEATURE_INT64_ATOMICS] = {{CORE12(shaderBufferInt64Atomics), false, "your own kernels, if they use it"},
                               PLACE(SHADER_ATOMIC_INT64_FEATURES, ShaderAtomicInt64Features,
                                     shaderBufferInt64Atomics)},
    [FEATURE_FLOAT_ATOMICS] = {{FLOAT_ATOMICS(shaderBufferFloat32Atomics), false,
                                "your own kernels, if they use it"}},
    [FEATURE_FLOAT_ATOMIC_ADD] = {{FLOAT_ATOMICS(shaderBufferFloat32AtomicAdd), false,
                                   "your own kernels, if they use it"}},
    [FEATURE_SPARSE] = {{CORE10(sparseBinding), false, "tensors that are larger than one allocation"}},
    [FEATURE_STATISTICS] = {{"pipelineExecutableInfo",
                             PLACE(PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
                                   PipelineExecutablePropertiesFeaturesKHR, pipelineExecutableInfo),
                             VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME, false,
                             "registers and spills in tn_explain"}},
#ifdef VK_KHR_cooperative_matrix
    [FEATURE_MATRIX] = {{"cooperativeMatrix",
                         PLACE(COOPERATIVE_MATRIX_FEATURES_KHR, CooperativeMatrixFeaturesKHR,
                               cooperativeMatrix),
                         VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, false, "the matrix unit"}},
#endif
#ifdef VK_KHR_shader_bfloat16
    [FEATURE_BFLOAT16] = {{BFLOAT16(shaderBFloat16Type), false, "fp32 products on the matrix unit"}},
    [FEATURE_BFLOAT16_MATRIX] = {{BFLOAT16(shaderBFloat16CooperativeMatrix), false,
                                  "fp32 products on the matrix unit"}},
#endif
};

size_t vulkan_feature_count(void) { return COUNT_OF(rows); }

const tn_vulkan_feature *vulkan_feature_at(size_t index) {
  return index < COUNT_OF(rows) ? &rows[index].facts : NULL;
}

// NULL if the chain has no such struct. The links are copied out, because their types differ.
static VkBool32 *find_member(const void *chain, VkStructureType structure, size_t offset) {
  for (VkBaseInStructure link; chain && offset; chain = link.pNext) {
    memcpy(&link, chain, sizeof link);
    if (link.sType == structure) return (VkBool32 *)((const char *)chain + offset);
  }
  return NULL;
}

// Adds the struct and the extension of the features from `first` to `last`, if any of them is wanted.
static void link_extension(vulkan_feature_chain *chain, vulkan_features features, vulkan_feature first,
                           vulkan_feature last, void *structure) {
  if (!(features & (2 * FEATURE_BIT(last) - FEATURE_BIT(first)))) return;
  memcpy(structure, &(VkBaseOutStructure){rows[first].facts.structure, chain->core12.pNext},
         sizeof(VkBaseOutStructure));
  chain->core12.pNext = structure;
  chain->extensions[chain->extension_count++] = rows[first].facts.extension;
}

void vulkan_features_to_chain(vulkan_features features, vulkan_feature_chain *chain) {
  *chain = (vulkan_feature_chain){
      .core = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &chain->core11},
      .core11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &chain->core12},
      .core12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES}};
  link_extension(chain, features, FEATURE_SUBGROUP_SIZE, FEATURE_FULL_SUBGROUPS, &chain->subgroups);
  link_extension(chain, features, FEATURE_CONDITIONAL, FEATURE_CONDITIONAL, &chain->conditional);
  link_extension(chain, features, FEATURE_INTEGER_DOT, FEATURE_INTEGER_DOT, &chain->integer_dot);
  link_extension(chain, features, FEATURE_FLOAT_ATOMICS, FEATURE_FLOAT_ATOMIC_ADD, &chain->float_atomics);
  link_extension(chain, features, FEATURE_STATISTICS, FEATURE_STATISTICS, &chain->statistics);
#ifdef VK_KHR_cooperative_matrix
  link_extension(chain, features, FEATURE_MATRIX, FEATURE_MATRIX, &chain->matrix);
#endif
#ifdef VK_KHR_shader_bfloat16
  link_extension(chain, features, FEATURE_BFLOAT16, FEATURE_BFLOAT16_MATRIX, &chain->bfloat16);
#endif
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    VkBool32 *member = find_member(&chain->core, rows[i].facts.structure, rows[i].facts.offset);
    if (member) *member = (features & FEATURE_BIT(i)) != 0;
  }
}

vulkan_features vulkan_features_from_chain(const VkPhysicalDeviceFeatures2 *chain) {
  vulkan_features features = 0;
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    const VkBool32 *member = find_member(chain, rows[i].facts.structure, rows[i].facts.offset);
    if (!member) member = find_member(chain, rows[i].other_structure, rows[i].other_offset);
    if (member && *member) features |= FEATURE_BIT(i);
  }
  return features;
}

tn_status vulkan_features_check(vulkan_features features) {
  for (size_t i = 0; i < COUNT_OF(rows); i++)
    if (rows[i].facts.required && !(features & FEATURE_BIT(i)))
      return fail(TN_ERROR_UNSUPPORTED, "the feature %s is off. Tenon needs it: %s.", rows[i].facts.name,
                  rows[i].facts.purpose);
  return TN_OK;
}

vulkan_features vulkan_features_hide(vulkan_features features, uint32_t hide) {
  if (hide & TN_HIDE_NARROW)
    features &= ~(FEATURE_BIT(FEATURE_INT8) | FEATURE_BIT(FEATURE_INT16) | FEATURE_BIT(FEATURE_STORAGE8) |
                  FEATURE_BIT(FEATURE_STORAGE16));
  if (hide & (TN_HIDE_MATRIX | TN_HIDE_SUBGROUPS | TN_HIDE_FP16 | TN_HIDE_NARROW))
    features &= ~FEATURE_BIT(FEATURE_MATRIX);
  if (hide & TN_HIDE_BF16 || !(features & FEATURE_BIT(FEATURE_MATRIX)))
    features &= ~(FEATURE_BIT(FEATURE_BFLOAT16) | FEATURE_BIT(FEATURE_BFLOAT16_MATRIX));
  if (hide & TN_HIDE_SUBGROUPS)
    features &= ~(FEATURE_BIT(FEATURE_SUBGROUP_TYPES) | FEATURE_BIT(FEATURE_SUBGROUP_SIZE) |
                  FEATURE_BIT(FEATURE_FULL_SUBGROUPS));
  if (hide & TN_HIDE_FP16) features &= ~FEATURE_BIT(FEATURE_FLOAT16);
  if (hide & TN_HIDE_INT64) features &= ~FEATURE_BIT(FEATURE_INT64);
  if (hide & TN_HIDE_FP64) features &= ~FEATURE_BIT(FEATURE_FLOAT64);
  if (hide & TN_HIDE_CONDITIONAL) features &= ~FEATURE_BIT(FEATURE_CONDITIONAL);
  if (hide & TN_HIDE_INTEGER_DOT) features &= ~FEATURE_BIT(FEATURE_INTEGER_DOT);
  if (hide & TN_HIDE_FORMATLESS)
    features &= ~(FEATURE_BIT(FEATURE_IMAGE_READ) | FEATURE_BIT(FEATURE_IMAGE_WRITE));
  return features;
}

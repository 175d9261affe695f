#include "units/vulkan/custom.h"

#include "units/vulkan/memory.h"
#include "units/vulkan/shader.h"

#include <inttypes.h>
#include <stdlib.h>

#define CAPABILITY_MATRIX 6022
#define NO_FEATURE (-1)

// The SPIR-V capabilities that a kernel may have, by their numbers in the specification.
static const struct capability {
  uint32_t number;
  int feature;
  VkSubgroupFeatureFlags subgroup_operations;
} capabilities[] = {
    {0, NO_FEATURE}, // Matrix
    {1, NO_FEATURE}, // Shader
    {9, FEATURE_FLOAT16},
    {10, FEATURE_FLOAT64},
    {11, FEATURE_INT64},
    {12, FEATURE_INT64_ATOMICS},
    {22, FEATURE_INT16},
    {39, FEATURE_INT8},
    {61, NO_FEATURE, VK_SUBGROUP_FEATURE_BASIC_BIT},
    {62, NO_FEATURE, VK_SUBGROUP_FEATURE_VOTE_BIT},
    {63, NO_FEATURE, VK_SUBGROUP_FEATURE_ARITHMETIC_BIT},
    {64, NO_FEATURE, VK_SUBGROUP_FEATURE_BALLOT_BIT},
    {65, NO_FEATURE, VK_SUBGROUP_FEATURE_SHUFFLE_BIT},
    {66, NO_FEATURE, VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT},
    {67, NO_FEATURE, VK_SUBGROUP_FEATURE_CLUSTERED_BIT},
    {68, NO_FEATURE, VK_SUBGROUP_FEATURE_QUAD_BIT},
    {4433, FEATURE_STORAGE16},
    {4448, FEATURE_STORAGE8},
    {4466, NO_FEATURE}, // SignedZeroInfNanPreserve
    {5345, FEATURE_MEMORY_MODEL},
    {5346, FEATURE_DEVICE_SCOPE},
    {5347, FEATURE_ADDRESS},
    {6016, FEATURE_INTEGER_DOT},
    {6017, FEATURE_INTEGER_DOT},
    {6018, FEATURE_INTEGER_DOT},
    {6019, FEATURE_INTEGER_DOT},
    {CAPABILITY_MATRIX, FEATURE_MATRIX},
    {6033, FEATURE_FLOAT_ATOMIC_ADD},
};

static tn_status check_capability(const vulkan_physical *physical, uint32_t number) {
  const struct capability *row = capabilities;
  while (row < capabilities + COUNT_OF(capabilities) && row->number != number) row++;
  if (row == capabilities + COUNT_OF(capabilities) || row->feature >= (int)vulkan_feature_count())
    return fail(TN_ERROR_UNSUPPORTED, "it needs SPIR-V capability %u, whose feature Tenon doesn't turn on",
                number);
  if (row->feature != NO_FEATURE && !(physical->features & FEATURE_BIT(row->feature)))
    return fail(TN_ERROR_UNSUPPORTED, "it needs the feature %s, which is off on this device",
                vulkan_feature_at(row->feature)->name);
  if (row->subgroup_operations & ~physical->subgroup_operations)
    return fail(TN_ERROR_UNSUPPORTED,
                "it needs subgroup operations that the device lacks (SPIR-V capability %u)", number);
  return TN_OK;
}

static bool uses_matrices(const shader_facts *facts) {
  for (uint32_t i = 0; i < facts->capability_count; i++)
    if (facts->capabilities[i] == CAPABILITY_MATRIX) return true;
  return false;
}

static tn_status check_limit(uint64_t wanted, uint64_t limit, const char *what) {
  if (wanted <= limit) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "it has %" PRIu64 " %s, and the device allows %" PRIu64, wanted, what,
              limit);
}

static tn_status check_workgroup(const vulkan_physical *physical, const shader_facts *facts) {
  const uint32_t *size = facts->workgroup_size;
  uint64_t invocations = 1;
  for (int axis = 0; axis < 3; axis++) {
    if (!size[axis]) return fail(TN_ERROR_ARGUMENT, "its workgroup has a size of 0");
    TRY(check_limit(size[axis], physical->limits.maxComputeWorkGroupSize[axis],
                    "invocations along an axis of its workgroup"));
    invocations *= size[axis];
  }
  TRY(check_limit(invocations, physical->caps.max_invocations, "invocations in a workgroup"));
  uint32_t subgroup = physical->caps.subgroup_size;
  if (uses_matrices(facts) && (!subgroup || size[0] % subgroup))
    return fail(TN_ERROR_UNSUPPORTED,
                "it uses cooperative matrices, so local_size_x must be a multiple of the subgroup size, %u",
                subgroup);
  return check_limit(facts->shared_bytes, physical->caps.shared_bytes, "bytes of shared memory");
}

static tn_status check_device_fits(const vulkan_physical *physical, const shader_facts *facts) {
  const VkPhysicalDeviceLimits *limits = &physical->limits;
  for (uint32_t i = 0; i < facts->capability_count; i++)
    TRY(check_capability(physical, facts->capabilities[i]));
  uint32_t uniforms = 0;
  for (uint32_t i = 0; i < facts->binding_count; i++) uniforms += facts->bindings[i].is_uniform;
  TRY(check_limit(uniforms, limits->maxPerStageDescriptorUniformBuffers, "uniform buffers"));
  TRY(check_limit(facts->binding_count - uniforms, limits->maxPerStageDescriptorStorageBuffers,
                  "storage buffers"));
  TRY(check_limit(facts->push_bytes, limits->maxPushConstantsSize, "bytes of push constants"));
  return check_workgroup(physical, facts);
}

static tn_status build_kernel(vulkan_device *device, const uint32_t *words, size_t word_count,
                              vulkan_kernel *kernel) {
  const shader_facts *facts = &kernel->facts;
  TRY(shader_reflect(words, word_count, &kernel->facts));
  if (!device->handle) return TN_OK; // the device that runs the package checks it
  TRY(check_device_fits(&device->physical, facts));
  VkDescriptorType types[MAX_DESCRIPTORS];
  for (uint32_t i = 0; i < facts->binding_count; i++)
    types[i] =
        facts->bindings[i].is_uniform ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  TRY(vulkan_layout_create(device, types, facts->binding_count, facts->push_bytes, &kernel->layout));
  return vulkan_pipeline_create(device, (blob){(void *)words, word_count * sizeof *words},
                                uses_matrices(facts), kernel->layout.pipeline.layout, kernel->sharing.key,
                                &kernel->pipeline);
}

static void destroy_kernel(vulkan_device *device, vulkan_kernel *kernel) {
  vulkan_object_destroy(device, &kernel->pipeline);
  vulkan_layout_destroy(device, &kernel->layout);
  free(kernel);
}

tn_status vulkan_kernel_create(vulkan_device *device, const uint32_t *words, size_t word_count,
                               vulkan_kernel **kernel) {
  hash128 key = hash_bytes((hash128){0}, words, word_count * sizeof *words);
  *kernel = (vulkan_kernel *)share_find(&device->kernels, key);
  if (*kernel) return TN_OK;
  vulkan_kernel *made = calloc(1, sizeof *made);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a kernel");
  made->sharing.key = key;
  tn_status status = build_kernel(device, words, word_count, made);
  // Another thread may have made the same one meanwhile.
  if (status == TN_OK) *kernel = (vulkan_kernel *)share_add(&device->kernels, &made->sharing);
  if (*kernel != made) destroy_kernel(device, made);
  return status;
}

void vulkan_kernel_release(vulkan_device *device, vulkan_kernel *kernel) {
  if (kernel && share_drop(&device->kernels, &kernel->sharing)) destroy_kernel(device, kernel);
}

tn_status vulkan_check_groups(const vulkan_device *device, const uint32_t groups[3]) {
  for (int axis = 0; axis < 3; axis++)
    if (groups[axis] > device->physical.caps.max_groups[axis])
      return fail(TN_ERROR_ARGUMENT, "there are %u workgroups along %c, and the device allows %u",
                  groups[axis], "xyz"[axis], device->physical.caps.max_groups[axis]);
  return TN_OK;
}

static tn_status describe_binding(vulkan_device *device, const tn_kernel_binding *binding, kernel_span span,
                                  vulkan_descriptor *descriptor) {
  const VkPhysicalDeviceLimits *limits = &device->physical.limits;
  bool is_uniform = binding->is_uniform;
  if (!span.bytes) return fail(TN_ERROR_ARGUMENT, "its tensor is empty");
  if (span.bytes < binding->least_bytes)
    return fail(TN_ERROR_ARGUMENT, "its block takes %" PRIu64 " bytes, and its tensor has %" PRIu64,
                binding->least_bytes, span.bytes);
  vulkan_location place = vulkan_locate(device, span.address);
  if (!place.buffer) return fail(TN_ERROR_ARGUMENT, "its tensor is not in a buffer");
  if (place.usage &&
      !(place.usage & (is_uniform ? VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)))
    return fail(TN_ERROR_ARGUMENT, "its buffer lacks VK_BUFFER_USAGE_%s_BUFFER_BIT",
                is_uniform ? "UNIFORM" : "STORAGE");
  uint64_t alignment =
      is_uniform ? limits->minUniformBufferOffsetAlignment : limits->minStorageBufferOffsetAlignment;
  if (place.offset % alignment)
    return fail(TN_ERROR_ARGUMENT,
                "its tensor's offset in its buffer is not a multiple of %" PRIu64 ", as the device needs",
                alignment);
  uint64_t bytes = is_uniform && binding->least_bytes ? binding->least_bytes : span.bytes;
  *descriptor = (vulkan_descriptor){.buffer = {place.buffer, place.offset, bytes}};
  return check_limit(bytes, is_uniform ? limits->maxUniformBufferRange : limits->maxStorageBufferRange,
                     "bytes");
}

tn_status vulkan_kernel_encode(vulkan_device *device, const vulkan_kernel *kernel, VkCommandBuffer buffer,
                               const kernel_call *call, const kernel_span *bindings,
                               VkDescriptorBufferInfo indirect) {
  const shader_facts *facts = &kernel->facts;
  const vulkan_device_api *vk = &device->vk;
  vulkan_descriptor descriptors[MAX_DESCRIPTORS];
  TRY(vulkan_check_groups(device, call->groups));
  for (uint32_t i = 0; i < facts->binding_count; i++)
    TRY(fail_context(describe_binding(device, &facts->bindings[i], bindings[i], &descriptors[i]),
                     "the kernel's buffer %u", i));
  TRY(vulkan_bind_descriptors(device, buffer, &kernel->layout, descriptors));
  if (!buffer) return TN_OK;
  vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, kernel->pipeline.pipeline);
  if (facts->push_bytes)
    vk->CmdPushConstants(buffer, kernel->layout.pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         facts->push_bytes, call->push);
  if (indirect.buffer)
    vk->CmdDispatchIndirect(buffer, indirect.buffer, indirect.offset);
  else
    vk->CmdDispatch(buffer, call->groups[0], call->groups[1], call->groups[2]);
  return TN_OK;
}

// Splits a pass into parts of about equal cost.
#include "runtime/execute/encode.h"

#include <tenon/vulkan.h>

static double cost_of(const vulkan_program *program, size_t dispatch) {
  return program->dispatches.items[dispatch].seconds;
}

// The first dispatch that may start a part, and whose middle lies past this share of the whole.
static size_t find_start(const vulkan_program *program, double share) {
  size_t count = program->dispatches.count, at = 0;
  double total = 0, before = 0;
  for (size_t i = 0; i < count; i++) total += cost_of(program, i);
  for (; at < count; before += cost_of(program, at++))
    if ((!at || vulkan_program_can_split(program, at)) && before + cost_of(program, at) / 2 > share * total)
      break;
  return at;
}

static void barrier_after_shaders(const vulkan_program *program, VkCommandBuffer buffer,
                                  VkPipelineStageFlags stage, VkAccessFlags access) {
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT, access};
  program->device->vk.CmdPipelineBarrier(buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stage, 0, 1, &memory,
                                         0, NULL, 0, NULL);
}

tn_status tn_vulkan_encode_part(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                tn_arguments *arguments, tn_heap *heap, uint32_t part, uint32_t part_count) {
  vulkan_pass pass;
  const vulkan_program *program = NULL;
  TRY(index_check(part, part_count, "part"));
  TRY(encode_prepare(command_buffer, pipeline, arguments, heap, &pass, &program));
  if (arguments->chosen->uses_seed && !arguments->seed && part_count > 1)
    return fail(TN_ERROR_ARGUMENT,
                "the model has random operators, so its parts need one seed. Call tn_arguments_set_seed.");
  size_t first = find_start(program, (double)part / part_count),
         end = find_start(program, (part + 1.0) / part_count);
  if (first == end) return TN_OK;
  if (first > 0)
    barrier_after_shaders(program, command_buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
                              VK_ACCESS_UNIFORM_READ_BIT);
  vulkan_program_encode_part(program, &(vulkan_commands){command_buffer}, &pass, first, end);
  if (program->can_fault)
    barrier_after_shaders(program, command_buffer, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  return TN_OK;
}

#include "runtime/execute/encode.h"

#include "runtime/execute/sequence.h"

tn_status pass_check_encoding(const specialisation *s, const vulkan_pass *pass) {
  if (!s->on_device)
    return fail(TN_ERROR_UNSUPPORTED,
                "the pipeline runs on the %s unit, which a command buffer can't hold. Compile it for the gpu "
                "and matrix units only.",
                s->units & TN_UNIT_NPU ? "npu" : "cpu");
  return vulkan_program_check(device_program(s), pass);
}

tn_status encode_prepare(VkCommandBuffer buffer, tn_pipeline *pipeline, tn_arguments *arguments,
                         tn_heap *heap, vulkan_pass *pass, const vulkan_program **program) {
  if (!buffer) return fail(TN_ERROR_ARGUMENT, "the command buffer is NULL");
  TRY(arguments_resolve(arguments, pipeline, heap, pass));
  *program = device_program(arguments->chosen);
  return pass_check_encoding(arguments->chosen, pass);
}

tn_status tn_vulkan_encode(VkCommandBuffer command_buffer, tn_pipeline *pipeline, tn_arguments *arguments,
                           tn_heap *heap) {
  vulkan_pass pass;
  const vulkan_program *program = NULL;
  TRY(encode_prepare(command_buffer, pipeline, arguments, heap, &pass, &program));
  vulkan_program_encode(program, &(vulkan_commands){command_buffer}, &pass);
  return TN_OK;
}

tn_status tn_vulkan_encode_sequence(VkCommandBuffer command_buffer, tn_sequence *sequence) {
  script *from;
  if (!command_buffer) return fail(TN_ERROR_ARGUMENT, "the command buffer is NULL");
  TRY(sequence_script(sequence, &from));
  tn_status status = script_encode(from, command_buffer);
  object_release(from);
  return status;
}

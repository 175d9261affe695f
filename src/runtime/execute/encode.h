// What must hold before a pass is recorded in a command buffer.
#pragma once

#include "runtime/execute/arguments.h"

// On Tenon's own queue: whether it goes in one command buffer, with nothing for the host to do on the way.
static inline bool specialisation_is_recordable(const specialisation *s) {
  return s->on_device && !device_program(s)->is_streamed;
}

// After this, encoding the pass can't fail.
tn_status pass_check_encoding(const specialisation *s, const vulkan_pass *pass);
// All the checks of tn_vulkan_encode. It fills in the pass, and gives the program.
tn_status encode_prepare(VkCommandBuffer buffer, tn_pipeline *pipeline, tn_arguments *arguments,
                         tn_heap *heap, vulkan_pass *pass, const vulkan_program **program);

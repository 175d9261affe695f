// The shader behind tn_kernel, and the rules that its dispatches and its nodes share.
#pragma once

#include "runtime/objects/tensor.h"
#include "units/vulkan/custom.h"

#define KERNEL_NAME_BYTES 64

struct tn_kernel {
  object base;
  tn_kernel_info info;
  char name[KERNEL_NAME_BYTES];
  shader_facts facts; // with the bindings' numbers as the user wrote them
  uint32_t *words;
  size_t word_count;
  vulkan_kernel *compiled;
};

tn_status kernel_check_push(const shader_facts *facts, size_t bytes);
// Applies the defaults of tn_dispatch_desc.groups, for a tensor of this shape.
tn_status kernel_choose_groups(const shader_facts *facts, const tn_shape *shape, uint32_t groups[3]);

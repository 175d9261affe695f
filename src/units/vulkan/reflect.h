// What a user's SPIR-V asks of its caller and of the device.
#pragma once

#include "base/status.h"

#include <tenon/kernel.h>

#define MAX_CAPABILITIES 64

// Plain data.
typedef struct shader_facts {
  tn_kernel_binding bindings[TN_MAX_KERNEL_BINDINGS]; // by set, then by number
  uint32_t binding_count;
  uint32_t push_bytes, padded_push_bytes;
  uint32_t workgroup_size[3];
  uint64_t shared_bytes; // without padding
  uint32_t capabilities[MAX_CAPABILITIES];
  uint32_t capability_count;
  bool uses_addresses; // and so may touch any memory
} shader_facts;

// These take any words.

tn_status shader_reflect(const uint32_t *words, size_t count, shader_facts *facts);
// Writes the constants' values into the module, numbers its bindings from 0 in set 0, and names its entry
// point "main", for which `words` has room for one more. The facts have the bindings' numbers as they were.
tn_status shader_prepare(uint32_t *words, size_t *count, const tn_kernel_constant *constants,
                         size_t constant_count, shader_facts *facts);

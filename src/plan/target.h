// What the compiler knows of the processors that a plan may use.
#pragma once

#include <tenon/types.h>

typedef struct plan_target {
  tn_units units;     // those that the caller allows and the device has
  uint32_t gpu_types; // bit `1 << type` for each type that shaders can store and compute
  bool gpu_is_software;
  int64_t gpu_attention_width; // the widest head that the attention kernels hold
} plan_target;

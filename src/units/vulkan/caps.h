// What a Vulkan device can do, as far as kernels care.
#pragma once

#include <tenon/types.h>

// What an invocation has on NVIDIA's GPUs. Kernels estimate their needs in those.
#define MOST_REGISTERS 255

// Each field that a kernel's source depends on has a row in formats/description.c.
typedef struct vulkan_caps {
  // Features that are enabled on the device.
  bool int64, float64, storage8, storage16, float16;
  bool preserves_specials32, preserves_specials64; // shaderSignedZeroInfNanPreserveFloat32 and 64
  // A shader may ask for these for fp16, and leave fp32 alone. Otherwise the driver chooses.
  bool rounds_halves_to_even, keeps_subnormal_halves;
  bool keeps_subnormal_floats; // likewise for fp32
  bool conditional_rendering;
  bool hides_index32; // all tensors are indexed as large ones are
  bool integer_dot;   // VK_KHR_shader_integer_dot_product, with four packed int8s done in hardware
  bool reads_formatless_images, writes_formatless_images; // storage images that a shader gives no format
  bool software;                                          // the driver runs on the host's cores
  // The size that a kernel gets if it asks for `full_subgroups`. 0 if it can't be fixed, or if compute
  // shaders lack the basic, shuffle and arithmetic subgroup operations.
  uint32_t subgroup_size;
  // The largest subgroup-scope shape with fp16 factors and an fp32 sum. All 0 without the matrix unit.
  uint32_t matrix_m, matrix_n, matrix_k;
  bool matrix_bf16; // that shape takes bf16 factors too
  // Which elements of such a matrix a lane holds: see kernels/matrix/lane_layout.h. 0 if that is not known,
  // as in a vulkan_physical of a real device, since it takes a shader to find out.
  uint32_t lane_layout;
  // The largest shape with int8 factors and an int32 sum. All 0 where there is none.
  uint32_t matrix8_m, matrix8_n, matrix8_k;
  uint32_t registers; // what an invocation may plan on, if that is less than MOST_REGISTERS; else 0
  uint32_t shared_bytes;
  uint32_t core_shared_bytes; // what the workgroups on one core have between them
  uint32_t max_invocations;   // in a workgroup that lies along x
  uint32_t max_groups[3];
  uint32_t step_images; // how many one kernel may use
  uint32_t cores;       // multiprocessors or compute units; a guess where the driver doesn't say
} vulkan_caps;

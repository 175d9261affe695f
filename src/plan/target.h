// What the compiler knows of the processors that a plan may use.
#pragma once

#include <tenon/types.h>

// The most that a kernel counts with a 32-bit integer: tiles and padding reach a little past the end.
#define PLAN_LONGEST_COUNT (INT64_C(1) << 30)
// Vulkan lets a driver work out an offset from one address in 32 bits.
#define PLAN_NEAR_BYTES (UINT64_C(1) << 32)

// Whether a shader needs 64-bit indices for a value of `elements` that takes `bytes`, with any padding.
static inline bool plan_is_large(tn_type type, int64_t elements, uint64_t bytes) {
  return elements > PLAN_LONGEST_COUNT || bytes > PLAN_NEAR_BYTES || bytes > INT32_MAX * tn_type_size(type);
}

// How the matrix unit's lanes hold a right factor: see plan/fragments.h. All zeros if that is not known.
typedef struct plan_fragments {
  int side;
  int line_bit; // the bit of an element's number that picks its column
} plan_fragments;

typedef struct plan_target {
  tn_units units;     // those that the caller allows and the device has
  uint32_t gpu_types; // bit `1 << type` for each type that shaders can store and compute
  bool gpu_is_software;
  bool gpu_shuffles;   // its kernels can have subgroups of a fixed size
  bool gpu_sums_pairs; // it has fp16 arithmetic that rounds to even, and keeps subnormal numbers
  bool matrix_takes_int8, matrix_takes_bf16;
  plan_fragments matrix_fragments;
  int64_t gpu_attention_width; // the widest head that the attention kernels hold
  int64_t gpu_suppress_boxes;  // the most boxes in one row of an IR_SUPPRESS
  int64_t gpu_step_images;     // the most that one step reads and writes
  uint64_t gpu_piece_bytes;    // a heap may be cut at each multiple of this; 0 if it never is
  uint64_t gpu_fp64_scalars;   // bit `1 << scalar` for each ir_scalar that shaders have for fp64
} plan_target;

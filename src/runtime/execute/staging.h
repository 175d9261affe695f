// Where the inputs and outputs of a run from host memory lie: on the device, and on their way there and back.
#pragma once

#include "runtime/pipeline/specialisation.h"

// The validation layer can't see behind a buffer address. So while it is on, the heap and the outputs start
// as this byte, which makes NaNs, and the bytes around each output are checked afterwards.
#define POISON 0xFF

// All zeros is empty.
typedef struct staging {
  // The bindings lie at the same offsets in both, the inputs first, and each within one piece of `device`.
  // The fault flag follows them in `host`.
  vulkan_range device, host;
  bool is_direct;    // the host reaches `device` itself, so nothing is copied, and `host` has only the flag
  bool has_resident; // some bindings lie elsewhere on the device
  uint64_t input_bytes, all_bytes;
  uint64_t *bases;   // for a pass
  uint64_t *offsets; // of the bindings
} staging;

// Lays the bindings out anew, in the memory that it has if that is large enough. `resident` is as in
// host_pass.
tn_status staging_place(staging *room, const specialisation *s, const uint64_t *resident, bool may_be_direct);
void staging_free(vulkan_device *vulkan, staging *room);
// It holds until the next staging_place, and keeps the pointer to the heap.
vulkan_pass staging_pass(const staging *room, const vulkan_range *heap, uint32_t seed);

// Bytes of the staging memory.
typedef struct span {
  uint64_t begin, end;
} span;

// Copies what lies in a span from the caller's inputs, or to the caller's outputs.
void staging_exchange(const staging *room, const specialisation *s, span part, const void *const *inputs,
                      void *const *outputs);
// Copies an input back as it was staged.
void staging_read_input(const staging *room, const specialisation *s, size_t input, void *data);
uint32_t *staging_fault(const staging *room);
tn_status staging_check_guards(const staging *room, const specialisation *s);

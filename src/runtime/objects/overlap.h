// Finds bindings that share bytes, among any number of them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes of the device's memory or of the host's.
typedef struct memory_use {
  uint64_t address, bytes;
  bool writes;
} memory_use;

#define ALL_MEMORY(writes) ((memory_use){0, UINT64_MAX, (writes)})

typedef struct bound_range {
  uint64_t address, bytes;
  size_t binding;
  bool is_written;
} bound_range;

// True if two ranges meet and one of them is written. Gives their bindings, the lower first. Sorts the
// ranges.
bool find_overlap(bound_range *ranges, size_t count, size_t bindings[2]);

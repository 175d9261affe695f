// The safetensors format: the length of a header, that header in JSON, and the tensors' elements.
#pragma once

#include "base/file.h"

#include <tenon/run.h>

#define SAFETENSORS_METADATA "__metadata__" // a key that names no tensor

typedef ARRAY(tn_host_tensor) host_tensors;

// The length and the header, for tensors whose elements will follow in this order with no gaps.
tn_status safetensors_head(const host_tensors *tensors, arena *memory, byte_span *head);

typedef struct safetensors_entry {
  tn_host_tensor tensor; // without data. One of a type that Tenon lacks has TN_TYPE_NONE.
  uint64_t offset;       // of its elements, which the file is long enough for
} safetensors_entry;

typedef ARRAY(safetensors_entry) safetensors_entries;

// The bytes of the length and the header. `start` has the file's first 8 bytes, or all if it has fewer.
tn_status safetensors_measure_head(const uint8_t *start, uint64_t file_bytes, uint64_t *head_bytes);
tn_status safetensors_read(byte_span head, uint64_t file_bytes, arena *memory, safetensors_entries *entries);

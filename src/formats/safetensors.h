// The safetensors format: the length of a header, that header in JSON, and the tensors' elements.
#pragma once

#include "base/file.h"

#include <tenon/run.h>

#define SAFETENSORS_METADATA "__metadata__" // a key that names no tensor

typedef ARRAY(tn_host_tensor) host_tensors;

// The length and the header, for tensors whose elements will follow in this order with no gaps.
tn_status safetensors_head(const host_tensors *tensors, arena *memory, mapped_file *head);
// The tensors point into `file`, and may not be aligned. One of a type that Tenon lacks has TN_TYPE_NONE.
tn_status safetensors_read(const uint8_t *file, size_t bytes, arena *memory, host_tensors *tensors);

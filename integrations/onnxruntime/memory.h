// A device's memory, as ONNX Runtime's allocator and transfers. ONNX Runtime adds offsets to what an
// allocator gives, so each block has a range of made-up addresses, which no host memory has.
#pragma once

#include "task.h"

#include <tenon/tensor.h>

// Not a PCI vendor's, so that no other provider takes this memory for its own.
#define MEMORY_VENDOR 0x544E

// Both are NULL if the host has no memory left. With no device, the allocator gives host memory: that is for
// weights, of which a pipeline makes its own copy.
OrtAllocator *allocator_create(const OrtMemoryInfo *info, tn_device *device);
void allocator_free(OrtAllocator *gone);
OrtDataTransferImpl *transfer_create(const OrtApi *api, uint32_t device_index);

bool memory_is_on_device(const void *address);
// Each address is the host's or a device's.
void memory_copy(task *t, void *to, const void *from, size_t bytes);
// Gives the host's address as it is, and brings a device's bytes to the task's memory.
const void *memory_fetch(task *t, const void *address, size_t bytes);
// As tensor_locate, with the elements fetched.
int tensor_describe(task *t, const OrtValue *value, tn_host_tensor *tensor);
// A view of elements that are on a device. NULL after a failure.
tn_tensor *memory_view(task *t, const tn_host_tensor *tensor);
// Copies all of a tensor to either kind of address.
void memory_store(task *t, void *to, tn_tensor *from);

// The memory behind tn_tensor and tn_heap.
#pragma once

#include "runtime/objects/device.h"

#include <tenon/tensor.h>

// Both are in the Vulkan device's memory, unless the device is the cpu one.
struct tn_tensor {
  object base;
  tn_tensor_info info;
  region memory;
  tn_tensor *owner;         // of the memory, if this is a view
  VkBufferUsageFlags usage; // 0 if it is not known
  bool is_image;            // it starts a tn_image, and only an argument table holds it
};

struct tn_heap {
  object base;
  region memory;
  tn_tensor *owner; // of the memory, if the heap lies in a tensor
};

// Fails if its buffer is known not to allow a copy to it, or from it.
tn_status tensor_check_transfer(const tn_tensor *tensor, bool to_tensor);

// A tensor to copy from, with `desc->data` in memory that the host reaches with no submit.
tn_status tensor_stage(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor);

// These have no memory yet.
tn_status tensor_create_empty(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor);
tn_status heap_create_empty(tn_device *device, tn_heap **heap);

// Tensors and heaps: the memory that a pass works on.
#ifndef TENON_TENSOR_H
#define TENON_TENSOR_H

#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

// Dense, row-major elements in a device's memory.
typedef struct tn_tensor tn_tensor;
// Room for a pass's intermediate values. It keeps nothing between passes, so pipelines may share one as long
// as their passes don't overlap in time.
typedef struct tn_heap tn_heap;

// Of the address of every tensor and heap.
#define TN_ALIGNMENT 16

typedef struct tn_tensor_desc {
  size_t struct_size;
  tn_type type;
  tn_shape shape;
  const void *data; // dense elements to start with; if NULL they are undefined
} tn_tensor_desc;

TN_API tn_status tn_tensor_create(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor);
// A dense tensor of the same type over part of another's memory, from `offset` bytes on, which is a multiple
// of TN_ALIGNMENT. It keeps that memory alive. This is how one allocation serves every profile.
TN_API tn_status tn_tensor_view(tn_tensor *tensor, uint64_t offset, const tn_shape *shape, tn_tensor **view);
// The same, with the bytes taken as elements of another type.
TN_API tn_status tn_tensor_view_as(tn_tensor *tensor, uint64_t offset, tn_type type, const tn_shape *shape,
                                   tn_tensor **view);
TN_API void tn_tensor_retain(tn_tensor *tensor);
TN_API void tn_tensor_release(tn_tensor *tensor);

typedef struct tn_tensor_info {
  tn_type type;
  tn_shape shape;
  uint64_t bytes;
} tn_tensor_info;

TN_API const tn_tensor_info *tn_tensor_get_info(const tn_tensor *tensor);

// A box of a tensor's elements, and how they lie in host memory. Each array has one entry an axis.
typedef struct tn_slice_desc {
  size_t struct_size;
  const int64_t *origin;       // NULL means zeros
  const int64_t *extent;       // NULL means from the origin to the end
  const int64_t *host_strides; // in bytes, none negative; NULL means that the box is dense
} tn_slice_desc;

// These run after all that was submitted to Tenon's queue, and return when the copy is done. A NULL `slice`
// means the whole tensor. `bytes` is the room at `data`, which must hold the box.
TN_API tn_status tn_tensor_write(tn_tensor *tensor, const tn_slice_desc *slice, const void *data,
                                 size_t bytes);
TN_API tn_status tn_tensor_read(tn_tensor *tensor, const tn_slice_desc *slice, void *data, size_t bytes);

// The address of the tensor's own elements, which holds while the tensor and its device live. Use it only
// while no work that touches them is in flight. It is TN_ERROR_UNSUPPORTED unless the device has
// `shares_memory` and Tenon made the memory.
TN_API tn_status tn_tensor_map(tn_tensor *tensor, void **data);

// `bytes` may be 0.
TN_API tn_status tn_heap_create(tn_device *device, uint64_t bytes, tn_heap **heap);
// A heap over a tensor's memory, which it keeps alive. Passes overwrite the tensor's elements.
TN_API tn_status tn_heap_from_tensor(tn_tensor *tensor, tn_heap **heap);
TN_API void tn_heap_retain(tn_heap *heap);
TN_API void tn_heap_release(tn_heap *heap);
TN_API uint64_t tn_heap_size(const tn_heap *heap);

#ifdef __cplusplus
}
#endif

#endif

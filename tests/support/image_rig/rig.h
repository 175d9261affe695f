// A small Vulkan application with images, for the tests and the benchmark of images. Its images are always in
// the GENERAL layout. A Vulkan call that fails ends the process.
#pragma once

#include <tenon/vulkan.h>

typedef struct rig rig;

TN_API rig *rig_create(bool validate, uint32_t hide);
// Also destroys the images.
TN_API void rig_destroy(rig *r);
TN_API tn_device *rig_device(const rig *r);
// How often the validation layer has spoken, on standard error.
TN_API int rig_messages(const rig *r);

// Makes the image that `desc` describes, with the levels up to its own, and fills in its `image`.
TN_API void rig_image_create(rig *r, tn_vulkan_image_desc *desc);
// Copies every layer of the description's mip level, from `data` or to it.
TN_API void rig_image_copy(rig *r, const tn_vulkan_image_desc *desc, void *data, size_t bytes,
                           bool is_upload);

// Encodes the pass `repeats` times in one command buffer, and waits. `ms` takes the device's time for one.
TN_API tn_status rig_run(rig *r, tn_pipeline *pipeline, tn_arguments *arguments, tn_heap *heap, int repeats,
                         double *ms);

// The handle behind tn_image, and what pipelines and argument tables do for images.
#pragma once

#include "runtime/execute/arguments.h"
#include "units/vulkan/image.h"

// It is a tensor with no memory, so that whatever keeps a table's tensors alive keeps it too.
struct tn_image {
  tn_tensor tensor;
  vulkan_image vulkan;
};

// Checks and copies a description's images into the pipeline's options, and takes the units that have no
// images out of its target. Needs an arena guard.
tn_status images_take_options(tn_pipeline *pipeline, const tn_image_binding *images, size_t count);
// NULL if the binding is a tensor.
const tn_image_binding *pipeline_image(const tn_pipeline *pipeline, size_t binding);
// Fails if the pipeline has images, which host memory can't stand for.
tn_status images_check_none(const tn_pipeline *pipeline);

// Checks the image at an output of a prepared table.
tn_status image_check_output(const tn_arguments *arguments, const tn_binding *output);

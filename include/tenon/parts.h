// One pass of a pipeline, spread over several command buffers, such as one in each frame.
#ifndef TENON_PARTS_H
#define TENON_PARTS_H

#include <tenon/vulkan.h>

#ifdef __cplusplus
extern "C" {
#endif

// As tn_vulkan_encode, for part `part` of `part_count`, which are of about equal cost. A dispatch, a branch
// and a loop are never split, so a part may be empty. Submit all of them in order, to one queue; each starts
// with the barrier that it needs after the one before.
//
// From the first part to the last, nothing else may use the heap or the outputs, or write the inputs or the
// pipeline's variables, and the arguments stay as they are. A model with random operators needs a seed from
// tn_arguments_set_seed, so that its parts draw alike.
TN_API tn_status tn_vulkan_encode_part(VkCommandBuffer command_buffer, tn_pipeline *pipeline,
                                       tn_arguments *arguments, tn_heap *heap, uint32_t part,
                                       uint32_t part_count);

#ifdef __cplusplus
}
#endif

#endif

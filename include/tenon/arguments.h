// Argument tables: the tensors that one pass of a pipeline reads and writes.
#ifndef TENON_ARGUMENTS_H
#define TENON_ARGUMENTS_H

#include <tenon/pipeline.h>
#include <tenon/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// One thread uses a table at a time; give each thread its own. It keeps its pipeline and tensors alive.
typedef struct tn_arguments tn_arguments;

TN_API tn_status tn_arguments_create(tn_pipeline *pipeline, tn_arguments **arguments);
TN_API void tn_arguments_retain(tn_arguments *arguments);
TN_API void tn_arguments_release(tn_arguments *arguments);

// The tensor has the binding's type and belongs to the pipeline's device; NULL clears the binding. The
// inputs' shapes choose the profile. An output has the binding's shape; where the pipeline takes several
// shapes, any tensor that is large enough will do, and is filled densely from its start. An output may not
// overlap another binding or the heap. Passes that are already encoded or submitted keep what they had.
TN_API tn_status tn_arguments_set(tn_arguments *arguments, const char *name, tn_tensor *tensor);
TN_API tn_status tn_arguments_set_at(tn_arguments *arguments, size_t index, tn_tensor *tensor);
// For the model's random operators. With 0, the default, each encode or submit draws anew.
TN_API tn_status tn_arguments_set_seed(tn_arguments *arguments, uint32_t seed);

// Chooses the profile for the inputs that are set, or compiles their shapes just in time. Encoding and
// submitting do this themselves; call it to keep a compile out of a frame, or to learn the sizes below.
// With `bounded_outputs` and no profile, the table has the "<output>.count" bindings only after this.
TN_API tn_status tn_arguments_prepare(tn_arguments *arguments);
// A binding with its real shape, and the heap that these shapes need. Both hold from a successful prepare
// until an input of another shape is set.
TN_API const tn_binding *tn_arguments_binding(const tn_arguments *arguments, size_t index);
TN_API uint64_t tn_arguments_heap_size(const tn_arguments *arguments);

// Reads and clears the table's fault flag, once its passes have finished. A shader that meets a bad value in
// its data, such as an index out of range, reads zero or writes nothing, and sets the flag. Then this returns
// TN_ERROR_ARGUMENT, and the message names the layer.
TN_API tn_status tn_arguments_check_fault(tn_arguments *arguments);

#ifdef __cplusplus
}
#endif

#endif

// What the plug-in uses of TensorFlow's C interface, from tensorflow/c/. It links neither that nor Python's.
#ifndef TENON_TENSORFLOW_ABI_H
#define TENON_TENSORFLOW_ABI_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// `function` is the address of a pointer to a function.
static inline bool look_up(void *library, const char *name, void *function) {
  *(void **)function = dlsym(library, name);
  return *(void **)function != NULL;
}

// A graph optimiser gives this status for a graph that it leaves as it is.
#define TF_ABORTED 10
#define TF_CANCELLED 1
#define TF_RESOURCE_EXHAUSTED 8

typedef struct TF_Buffer {
  const void *data;
  size_t length;
  void (*data_deallocator)(void *data, size_t length);
} TF_Buffer;

typedef struct TP_Optimizer {
  size_t struct_size;
  void *ext;
  void *(*create_func)(void);
  void (*optimize_func)(void *self, const TF_Buffer *graph, const void *item, TF_Buffer *optimized,
                        void *status);
  void (*destroy_func)(void *self);
} TP_Optimizer;

// TensorFlow fills in the sizes and the version.
typedef struct TP_OptimizerRegistrationParams {
  size_t struct_size;
  void *ext;
  int32_t major_version, minor_version, patch_version;
  const char *device_type;
  void *optimizer_configs;
  TP_Optimizer *optimizer;
} TP_OptimizerRegistrationParams;

// X(result, name without "TF_", parameters). Handles are `void *`, and enumerations `int`.
#define TF_FUNCTIONS(X)                                                                              \
  X(void *, NewStatus, (void))                                                                       \
  X(void, DeleteStatus, (void *status))                                                              \
  X(int, GetCode, (const void *status))                                                              \
  X(void, SetStatus, (void *status, int code, const char *message))                                  \
  X(void, DeleteBuffer, (TF_Buffer * buffer))                                                        \
  X(void *, NewOpDefinitionBuilder, (const char *op))                                                \
  X(void, OpDefinitionBuilderAddAttr, (void *builder, const char *spec))                             \
  X(void, OpDefinitionBuilderAddInput, (void *builder, const char *spec))                            \
  X(void, OpDefinitionBuilderAddOutput, (void *builder, const char *spec))                           \
  X(void, OpDefinitionBuilderSetIsStateful, (void *builder, bool is_stateful))                       \
  X(void, RegisterOpDefinition, (void *builder, void *status))                                       \
  X(void *, NewKernelBuilder,                                                                        \
    (const char *op, const char *device, void *(*create)(void *), void (*compute)(void *, void *),   \
     void (*destroy)(void *)))                                                                       \
  X(void, RegisterKernelBuilder, (const char *name, void *builder, void *status))                    \
  X(void, OpKernelConstruction_GetAttrSize,                                                          \
    (void *construction, const char *name, int32_t *count, int32_t *bytes, void *status))            \
  X(void, OpKernelConstruction_GetAttrString,                                                        \
    (void *construction, const char *name, char *text, size_t bytes, void *status))                  \
  X(void, OpKernelConstruction_Failure, (void *construction, void *status))                          \
  X(void, OpKernelContext_Failure, (void *context, void *status))                                    \
  X(int, NumInputs, (void *context))                                                                 \
  X(int, NumOutputs, (void *context))                                                                \
  X(void, GetInput, (void *context, int index, void **tensor, void *status))                         \
  X(int, ExpectedOutputDataType, (void *context, int index))                                         \
  X(void *, AllocateOutput,                                                                          \
    (void *context, int index, int type, const int64_t *dims, int rank, size_t bytes, void *status)) \
  X(int, NumDims, (const void *tensor))                                                              \
  X(int64_t, Dim, (const void *tensor, int axis))                                                    \
  X(void *, TensorData, (const void *tensor))                                                        \
  X(size_t, TensorByteSize, (const void *tensor))                                                    \
  X(void, DeleteTensor, (void *tensor))

#endif

// Running a pipeline from host memory to host memory.
#ifndef TENON_RUN_H
#define TENON_RUN_H

#include <tenon/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

// Dense, row-major elements in host memory.
typedef struct tn_host_tensor {
  const char *name; // for an input, NULL means the model's input at the same place
  tn_type type;
  tn_shape shape;
  const void *data; // aligned for its type
} tn_host_tensor;

typedef struct tn_host_buffer {
  void *data;
  size_t bytes;
} tn_host_buffer;

// It must not touch the run's outputs, or call Tenon but for tn_watch_check.
typedef void (*tn_waiting_fn)(void *user);

typedef struct tn_run_desc {
  size_t struct_size;
  const tn_host_tensor *inputs; // one for each of the model's inputs
  size_t input_count;
  // Room for the first outputs, in the model's order. The result holds an output that has no entry here, or
  // whose `data` is NULL.
  const tn_host_buffer *outputs;
  size_t output_count;
  uint32_t seed;       // for the model's random operators; 0 draws anew at each run
  uint64_t timeout_ns; // for each wait on the GPU, and each stretch on the cpu unit; 0 means no limit
  // For a short job of yours that can overlap the GPU's. A call that blocks makes it on its own thread, once
  // the GPU has a whole model's work. A stream never does, nor does a plan that uses another unit.
  tn_waiting_fn while_waiting;
  void *user;
} tn_run_desc;

// Tensors in host memory. It needs neither its pipeline nor its device to stay alive.
typedef struct tn_result tn_result;

// Chooses the profile for the inputs' shapes, or compiles them just in time, and waits for the outputs. Sizes
// that depend on data work here. An index out of range is TN_ERROR_ARGUMENT, and the message names the layer.
// Many threads may run one pipeline. `result` may be NULL if the caller has given room for all that it wants.
TN_API tn_status tn_run(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);

TN_API void tn_result_retain(tn_result *result);
TN_API void tn_result_release(tn_result *result);
TN_API size_t tn_result_count(const tn_result *result);
// Those that the run used, in all its stages.
TN_API tn_units tn_result_units(const tn_result *result);
// True if no size depended on data, so inputs of these shapes always give outputs of these.
TN_API bool tn_result_has_fixed_shapes(const tn_result *result);
// An output with its real shape.
TN_API const tn_host_tensor *tn_result_output(const tn_result *result, size_t index);
TN_API const tn_host_tensor *tn_result_find(const tn_result *result, const char *name);

// Reads a serialised ONNX TensorProto, the content of a `.pb` file, as a result of one tensor. Its name may
// be empty.
TN_API tn_status tn_result_from_onnx_tensor(const void *data, size_t bytes, tn_result **result);

#ifdef __cplusplus
}
#endif

#endif

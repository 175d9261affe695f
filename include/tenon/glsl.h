// A small network as a GLSL function, which an application's own shader calls for each pixel.
//
//   tn_glsl_create(graph, TN_DESC(tn_glsl_desc, .name = "net"), &glsl);
//   ... put tn_glsl_get_info(glsl)->weights in a buffer, and its `source` in your shader ...
//
//   #define NET_BINDING 2
//   #include "net.glsl"
//   void main() { float x[8] = ..., y[3]; net(x, y); }
#ifndef TENON_GLSL_H
#define TENON_GLSL_H

#include <tenon/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

// It needs neither its graph nor a device to stay alive.
typedef struct tn_glsl tn_glsl;

typedef struct tn_glsl_desc {
  size_t struct_size;
  const char *name; // of the function, and the start of every other name; NULL means "network"
  // The function computes the model at these shapes. An open dimension that they leave is 1, and the model
  // must then treat its places one by one.
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims; // each with one size
  size_t dim_count;
  // For the cooperative form, as a tn_device_info gives them. Zeros mean 16 x 16 x 16, and subgroups of 32.
  uint32_t matrix_shape[3];
  uint32_t subgroup_size;
} tn_glsl_desc;

// A model with a layer that has no such form, or too large for one invocation, is TN_ERROR_UNSUPPORTED, and
// the message names the layer. `desc` may be NULL.
TN_API tn_status tn_glsl_create(tn_graph *graph, const tn_glsl_desc *desc, tn_glsl **glsl);
TN_API void tn_glsl_retain(tn_glsl *glsl);
TN_API void tn_glsl_release(tn_glsl *glsl);

typedef struct tn_glsl_info {
  const char *source;  // its first lines say how to use it
  const void *weights; // for a storage buffer; they belong to this source
  uint64_t weight_bytes;
  uint64_t multiply_adds; // of the dense layers, in one call
} tn_glsl_info;

TN_API const tn_glsl_info *tn_glsl_get_info(const tn_glsl *glsl);

#ifdef __cplusplus
}
#endif

#endif

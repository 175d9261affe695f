// Your own compute shaders: alone, as a node of a graph, or as an ONNX operator.
//
//   tn_kernel_create(device, TN_DESC(tn_kernel_desc, .glsl = source), &kernel);
//   tn_dispatch(TN_DESC(tn_dispatch_desc, .kernel = kernel, TN_TENSORS(x, y), TN_PUSH(scale)));
#ifndef TENON_KERNEL_H
#define TENON_KERNEL_H

#include <tenon/operator.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_kernel tn_kernel;

#define TN_MAX_KERNEL_BINDINGS 32

// The value of a specialisation constant, `layout(constant_id = id)`. It takes the type that the shader
// declares. A bool or an integer must hold it exactly.
typedef struct tn_kernel_constant {
  uint32_t id;
  double value;
} tn_kernel_constant;

typedef struct tn_kernel_desc {
  size_t struct_size;
  // One of these two. SPIR-V is version 1.5 or earlier, with one entry point. Tenon checks its structure and
  // what it asks of the device; as for Vulkan itself, it must also be valid.
  const char *glsl;
  const void *spirv;
  size_t spirv_bytes;
  const tn_kernel_constant *constants;
  size_t constant_count;
  const char *name; // for messages and plans; NULL means "kernel"
} tn_kernel_desc;

// Its bindings are storage or uniform buffers. GLSL that doesn't compile is TN_ERROR_ARGUMENT, with the
// compiler's message and the line. A feature or a size that the device lacks is TN_ERROR_UNSUPPORTED.
TN_API tn_status tn_kernel_create(tn_device *device, const tn_kernel_desc *desc, tn_kernel **kernel);
TN_API void tn_kernel_retain(tn_kernel *kernel);
TN_API void tn_kernel_release(tn_kernel *kernel);

typedef struct tn_kernel_info {
  const char *name;
  size_t binding_count;
  size_t push_bytes;
  uint32_t workgroup_size[3];
} tn_kernel_info;

typedef struct tn_kernel_binding {
  uint32_t set, binding;
  bool is_uniform;
  bool is_written;
  uint64_t least_bytes; // of the block, with an open array at its end empty
} tn_kernel_binding;

TN_API const tn_kernel_info *tn_kernel_get_info(const tn_kernel *kernel);
// Bindings are counted in the order of their sets and numbers, which need not be consecutive.
TN_API const tn_kernel_binding *tn_kernel_binding_at(const tn_kernel *kernel, size_t index);

typedef struct tn_dispatch_desc {
  size_t struct_size;
  tn_kernel *kernel;
  tn_tensor *const *tensors; // one for each binding; none is empty
  size_t tensor_count;
  // Counts of workgroups; a 0 for y or z means 1. All zeros gives an invocation to each element of the first
  // tensor that the kernel writes. They lie along x if the workgroup does. Otherwise x covers the last axis,
  // y the one before, and z the rest.
  uint32_t groups[3];
  const void *push;  // the push constants
  size_t push_bytes; // the block's size, with or without the padding that ends a C struct
} tn_dispatch_desc;

// For C: fields of a description.
#define TN_TENSORS(...)                         \
  .tensors = (tn_tensor *const[]){__VA_ARGS__}, \
  .tensor_count = sizeof((tn_tensor *const[]){__VA_ARGS__}) / sizeof(tn_tensor *)
#define TN_PUSH(lvalue) .push = &(lvalue), .push_bytes = sizeof(lvalue)

// Runs after all that was submitted to Tenon's queue, and returns when it is done. To record it once and run
// it often, see <tenon/sequence.h>.
TN_API tn_status tn_dispatch(const tn_dispatch_desc *desc);

typedef struct tn_node_tensor {
  tn_type type;
  tn_shape shape;
} tn_node_tensor;

// One use of a kernel in a graph, for one set of shapes. It starts as the description has it.
typedef struct tn_node {
  const tn_node_tensor *inputs;
  size_t input_count;
  const tn_attribute *attributes; // of an ONNX node
  size_t attribute_count;
  size_t output_count, push_bytes;
  // These may be changed.
  tn_node_tensor *outputs;
  uint32_t groups[3];
  void *push;
} tn_node;

// Returns NULL, or the reason that it refuses the node. It is called from any thread and any number of times
// for as long as the graph or a pipeline made from it lives, also with stand-ins for open sizes. It must not
// call Tenon.
typedef const char *(*tn_node_fn)(void *user, tn_node *node);

// The kernel's bindings are the node's inputs, which it must not write, and then its outputs, which start
// undefined. All are dense and keep their types, whatever the precision. The node runs on the gpu unit.
typedef struct tn_node_desc {
  size_t struct_size;
  tn_kernel *kernel; // the graph copies its code, and so stays tied to no device
  // TN_TYPE_NONE, a rank of -1 and a size of TN_OPEN are taken from the first input. NULL means all three.
  const tn_node_tensor *outputs;
  size_t output_count; // 0 means 1
  uint32_t groups[3];  // as in tn_dispatch_desc
  const void *push;    // NULL means zeros, if `adapt` is there to fill them in
  size_t push_bytes;
  tn_node_fn adapt; // may be NULL
  void *user;
} tn_node_desc;

// Adds a node to a graph that is written in code. Returns the first output; `outputs` takes them all, and may
// be NULL. It has no gradient.
TN_API tn_value tn_kernel_node(tn_graph *g, const tn_node_desc *desc, const tn_value *inputs, size_t count,
                               tn_value *outputs);

// Has a kernel compute an operator of a loaded model, in place of a refusal or of Tenon's own code. `name` is
// as in tn_operator_use: "com.example.Swish". Call it before the graph is compiled or shared among threads.
TN_API tn_status tn_graph_define_operator(tn_graph *graph, const char *name, const tn_node_desc *desc);

#ifdef __cplusplus
}
#endif

#endif

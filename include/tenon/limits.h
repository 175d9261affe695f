// Limits on what a model may ask for, so that a small hostile file can't take all of a process's memory.
//
//   const tn_limits *limits = TN_DESC(tn_limits, .nodes = 5000, .host_bytes = 1 << 30);
//   tn_graph_load_with_limits("upload.onnx", limits, &graph);
//
// A graph keeps its limits for all its compiles, and hands them on to the graphs that are made from it. Past
// one, a call fails with TN_ERROR_LIMIT, and the message names the field. A call that takes no limits uses
// the defaults, which are above what real models need.
#ifndef TENON_LIMITS_H
#define TENON_LIMITS_H

#include <tenon/package.h>

#ifdef __cplusplus
extern "C" {
#endif

// Each comment ends with the default.
typedef struct tn_limits {
  size_t struct_size;
  uint64_t file_bytes; // of a package, or of a model with its side files: 256 GiB
  // Names, attributes, dimensions and other protobuf fields, with functions expanded. A tensor's elements are
  // one field, unless they are written one by one: 10,000,000.
  uint64_t fields;
  uint64_t nodes;          // in a model's file, with those of its subgraphs and functions: 1,000,000
  uint64_t rank;           // of a tensor: TN_MAX_RANK, which is part of the ABI, so it can only be lowered
  uint64_t elements;       // of a tensor, whether or not it is ever stored: 2^40, and at most 2^48
  uint64_t subgraph_depth; // of graphs in the attributes of graphs: 32, and at most 256
  uint64_t function_depth; // of calls in a model's own functions: 64, and at most 256
  uint64_t expanded_nodes; // that the calls of those functions stand for: 1,000,000
  uint64_t unrolled_nodes; // that a compile reads in subgraphs, with each trip that it unrolls: 1,000,000
  uint64_t unrolled_trips; // of one loop or recurrent layer that has to be unrolled: 16,384
  // Of a constant that is computed from others, or from a sparse one, beyond 16 times their bytes: 8 GiB.
  uint64_t folded_bytes;
  uint64_t pixels; // of an image that the command decodes, or that you check with tn_limits_check: 2^28
  // That one load, or the compile of one shape, holds. Also of a plan's tensors, if they are in the host's
  // memory. Three quarters of the machine's memory, or of the process's own limit.
  uint64_t host_bytes;
  // Of a plan's tensors on a Vulkan device: its weights, variables, heap, inputs and outputs. 256 GiB.
  uint64_t device_bytes;
} tn_limits;

// Each is as the function without "_with_limits". `limits` may be NULL.
TN_API tn_status tn_graph_create_with_limits(const tn_limits *limits, tn_graph **graph);
TN_API tn_status tn_graph_load_with_limits(const char *path, const tn_limits *limits, tn_graph **graph);
TN_API tn_status tn_graph_load_memory_with_limits(const void *data, size_t bytes, const tn_limits *limits,
                                                  tn_graph **graph);
TN_API tn_status tn_package_load_with_limits(const char *path, uint32_t flags, const tn_limits *limits,
                                             tn_package **package);
TN_API tn_status tn_package_load_memory_with_limits(const void *data, size_t bytes, uint32_t flags,
                                                    const tn_limits *limits, tn_package **package);

// The rest is for limits that come as text, from a flag or a settings file.

// The name of a field of tn_limits, from "file_bytes" at 0. NULL after the last.
TN_API const char *tn_limit_name(size_t index);
// Fails for an unknown name, and for a value above the limit's most.
TN_API tn_status tn_limits_set(tn_limits *limits, const char *name, uint64_t value);
// The value that holds: the field, or else its default. `limits` may be NULL.
TN_API uint64_t tn_limits_get(const tn_limits *limits, const char *name);
// Fails as Tenon would if `amount` is past the limit, for a file that you read yourself. `limits` may be
// NULL.
TN_API tn_status tn_limits_check(const tn_limits *limits, const char *name, uint64_t amount);

#ifdef __cplusplus
}
#endif

#endif

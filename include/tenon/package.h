// Packages: a graph, its compile options, and all that compiling it for one device gave, in one .tenon file.
//
//   tn_package_create(device, graph, &options, &package); // when you build your application
//   tn_package_save(package, "upscaler.tenon");
//
//   tn_package_load("upscaler.tenon", TN_PACKAGE_TRUSTED, &package); // when it starts
//   tn_package_compile(device, package, NULL, &pipeline);
//
// Only the graph and the options bind. The shaders, the driver's code, the packed weights and the tuning
// results are found by their content, so another device or release uses what fits and makes the rest again.
#ifndef TENON_PACKAGE_H
#define TENON_PACKAGE_H

#include <tenon/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_package tn_package;

// A package starts with these 8 bytes.
#define TN_PACKAGE_MAGIC "\x89TENON\r\n"
// Of memory that a package is used in without a copy.
#define TN_PACKAGE_ALIGNMENT 64

// Compiles the graph, and keeps the result. With a NULL `device` nothing is compiled, and the package holds
// only the graph and the options. `desc` may be NULL.
TN_API tn_status tn_package_create(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                                   tn_package **package);
// The file appears whole or not at all, and is on the disk when this returns. It goes where a link of its
// name leads, and keeps the permissions of the file that it replaces.
TN_API tn_status tn_package_save(const tn_package *package, const char *path);

typedef enum tn_package_flag {
  // Withholds trust, even if TN_PACKAGE_TRUSTED is given too.
  TN_PACKAGE_UNTRUSTED = 1,
  // For tn_package_load_memory: use the memory in place. It is aligned to TN_PACKAGE_ALIGNMENT, and stays as
  // it is while the package, its graph or a pipeline made from it lives.
  TN_PACKAGE_BORROW = 2,
  // Use the package's compiled parts. Its shaders are code that can reach all of the device's memory, and its
  // checksum is no signature, so give this only to a package that you would load as a shared library. Without
  // it, the graph and the options are checked as an ONNX file is, and compiled afresh, and a graph with
  // kernels of its own is refused.
  TN_PACKAGE_TRUSTED = 4,
} tn_package_flag;

// `flags` are tn_package_flag bits. A damaged package is TN_ERROR_MODEL, and one that needs a later release
// is TN_ERROR_UNSUPPORTED. The file is read into memory, and may change or go once this returns.
TN_API tn_status tn_package_load(const char *path, uint32_t flags, tn_package **package);
TN_API tn_status tn_package_load_memory(const void *data, size_t bytes, uint32_t flags, tn_package **package);
TN_API void tn_package_retain(tn_package *package);
TN_API void tn_package_release(tn_package *package);

typedef struct tn_package_info {
  const void *data; // the whole file
  uint64_t bytes;
  uint32_t format;
  const char *version;         // of the Tenon that wrote it
  const char *device, *driver; // that it was compiled for; empty if there was none
  tn_graph *graph;             // retain it to keep it longer than the package
  const tn_compile_desc *options;
  // What it holds for that device, which is used only if it is trusted.
  bool is_tuned;
  size_t shader_count;
  uint64_t shader_bytes, weight_bytes;
  bool is_trusted; // it was loaded so, or came from tn_package_create
} tn_package_info;

TN_API const tn_package_info *tn_package_get_info(const tn_package *package);

// As tn_compile on the package's graph, with all that a trusted package holds as a cache. A NULL `desc` means
// the package's options. To change one, copy them and set the copy's `struct_size`, since a later library's
// is larger. A trusted, tuned package is tuned on the device, driver and release that it was made with, and
// elsewhere only if `desc` asks. The pipeline does not need the package to stay alive.
TN_API tn_status tn_package_compile(tn_device *device, const tn_package *package, const tn_compile_desc *desc,
                                    tn_pipeline **pipeline);

#ifdef __cplusplus
}
#endif

#endif

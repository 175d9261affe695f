// Packages: a graph, its compile options, and all that compiling it for some devices gave, in one .tenon
// file.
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

// Room for any description, with its closing zero.
#define TN_DESCRIPTION_BYTES 8192
// Writes, as JSON, what a Vulkan device can do. It names the GPU's model and its driver, and nothing of the
// machine or its owner. For an imported device it has only the features that the application turned on.
TN_API tn_status tn_device_describe(const tn_device *device, char description[TN_DESCRIPTION_BYTES]);

typedef struct tn_package_desc {
  size_t struct_size;
  const tn_compile_desc *compile; // NULL means the options of `earlier`, or else the defaults
  tn_device *device;              // to compile on, as for tn_package_create; may be NULL
  // GPUs that need not be present, from tn_device_describe or `tenon doctor`. The package gets all their
  // shaders, and so runs on them in the runtime that has no shader compiler. That can't compile a shape
  // later, nor repair fp16: so every shape is among the profiles, and fp16 and int8 need samples.
  const char *const *descriptions;
  size_t description_count;
  tn_device *sample_device; // any Vulkan device with fp16, which runs the samples if `device` is NULL
  // A package of the same graph, to add to. Its widenings stay, and its descriptions are compiled again. If
  // it is trusted, and of this release and precision, what it holds for other devices stays too.
  const tn_package *earlier;
} tn_package_desc;

// tn_package_create for several devices.
TN_API tn_status tn_package_assemble(tn_graph *graph, const tn_package_desc *desc, tn_package **package);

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
  const char *device, *driver; // of its last target; empty if it has none
  tn_graph *graph;             // retain it to keep it longer than the package
  const tn_compile_desc *options;
  bool is_tuned; // for that device
  // What it holds for all its targets, which is used only if it is trusted.
  size_t shader_count;
  uint64_t shader_bytes, weight_bytes;
  bool is_trusted; // it was loaded so, or came from tn_package_create
  size_t target_count;
} tn_package_info;

// A device that a package was compiled for.
typedef struct tn_package_target_info {
  const char *device, *driver;
  const char *description; // empty for the cpu device, and from a release that stored none
  bool is_described;       // it was compiled for that description, and not on the device
  bool is_tuned;
} tn_package_target_info;

TN_API const tn_package_info *tn_package_get_info(const tn_package *package);
TN_API const tn_package_target_info *tn_package_target(const tn_package *package, size_t index);

// As tn_compile on the package's graph, with all that a trusted package holds as a cache. A NULL `desc` means
// the package's options. To change one, copy them and set the copy's `struct_size`, since a later library's
// is larger. A trusted, tuned package is tuned on the device, driver and release that it was made with, and
// elsewhere only if `desc` asks. The pipeline does not need the package to stay alive.
// The runtime that has no shader compiler takes the nearest of the package's descriptions that the device
// lives up to. It fails with TN_ERROR_UNSUPPORTED if there is none, or if `desc` asks for other shaders.
TN_API tn_status tn_package_compile(tn_device *device, const tn_package *package, const tn_compile_desc *desc,
                                    tn_pipeline **pipeline);

#ifdef __cplusplus
}
#endif

#endif

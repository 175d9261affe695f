// Tenon compiles a neural network into a pass for a Vulkan command buffer.
//
// From host memory to host memory:
//
//   tn_device_create(NULL, &device);
//   tn_graph_load("model.onnx", &graph);
//   tn_compile(device, graph, NULL, &pipeline);
//   tn_host_tensor image = {.type = TN_TYPE_F32, .shape = {4, {1, 3, 224, 224}}, .data = pixels};
//   tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &image, .input_count = 1), &result);
//   const float *scores = tn_result_output(result, 0)->data;
//
// For a pass in your own command buffer, see <tenon/vulkan.h>, and to write a plug-in, <tenon/unit.h>. This
// header includes all but those two.
//
// These rules hold everywhere:
// - A call that fails returns a status, leaves a message in tn_last_error and sets its new handle to NULL.
//   One that returns a pointer or a count gives NULL or 0.
// - A handle starts with one reference. Retain and release take NULL, and any thread may call them.
// - A description starts with its own size, and zero in a field means its default. Use TN_DESC in C, and
//   `tn_compile_desc desc{sizeof desc};` in C++. What it points to is read only during the call.
//   One from a later release's headers works while the fields that this library lacks are zero.
// - A struct that Tenon returns by pointer, or shows to your callback, belongs to Tenon. It may gain fields
//   at its end, so it is never part of an array. Those that you allocate and that don't start with their
//   size, such as tn_shape and tn_host_tensor, don't grow.
// - An enumeration may gain values, so take any status but TN_OK as a failure.
// - Threads may share a handle unless its header says otherwise.
// - A program that follows the docs keeps working in later releases, unless users gain from a break, whose
//   upgrade step is then in the changelog. Stored files always open.
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <tenon/arguments.h>
#include <tenon/batch.h>
#include <tenon/build.h>
#include <tenon/control.h>
#include <tenon/device.h>
#include <tenon/evaluate.h>
#include <tenon/explain.h>
#include <tenon/generate.h>
#include <tenon/glsl.h>
#include <tenon/graph.h>
#include <tenon/image.h>
#include <tenon/interrupt.h>
#include <tenon/kernel.h>
#include <tenon/layers.h>
#include <tenon/limits.h>
#include <tenon/operations.h>
#include <tenon/operator.h>
#include <tenon/package.h>
#include <tenon/pipeline.h>
#include <tenon/placement.h>
#include <tenon/ports.h>
#include <tenon/precision.h>
#include <tenon/preprocess.h>
#include <tenon/quantize.h>
#include <tenon/queue.h>
#include <tenon/run.h>
#include <tenon/sequence.h>
#include <tenon/state.h>
#include <tenon/stream.h>
#include <tenon/tensor.h>
#include <tenon/tiling.h>
#include <tenon/train.h>
#include <tenon/types.h>
#include <tenon/value.h>
#include <tenon/variables.h>
#include <tenon/watch.h>
#include <tenon/yuv.h>

#endif

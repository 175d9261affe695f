// What the tests of the public API share.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has a function of this name

#include "runtime/objects/device.h"

#include <tenon/stream.h>
#include <tenon/vulkan.h>

#define OK(call) expect_status((call), TN_OK, "", __FILE__, __LINE__)
#define REFUSED(call, words) expect_status((call), TN_ERROR_ARGUMENT, (words), __FILE__, __LINE__)
#define FAILS(call, status, words) expect_status((call), (status), (words), __FILE__, __LINE__)
void expect_status(tn_status got, tn_status wanted, const char *words, const char *file, int line);

// A group's set-up makes these two, the Vulkan one under validation, and its tear-down releases them.
extern tn_device *cpu_device, *gpu_device;
int create_devices(void **state);
int release_devices(void **state);
// A test that gets each device in turn as `*state`.
#define ON_BOTH_DEVICES(test)                                \
  {#test " (cpu)", test, NULL, NULL, (void *)&cpu_device}, { \
    #test " (gpu)", test, NULL, NULL, (void *)&gpu_device    \
  }
static inline tn_device *device_of(void **state) { return *(tn_device **)*state; }

// The description that an application would give if `gpu_device`'s Vulkan objects were its own.
tn_vulkan_desc lend_gpu_device(void);

// The examples' edge finder, whose two convolutions need a heap.
#define SIDE 8
#define PIXELS (SIDE * SIDE)
tn_graph *load_edges(void);
// For SIDE x SIDE, on the device's gpu unit if it has one.
tn_pipeline *compile_edges(tn_device *device);
// Each pixel is `slope` times its column, so away from the border the edges are 2 * `slope`.
void fill_ramp(float pixels[PIXELS], float slope);
void expect_edges(const float pixels[PIXELS], float slope);

// All that one pass of the edge finder needs, with a ramp as its input.
typedef struct edge_pass {
  tn_pipeline *pipeline;
  tn_tensor *image, *edges;
  tn_heap *heap;
  tn_arguments *arguments;
} edge_pass;

tn_tensor *create_image(tn_device *device, int64_t side, const float *pixels);
edge_pass create_edge_pass(tn_device *device, tn_pipeline *pipeline, float slope);
void release_edge_pass(edge_pass *pass);
void expect_pass_output(const edge_pass *pass, float slope);
#define SUBMIT_DESC(pass, ...) \
  TN_DESC(tn_submit_desc, .pipeline = (pass).pipeline, .arguments = (pass).arguments, __VA_ARGS__)
#define EDGES_RUN(pixels, side)                                                                         \
  TN_DESC(tn_run_desc, .inputs = &(tn_host_tensor){NULL, TN_TYPE_F32, {4, {1, 1, side, side}}, pixels}, \
          .input_count = 1)

// A kernel that adds its first fp32 tensor to its second.
tn_kernel *create_adder(tn_device *device);
#define ADD_DESC(adder, from, to) TN_DESC(tn_dispatch_desc, .kernel = (adder), TN_TENSORS(from, to))

// Any function of the device `vulkan`.
#define VK(name) ((PFN_vk##name)vulkan->instance.vk.GetDeviceProcAddr(vulkan->handle, "vk" #name))

// Makes the image that is described on `gpu_device`, fills in its handle, and returns its memory.
VkDeviceMemory create_vulkan_image(tn_vulkan_image_desc *picture);
void destroy_vulkan_image(const tn_vulkan_image_desc *picture, VkDeviceMemory backing);

// A decoder of three ids, each of which is followed by the next: logits = Gather(w, input_ids), and
// present = Concat(past, logits).
tn_status load_counting_decoder(tn_graph **graph);

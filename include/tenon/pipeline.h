// Pipelines: a graph compiled for a device, for one set of shapes or many.
#ifndef TENON_PIPELINE_H
#define TENON_PIPELINE_H

#include <tenon/device.h>
#include <tenon/graph.h>
#include <tenon/placement.h>
#include <tenon/precision.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_pipeline tn_pipeline;

typedef struct tn_input_shape {
  const char *name; // of an input
  tn_shape shape;
} tn_input_shape;

// The sizes that an open dimension takes, in every input that names it.
typedef struct tn_dim {
  const char *name;
  const int64_t *values;
  size_t value_count;
} tn_dim;

// An open dimension that takes any of the sizes low, low + step, .. high. One that is named "2*h", as
// PyTorch exports it, is always twice the dimension "h", and so for other whole factors.
typedef struct tn_dim_range {
  const char *name;
  int64_t low, high;
  int64_t step; // 0 means 1
} tn_dim_range;

// Shapes and dimensions that belong together.
typedef struct tn_profile {
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims;
  size_t dim_count;
} tn_profile;

// `stage` is "graph" (`total` counts profiles), "tuning" (candidates), "kernels" (shaders and weights),
// "placement" (plans that are timed) or "precision" (the most trials on the samples).
// Calls come from any thread, one at a time, and only during tn_compile. They must not call Tenon.
typedef void (*tn_progress_fn)(void *user, const char *stage, size_t done, size_t total);

typedef struct tn_compile_desc {
  size_t struct_size;
  tn_units units; // those allowed, of which the device must have one; 0 means the device's default
  tn_precision precision;

  // Each entry of `profiles` is joined with `shapes` and `dims`, and each combination of the dimensions'
  // values then becomes a profile. All are compiled now, and share one copy of the weights. A shape also sets
  // the named dimensions in it.
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims;
  size_t dim_count;
  const tn_profile *profiles;
  size_t profile_count;

  // Dimensions may stay open, and a shape outside the profiles is compiled when it is first used.
  bool just_in_time;
  // How many such shapes are kept; the one that was used longest ago goes first. 0 means 64.
  uint32_t cache_capacity;

  const char *const *fp32_layers; // names of layers that keep fp32 whatever the precision
  size_t fp32_layer_count;
  bool no_fusion; // every value that is computed gets a step; for finding faults
  // An output whose size depends on data but has a bound takes the bound's shape, and gains an int64 output
  // named "<output>.count" after the model's own. Such a pipeline needs no wait for the host.
  bool bounded_outputs;
  // Each layer's first result, if it is a float tensor that is not constant, is also an output, named after
  // the layer, after all others.
  bool layer_outputs;
  // Times each kernel's tiles on this device and takes the fastest. The first compile then takes much longer;
  // the winners are kept in the cache folder, for later compiles that ask for tuning.
  bool tune;

  tn_progress_fn on_progress;
  tn_message_fn on_trace; // takes the graph and the plan after each pass, once for each profile
  void *user;

  // A loop with no bound of its own stops after this many trips, and the run reports a fault. 0 means none.
  int64_t loop_bound;

  tn_placement placement;
  tn_data_home data_home;
  // For one shape. No plan is begun that is not expected to be timed within it. 0 means 1 second, or 60 for
  // TN_PLACEMENT_MEASURE. What was measured is kept in the cache folder.
  uint64_t placement_budget_ns;
  const tn_pin *pins; // where two match a layer, the later one holds
  size_t pin_count;
  tn_plugin *plugin; // the npu unit; the pipeline keeps it alive
  // If the compile fails because no allowed unit can run some layers, takes every obstacle, with `user`.
  tn_obstacle_fn on_obstacle;

  const struct tn_image_binding *images; // the inputs and outputs that are images: see <tenon/image.h>
  size_t image_count;

  // These three are ignored in the fp32 precision. The compile runs the samples, and widens the layers
  // whose range fp16 lacks. With a tolerance, in the fp16 and int8 precisions, it also finds layers to give
  // more digits, until no output is further from what it is without fp16 than that share of its largest
  // element. The answer is kept in the cache folder. A graph that assigns variables takes no samples.
  const tn_sample *samples;
  size_t sample_count;
  double tolerance;
  const tn_widening *widenings; // what another pipeline has learnt
  size_t widening_count;

  // Up to 4, which hold in every profile. On a device, all the shaders for them are compiled now, and
  // tn_pipeline_heap_size suits every size. Each is then prepared with no compile, submit, wait or allocation
  // of device memory. The pipeline runs wholly on the device if `units` allows that, and its profiles are the
  // largest sizes of a few parts of the ranges. The cpu unit compiles each size when it is first used.
  const tn_dim_range *ranges;
  size_t range_count;
} tn_compile_desc;

// `desc` may be NULL. The pipeline keeps the graph alive. Its weights are on the device when this returns.
TN_API tn_status tn_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                            tn_pipeline **pipeline);
TN_API void tn_pipeline_retain(tn_pipeline *pipeline);
TN_API void tn_pipeline_release(tn_pipeline *pipeline);

typedef struct tn_pipeline_info {
  // Bindings are numbered together: the inputs in the model's order, then the outputs.
  size_t input_count, output_count;
  size_t profile_count; // 0 if every shape is left to be compiled just in time
  tn_units units;       // that the profiles' steps run on
  bool needs_host;      // a profile has a size that depends on data, so only tn_run can run it
} tn_pipeline_info;

typedef enum tn_layout {
  TN_LAYOUT_DENSE = 0, // row-major with no padding, in the axis order that the model declares
} tn_layout;

typedef struct tn_binding {
  const char *name;
  size_t index;
  bool is_output;
  tn_type type;
  tn_shape shape; // as the port declares it, -1s included, where only a run can tell
  tn_layout layout;
  uint64_t bytes; // 0 where only a run can tell
  bool is_linear; // an output that a linear layer gives: as scores of classes, logits and not probabilities
} tn_binding;

TN_API const tn_pipeline_info *tn_pipeline_get_info(const tn_pipeline *pipeline);
// With several profiles, a binding is given as it is in the profile where it is largest.
TN_API const tn_binding *tn_pipeline_binding(const tn_pipeline *pipeline, size_t index);
// Of an input and an output with one name, this finds the input.
TN_API const tn_binding *tn_pipeline_find_binding(const tn_pipeline *pipeline, const char *name);
TN_API const tn_binding *tn_pipeline_profile_binding(const tn_pipeline *pipeline, size_t profile,
                                                     size_t index);
// Enough for every profile. For a shape compiled just in time, see tn_arguments_heap_size.
TN_API uint64_t tn_pipeline_heap_size(const tn_pipeline *pipeline);

#ifdef __cplusplus
}
#endif

#endif

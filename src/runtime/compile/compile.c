// Makes a pipeline: takes its options, learns from its samples, and has each profile placed.
#include "runtime/compile/compile.h"

#include "runtime/compile/samples.h"
#include "runtime/execute/image.h"
#include "runtime/execute/runner.h"
#include "runtime/pipeline/ranges.h"
#include "runtime/placement/placement.h"
#include "units/vulkan/probes/lanes.h"
#include "units/vulkan/probes/rate.h"

#define DEFAULT_CACHE_CAPACITY 64

typedef struct compile_call {
  tn_pipeline *pipeline;
  const tn_compile_desc *desc;
  tn_pipeline *trial; // on which the samples ran
} compile_call;

static void clear_pipeline(void *self) {
  tn_pipeline *pipeline = self;
  runners_clear(pipeline);
  pipeline_clear_cache(pipeline);
  for (size_t i = 0; i < pipeline->info.profile_count; i++) object_release(pipeline->profiles[i]);
  ranges_free(pipeline->ranges);
  size_history_free(&pipeline->history);
  arena_free(&pipeline->faults.memory);
  arena_free(&pipeline->memory);
  mutex_destroy(pipeline->cache_lock);
  mutex_destroy(pipeline->compile_lock);
  object_release(pipeline->steering.plugin);
  object_release(pipeline->store);
  object_release(pipeline->graph);
}

static tn_status copy_fp32_layers(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  const char **names = ARENA_NEW(&pipeline->memory, const char *, desc->fp32_layer_count);
  for (size_t i = 0; i < desc->fp32_layer_count; i++) {
    if (!desc->fp32_layers || !desc->fp32_layers[i])
      return fail(TN_ERROR_ARGUMENT, "the name of fp32 layer %zu is NULL", i);
    names[i] = arena_string(&pipeline->memory, desc->fp32_layers[i]);
  }
  pipeline->options.fp32_layers = names;
  pipeline->options.fp32_layer_count = desc->fp32_layer_count;
  return TN_OK;
}

// The other ways of placement time nothing, or each product. A software driver has no faster way to offer.
static tn_status judge_matrix_unit(tn_pipeline *pipeline) {
  steering *asked = &pipeline->steering;
  bool has_choice = (asked->allowed & DEVICE_UNITS) == DEVICE_UNITS && !pipeline->is_described;
  if (!has_choice || asked->mode != TN_PLACEMENT_AUTO || pipeline->caps.software) return TN_OK;
  return vulkan_matrix_is_slow(pipeline->base.device->vulkan, &asked->matrix_is_slow);
}

static tn_status take_options(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  const tn_device *device = pipeline->base.device;
  if ((unsigned)desc->precision > TN_PRECISION_INT8)
    return fail(TN_ERROR_ARGUMENT, "%d is not a precision", (int)desc->precision);
  if (desc->loop_bound < 0 || desc->loop_bound > INT32_MAX)
    return fail(TN_ERROR_ARGUMENT, "the loop bound is %lld. Give 0 for none, or up to 2^31 - 1.",
                (long long)desc->loop_bound);
  pipeline->loop_bound = desc->loop_bound;
  pipeline->lowering =
      (onnx_request){.bounded_outputs = desc->bounded_outputs, .layer_outputs = desc->layer_outputs};
  pipeline->options = (compile_options){
      .precision = desc->precision, .no_fusion = desc->no_fusion, .is_decoder = pipeline->graph->is_decoder};
  pipeline->constant_magnitudes.memory = &pipeline->memory;
  pipeline->options.constant_magnitudes = &pipeline->constant_magnitudes;
  pipeline->just_in_time = desc->just_in_time;
  pipeline->tune = desc->tune;
  pipeline->specialise = placement_specialise;
  pipeline->cache_capacity = desc->cache_capacity ? desc->cache_capacity : DEFAULT_CACHE_CAPACITY;
  plan_target *target = &pipeline->options.target;
  device_describe_target(device, target);
  TRY(ranges_take_options(pipeline, desc));
  TRY(steering_take_options(pipeline, desc));
  if (target->units & TN_UNIT_MATRIX && !pipeline->is_described)
    TRY(vulkan_measure_caps(device->vulkan, &pipeline->caps));
  TRY(judge_matrix_unit(pipeline));
  if (device->vulkan) kernel_describe_target(&pipeline->caps, target);
  TRY(images_take_options(pipeline, desc->images, desc->image_count));
  TRY(widenings_take_options(pipeline, desc));
  return copy_fp32_layers(pipeline, desc);
}

static bool has_fixed_inputs(const tn_graph *graph) {
  for (const tn_port *port = graph->ports; port < graph->ports + graph->info.input_count; port++) {
    if (port->shape.rank < 0) return false;
    for (int axis = 0; axis < port->shape.rank; axis++)
      if (port->shape.dims[axis] < 0) return false;
  }
  return true;
}

static tn_status compile_profiles(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  profile_list list = {0};
  TRY(tn_graph_check(pipeline->graph));
  TRY(profiles_expand(pipeline->graph, desc, &pipeline->memory, &list));
  pipeline->options.has_one_shape =
      list.count == 1 && !pipeline->ranges && (!pipeline->just_in_time || has_fixed_inputs(pipeline->graph));
  if (pipeline->ranges) TRY(ranges_survey(pipeline, &list));
  pipeline->profiles = ARENA_NEW(&pipeline->memory, _Atomic(specialisation *), list.count);
  for (size_t i = 0; i < list.count; i++) {
    if (desc->on_progress) desc->on_progress(desc->user, "graph", i, list.count);
    specialisation_request request = {shapes_key(list.items[i], pipeline->graph->info.input_count),
                                      list.items[i], .family = ranges_family(pipeline, i)};
    specialisation *made;
    TRY(placement_specialise(pipeline, &request, desc, &made));
    pipeline->profiles[i] = made;
    pipeline->info.profile_count++;
  }
  if (desc->on_progress && list.count) desc->on_progress(desc->user, "graph", list.count, list.count);
  return TN_OK;
}

static tn_binding declared_binding(const tn_graph *graph, size_t index) {
  const tn_port *port = &graph->ports[index];
  return (tn_binding){port->name, index, index >= graph->info.input_count, port->type, port->shape};
}

static void reflect(tn_pipeline *pipeline) {
  tn_pipeline_info *info = &pipeline->info;
  const tn_graph *graph = pipeline->graph;
  for (size_t i = 0; i < info->profile_count; i++) {
    const specialisation *s = pipeline->profiles[i];
    info->units |= s->units;
    info->needs_host |= s->question != NULL;
    if (s->heap_bytes > pipeline->heap_bytes) pipeline->heap_bytes = s->heap_bytes;
  }
  bool knows_outputs = info->profile_count && !info->needs_host;
  info->input_count = graph->info.input_count;
  info->output_count = knows_outputs ? pipeline->profiles[0]->output_count : graph->info.output_count;
  pipeline->bindings = ARENA_NEW(&pipeline->memory, tn_binding, info->input_count + info->output_count);
  for (size_t index = 0; index < info->input_count + info->output_count; index++) {
    const tn_binding *largest = NULL;
    for (size_t i = 0; i < info->profile_count && (knows_outputs || index < info->input_count); i++) {
      const specialisation *s = pipeline->profiles[i];
      if (index < known_bindings(s) && (!largest || s->bindings[index].bytes > largest->bytes))
        largest = &s->bindings[index];
    }
    pipeline->bindings[index] = largest ? *largest : declared_binding(graph, index);
  }
}

static tn_status compile(void *context) {
  compile_call *call = context;
  tn_pipeline *pipeline = call->pipeline;
  TRY(mutex_create(&pipeline->compile_lock));
  TRY(mutex_create(&pipeline->cache_lock));
  TRY(weight_store_create(pipeline->base.device, &pipeline->store));
  TRY(take_options(pipeline, call->desc));
  TRY(widenings_from_samples(pipeline, call->desc, &call->trial));
  TRY(compile_profiles(pipeline, call->desc));
  reflect(pipeline);
  return TN_OK;
}

tn_status pipeline_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                           const vulkan_caps *described, tn_pipeline **pipeline) {
  tn_compile_desc options;
  TRY(device_check(device));
  TRY(object_check(graph, "graph"));
  TRY(DESC_READ(tn_compile_desc, desc, &options));
  tn_pipeline *made = object_create(sizeof *made, clear_pipeline, device);
  if (!made) return TN_ERROR_MEMORY;
  if (device->vulkan) made->caps = described ? *described : device->vulkan->physical.caps;
  made->is_described = described != NULL;
  tn_status status = graph_settle(graph, &made->graph);
  compile_call call = {made, &options};
  if (status == TN_OK) status = device_check_messages(device, arena_guard(compile, &call));
  object_release(call.trial);
  return OBJECT_FINISH(status, made, pipeline);
}

tn_status tn_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                     tn_pipeline **pipeline) {
  CLEAR_RESULT(pipeline);
  return pipeline_compile(device, graph, desc, NULL, pipeline);
}

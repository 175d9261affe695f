#include "runtime/pipeline/pipeline.h"

#include "runtime/execute/image.h"
#include "runtime/execute/runner.h"
#include "runtime/objects/variable.h"
#include "runtime/pipeline/profiles.h"
#include "runtime/placement/split.h"

#include <string.h>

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
  pipeline->options = (compile_options){.precision = desc->precision, .no_fusion = desc->no_fusion};
  pipeline->constant_magnitudes.memory = &pipeline->memory;
  pipeline->options.constant_magnitudes = &pipeline->constant_magnitudes;
  pipeline->just_in_time = desc->just_in_time;
  pipeline->tune = desc->tune;
  pipeline->cache_capacity = desc->cache_capacity ? desc->cache_capacity : DEFAULT_CACHE_CAPACITY;
  plan_target *target = &pipeline->options.target;
  if (device->vulkan) kernel_describe_target(&device->vulkan->physical.caps, target);
  target->gpu_is_software = device->info.kind == TN_DEVICE_SOFTWARE;
  TRY(steering_take_options(pipeline, desc));
  TRY(images_take_options(pipeline, desc->images, desc->image_count));
  TRY(widenings_take_options(pipeline, desc));
  return copy_fp32_layers(pipeline, desc);
}

static tn_status compile_profiles(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  profile_list list = {0};
  TRY(tn_graph_check(pipeline->graph));
  TRY(profiles_expand(pipeline->graph, desc, &pipeline->memory, &list));
  pipeline->profiles = ARENA_NEW(&pipeline->memory, _Atomic(specialisation *), list.count);
  for (size_t i = 0; i < list.count; i++) {
    if (desc->on_progress) desc->on_progress(desc->user, "graph", i, list.count);
    specialisation_request request = {shapes_key(list.items[i], pipeline->graph->info.input_count),
                                      list.items[i]};
    specialisation *made;
    TRY(specialisation_create(pipeline, &request, desc, &made));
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

// A question's output is not one of the model's.
static size_t known_bindings(const specialisation *s) {
  return s->input_count + (s->question ? 0 : s->output_count);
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

tn_status tn_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                     tn_pipeline **pipeline) {
  CLEAR_RESULT(pipeline);
  tn_compile_desc options;
  TRY(device_check(device));
  TRY(object_check(graph, "graph"));
  TRY(DESC_READ(tn_compile_desc, desc, &options));
  tn_pipeline *made = object_create(sizeof *made, clear_pipeline, device);
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = graph_settle(graph, &made->graph);
  compile_call call = {made, &options};
  if (status == TN_OK) status = device_check_messages(device, arena_guard(compile, &call));
  object_release(call.trial);
  return OBJECT_FINISH(status, made, pipeline);
}

void tn_pipeline_retain(tn_pipeline *pipeline) { object_retain(pipeline); }
void tn_pipeline_release(tn_pipeline *pipeline) { object_release(pipeline); }

const tn_pipeline_info *tn_pipeline_get_info(const tn_pipeline *pipeline) {
  return object_check(pipeline, "pipeline") == TN_OK ? &pipeline->info : NULL;
}

const tn_binding *tn_pipeline_binding(const tn_pipeline *pipeline, size_t index) {
  const tn_pipeline_info *info = tn_pipeline_get_info(pipeline);
  if (!info || index_check(index, info->input_count + info->output_count, "binding") != TN_OK) return NULL;
  return &pipeline->bindings[index];
}

const tn_binding *tn_pipeline_find_binding(const tn_pipeline *pipeline, const char *name) {
  const tn_pipeline_info *info = tn_pipeline_get_info(pipeline);
  if (!info) return NULL;
  size_t count = info->input_count + info->output_count;
  for (size_t i = 0; name && i < count; i++)
    if (strcmp(pipeline->bindings[i].name, name) == 0) return &pipeline->bindings[i];
  phrase names = {""};
  for (size_t i = 0; i < count; i++) phrase_add(&names, i ? ", \"" : "\"", pipeline->bindings[i].name, "\"");
  fail(TN_ERROR_ARGUMENT, "the pipeline has no binding \"%s\". It has %s.", name ? name : "", names.chars);
  return NULL;
}

const tn_binding *tn_pipeline_profile_binding(const tn_pipeline *pipeline, size_t profile, size_t index) {
  const tn_binding *binding = tn_pipeline_binding(pipeline, index);
  if (!binding || index_check(profile, pipeline->info.profile_count, "profile") != TN_OK) return NULL;
  const specialisation *s = pipeline->profiles[profile];
  return index < known_bindings(s) ? &s->bindings[index] : binding;
}

uint64_t tn_pipeline_heap_size(const tn_pipeline *pipeline) {
  return tn_pipeline_get_info(pipeline) ? pipeline->heap_bytes : 0;
}

const unit_calls *unit_of_side(tn_units side) {
  return side == TN_UNIT_CPU ? &cpu_unit : side == TN_UNIT_NPU ? &plugin_unit : &vulkan_unit;
}

unit_view pipeline_view(const tn_pipeline *pipeline, tn_units side, const ir_graph *g) {
  unit_view view = {g, &pipeline->options, pipeline->base.device->vulkan};
  if (side == TN_UNIT_NPU) view.processor = &pipeline->steering.plugin->loaded;
  return view;
}

static void visit_programs(const specialisation *s,
                           void (*visit)(void *context, const vulkan_program *program), void *context) {
  if (s->on_device) visit(context, device_program(s));
  for (size_t i = 0; i < s->segments.count; i++)
    if (s->segments.items[i]->part->on_device) visit(context, device_program(s->segments.items[i]->part));
}

void pipeline_visit_programs(const tn_pipeline *pipeline,
                             void (*visit)(void *context, const vulkan_program *program), void *context) {
  for (size_t i = 0; i < pipeline->info.profile_count; i++) {
    visit_programs(pipeline->profiles[i], visit, context);
    if (pipeline->profiles[i]->from_host) visit_programs(pipeline->profiles[i]->from_host, visit, context);
  }
}

tn_status pipeline_report_fault(tn_pipeline *pipeline, uint32_t code) {
  if (!code) return TN_OK;
  mutex_lock(pipeline->compile_lock);
  tn_status status = fault_codes_report(&pipeline->faults, code);
  mutex_unlock(pipeline->compile_lock);
  return status;
}

#include "runtime/pipeline/pipeline.h"

#include <string.h>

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
  unit_view view = {g, &pipeline->options, pipeline->base.device->vulkan, &pipeline->caps};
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

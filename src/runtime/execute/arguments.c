#include "runtime/execute/arguments.h"

#include "ir/shape.h"
#include "runtime/execute/image.h"
#include "runtime/objects/variable.h"
#include "runtime/pipeline/profiles.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void clear_arguments(void *self) {
  tn_arguments *arguments = self;
  for (size_t i = 0; arguments->tensors && i < arguments->capacity; i++)
    object_release(arguments->tensors[i]);
  free((void *)arguments->tensors);
  free(arguments->shapes);
  free(arguments->bases);
  vulkan_range_destroy(arguments->base.device->vulkan, &arguments->fault);
  object_release(arguments->chosen);
  object_release(arguments->pipeline);
}

static tn_status allocate_table(tn_arguments *arguments) {
  const tn_pipeline_info *info = &arguments->pipeline->info;
  arguments->count = info->input_count + info->output_count;
  bool lacks_counts = arguments->pipeline->lowering.bounded_outputs &&
                      info->output_count == arguments->pipeline->graph->info.output_count;
  arguments->capacity = arguments->count + (lacks_counts ? info->output_count : 0);
  arguments->tensors = (tn_tensor **)calloc(arguments->capacity + 1, sizeof *arguments->tensors);
  arguments->shapes = calloc(info->input_count + 1, sizeof *arguments->shapes);
  arguments->bases = calloc(BASE_BINDINGS + arguments->capacity, sizeof *arguments->bases);
  if (!arguments->tensors || !arguments->shapes || !arguments->bases)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for an argument table");
  vulkan_device *vulkan = arguments->base.device->vulkan;
  if (!vulkan) return TN_OK;
  TRY(vulkan_range_create(vulkan, MEMORY_HOST, sizeof(uint32_t), &arguments->fault));
  memset(arguments->fault.mapped, 0, sizeof(uint32_t));
  return TN_OK;
}

tn_status tn_arguments_create(tn_pipeline *pipeline, tn_arguments **arguments) {
  CLEAR_RESULT(arguments);
  TRY(object_check(pipeline, "pipeline"));
  tn_arguments *made = object_create(sizeof *made, clear_arguments, pipeline->base.device);
  if (!made) return TN_ERROR_MEMORY;
  made->pipeline = object_retain(pipeline);
  tn_status status = allocate_table(made);
  return OBJECT_FINISH(status, made, arguments);
}

void tn_arguments_retain(tn_arguments *arguments) { object_retain(arguments); }
void tn_arguments_release(tn_arguments *arguments) { object_release(arguments); }

// Where the pipeline has one shape, this finds at once what would otherwise wait for the pass.
static tn_status check_tensor(const tn_pipeline *pipeline, const tn_binding *binding,
                              const tn_tensor *tensor) {
  const char *side = binding->is_output ? "output" : "input";
  TRY(fail_context(object_check_on(tensor, "tensor", pipeline->base.device), "%s \"%s\"", side,
                   binding->name));
  if (pipeline_image(pipeline, binding->index))
    return fail(TN_ERROR_ARGUMENT, "%s \"%s\" was compiled as an image. Use tn_arguments_set_image.", side,
                binding->name);
  const tn_tensor_info *given = &tensor->info;
  uint64_t bytes;
  if (!binding->is_output)
    TRY(input_check(&pipeline->graph->ports[binding->index], given->type, &given->shape, &bytes));
  if (binding->type != TN_TYPE_NONE && binding->type != given->type)
    return fail(TN_ERROR_ARGUMENT, "%s \"%s\" is %s, but the tensor is %s", side, binding->name,
                tn_type_name(binding->type), tn_type_name(given->type));
  if (pipeline_takes_one_shape(pipeline) && !shape_equal(&binding->shape, &given->shape))
    return fail(TN_ERROR_ARGUMENT, "%s \"%s\" was compiled with the shape %s, but the tensor has %s", side,
                binding->name, shape_describe(&binding->shape).chars, shape_describe(&given->shape).chars);
  return TN_OK;
}

static size_t reflected_count(const tn_arguments *arguments) {
  return arguments->pipeline->info.input_count + arguments->pipeline->info.output_count;
}

void arguments_put(tn_arguments *arguments, const tn_binding *binding, tn_tensor *tensor,
                   const tn_shape *shape) {
  size_t index = binding->index;
  if (!binding->is_output) {
    if (!tensor || !shape_equal(shape, &arguments->shapes[index])) arguments->is_prepared = false;
    if (tensor) arguments->shapes[index] = *shape;
  }
  object_retain(tensor);
  object_release(arguments->tensors[index]);
  arguments->tensors[index] = tensor;
  arguments->is_checked = false;
}

tn_status tn_arguments_set_at(tn_arguments *arguments, size_t index, tn_tensor *tensor) {
  TRY(object_check(arguments, "argument table"));
  TRY(index_check(index, arguments->count, "binding"));
  const tn_binding *binding = index < reflected_count(arguments) ? &arguments->pipeline->bindings[index]
                                                                 : &arguments->chosen->bindings[index];
  if (tensor) TRY(check_tensor(arguments->pipeline, binding, tensor));
  arguments_put(arguments, binding, tensor, tensor ? &tensor->info.shape : NULL);
  return TN_OK;
}

tn_status tn_arguments_set(tn_arguments *arguments, const char *name, tn_tensor *tensor) {
  TRY(object_check(arguments, "argument table"));
  const tn_binding *binding = tn_pipeline_find_binding(arguments->pipeline, name);
  for (size_t i = reflected_count(arguments); name && !binding && i < arguments->count; i++)
    if (strcmp(arguments->chosen->bindings[i].name, name) == 0) binding = &arguments->chosen->bindings[i];
  return binding ? tn_arguments_set_at(arguments, binding->index, tensor) : TN_ERROR_ARGUMENT;
}

tn_status tn_arguments_set_seed(tn_arguments *arguments, uint32_t seed) {
  TRY(object_check(arguments, "argument table"));
  arguments->seed = seed;
  return TN_OK;
}

static tn_status check_is_one_pass(const tn_arguments *arguments, const specialisation *s) {
  if (s->question)
    return fail(
        TN_ERROR_UNSUPPORTED,
        "%s has a size that depends on data, so the host must read it in the middle of a run. Use tn_run, or "
        "compile with bounded_outputs if the size has a bound.",
        s->question);
  size_t count = s->input_count + s->output_count;
  if (count < reflected_count(arguments) || count > arguments->capacity)
    return fail(TN_ERROR_UNSUPPORTED,
                "these shapes give %zu outputs, and the pipeline has %zu. Compile it with a profile that has "
                "them all.",
                s->output_count, arguments->pipeline->info.output_count);
  return TN_OK;
}

tn_status tn_arguments_prepare(tn_arguments *arguments) {
  TRY(object_check(arguments, "argument table"));
  tn_pipeline *pipeline = arguments->pipeline;
  uint32_t repairs = pipeline->repairs;
  if (arguments->is_prepared && arguments->repairs == repairs) return TN_OK;
  for (size_t i = 0; i < pipeline->info.input_count; i++)
    if (!arguments->tensors[i])
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" has no tensor. Set one.", pipeline->bindings[i].name);
  specialisation_request request = {shapes_key(arguments->shapes, pipeline->info.input_count),
                                    arguments->shapes, .keeps_profile = true};
  specialisation *s;
  TRY(pipeline_specialise(pipeline, &request, &s));
  tn_status status = check_is_one_pass(arguments, s);
  object_release(status == TN_OK ? arguments->chosen : s);
  TRY(status);
  arguments->chosen = s;
  arguments->count = s->input_count + s->output_count;
  arguments->is_prepared = true;
  arguments->is_checked = false;
  arguments->repairs = repairs;
  return TN_OK;
}

tn_status arguments_copy(tn_arguments *arguments, tn_arguments **copy) {
  TRY(tn_arguments_prepare(arguments));
  TRY(tn_arguments_create(arguments->pipeline, copy));
  tn_arguments *made = *copy;
  made->count = arguments->count;
  for (size_t i = 0; i < made->count; i++) made->tensors[i] = object_retain(arguments->tensors[i]);
  memcpy(made->shapes, arguments->shapes, arguments->pipeline->info.input_count * sizeof *made->shapes);
  made->chosen = object_retain(arguments->chosen);
  made->is_prepared = true;
  made->repairs = arguments->repairs;
  made->seed = arguments->seed;
  return TN_OK;
}

static tn_status check_is_prepared(const tn_arguments *arguments) {
  TRY(object_check(arguments, "argument table"));
  return arguments->is_prepared
             ? TN_OK
             : fail(TN_ERROR_ARGUMENT, "the shapes are not known yet. Call tn_arguments_prepare.");
}

const tn_binding *tn_arguments_binding(const tn_arguments *arguments, size_t index) {
  if (check_is_prepared(arguments) != TN_OK || index_check(index, arguments->count, "binding") != TN_OK)
    return NULL;
  return &arguments->chosen->bindings[index];
}

uint64_t tn_arguments_heap_size(const tn_arguments *arguments) {
  return check_is_prepared(arguments) == TN_OK ? arguments->chosen->heap_bytes : 0;
}

tn_status tn_arguments_check_fault(tn_arguments *arguments) {
  TRY(object_check(arguments, "argument table"));
  phrase message = arguments->host_fault;
  uint32_t code = 0;
  if (arguments->fault.mapped) memcpy(&code, arguments->fault.mapped, sizeof code);
  // Only what was found is cleared, since a later pass may be setting the flag now.
  if (code) memset(arguments->fault.mapped, 0, sizeof code);
  if (message.chars[0]) arguments->host_fault.chars[0] = '\0';
  return message.chars[0] ? fail(TN_ERROR_ARGUMENT, "%s", message.chars)
                          : pipeline_report_fault(arguments->pipeline, code);
}

static uint64_t memory_bytes(const tn_arguments *arguments, const tn_binding *binding) {
  return arguments->tensors[binding->index]->is_image ? 0 : binding->bytes;
}

static tn_status check_output(const tn_arguments *arguments, const tn_binding *output) {
  const tn_tensor *tensor = arguments->tensors[output->index];
  if (!tensor) return fail(TN_ERROR_ARGUMENT, "output \"%s\" has no tensor. Set one.", output->name);
  if (tensor->is_image) return image_check_output(arguments, output);
  if (tensor->info.type != output->type || tensor->info.bytes < output->bytes)
    return fail(TN_ERROR_ARGUMENT,
                "output \"%s\" is %s %s for these inputs, which does not fit its tensor of %s %s",
                output->name, tn_type_name(output->type), shape_describe(&output->shape).chars,
                tn_type_name(tensor->info.type), shape_describe(&tensor->info.shape).chars);
  for (const tn_binding *other = arguments->chosen->bindings; other < output; other++)
    if (ranges_overlap(region_address(&tensor->memory), output->bytes,
                       arguments->bases[BASE_BINDINGS + other->index], memory_bytes(arguments, other)))
      return fail(TN_ERROR_ARGUMENT, "output \"%s\" overlaps %s \"%s\". Give it memory of its own.",
                  output->name, other->is_output ? "output" : "input", other->name);
  return TN_OK;
}

// The plan takes its variables to lie apart from all else, so only two readers may share bytes.
static tn_status check_apart_from_variables(const tn_arguments *arguments, const tn_heap *heap) {
  const specialisation *s = arguments->chosen;
  for (size_t i = 0; s->graph->variable_count && i < s->ir->variables.count; i++) {
    ir_variable_state state = s->ir->variables.items[i];
    graph_variable *variable = s->graph->variables[ir_at(s->ir, state.source)->variable];
    tn_tensor *tensor;
    TRY(variable_tensor(variable, arguments->base.device, &tensor));
    uint64_t address = region_address(&tensor->memory);
    if (heap && ranges_overlap(address, variable->bytes, region_address(&heap->memory), s->heap_bytes))
      return fail(TN_ERROR_ARGUMENT, "the heap overlaps variable \"%s\". Give it memory of its own.",
                  variable->port.name);
    for (const tn_binding *b = s->bindings; b < s->bindings + arguments->count; b++)
      if ((b->is_output || ir_is_assigned(state)) &&
          ranges_overlap(address, variable->bytes, arguments->bases[BASE_BINDINGS + b->index],
                         memory_bytes(arguments, b)))
        return fail(TN_ERROR_ARGUMENT,
                    "%s \"%s\" overlaps variable \"%s\", which the pass %s. Give it memory of its own.",
                    b->is_output ? "output" : "input", b->name, variable->port.name,
                    ir_is_assigned(state) ? "assigns" : "reads");
  }
  return TN_OK;
}

static tn_status check_state(const tn_arguments *arguments, const tn_binding *state) {
  const specialisation *s = arguments->chosen;
  for (const tn_binding *other = s->bindings; other < s->bindings + s->input_count; other++)
    if (other != state &&
        ranges_overlap(arguments->bases[BASE_BINDINGS + state->index], state->bytes,
                       arguments->bases[BASE_BINDINGS + other->index], memory_bytes(arguments, other)))
      return fail(TN_ERROR_ARGUMENT,
                  "input \"%s\", which is state, overlaps input \"%s\". Give it memory of its own.",
                  state->name, other->name);
  return TN_OK;
}

static tn_status check_tensors(tn_arguments *arguments) {
  for (size_t i = 0; i < arguments->count; i++) {
    const tn_binding *binding = &arguments->chosen->bindings[i];
    if (binding->is_output) TRY(check_output(arguments, binding));
    arguments->bases[BASE_BINDINGS + i] = region_address(&arguments->tensors[i]->memory);
  }
  for (size_t i = 0; i < arguments->chosen->input_count; i++)
    if (arguments_writes(arguments, i)) TRY(check_state(arguments, &arguments->chosen->bindings[i]));
  TRY(check_apart_from_variables(arguments, NULL));
  arguments->is_checked = true;
  return TN_OK;
}

static tn_status check_heap(tn_arguments *arguments, const tn_heap *heap) {
  uint64_t needed = arguments->chosen->heap_bytes;
  if (!heap)
    return needed
               ? fail(TN_ERROR_ARGUMENT, "the pass needs a heap of %" PRIu64 " bytes, and has none", needed)
               : TN_OK;
  TRY(object_check_on(heap, "heap", arguments->base.device));
  if (heap->memory.bytes < needed)
    return fail(TN_ERROR_ARGUMENT,
                "the heap is too small: it has %" PRIu64 " bytes, and the pass needs %" PRIu64,
                heap->memory.bytes, needed);
  // A spread heap's memory is Tenon's, and nobody else's.
  if (heap->memory.range.rest) return TN_OK;
  for (size_t i = 0; i < arguments->count; i++) {
    const tn_binding *binding = &arguments->chosen->bindings[i];
    if (ranges_overlap(region_address(&heap->memory), needed, arguments->bases[BASE_BINDINGS + i],
                       memory_bytes(arguments, binding)))
      return fail(TN_ERROR_ARGUMENT, "the heap overlaps %s \"%s\". Give it memory of its own.",
                  binding->is_output ? "output" : "input", binding->name);
  }
  return heap->owner ? check_apart_from_variables(arguments, heap) : TN_OK;
}

tn_status arguments_resolve(tn_arguments *arguments, const tn_pipeline *pipeline, const tn_heap *heap,
                            vulkan_pass *pass) {
  TRY(object_check(pipeline, "pipeline"));
  TRY(object_check(arguments, "argument table"));
  if (arguments->pipeline != pipeline)
    return fail(TN_ERROR_ARGUMENT, "the argument table was made for another pipeline");
  TRY(tn_arguments_prepare(arguments));
  if (!arguments->is_checked) TRY(check_tensors(arguments));
  TRY(check_heap(arguments, heap));
  *pass = (vulkan_pass){arguments->bases, arguments->fault.address,
                        device_choose_seed(arguments->base.device, arguments->seed)};
  pass->heap = heap ? &heap->memory.range : NULL;
  return TN_OK;
}

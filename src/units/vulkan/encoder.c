#include "units/vulkan/encoder.h"

#include "base/number.h"
#include "units/vulkan/image.h"
#include "units/vulkan/inspect.h"
#include "units/vulkan/kernels/loop.h"

#include <math.h>

// A custom step has no more: see vulkan_kernel_create.
#define MOST_CUSTOM_BINDINGS 32
// A slice with fewer workgroups for each core would leave cores idle, and end no sooner.
#define LEAST_SLICE_GROUPS 8

static bool uses_conditional_rendering(const vulkan_program *program, const vulkan_pass *pass) {
  return program->device->physical.caps.conditional_rendering &&
         (pass->heap->usage & VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT);
}

static bool is_indirect(const encoder *e) { return !uses_conditional_rendering(e->program, e->pass); }

static VkDescriptorBufferInfo find_in_heap(const encoder *e, uint64_t address) {
  const vulkan_range *piece = e->pass->heap;
  while (piece->rest && address - piece->address >= piece->bytes - piece->rest->bytes) piece = piece->rest;
  return (VkDescriptorBufferInfo){piece->buffer, piece->offset + (address - piece->address)};
}

// A pass whose tensors are all empty may have no heap.
static uint64_t heap_address(const encoder *e, uint64_t offset) {
  return e->pass->heap ? vulkan_range_at(e->pass->heap, offset).address : 0;
}

uint64_t encoder_address(const encoder *e, const vulkan_operand *operand, uint64_t swaps) {
  bool is_swapped = operand->twin_depth && (swaps >> operand->twin_depth & 1);
  uint64_t offset = is_swapped ? operand->twin_offset : operand->offset;
  if (operand->base == BASE_TABLE) return e->program->sizes.address + e->program->table_offset + offset;
  return operand->base == BASE_HEAP ? heap_address(e, offset) : e->pass->bases[operand->base] + offset;
}

uint64_t encoder_ring(const encoder *e, int level) {
  return heap_address(e, e->program->plan->control_offset + (uint64_t)level * PLAN_LEVEL_BYTES);
}

static uint64_t counts_of(const encoder *e, size_t dispatch) {
  return encoder_ring(e, e->program->plan->levels) + dispatch * GATE_COUNTS_BYTES;
}

static void put_in_force(encoder *e, predicate wanted) {
  const vulkan_device_api *vk = &e->program->device->vk;
  if (wanted.address == e->in_force.address && wanted.is_inverted == e->in_force.is_inverted) return;
  if (e->in_force.address) vk->CmdEndConditionalRenderingEXT(e->commands->buffer);
  e->in_force = wanted;
  if (!wanted.address) return;
  VkDescriptorBufferInfo place = find_in_heap(e, wanted.address);
  VkConditionalRenderingBeginInfoEXT info = {
      VK_STRUCTURE_TYPE_CONDITIONAL_RENDERING_BEGIN_INFO_EXT, NULL, place.buffer, place.offset,
      wanted.is_inverted ? VK_CONDITIONAL_RENDERING_INVERTED_BIT_EXT : 0};
  vk->CmdBeginConditionalRenderingEXT(e->commands->buffer, &info);
}

static void record_barrier(encoder *e) {
  if (e->barrier == BARRIER_NONE) return;
  // A user's kernel may read a uniform buffer any number of dispatches after the barrier that it needs.
  VkAccessFlags access = e->program->customs.count ? VK_ACCESS_UNIFORM_READ_BIT : 0;
  VkPipelineStageFlags stages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  if (e->barrier == BARRIER_PREDICATES) {
    put_in_force(e, (predicate){0});
    stages |= is_indirect(e) ? VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
                             : VK_PIPELINE_STAGE_CONDITIONAL_RENDERING_BIT_EXT;
    access |=
        is_indirect(e) ? VK_ACCESS_INDIRECT_COMMAND_READ_BIT : VK_ACCESS_CONDITIONAL_RENDERING_READ_BIT_EXT;
  }
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                            access | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  e->program->device->vk.CmdPipelineBarrier(e->commands->buffer, stages, stages, 0, 1, &memory, 0, NULL, 0,
                                            NULL);
  e->barrier = BARRIER_NONE;
}

void encoder_finish(encoder *e) {
  if (e->has_ended) return;
  put_in_force(e, (predicate){0});
  if (e->barrier == BARRIER_PREDICATES) record_barrier(e);
}

static void push(encoder *e, VkPipeline pipeline, const void *arguments, uint32_t bytes) {
  const vulkan_device *device = e->program->device;
  if (pipeline != e->bound)
    device->vk.CmdBindPipeline(e->commands->buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  e->bound = pipeline;
  device->vk.CmdPushConstants(e->commands->buffer, device->layout.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                              bytes, arguments);
}

void encoder_gate(encoder *e, predicate parent, gate_arguments arguments) {
  if (e->has_ended) return;
  arguments.parent = parent.address;
  arguments.parent_is_inverted = parent.is_inverted;
  arguments.fault = e->pass->fault;
  e->barrier = BARRIER_PREDICATES;
  record_barrier(e);
  push(e, e->program->gate, &arguments, sizeof arguments);
  e->program->device->vk.CmdDispatch(e->commands->buffer, 1, 1, 1);
  e->barrier = BARRIER_PREDICATES;
  e->recorded++;
}

void encoder_enter(encoder *e, predicate guard, size_t first, size_t end) {
  if (!is_indirect(e) || first == end) return;
  uint64_t groups = e->program->sizes.address + e->program->groups_offset + first * GATE_COUNTS_BYTES;
  encoder_gate(e, guard,
               (gate_arguments){.action = GATE_ARM,
                                .groups = groups,
                                .counts = counts_of(e, first),
                                .count = (uint32_t)(end - first)});
}

static tn_status record_custom(encoder *e, const vulkan_dispatch *dispatch, uint64_t swaps,
                               VkDescriptorBufferInfo indirect) {
  const plan *p = e->program->plan;
  const plan_step *step = &p->steps.items[dispatch->step];
  const plan_values *operands = &step->block->operands, *results = &step->block->results;
  kernel_span spans[MOST_CUSTOM_BINDINGS];
  if (operands->count + results->count > MOST_CUSTOM_BINDINGS)
    return fail(TN_ERROR_UNSUPPORTED, "it has over %d tensors", MOST_CUSTOM_BINDINGS);
  for (size_t i = 0; i < operands->count + results->count; i++) {
    ir_value v = i < operands->count ? operands->items[i] : results->items[i - operands->count];
    spans[i] = (kernel_span){encoder_address(e, &dispatch->bindings[i], swaps), p->tensor_of[v]->bytes};
  }
  e->bound = VK_NULL_HANDLE;
  return vulkan_kernel_encode(e->program->device, dispatch->custom, e->commands->buffer,
                              ir_at(p->graph, step->root)->custom->payload, spans, indirect);
}

static kernel_arguments arguments_of(const encoder *e, const vulkan_dispatch *dispatch,
                                     const trip_context *context) {
  kernel_arguments arguments = {.fault = e->pass->fault,
                                .sizes = e->program->sizes.address + dispatch->sizes,
                                .step = dispatch->trips
                                            ? (uint32_t)min_i64(dispatch->trips, context->trips_left)
                                            : dispatch->fault_code,
                                .seed = e->pass->seed};
  if (dispatch->marks.base != BASE_ABSOLUTE) arguments.fault = encoder_address(e, &dispatch->marks, 0);
  for (int n = 0; n < dispatch->operand_count; n++)
    arguments.tensors[n] = encoder_address(e, &dispatch->operands[n], context->swaps);
  if (dispatch->writes_again && context->again)
    arguments.tensors[dispatch->trips ? LOOP_AGAIN : 0] = context->again;
  for (int n = 0; dispatch->sizing && n < dispatch->sizing->passed_count; n += 2)
    arguments.tensors[PLAN_MAX_READS - n / 2] =
        (uint64_t)dispatch->extents[n + 1] << 32 | dispatch->extents[n];
  return arguments;
}

static bool may_break(const encoder *e) { return e->commands->count > 0; }

static void make_room(encoder *e, double seconds) {
  vulkan_device *device = e->program->device;
  if (may_break(e) && e->commands->seconds > 0 && e->commands->seconds + seconds > device->longest_submit) {
    encoder_finish(e);
    vulkan_commands_continue(device, e->commands);
    e->bound = VK_NULL_HANDLE;
    e->barrier = BARRIER_NONE;
  }
  e->commands->seconds += seconds;
}

// Workgroups that are dispatched together.
typedef struct slice {
  uint32_t first[2], groups[2];
} slice;

static int64_t count_slices(const encoder *e, const vulkan_dispatch *dispatch, const trip_context *context) {
  const vulkan_device *device = e->program->device;
  if (dispatch->seconds <= device->longest_submit || !may_break(e) || dispatch->custom ||
      (context->guard.address && is_indirect(e)))
    return 1;
  const vulkan_caps *caps = &device->physical.caps;
  int64_t most = (int64_t)dispatch->groups[0] * dispatch->groups[1] / LEAST_SLICE_GROUPS / caps->cores;
  return max_i64(1, (int64_t)fmin(ceil(dispatch->seconds / device->longest_submit),
                                  (double)min_i64(most, caps->max_groups[1])));
}

// A kernel with one row of workgroups numbers them by their place in it. One with more takes the length of a
// row from the dispatch, and skips spare workgroups, so it can be given more rows, and shorter ones.
static slice slice_of(const vulkan_dispatch *dispatch, int64_t index, int64_t count) {
  slice part = {.groups = {dispatch->groups[0], dispatch->groups[1]}};
  int axis = dispatch->groups[1] > 1;
  if (axis && count > part.groups[1]) {
    part.groups[0] = (uint32_t)divide_up((int64_t)part.groups[0] * part.groups[1], count);
    part.groups[1] = (uint32_t)count;
  }
  part.first[axis] = (uint32_t)(part.groups[axis] * index / count);
  part.groups[axis] = (uint32_t)(part.groups[axis] * (index + 1) / count) - part.first[axis];
  return part;
}

static void record_kernel(encoder *e, const vulkan_dispatch *dispatch, const trip_context *context,
                          slice part, VkDescriptorBufferInfo indirect) {
  vulkan_device *device = e->program->device;
  VkCommandBuffer buffer = e->commands->buffer;
  kernel_arguments arguments = arguments_of(e, dispatch, context);
  if (!dispatch->is_verdict &&
      !vulkan_images_bind(device, buffer, e->program->plan, dispatch->step, &arguments))
    return;
  push(e, dispatch->pipeline, &arguments, sizeof arguments);
  if (indirect.buffer)
    device->vk.CmdDispatchIndirect(buffer, indirect.buffer, indirect.offset);
  else if (part.first[0] || part.first[1])
    device->vk.CmdDispatchBase(buffer, part.first[0], part.first[1], 0, part.groups[0], part.groups[1], 1);
  else
    device->vk.CmdDispatch(buffer, part.groups[0], part.groups[1], 1);
}

void encoder_dispatch(encoder *e, size_t index, const trip_context *context) {
  const vulkan_device *device = e->program->device;
  const vulkan_dispatch *dispatch = &e->program->dispatches.items[index];
  int64_t slices = count_slices(e, dispatch, context);
  for (int64_t i = 0; i < slices; i++) {
    make_room(e, dispatch->seconds / (double)slices);
    record_barrier(e);
    VkDescriptorBufferInfo indirect = {0};
    if (context->guard.address && is_indirect(e))
      indirect = find_in_heap(e, counts_of(e, index));
    else
      put_in_force(e, context->guard);
    vulkan_label_begin(device, e->commands->buffer, dispatch->label);
    if (dispatch->custom)
      (void)record_custom(e, dispatch, context->swaps, indirect); // encoder_check has tried it
    else
      record_kernel(e, dispatch, context, slice_of(dispatch, i, slices), indirect);
    vulkan_label_end(device, e->commands->buffer, dispatch->label);
  }
  e->recorded++;
}

static tn_status check_pieces(const vulkan_program *program) {
  const plan *p = program->plan;
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    tn_status status = tensor->space == PLAN_HEAP
                           ? vulkan_check_piece(program->device, MEMORY_DEVICE, tensor->bytes)
                           : TN_OK;
    if (status == TN_OK) continue;
    const ir_layer *layer = &p->graph->layers.items[ir_at(p->graph, tensor->value)->layer];
    return fail_context(status, "layer \"%s\" (%s)", layer->name, layer->kind);
  }
  return TN_OK;
}

static tn_status check_heap(const vulkan_program *program, const vulkan_pass *pass) {
  if (pass->heap && pass->heap->rest) TRY(check_pieces(program));
  if (!program->plan->levels) return TN_OK;
  if (pass->heap && (uses_conditional_rendering(program, pass) ||
                     (pass->heap->usage & VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT)))
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "the pipeline branches or loops on data, and keeps its predicates in the heap. Create the "
              "heap's buffer with "
              "VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT where the device has that feature, or else with "
              "VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT, and say so in `usage`.");
}

tn_status encoder_check(const vulkan_program *program, const vulkan_pass *pass) {
  TRY(check_heap(program, pass));
  encoder trial = {program, pass, &(vulkan_commands){0}};
  for (size_t i = 0; i < program->customs.count; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[program->customs.items[i]];
    TRY(fail_context(record_custom(&trial, dispatch, 0, (VkDescriptorBufferInfo){0}), "kernel \"%s\"",
                     dispatch->name));
  }
  return TN_OK;
}

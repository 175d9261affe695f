#include "units/vulkan/program.h"

#include "base/jobs.h"
#include "units/vulkan/image.h"
#include "units/vulkan/queue.h"

#include <stdlib.h>
#include <string.h>

// A kernel's sizes start at a multiple of this many, so that it may read them as vectors.
#define SIZES_ALIGNMENT 4

typedef struct generation {
  vulkan_program *program;
  thread_pool *threads;
  size_history *history;
  const int *variants;
  arena *worker_memory;
  step_kernels *kernels; // for each step
  hash_table shader_by_key, uses_of_place;
} generation;

static const ir_layer *layer_of(const plan *p, const plan_step *step) {
  static const ir_layer none = {"", ""};
  uint32_t layer = ir_at(p->graph, step->anchor ? step->anchor : step->root)->layer;
  return layer < p->graph->layers.count ? &p->graph->layers.items[layer] : &none;
}

static tn_status generate_step(void *context, size_t index, int worker) {
  generation *work = context;
  const plan *p = work->program->plan;
  return kernel_generate(&work->program->device->physical.caps, p, &p->steps.items[index],
                         work->variants ? work->variants[index] : 0, &work->worker_memory[worker],
                         &work->kernels[index]);
}

// A layer may have several kernels, so they are numbered.
static hash128 place_of(generation *work, const plan_step *step) {
  hash128 place = hash_string((hash128){0}, layer_of(work->program->plan, step)->name);
  uintptr_t use = hash_table_get(&work->uses_of_place, place) + 1;
  hash_table_set(&work->uses_of_place, place, use);
  return hash_bytes(place, &use, sizeof use);
}

static size_t add_shader(generation *work, const kernel *k, const bool *varies) {
  vulkan_program *program = work->program;
  shader_source source = {kernel_source(k, varies, &program->drafts), k->full_subgroups};
  hash128 key = vulkan_shader_key(&source);
  uintptr_t known = hash_table_get(&work->shader_by_key, key);
  if (known) return known - 1;
  size_t index = program->shaders.count;
  ARRAY_PUSH(&program->memory, program->shaders, (program_shader){NULL, source, program->dispatches.count});
  hash_table_set(&work->shader_by_key, key, index + 1);
  program->shaders.items[index].shader = vulkan_shader_find(program->device, key);
  if (!program->shaders.items[index].shader) ARRAY_PUSH(&program->memory, program->missing, index);
  return index;
}

// Returns their offset in bytes.
static uint64_t add_sizes(vulkan_program *program, const kernel *k, const bool *varies) {
  if (!varies || !memchr(varies, true, k->size_count)) return 0;
  uint64_t offset = program->size_values.count * sizeof(int32_t);
  for (size_t i = 0; i < k->size_count || i % SIZES_ALIGNMENT; i++)
    ARRAY_PUSH(&program->drafts, program->size_values, i < k->size_count ? k->sizes[i] : 0);
  return offset;
}

static void add_dispatch(generation *work, size_t step_index, int kernel_index) {
  vulkan_program *program = work->program;
  const plan_step *step = &program->plan->steps.items[step_index];
  const kernel *k = &work->kernels[step_index].kernels[kernel_index];
  const bool *varies = work->history ? size_history_note(work->history, place_of(work, step), k) : NULL;
  vulkan_dispatch dispatch = {.groups = {k->groups[0], k->groups[1], k->groups[2]},
                              .barrier = step->barrier || kernel_index > 0,
                              .sizes = add_sizes(program, k, varies),
                              .step = step_index,
                              .name = arena_string(&program->memory, k->name),
                              .shader = add_shader(work, k, varies)};
  ARRAY_PUSH(&program->memory, program->dispatches, dispatch);
}

static tn_status generate(void *context) {
  generation *work = context;
  vulkan_program *program = work->program;
  size_t step_count = program->plan->steps.count;
  work->worker_memory = ARENA_NEW(&program->drafts, arena, thread_pool_size(work->threads));
  work->kernels = ARENA_NEW(&program->drafts, step_kernels, step_count);
  TRY(jobs_run(work->threads, step_count, generate_step, work));
  for (size_t step = 0; step < step_count; step++)
    for (int i = 0; i < work->kernels[step].count; i++) add_dispatch(work, step, i);
  return TN_OK;
}

tn_status vulkan_program_generate(vulkan_program *program, vulkan_device *device, const plan *p,
                                  thread_pool *threads, size_history *history, const int *variants) {
  *program = (vulkan_program){.device = device, .plan = p};
  generation work = {.program = program,
                     .threads = threads,
                     .history = history,
                     .variants = variants,
                     .shader_by_key = {.memory = &program->drafts},
                     .uses_of_place = {.memory = &program->drafts}};
  tn_status status = arena_guard(generate, &work);
  for (int i = 0; work.worker_memory && i < thread_pool_size(threads); i++)
    arena_free(&work.worker_memory[i]);
  return status;
}

tn_status vulkan_program_compile(vulkan_program *program, size_t index) {
  program_shader *wanted = &program->shaders.items[program->missing.items[index]];
  const vulkan_dispatch *user = &program->dispatches.items[wanted->first_dispatch];
  const ir_layer *layer = layer_of(program->plan, &program->plan->steps.items[user->step]);
  return fail_context(vulkan_shader_create(program->device, &wanted->source, &wanted->shader),
                      "layer \"%s\" (%s), kernel %s", layer->name, layer->kind, user->name);
}

static vulkan_operand locate(const plan *p, ir_value value, const uint64_t *weights) {
  const plan_tensor *tensor = p->tensor_of[value];
  switch (tensor->space) {
  case PLAN_INPUT: return (vulkan_operand){BASE_BINDINGS + tensor->binding, 0};
  case PLAN_OUTPUT: return (vulkan_operand){BASE_BINDINGS + p->graph->inputs.count + tensor->binding, 0};
  case PLAN_WEIGHT: return (vulkan_operand){BASE_ABSOLUTE, weights[tensor->value]};
  default: return (vulkan_operand){BASE_HEAP, tensor->offset};
  }
}

static tn_status copy_sizes(void *context, void *data) {
  const vulkan_program *program = context;
  memcpy(data, program->size_values.items, program->size_values.count * sizeof(int32_t));
  return TN_OK;
}

tn_status vulkan_program_link(vulkan_program *program, const uint64_t *weights, const uint32_t *fault_codes) {
  const plan *p = program->plan;
  if (program->size_values.count)
    TRY(vulkan_upload(program->device, program->size_values.count * sizeof(int32_t), copy_sizes, program,
                      &program->sizes));
  for (size_t i = 0; i < program->dispatches.count; i++) {
    vulkan_dispatch *dispatch = &program->dispatches.items[i];
    const plan_step *step = &p->steps.items[dispatch->step];
    dispatch->pipeline = program->shaders.items[dispatch->shader].shader->pipeline.pipeline;
    dispatch->fault_code = fault_codes[dispatch->step];
    program->can_fault |= dispatch->fault_code != 0;
    dispatch->operand_count = 1 + step->read_count;
    dispatch->operands[0] = locate(p, step->root, weights);
    for (int read = 0; read < step->read_count; read++)
      dispatch->operands[1 + read] = locate(p, step->reads[read], weights);
  }
  arena_free(&program->drafts);
  return TN_OK;
}

void vulkan_program_destroy(vulkan_program *program) {
  for (size_t i = 0; i < program->shaders.count; i++)
    vulkan_shader_release(program->device, program->shaders.items[i].shader);
  vulkan_range_destroy(program->device, &program->sizes);
  arena_free(&program->drafts);
  arena_free(&program->memory);
}

static void barrier_after_shaders(const vulkan_device_api *vk, VkCommandBuffer buffer,
                                  VkPipelineStageFlags stage, VkAccessFlags access) {
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT, access};
  vk->CmdPipelineBarrier(buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stage, 0, 1, &memory, 0, NULL, 0,
                         NULL);
}

void vulkan_program_encode_part(const vulkan_program *program, VkCommandBuffer buffer,
                                const vulkan_pass *pass, size_t first, size_t end) {
  const vulkan_device_api *vk = &program->device->vk;
  VkPipelineLayout layout = program->device->layout.layout;
  VkPipeline bound = VK_NULL_HANDLE;
  kernel_arguments arguments = {.fault = pass->fault, .seed = pass->seed};
  for (size_t i = first; i < end; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->barrier && i > first)
      barrier_after_shaders(vk, buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    if (dispatch->pipeline != bound)
      vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->pipeline);
    bound = dispatch->pipeline;
    arguments.sizes = program->sizes.address + dispatch->sizes;
    arguments.step = dispatch->fault_code;
    for (int n = 0; n < dispatch->operand_count; n++)
      arguments.tensors[n] = pass->bases[dispatch->operands[n].base] + dispatch->operands[n].offset;
    if (!vulkan_images_bind(program->device, buffer, program->plan, dispatch->step, &arguments)) continue;
    vk->CmdPushConstants(buffer, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof arguments, &arguments);
    vk->CmdDispatch(buffer, dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]);
  }
}

void vulkan_program_encode(const vulkan_program *program, VkCommandBuffer buffer, const vulkan_pass *pass) {
  vulkan_program_encode_part(program, buffer, pass, 0, program->dispatches.count);
  // The application doesn't know of the fault flag, so its own barriers won't show it to the host.
  if (program->can_fault)
    barrier_after_shaders(&program->device->vk, buffer, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
}

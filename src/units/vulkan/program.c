#include "units/vulkan/program.h"

#include "base/jobs.h"
#include "ir/ranges/family.h"
#include "units/vulkan/encoder.h"
#include "units/vulkan/estimate.h"
#include "units/vulkan/inspect.h"
#include "units/vulkan/kernels/loop.h"
#include "units/vulkan/ranges/fit.h"

#include <stdlib.h>
#include <string.h>

// A kernel's sizes start at a multiple of this many, so that it may read them as vectors.
#define SIZES_ALIGNMENT 4

// Writing a kernel takes far more memory than its outline, and most steps of a long model repeat an outline.
typedef struct kernel_writer {
  arena scratch, kept;
  hash_table outlines; // by their text
} kernel_writer;

typedef struct generation {
  vulkan_program *program;
  thread_pool *threads;
  size_history *history;
  const int *variants;
  kernel_writer *writers; // for each thread
  step_kernels *kernels;  // for each step
  hash_table shader_by_key, shader_by_recipe, uses_of_place;
} generation;

static const ir_layer *layer_of(const plan *p, const plan_step *step) {
  static const ir_layer none = {"", ""};
  uint32_t layer = ir_at(p->graph, step->anchor ? step->anchor : step->root)->layer;
  return layer < p->graph->layers.count ? &p->graph->layers.items[layer] : &none;
}

static void keep_kernel(kernel_writer *writer, kernel *k) {
  hash128 key = hash_string((hash128){0}, k->outline);
  writer->outlines.memory = &writer->kept;
  if (!hash_table_get(&writer->outlines, key))
    hash_table_set(&writer->outlines, key, (uintptr_t)arena_string(&writer->kept, k->outline));
  k->outline = (const char *)hash_table_get(&writer->outlines, key);
  k->name = arena_string(&writer->kept, k->name);
  k->sizes = arena_copy(&writer->kept, k->sizes, k->size_count * sizeof *k->sizes);
  if (k->sizing) k->sizing = arena_copy(&writer->kept, k->sizing, sizeof *k->sizing);
}

static tn_status generate_step(void *context, size_t index, int worker) {
  generation *work = context;
  const plan *p = work->program->plan;
  if (!plan_step_has_kernel(&p->steps.items[index])) return TN_OK;
  kernel_writer *writer = &work->writers[worker];
  step_kernels *made = &work->kernels[index];
  TRY(kernel_generate(work->program->caps, p, &p->steps.items[index],
                      work->variants ? work->variants[index] : 0, &writer->scratch, made));
  for (int i = 0; i < made->count; i++) keep_kernel(writer, &made->kernels[i]);
  arena_free(&writer->scratch);
  return TN_OK;
}

// A layer may have several kernels, so they are numbered.
static hash128 place_of(generation *work, const plan_step *step) {
  hash128 place = hash_string((hash128){0}, layer_of(work->program->plan, step)->name);
  uintptr_t use = hash_table_get(&work->uses_of_place, place) + 1;
  hash_table_set(&work->uses_of_place, place, use);
  return hash_bytes(place, &use, sizeof use);
}

static size_t add_shader(generation *work, shader_source source) {
  vulkan_program *program = work->program;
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

// Its source is written only once for an outline and its sizes.
static size_t shader_of(generation *work, const kernel *k, const bool *varies) {
  hash128 recipe = hash_string((hash128){k->full_subgroups}, k->outline);
  if (k->size_count) recipe = hash_bytes(recipe, k->sizes, k->size_count * sizeof *k->sizes);
  if (varies) recipe = hash_bytes(recipe, varies, k->size_count);
  if (!hash_table_get(&work->shader_by_recipe, recipe)) {
    shader_source source = {kernel_source(k, varies, &work->program->drafts), k->full_subgroups};
    hash_table_set(&work->shader_by_recipe, recipe, add_shader(work, source) + 1);
  }
  return hash_table_get(&work->shader_by_recipe, recipe) - 1;
}

static vulkan_dispatch dispatch_of(generation *work, size_t step_index, const kernel *k, const bool *varies) {
  return (vulkan_dispatch){.groups = {k->groups[0], k->groups[1], k->groups[2]},
                           .sizes = add_sizes(work->program, k, varies),
                           .step = step_index,
                           .name = arena_string(&work->program->memory, k->name),
                           .shader = shader_of(work, k, varies)};
}

// `again` is that of the loop around the step.
static void add_kernels(generation *work, size_t step_index, ir_value again) {
  vulkan_program *program = work->program;
  const plan_step *step = &program->plan->steps.items[step_index];
  const step_kernels *kernels = &work->kernels[step_index];
  for (int first = plan_scatters_in_place(program->plan, step), i = first; i < kernels->count; i++) {
    const kernel *k = &kernels->kernels[i];
    const bool *varies = work->history ? size_history_note(work->history, place_of(work, step), k) : NULL;
    vulkan_dispatch dispatch = dispatch_of(work, step_index, k, varies);
    if (k->sizing) dispatch.sizing = arena_copy(&program->memory, k->sizing, sizeof *k->sizing);
    dispatch.barrier = step->barrier || i > first;
    dispatch.writes_again = step->root == again;
    ARRAY_PUSH(&program->memory, program->dispatches, dispatch);
  }
}

// Returns its place among the dispatches.
static size_t add_marker(generation *work, size_t step_index) {
  vulkan_program *program = work->program;
  const plan_step *step = &program->plan->steps.items[step_index];
  vulkan_dispatch marker = {.barrier = step->barrier,
                            .step = step_index,
                            .name = plan_step_name(program->plan, step),
                            .kind = step->kind};
  ARRAY_PUSH(&program->memory, program->dispatches, marker);
  return program->dispatches.count - 1;
}

static tn_status add_custom(generation *work, size_t step_index) {
  vulkan_program *program = work->program;
  const ir_custom *custom = ir_at(program->plan->graph, program->plan->steps.items[step_index].root)->custom;
  if (!(custom->units & TN_UNIT_GPU))
    return fail(TN_ERROR_UNSUPPORTED, "the kernel \"%s\" has no form for the gpu unit", custom->name);
  size_t index = add_marker(work, step_index);
  ARRAY_PUSH(&program->memory, program->customs, index);
  vulkan_dispatch *dispatch = &program->dispatches.items[index];
  const kernel_call *call = custom->payload;
  memcpy(dispatch->groups, call->groups, sizeof dispatch->groups);
  dispatch->bindings =
      ARENA_NEW(&program->memory, vulkan_operand, custom->operand_count + custom->result_count);
  return fail_context(vulkan_kernel_create(program->device, call->words, call->word_count, &dispatch->custom),
                      "kernel \"%s\"", custom->name);
}

// Room that linking fills in. Returns its offset in bytes.
static uint64_t reserve_sizes(vulkan_program *program, size_t count) {
  uint64_t offset = program->size_values.count * sizeof(int32_t);
  for (size_t i = 0; i < count || i % SIZES_ALIGNMENT; i++)
    ARRAY_PUSH(&program->drafts, program->size_values, 0);
  return offset;
}

static bool add_loop_in_one_shader(generation *work, const plan_block *block) {
  vulkan_program *program = work->program;
  loop_kernel loop;
  arena *scratch = &work->writers[0].scratch;
  arena_free(scratch);
  // The shader reaches the whole heap from one address.
  bool is_spread = program->plan->piece_bytes && program->plan->heap_bytes > program->plan->piece_bytes;
  if (is_spread || (work->variants && work->variants[block->begin]) ||
      !kernel_generate_loop(program->caps, program->plan, block, scratch, &loop))
    return false;
  vulkan_dispatch dispatch = dispatch_of(work, block->begin, &loop.kernel, NULL);
  dispatch.sizes = reserve_sizes(program, block->end - block->begin - 1);
  dispatch.trips = loop.most_trips;
  dispatch.writes_again = block->again != IR_NONE;
  dispatch.operand_count = LOOP_READS + loop.read_count;
  dispatch.loop_reads = arena_copy(&program->memory, loop.reads, sizeof loop.reads);
  ARRAY_PUSH(&program->memory, program->dispatches, dispatch);
  return true;
}

static tn_status add_steps(generation *work, size_t first, size_t end, ir_value again);

static tn_status add_block(generation *work, const plan_step *step) {
  vulkan_program *program = work->program;
  const plan_block *block = step->block;
  size_t marker = add_marker(work, block->begin);
  bool is_one_shader = step->kind == PLAN_LOOP && add_loop_in_one_shader(work, block);
  if (!is_one_shader) TRY(add_steps(work, block->begin + 1, block->middle, block->again));
  program->dispatches.items[marker].middle = program->dispatches.count;
  if (step->kind == PLAN_IF) add_marker(work, block->middle);
  if (!is_one_shader) TRY(add_steps(work, block->middle + (step->kind == PLAN_IF), block->end, IR_NONE));
  program->dispatches.items[marker].end = program->dispatches.count;
  add_marker(work, block->end);
  return TN_OK;
}

// The limit on nesting bounds this recursion.
static tn_status add_steps(generation *work, size_t first, size_t end, ir_value again) {
  for (size_t i = first; i < end; i++) {
    const plan_step *step = &work->program->plan->steps.items[i];
    if (!step->block) {
      add_kernels(work, i, again);
    } else if (step->kind == PLAN_CUSTOM) {
      TRY(add_custom(work, i));
    } else {
      TRY(add_block(work, step));
      i = step->block->end;
    }
  }
  return TN_OK;
}

static void add_gate(generation *work) {
  vulkan_program *program = work->program;
  program->gate_shader =
      add_shader(work, (shader_source){glsl_gate, .name = "Tenon: gate of branches and loops"});
  program->groups_offset =
      reserve_sizes(program, program->dispatches.count * GATE_COUNTS_BYTES / sizeof(int32_t));
  char *groups = (char *)program->size_values.items + program->groups_offset;
  for (size_t i = 0; i < program->dispatches.count; i++)
    memcpy(groups + i * GATE_COUNTS_BYTES, program->dispatches.items[i].groups,
           sizeof program->dispatches.items->groups);
}

static void add_verdict(generation *work) {
  vulkan_program *program = work->program;
  const plan *p = program->plan;
  vulkan_dispatch verdict = {
      .groups = {1, 1, 1},
      .fault_code = (uint32_t)p->watches.count,
      .is_verdict = true,
      .sizes = reserve_sizes(program, p->watches.count * sizeof(verdict_row) / sizeof(int32_t)),
      .operand_count = 1,
      .operands = {{BASE_HEAP, .offset = p->marks_offset}},
      .step = p->steps.count - 1,
      .name = "verdict",
      .shader = add_shader(work, (shader_source){verdict_source(&program->drafts)})};
  ARRAY_PUSH(&program->memory, program->dispatches, verdict);
}

static tn_status generate(void *context) {
  generation *work = context;
  vulkan_program *program = work->program;
  size_t step_count = program->plan->steps.count;
  work->writers = ARENA_NEW(&program->drafts, kernel_writer, thread_pool_size(work->threads));
  work->kernels = ARENA_NEW(&program->drafts, step_kernels, step_count);
  TRY(jobs_run(work->threads, step_count, generate_step, work));
  TRY(add_steps(work, 0, step_count, IR_NONE));
  if (program->plan->watches.count) add_verdict(work);
  if (program->plan->levels) add_gate(work);
  if (program->plan->extents)
    fit_to_largest(program, reserve_sizes(program, fit_table_bytes(program->plan) / sizeof(int32_t)));
  control_measure(program);
  estimate_dispatches(program, &work->writers[0].scratch);
  for (size_t i = 0; i < program->dispatches.count; i++)
    program->dispatches.items[i].label = vulkan_label_of(program, &program->dispatches.items[i]);
  return TN_OK;
}

tn_status vulkan_program_generate(vulkan_program *program, vulkan_device *device, const vulkan_caps *caps,
                                  const plan *p, thread_pool *threads, size_history *history,
                                  const int *variants) {
  *program = (vulkan_program){program->base, device, p, caps};
  generation work = {.program = program,
                     .threads = threads,
                     .history = history,
                     .variants = variants,
                     .shader_by_key = {.memory = &program->drafts},
                     .shader_by_recipe = {.memory = &program->drafts},
                     .uses_of_place = {.memory = &program->drafts}};
  tn_status status = arena_guard(generate, &work);
  for (int i = 0; work.writers && i < thread_pool_size(threads); i++) {
    arena_free(&work.writers[i].scratch);
    arena_free(&work.writers[i].kept);
  }
  return status;
}

tn_status vulkan_program_compile(vulkan_program *program, size_t index) {
  program_shader *wanted = &program->shaders.items[program->missing.items[index]];
  if (wanted->source.glsl == glsl_gate)
    return vulkan_shader_create(program->device, &wanted->source, &wanted->shader);
  const vulkan_dispatch *user = &program->dispatches.items[wanted->first_dispatch];
  wanted->source.name = user->label;
  const ir_layer *layer = layer_of(program->plan, &program->plan->steps.items[user->step]);
  return fail_context(vulkan_shader_create(program->device, &wanted->source, &wanted->shader),
                      "layer \"%s\" (%s), kernel %s", layer->name, layer->kind, user->name);
}

// Only the steps in a loop find its twins swapped.
static vulkan_operand locate(const plan *p, const plan_step *step, ir_value value, const uint64_t *weights) {
  if (value == IR_NONE) return (vulkan_operand){BASE_ABSOLUTE};
  const plan_tensor *home = plan_home(p->tensor_of[value]);
  const ir_sizing *sizing = p->graph->sizing;
  size_t inputs = sizing ? sizing->input_count : p->graph->inputs.count;
  switch (home->space) {
  case PLAN_INPUT:
    if (sizing && home->binding >= inputs)
      return (vulkan_operand){BASE_TABLE, .offset = sizing->offsets[home->binding - inputs]};
    return (vulkan_operand){BASE_BINDINGS + home->binding};
  case PLAN_OUTPUT: return (vulkan_operand){BASE_BINDINGS + inputs + home->binding};
  case PLAN_VARIABLE:
    if (ir_is_bound(ir_at(p->graph, home->value)))
      return (vulkan_operand){BASE_BINDINGS + ir_bound_input(ir_at(p->graph, home->value))};
    return (vulkan_operand){BASE_ABSOLUTE, .offset = weights[home->value]};
  case PLAN_WEIGHT: return (vulkan_operand){BASE_ABSOLUTE, .offset = weights[home->value]};
  default: break;
  }
  ir_scope body = ir_at(p->graph, home->value)->scope;
  if (!home->twin || !ir_scope_within(p->graph, ir_at(p->graph, step->root)->scope, body))
    return (vulkan_operand){BASE_HEAP, .offset = home->offset};
  return (vulkan_operand){BASE_HEAP, p->graph->scopes.items[body].depth, home->offset, home->twin->offset};
}

static tn_status copy_sizes(void *context, void *data) {
  const vulkan_program *program = context;
  memcpy(data, program->size_values.items, program->size_values.count * sizeof(int32_t));
  return TN_OK;
}

static void link_marker(const vulkan_program *program, vulkan_dispatch *dispatch, const uint64_t *weights) {
  const plan *p = program->plan;
  const plan_step *step = &p->steps.items[dispatch->step];
  const plan_block *block = step->block;
  dispatch->operands[MARKER_ENTER] = locate(p, step, block->enter, weights);
  dispatch->operands[MARKER_GOING] = locate(p, step, block->going, weights);
  for (size_t i = 0; i < block->operands.count; i++)
    dispatch->bindings[i] = locate(p, step, block->operands.items[i], weights);
  for (size_t i = 0; i < block->results.count; i++)
    dispatch->bindings[block->operands.count + i] = locate(p, step, block->results.items[i], weights);
  if (block->again != IR_NONE || (step->kind == PLAN_IF && step->depth > 0))
    dispatch->pipeline = program->gate;
  if (dispatch->custom) dispatch->pipeline = dispatch->custom->pipeline.pipeline;
}

static void link_loop(vulkan_program *program, vulkan_dispatch *dispatch, const uint64_t *weights,
                      const uint32_t *fault_codes) {
  const plan *p = program->plan;
  const plan_step *step = &p->steps.items[dispatch->step];
  const plan_block *block = step->block;
  dispatch->operands[LOOP_HEAP] = (vulkan_operand){BASE_HEAP};
  dispatch->operands[LOOP_AGAIN] = locate(p, step, block->again, weights);
  for (int i = LOOP_READS; i < dispatch->operand_count; i++)
    dispatch->operands[i] = locate(p, step, dispatch->loop_reads[i - LOOP_READS], weights);
  memcpy((char *)program->size_values.items + dispatch->sizes, fault_codes + block->begin + 1,
         (block->end - block->begin - 1) * sizeof *fault_codes);
}

static void link_kernel(const plan *p, vulkan_dispatch *dispatch, const uint64_t *weights) {
  const plan_step *step = &p->steps.items[dispatch->step];
  dispatch->operand_count = 1 + step->read_count;
  if (step->watched)
    dispatch->marks = (vulkan_operand){BASE_HEAP, .offset = p->marks_offset +
                                                            (uint64_t)step->first_watch * WATCH_MARKS_BYTES};
  dispatch->operands[0] = locate(p, step, step->root, weights);
  for (int read = 0; read < step->read_count; read++)
    dispatch->operands[1 + read] = locate(p, step, step->reads[read], weights);
  if (step->key_parts > 1)
    dispatch->operands[dispatch->operand_count++] = (vulkan_operand){BASE_HEAP, .offset = step->parts_offset};
}

static VkPipeline pipeline_of(const vulkan_program *program, size_t shader) {
  return program->shaders.items[shader].shader->pipeline.pipeline;
}

// It runs beside the last steps, unless one of them may leave a mark or raise the flag.
static void link_verdict(vulkan_program *program, vulkan_dispatch *verdict, const uint32_t *fault_codes,
                         const watch_codes *codes) {
  const plan *p = program->plan;
  for (size_t i = p->steps.count; i-- > 0;) {
    verdict->barrier |= p->steps.items[i].watched || p->steps.items[i].block || fault_codes[i];
    if (p->steps.items[i].barrier) break;
  }
  verdict->pipeline = pipeline_of(program, verdict->shader);
  verdict_fill_rows(p, codes, (verdict_row *)(program->size_values.items + verdict->sizes / sizeof(int32_t)));
  program->can_fault = true;
}

tn_status vulkan_program_link(vulkan_program *program, const uint64_t *weights, const uint32_t *fault_codes,
                              const watch_codes *codes_of_watches) {
  const plan *p = program->plan;
  if (p->levels) program->gate = pipeline_of(program, program->gate_shader);
  for (size_t i = 0; i < p->steps.count; i++) program->can_fault |= fault_codes[i] != 0;
  for (size_t i = 0; i < program->dispatches.count; i++) {
    vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->is_verdict) {
      link_verdict(program, dispatch, fault_codes, codes_of_watches);
      continue;
    }
    dispatch->fault_code = fault_codes[dispatch->step];
    if (dispatch->kind != PLAN_COMPUTE) {
      link_marker(program, dispatch, weights);
      continue;
    }
    dispatch->pipeline = pipeline_of(program, dispatch->shader);
    if (dispatch->trips)
      link_loop(program, dispatch, weights, fault_codes);
    else
      link_kernel(p, dispatch, weights);
  }
  if (program->size_values.count)
    TRY(vulkan_upload(program->device, program->size_values.count * sizeof(int32_t), program->in_frame,
                      copy_sizes, program, &program->sizes));
  if (p->extents) TRY(fit_reserve(program));
  arena_free(&program->drafts);
  return TN_OK;
}

void vulkan_program_destroy(vulkan_program *program) {
  if (program->is_fitted) {
    fit_release(program);
    return;
  }
  vulkan_range_destroy(program->device, &program->slots);
  for (size_t i = 0; i < program->shaders.count; i++)
    vulkan_shader_release(program->device, program->shaders.items[i].shader);
  for (size_t i = 0; i < program->customs.count; i++)
    vulkan_kernel_release(program->device, program->dispatches.items[program->customs.items[i]].custom);
  vulkan_range_destroy(program->device, &program->sizes);
  arena_free(&program->drafts);
  arena_free(&program->memory);
}

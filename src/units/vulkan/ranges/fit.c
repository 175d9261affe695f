#include "units/vulkan/ranges/fit.h"

#include "base/number.h"
#include "ir/ranges/family.h"

#include <string.h>

// Those of a pipeline's cache, and some that argument tables still hold.
#define RESERVED_TABLES 80

// The family's table, and then each extent as kernels take it.
uint64_t fit_table_bytes(const plan *p) {
  return p->graph->sizing->table_bytes + p->extents->all.count * sizeof(int32_t);
}

static int64_t count_tiles(const tile_count *count, const int32_t *extents) {
  int64_t places = count->scale;
  for (int i = 0; i < TN_MAX_RANK; i++)
    if (count->extents.of[i]) places *= divide_up(extents[count->extents.of[i]], count->units[i]);
  return divide_up(places, count->tile);
}

static void fit_groups(const vulkan_caps *caps, const int32_t *extents, vulkan_dispatch *dispatch) {
  const kernel_sizing *sizing = dispatch->sizing;
  int64_t groups = sizing->groups;
  for (int i = 0; i < sizing->axis_count; i++) groups *= count_tiles(&sizing->axes[i], extents);
  dispatch->seconds *= (double)groups / dispatch->groups[0] / dispatch->groups[1];
  dispatch->groups[1] = (uint32_t)divide_up(groups, caps->max_groups[0]);
  dispatch->groups[0] = (uint32_t)divide_up(groups, dispatch->groups[1]);
}

static void fit_dispatches(vulkan_program *program, const void *table, char *sizes) {
  const plan *p = program->plan;
  const plan_extent *all = p->extents->all.items;
  uint64_t table_bytes = p->graph->sizing->table_bytes;
  int32_t *extents = ARENA_NEW(&program->memory, int32_t, p->extents->all.count);
  int32_t *passed = (int32_t *)(sizes + program->table_offset + table_bytes);
  memcpy(sizes + program->table_offset, table, table_bytes);
  for (size_t i = 1; i < p->extents->all.count; i++) {
    extents[i] = (int32_t)plan_extent_value(&all[i], table, extents);
    passed[i] = (int32_t)(extents[i] / all[i].multiple);
  }
  for (size_t i = 0; i < program->dispatches.count; i++) {
    vulkan_dispatch *dispatch = &program->dispatches.items[i];
    const kernel_sizing *sizing = dispatch->sizing;
    if (!sizing) continue;
    for (int n = 0; n < sizing->passed_count; n++) dispatch->extents[n] = (uint32_t)passed[sizing->passed[n]];
    if (sizing->reads_extents) dispatch->sizes = program->table_offset + table_bytes;
    if (sizing->axis_count) fit_groups(program->caps, extents, dispatch);
  }
}

void fit_to_largest(vulkan_program *program, uint64_t offset) {
  program->table_offset = offset;
  fit_dispatches(program, program->plan->graph->sizing->table, (char *)program->size_values.items);
}

static bool reads_table(const vulkan_program *program) {
  const ir_graph *g = program->plan->graph;
  bool reads = g->inputs.count > g->sizing->input_count;
  for (size_t i = 0; i < program->dispatches.count; i++)
    reads |= program->dispatches.items[i].sizing && program->dispatches.items[i].sizing->reads_extents;
  return reads;
}

static uint64_t sizes_bytes(const vulkan_program *program) {
  return program->size_values.count * sizeof(int32_t);
}

static uint64_t slot_bytes(const vulkan_program *program) {
  return (uint64_t)round_up((int64_t)sizes_bytes(program), RANGE_ALIGNMENT);
}

tn_status fit_reserve(vulkan_program *program) {
  program->size_values.items = arena_copy(&program->memory, program->size_values.items, sizes_bytes(program));
  if (!reads_table(program)) return TN_OK;
  program->is_slot_taken = ARENA_NEW(&program->memory, atomic_bool, RESERVED_TABLES);
  return vulkan_range_create(program->device, MEMORY_WINDOW, RESERVED_TABLES * slot_bytes(program),
                             &program->slots);
}

static tn_status take_memory(const vulkan_program *largest, vulkan_program *fitted) {
  for (size_t i = 0; i < RESERVED_TABLES; i++) {
    if (atomic_exchange(&largest->is_slot_taken[i], true)) continue;
    fitted->is_slot_taken = &largest->is_slot_taken[i];
    fitted->sizes = vulkan_range_at(&largest->slots, i * slot_bytes(largest));
    return TN_OK;
  }
  TRY(vulkan_range_create(largest->device, MEMORY_WINDOW, sizes_bytes(largest), &fitted->slots));
  fitted->sizes = fitted->slots;
  return TN_OK;
}

tn_status vulkan_program_fit(const vulkan_program *largest, const void *table, vulkan_program *fitted) {
  *fitted = *largest;
  fitted->is_fitted = true;
  fitted->memory = fitted->drafts = (arena){0};
  fitted->slots = (vulkan_range){0};
  fitted->is_slot_taken = NULL;
  fitted->dispatches.items = arena_copy(&fitted->memory, largest->dispatches.items,
                                        largest->dispatches.count * sizeof(vulkan_dispatch));
  char *sizes = arena_copy(&fitted->memory, largest->size_values.items, sizes_bytes(largest));
  fit_dispatches(fitted, table, sizes);
  if (!largest->is_slot_taken) return TN_OK;
  TRY(take_memory(largest, fitted));
  memcpy(fitted->sizes.mapped, sizes, sizes_bytes(largest));
  return TN_OK;
}

void fit_release(vulkan_program *fitted) {
  if (fitted->is_slot_taken) atomic_store(fitted->is_slot_taken, false);
  vulkan_range_destroy(fitted->device, &fitted->slots);
  arena_free(&fitted->memory);
}

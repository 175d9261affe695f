#include "units/vulkan/estimate.h"

#include "base/number.h"
#include "plan/traits.h"

#include <math.h>

#define DISPATCH_SECONDS 4e-6
// A loop in one shader, when it makes its most trips.
#define LOOP_SECONDS 0.015
// A second, on each core.
#define SHADER_FLOPS 100e9
#define MATRIX_FLOPS 400e9
#define BYTES 15e9
// A sort loads and compares each pair of a line's elements.
#define FLOPS_PER_PAIR 8

static double flops_of(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  double flops = (double)node_flops(g, v);
  if (node->op == IR_SORT)
    return flops * FLOPS_PER_PAIR * (double)ir_dim(g, node->operands[0], node->sort.axis);
  return flops;
}

static double seconds_on_one_core(const plan *p, const plan_step *step, arena *scratch) {
  double bytes = (double)p->tensor_of[step->root]->bytes, seconds = 0;
  for (int i = 0; i < step->read_count; i++) bytes += (double)p->tensor_of[step->reads[i]]->bytes;
  plan_values values = plan_step_values(p, step, scratch);
  for (size_t i = 0; i < values.count; i++) {
    bool is_on_matrix = values.items[i] == step->anchor && step->unit == TN_UNIT_MATRIX;
    seconds += flops_of(p->graph, values.items[i]) /
               (is_on_matrix ? MATRIX_FLOPS / plan_terms(step->factors) : SHADER_FLOPS);
  }
  return seconds + bytes / BYTES;
}

// Of a user's kernel, only the sizes of its tensors are known.
static double bytes_of(const plan *p, const plan_values *values) {
  double bytes = 0;
  for (size_t i = 0; i < values->count; i++) bytes += (double)p->tensor_of[values->items[i]]->bytes;
  return bytes;
}

static double work_seconds(const vulkan_program *program, const vulkan_dispatch *dispatch, arena *scratch) {
  const plan *p = program->plan;
  const plan_step *step = &p->steps.items[dispatch->step];
  double cores = fmax(1, program->device->physical.caps.cores);
  if (dispatch->trips)
    return LOOP_SECONDS * (double)min_i64(step->block->most_trips, dispatch->trips) / dispatch->trips;
  if (step->kind == PLAN_CUSTOM)
    return (bytes_of(p, &step->block->operands) + bytes_of(p, &step->block->results)) / BYTES / cores;
  return step->block || dispatch->is_verdict ? 0 : seconds_on_one_core(p, step, scratch) / cores;
}

void estimate_dispatches(vulkan_program *program, arena *scratch) {
  for (size_t i = 0; i < program->dispatches.count; i++) {
    vulkan_dispatch *dispatch = &program->dispatches.items[i];
    dispatch->seconds = DISPATCH_SECONDS + work_seconds(program, dispatch, scratch);
    arena_free(scratch);
  }
}

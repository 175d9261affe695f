#include "plans.h"

#include "units/cpu/cpu.h"

#include <string.h>

#define POISON 0xFF

static void require(tn_status status) {
  if (status != TN_OK) fail_msg("%s", tn_last_error());
}

static void *packed_weight(const plan *p, const plan_tensor *tensor) {
  void *packed = arena_alloc(p->graph->memory, tensor->bytes, 1);
  require(cpu_pack_weight(NULL, p, tensor, packed));
  return packed;
}

static tn_status run_on_cpu(const plan *p, const test_data *data) {
  const void **weights = ARENA_NEW(p->graph->memory, const void *, p->tensors.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space == PLAN_WEIGHT) weights[i] = packed_weight(p, tensor);
    if (tensor->space == PLAN_VARIABLE)
      weights[i] = data->variables[ir_at(p->graph, tensor->value)->variable];
  }
  void *heap = memset(arena_alloc(p->graph->memory, p->heap_bytes, 1), POISON, p->heap_bytes);
  return cpu_run(NULL, p, &(cpu_arguments){data->inputs, data->outputs, weights, heap, 0, data->timeout_ns});
}

test_plan *test_plan_create(ir_graph *g, test_side side, tn_precision precision) {
  test_plan *t = ARENA_NEW(g->memory, test_plan, 1);
  compile_options options = device_options(precision);
  if (side == ON_CPU) options.target.units = TN_UNIT_CPU;
  *t = (test_plan){compile_with(g, &options), side};
  return t;
}

tn_status test_plan_run(test_plan *t, const test_data *data) { return run_on_cpu(t->plan, data); }

void test_plan_destroy(test_plan *t) { (void)t; }

int release_test_devices(void **state) {
  (void)state;
  return 0;
}

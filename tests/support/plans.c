#include "plans.h"

#include "units/cpu/portable/cpu.h"
#include "units/vulkan/queue.h"

#include <stdlib.h>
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
  return cpu_run(NULL, p, &(unit_arguments){data->inputs, data->outputs, weights, heap, 0, data->timeout_ns});
}

// Each is made when it is first wanted, under validation.
static vulkan_device *devices[2];
static int validation_messages;

static void take_message(void *user, const char *message) {
  (void)user;
  print_error("%s\n", message);
  validation_messages++;
}

static vulkan_device *device_for(test_side side) {
  bool is_indirect = side == ON_GPU_INDIRECT;
  tn_device_desc desc = {sizeof desc, .validate = true, .on_message = take_message, .cache_dir = "",
                         .hide = is_indirect ? TN_HIDE_CONDITIONAL : 0};
  if (!devices[is_indirect]) require(vulkan_device_create(&desc, &devices[is_indirect]));
  return devices[is_indirect];
}

int release_test_devices(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(devices); i++) {
    if (!devices[i]) continue;
    vulkan_device_close(devices[i]);
    vulkan_device_free(devices[i]);
  }
  if (validation_messages) exit(EXIT_FAILURE);
  return 0;
}

// Every tensor outside the heap lies in host memory, where the test can reach it.
static void place_tensors(test_plan *t, uint64_t *addresses) {
  const plan *p = t->plan;
  t->ranges = ARENA_NEW(p->graph->memory, vulkan_range, p->tensors.count);
  t->bases = ARENA_NEW(p->graph->memory, uint64_t, BASE_BINDINGS + 2 * MOST_TEST_BINDINGS);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space == PLAN_HEAP || tensor->space == PLAN_SHARED) continue;
    require(vulkan_range_create(t->program.device, MEMORY_HOST, tensor->bytes, &t->ranges[i]));
    uint64_t address = addresses[tensor->value] = t->ranges[i].address;
    if (tensor->space == PLAN_WEIGHT) require(cpu_pack_weight(NULL, p, tensor, t->ranges[i].mapped));
    if (tensor->space == PLAN_INPUT) t->bases[BASE_BINDINGS + tensor->binding] = address;
    if (tensor->space == PLAN_OUTPUT)
      t->bases[BASE_BINDINGS + p->graph->inputs.count + tensor->binding] = address;
  }
  require(vulkan_range_create(t->program.device, MEMORY_DEVICE, p->heap_bytes, &t->heap));
  require(vulkan_range_create(t->program.device, MEMORY_HOST, sizeof(uint32_t), &t->fault));
  t->pass = (vulkan_pass){t->bases, t->fault.address, .heap = &t->heap};
}

static void make_program(test_plan *t) {
  const plan *p = t->plan;
  int *variants = ARENA_NEW(p->graph->memory, int, p->steps.count);
  uint32_t *fault_codes = ARENA_NEW(p->graph->memory, uint32_t, p->steps.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_step *step = &p->steps.items[i];
    variants[i] = step->kind == PLAN_LOOP && t->side != ON_GPU;
    fault_codes[i] = !step->block || (step->kind == PLAN_END_LOOP && step->block->faults_at_bound);
  }
  vulkan_device *device = device_for(t->side);
  require(vulkan_program_generate(&t->program, device, &device->physical.caps, p, NULL, NULL, variants));
  for (size_t i = 0; i < t->program.missing.count; i++) require(vulkan_program_compile(&t->program, i));
  uint64_t *addresses = ARENA_NEW(p->graph->memory, uint64_t, p->graph->nodes.count);
  place_tensors(t, addresses);
  watch_codes *watch_faults = ARENA_NEW(p->graph->memory, watch_codes, p->watches.count);
  for (size_t i = 0; i < p->watches.count; i++) watch_faults[i] = (watch_codes){1, 1};
  require(vulkan_program_link(&t->program, addresses, fault_codes, watch_faults));
}

test_plan *test_plan_create(ir_graph *g, test_side side, tn_precision precision) {
  test_plan *t = ARENA_NEW(g->memory, test_plan, 1);
  compile_options options = device_options(precision);
  if (side != PLANNED_ONLY) options.target.units = side == ON_CPU ? TN_UNIT_CPU : TN_UNIT_GPU;
  *t = (test_plan){compile_with(g, &options), side};
  if (side >= ON_GPU) make_program(t);
  return t;
}

static void exchange_data(const test_plan *t, const test_data *data, bool is_after) {
  const plan *p = t->plan;
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    void *mapped = t->ranges[i].mapped;
    void *variable =
        tensor->space == PLAN_VARIABLE ? data->variables[ir_at(p->graph, tensor->value)->variable] : NULL;
    if (variable) memcpy(is_after ? variable : mapped, is_after ? mapped : variable, tensor->bytes);
    if (tensor->space == PLAN_INPUT && !is_after)
      memcpy(mapped, data->inputs[tensor->binding], tensor->bytes);
    if (tensor->space == PLAN_OUTPUT && is_after)
      memcpy(data->outputs[tensor->binding], mapped, tensor->bytes);
  }
}

static tn_status run_on_device(const test_plan *t, const test_data *data) {
  vulkan_device *device = t->program.device;
  if (!t->program.is_streamed) TRY(vulkan_program_check(&t->program, &t->pass));
  memset(t->fault.mapped, 0, sizeof(uint32_t));
  exchange_data(t, data, false);
  vulkan_commands *commands;
  require(vulkan_commands_take(device, &commands));
  require(vulkan_commands_begin(device, commands));
  if (t->heap.bytes)
    device->vk.CmdFillBuffer(commands->buffer, t->heap.buffer, t->heap.offset, t->heap.bytes,
                             POISON * 0x01010101U);
  vulkan_full_barrier(device, commands->buffer);
  if (!t->program.is_streamed) vulkan_program_encode(&t->program, commands, &t->pass);
  require(vulkan_commands_finish(device, commands));
  vulkan_commands_return(device, commands);
  if (t->program.is_streamed) TRY(vulkan_program_stream(&t->program, &t->pass, data->timeout_ns));
  exchange_data(t, data, true);
  return *t->fault.mapped ? TN_ERROR_ARGUMENT : TN_OK;
}

tn_status test_plan_run(test_plan *t, const test_data *data) {
  return t->side == ON_CPU ? run_on_cpu(t->plan, data) : run_on_device(t, data);
}

void test_plan_destroy(test_plan *t) {
  if (t->side < ON_GPU) return;
  for (size_t i = 0; i < t->plan->tensors.count; i++) vulkan_range_destroy(t->program.device, &t->ranges[i]);
  vulkan_range_destroy(t->program.device, &t->heap);
  vulkan_range_destroy(t->program.device, &t->fault);
  vulkan_program_destroy(&t->program);
}

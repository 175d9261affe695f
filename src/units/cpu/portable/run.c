// Runs a plan's steps one node at a time.
#include "ir/block.h"
#include "units/cpu/portable/control.h"
#include "units/cpu/portable/task.h"

typedef struct plan_run {
  cpu_control control;
  thread_pool *threads;
  void **addresses; // by the value of a home
  void **bindings;  // room for any custom step's
} plan_run;

static void *tensor_address(const plan *p, size_t index, const unit_arguments *arguments) {
  const plan_tensor *tensor = p->tensors.items[index];
  switch (tensor->space) {
  case PLAN_INPUT: return (void *)arguments->inputs[tensor->binding];
  case PLAN_OUTPUT: return arguments->outputs[tensor->binding];
  case PLAN_VARIABLE:
  case PLAN_WEIGHT: return (void *)arguments->weights[index];
  case PLAN_SHARED: return NULL;
  case PLAN_HEAP: break;
  }
  return (char *)arguments->heap + tensor->offset;
}

static void *address_of(const plan_run *run, ir_value v) {
  return run->addresses[plan_home(run->control.plan->tensor_of[v])->value];
}

static uint32_t *find_predicate(const cpu_control *run, ir_value v) {
  return address_of((const plan_run *)run, v);
}

static tn_status run_node(const plan_run *run, ir_value root) {
  const plan *p = run->control.plan;
  const ir_node *node = ir_at(p->graph, root);
  const void *operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) {
    ir_value source = node->operands[i];
    while (!p->tensor_of[source] && ir_at(p->graph, source)->op == IR_RESHAPE)
      source = ir_at(p->graph, source)->operands[0];
    if (!p->tensor_of[source])
      return fail(TN_ERROR_UNSUPPORTED, "the cpu unit can't fuse %s into %s",
                  ir_node_name(ir_at(p->graph, source)), ir_node_name(node));
    operands[i] = address_of(run, source);
  }
  return cpu_compute(run->threads, run->control.arguments->seed, p->graph, root, operands,
                     address_of(run, root));
}

static tn_status run_custom(const plan_run *run, const plan_step *step) {
  const ir_custom *custom = ir_at(run->control.plan->graph, step->root)->custom;
  if (!(custom->units & TN_UNIT_CPU) || !custom->run)
    return fail(TN_ERROR_UNSUPPORTED, "the kernel \"%s\" has no form for the cpu unit", custom->name);
  const plan_block *block = step->block;
  void **results = run->bindings + block->operands.count;
  for (size_t i = 0; i < block->operands.count; i++)
    run->bindings[i] = address_of(run, block->operands.items[i]);
  for (size_t i = 0; i < block->results.count; i++) results[i] = address_of(run, block->results.items[i]);
  return custom->run(run->control.plan->graph, custom, (const void *const *)run->bindings, results);
}

static tn_status run_steps(cpu_control *control, size_t first, size_t end) {
  const plan_run *run = (const plan_run *)control;
  for (size_t i = first; i < end; i++) {
    const plan_step *step = &control->plan->steps.items[i];
    const plan_tensor *written = control->plan->tensor_of[step->root];
    TRY(cpu_control_step(control, step->root, written && plan_home(written)->space == PLAN_VARIABLE));
    TRY(step->block ? cpu_in_layer(control->plan->graph, step->root, run_custom(run, step))
                    : run_node(run, step->root));
  }
  return TN_OK;
}

static size_t most_bindings(const plan *p) {
  size_t most = 0;
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_block *block = p->steps.items[i].block;
    if (block && block->operands.count + block->results.count > most)
      most = block->operands.count + block->results.count;
  }
  return most;
}

tn_status cpu_run(thread_pool *threads, const plan *p, const unit_arguments *arguments) {
  arena scratch = {0};
  size_t values = p->graph->nodes.count;
  void **addresses = (void **)arena_try_alloc(&scratch, values + most_bindings(p), sizeof *addresses);
  if (!addresses) return fail(TN_ERROR_MEMORY, "the host has no memory left to start a run");
  for (size_t i = 0; i < p->tensors.count; i++)
    addresses[p->tensors.items[i]->value] = tensor_address(p, i, arguments);
  plan_run run = {{p, arguments, run_steps, find_predicate}, threads, addresses, addresses + values};
  tn_status status = cpu_control_run(&run.control);
  arena_free(&scratch);
  return status;
}

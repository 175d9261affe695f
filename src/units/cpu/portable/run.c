// Walks a plan's steps, through its branches and loops.
#include "base/interrupt.h"
#include "ir/block.h"
#include "units/cpu/portable/cpu.h"
#include "units/cpu/portable/task.h"

#include <inttypes.h>

typedef struct plan_run {
  thread_pool *threads;
  const plan *plan;
  const cpu_arguments *arguments;
  void **addresses; // by the value of a home
  void **bindings;  // room for any custom step's
  double deadline;
} plan_run;

static void *tensor_address(const plan *p, size_t index, const cpu_arguments *arguments) {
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

static void **place_of(const plan_run *run, ir_value v) {
  return &run->addresses[plan_home(run->plan->tensor_of[v])->value];
}

static bool holds(const plan_run *run, ir_value predicate) {
  return predicate == IR_NONE || *(const uint32_t *)*place_of(run, predicate) != 0;
}

static tn_status in_layer(const plan_run *run, const plan_step *step, tn_status status) {
  const ir_graph *g = run->plan->graph;
  const ir_layer *layer = &g->layers.items[ir_at(g, step->root)->layer];
  return fail_context(status, "node \"%s\" (%s)", layer->name, layer->kind);
}

static tn_status run_node(const plan_run *run, ir_value root) {
  const plan *p = run->plan;
  const ir_node *node = ir_at(p->graph, root);
  const void *operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) {
    ir_value source = node->operands[i];
    while (!p->tensor_of[source] && ir_at(p->graph, source)->op == IR_RESHAPE)
      source = ir_at(p->graph, source)->operands[0];
    if (!p->tensor_of[source])
      return fail(TN_ERROR_UNSUPPORTED, "the cpu unit can't fuse %s into %s",
                  ir_node_name(ir_at(p->graph, source)), ir_node_name(node));
    operands[i] = *place_of(run, source);
  }
  return cpu_compute(run->threads, run->arguments->seed, p->graph, root, operands, *place_of(run, root));
}

static tn_status run_custom(const plan_run *run, const plan_step *step) {
  const ir_custom *custom = ir_at(run->plan->graph, step->root)->custom;
  if (!(custom->units & TN_UNIT_CPU) || !custom->run)
    return fail(TN_ERROR_UNSUPPORTED, "the kernel \"%s\" has no form for the cpu unit", custom->name);
  const plan_block *block = step->block;
  void **results = run->bindings + block->operands.count;
  for (size_t i = 0; i < block->operands.count; i++)
    run->bindings[i] = *place_of(run, block->operands.items[i]);
  for (size_t i = 0; i < block->results.count; i++) results[i] = *place_of(run, block->results.items[i]);
  return custom->run(run->plan->graph, custom, (const void *const *)run->bindings, results);
}

static tn_status run_steps(const plan_run *run, size_t first, size_t end);

static void swap_twins(const plan_run *run, const plan_block *loop) {
  for (size_t i = loop->middle; i < loop->end; i++) {
    const plan_step *carry = &run->plan->steps.items[i];
    void **home = place_of(run, carry->root), **twin = place_of(run, carry->reads[0]), *address = *home;
    *home = *twin;
    *twin = address;
  }
}

static tn_status run_loop(const plan_run *run, const plan_step *step) {
  const plan_block *loop = step->block;
  bool going = holds(run, loop->enter);
  int64_t trips = 0;
  for (; going && trips < loop->most_trips; trips++) {
    TRY(interrupt_check());
    if (run->arguments->timeout_ns && clock_seconds() > run->deadline)
      return in_layer(run, step,
                      fail(TN_ERROR_TIMEOUT, "the loop was stopped at the timeout of %g ms",
                           (double)run->arguments->timeout_ns * 1e-6));
    TRY(run_steps(run, loop->begin + 1, loop->middle));
    going = holds(run, loop->again);
    swap_twins(run, loop);
  }
  if (going && loop->faults_at_bound)
    return in_layer(run, step,
                    fail(TN_ERROR_ARGUMENT,
                         "the loop had not stopped at its bound of %" PRId64
                         " trips. Raise the bound, or check its condition.",
                         trips));
  if (loop->going != IR_NONE) *(uint32_t *)*place_of(run, loop->going) = going;
  if (trips % 2 == 0) return TN_OK;
  swap_twins(run, loop);
  return run_steps(run, loop->middle, loop->end);
}

// The limit on nesting bounds this recursion.
static tn_status run_steps(const plan_run *run, size_t first, size_t end) {
  for (size_t i = first; i < end; i++) {
    const plan_step *step = &run->plan->steps.items[i];
    const plan_block *block = step->block;
    TRY(interrupt_check());
    if (!block) {
      TRY(run_node(run, step->root));
    } else if (step->kind == PLAN_CUSTOM) {
      TRY(in_layer(run, step, run_custom(run, step)));
    } else {
      if (step->kind == PLAN_LOOP)
        TRY(run_loop(run, step));
      else
        TRY(holds(run, block->enter) ? run_steps(run, i + 1, block->middle)
                                     : run_steps(run, block->middle + 1, block->end));
      i = block->end;
    }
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

tn_status cpu_run(thread_pool *threads, const plan *p, const cpu_arguments *arguments) {
  arena scratch = {0};
  size_t values = p->graph->nodes.count;
  void **addresses = (void **)arena_try_alloc(&scratch, values + most_bindings(p), sizeof *addresses);
  if (!addresses) return fail(TN_ERROR_MEMORY, "the host has no memory left to start a run");
  for (size_t i = 0; i < p->tensors.count; i++)
    addresses[p->tensors.items[i]->value] = tensor_address(p, i, arguments);
  plan_run run = {threads,
                  p,
                  arguments,
                  addresses,
                  addresses + values,
                  clock_seconds() + (double)arguments->timeout_ns * 1e-9};
  tn_status status = run_steps(&run, 0, p->steps.count);
  arena_free(&scratch);
  return status;
}

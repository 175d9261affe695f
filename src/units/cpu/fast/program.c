// A program's weights, and running it.
#include "base/host.h"
#include "ir/constant.h"
#include "units/cpu/fast/product.h"
#include "units/cpu/portable/control.h"

#include <inttypes.h>
#include <string.h>

typedef struct stored_weight {
  shared sharing;
  _Alignas(FAST_ALIGNMENT) char data[];
} stored_weight;

typedef struct packing {
  const ir_graph *graph;
  const fast_buffer *buffer;
} packing;

static tn_status pack(const cpu_task *task) {
  const packing *job = task->context;
  const fast_buffer *buffer = job->buffer;
  const void *dense;
  TRY(ir_constant_compute(job->graph, buffer->constant, task->scratch, &dense));
  if (buffer->pack) return buffer->pack(buffer->packer, dense, task->out);
  memcpy(task->out, dense, buffer->bytes);
  return TN_OK;
}

static tn_status make_weight(const fast_program *program, fast_buffer *buffer) {
  size_t bytes = sizeof(stored_weight) + (size_t)round_up((int64_t)buffer->bytes, FAST_ALIGNMENT);
  stored_weight *made = aligned_allocate(FAST_ALIGNMENT, bytes);
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for %" PRIu64 " bytes", buffer->bytes);
  tn_status status =
      cpu_run_task(&(cpu_task){.out = made->data, .context = &(packing){program->graph, buffer}}, pack);
  made->sharing.key = buffer->key;
  if (status == TN_OK) buffer->owner = share_add(program->options.weights, &made->sharing);
  if (buffer->owner != &made->sharing) aligned_free(made);
  return status;
}

size_t fast_program_job_count(const fast_program *program) {
  return program->products.count + program->weights.count;
}

tn_status fast_program_run_job(fast_program *program, size_t index) {
  if (index < program->products.count) return fast_product_make_code(program->products.items[index]);
  fast_buffer *buffer = program->weights.items[index - program->products.count];
  if (buffer->data) return TN_OK;
  buffer->owner = share_find(program->options.weights, buffer->key);
  if (!buffer->owner) TRY(make_weight(program, buffer));
  buffer->data = ((stored_weight *)buffer->owner)->data;
  return TN_OK;
}

void fast_program_destroy(fast_program *program) {
  for (size_t i = 0; i < program->products.count; i++) fast_product_destroy(program->products.items[i]);
  for (size_t i = 0; i < program->weights.count; i++) {
    shared *owner = program->weights.items[i]->owner;
    if (owner && share_drop(program->options.weights, owner)) aligned_free(owner);
  }
  arena_free(&program->memory);
}

static char *start_of(const fast_buffer *buffer, const unit_arguments *arguments) {
  switch (buffer->space) {
  case FAST_INPUT: return (char *)arguments->inputs[buffer->binding];
  case FAST_OUTPUT: return arguments->outputs[buffer->binding];
  case FAST_VARIABLE: return (char *)arguments->weights[buffer->binding];
  case FAST_MOVED: return start_of(buffer->place, arguments);
  case FAST_WEIGHT: return (char *)buffer->data;
  case FAST_HEAP: break;
  }
  return (char *)arguments->heap + (0 - (uintptr_t)arguments->heap) % FAST_ALIGNMENT + buffer->offset;
}

static void *address_of(const fast_view *view, const unit_arguments *arguments) {
  return view->buffer ? cpu_at(start_of(view->buffer, arguments), view->type, view->offset) : NULL;
}

typedef struct program_run {
  cpu_control control;
  const fast_program *program;
} program_run;

static uint32_t *find_predicate(const cpu_control *control, ir_value v) {
  return (void *)start_of(((const program_run *)control)->program->places[v], control->arguments);
}

static bool is_variable(const fast_buffer *buffer) {
  while (buffer && buffer->space == FAST_MOVED) buffer = buffer->place;
  return buffer && buffer->space == FAST_VARIABLE;
}

static tn_status run_steps(cpu_control *control, size_t first, size_t end) {
  const program_run *run = (const program_run *)control;
  const fast_program *program = run->program;
  const unit_arguments *arguments = control->arguments;
  first = first ? program->marker_steps[first - 1] + 1 : 0;
  end = end < program->plan->steps.count ? program->marker_steps[end] : program->steps.count;
  fast_call call = {program, .seed = arguments->seed};
  for (size_t i = first; i < end; i++) {
    const fast_step *step = &program->steps.items[i];
    double start = arguments->step_seconds ? clock_seconds() : 0;
    for (int k = 0; k < step->in_count; k++) call.in[k] = address_of(&step->in[k], arguments);
    call.out = address_of(&step->out, arguments);
    call.scratch = step->scratch ? start_of(step->scratch, arguments) : NULL;
    TRY(cpu_control_step(control, step->root, is_variable(step->out.buffer)));
    TRY(step->kernel->run(step, &call));
    if (arguments->step_seconds) arguments->step_seconds[i] += clock_seconds() - start;
  }
  return TN_OK;
}

tn_status fast_run(const fast_program *program, const unit_arguments *arguments) {
  double *step_seconds = arguments->step_seconds;
  if (step_seconds) memset(step_seconds, 0, program->steps.count * sizeof *step_seconds);
  program_run run = {{program->plan, arguments, run_steps, find_predicate}, program};
  return cpu_control_run(&run.control);
}

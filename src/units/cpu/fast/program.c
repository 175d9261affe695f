// A program's weights, and running it.
#include "base/host.h"
#include "base/interrupt.h"
#include "ir/constant.h"
#include "units/cpu/fast/product.h"

#include <inttypes.h>
#include <string.h>

typedef struct stored_weight {
  shared sharing;
  _Alignas(FAST_ALIGNMENT) char data[];
} stored_weight;

typedef struct packing {
  const ir_graph *graph;
  const fast_buffer *buffer;
  stored_weight *made;
  arena scratch;
} packing;

static tn_status pack(void *context) {
  packing *job = context;
  const fast_buffer *buffer = job->buffer;
  const void *dense;
  TRY(ir_constant_compute(job->graph, buffer->constant, &job->scratch, &dense));
  if (buffer->pack) return buffer->pack(buffer->packer, dense, job->made->data);
  memcpy(job->made->data, dense, buffer->bytes);
  return TN_OK;
}

static tn_status make_weight(const fast_program *program, fast_buffer *buffer) {
  size_t bytes = sizeof(stored_weight) + (size_t)round_up((int64_t)buffer->bytes, FAST_ALIGNMENT);
  packing job = {program->graph, buffer, aligned_allocate(FAST_ALIGNMENT, bytes)};
  if (!job.made)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for %" PRIu64 " bytes", buffer->bytes);
  tn_status status = arena_guard(pack, &job);
  arena_free(&job.scratch);
  job.made->sharing.key = buffer->key;
  if (status == TN_OK) buffer->owner = share_add(program->options.weights, &job.made->sharing);
  if (buffer->owner != &job.made->sharing) aligned_free(job.made);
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

static char *start_of(const fast_buffer *buffer, const cpu_arguments *arguments) {
  switch (buffer->space) {
  case FAST_INPUT: return (char *)arguments->inputs[buffer->binding];
  case FAST_OUTPUT: return arguments->outputs[buffer->binding];
  case FAST_WEIGHT: return (char *)buffer->data;
  case FAST_HEAP: break;
  }
  return (char *)arguments->heap + (0 - (uintptr_t)arguments->heap) % FAST_ALIGNMENT + buffer->offset;
}

static void *address_of(const fast_view *view, const cpu_arguments *arguments) {
  return view->buffer ? cpu_at(start_of(view->buffer, arguments), view->type, view->offset) : NULL;
}

tn_status fast_run(const fast_program *program, const cpu_arguments *arguments, double *step_seconds) {
  fast_call call = {program, .seed = arguments->seed};
  for (size_t i = 0; i < program->steps.count; i++) {
    const fast_step *step = &program->steps.items[i];
    double start = step_seconds ? clock_seconds() : 0;
    for (int k = 0; k < step->in_count; k++) call.in[k] = address_of(&step->in[k], arguments);
    call.out = address_of(&step->out, arguments);
    call.scratch = step->scratch ? start_of(step->scratch, arguments) : NULL;
    TRY(interrupt_check());
    TRY(step->kernel->run(step, &call));
    if (step_seconds) step_seconds[i] = clock_seconds() - start;
  }
  return TN_OK;
}

typedef struct task_call {
  cpu_task task;
  const fast_step *step;
  const fast_call *call;
  void (*work)(const cpu_task *task, const fast_step *step, const fast_call *call);
} task_call;

static tn_status call_task(void *context) {
  const task_call *job = context;
  job->work(&job->task, job->step, job->call);
  return TN_OK;
}

tn_status fast_run_task(const fast_step *step, const fast_call *call,
                        void (*work)(const cpu_task *task, const fast_step *step, const fast_call *call)) {
  arena scratch = {0};
  task_call job = {{.threads = call->program->options.threads, .scratch = &scratch}, step, call, work};
  tn_status status = arena_guard(call_task, &job);
  arena_free(&scratch);
  return status;
}

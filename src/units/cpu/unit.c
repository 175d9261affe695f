// The cpu unit: the fast path, or the portable kernels one node at a time where nothing may be fused.
#include "units/unit.h"

#include "ir/shape.h"
#include "units/cpu/fast/fast.h"

#include <tenon/placement.h>

typedef struct cpu_program {
  unit_program base;
  thread_pool *threads;
  fast_program fast; // all zeros if the plan's own steps run
} cpu_program;

const char *tn_cpu_library(void) { return fast_library_name(); }

static obstacle find_obstacle(const unit_view *view, ir_value v, bool is_computed, arena *memory) {
  (void)is_computed, (void)memory;
  if (ir_at(view->graph, v)->op != IR_CUSTOM) return (obstacle){0};
  return (obstacle){"is a kernel that has only a shader", "allow the gpu unit"};
}

static tn_status create(const unit_job *job, unit_program **program) {
  const compile_options *options = job->view.options;
  cpu_program *made = ARENA_NEW(job->view.graph->memory, cpu_program, 1);
  *made = (cpu_program){{&cpu_unit, job->plan, job->plan->heap_bytes, true}, job->threads};
  *program = &made->base;
  if (options->no_fusion) return TN_OK;
  TRY(fast_program_create(
      &made->fast, job->plan,
      &(fast_options){job->threads, job->weights, options->precision, options->is_decoder}));
  made->base = (unit_program){&cpu_unit, job->plan, made->fast.heap_bytes, false, made->fast.weight_bytes};
  return TN_OK;
}

static tn_status list_tasks(unit_program *program, const unit_job *job, size_t *count) {
  (void)job;
  *count = fast_program_job_count(&((cpu_program *)program)->fast);
  return TN_OK;
}

static tn_status run_task(unit_program *program, size_t index) {
  return fast_program_run_job(&((cpu_program *)program)->fast, index);
}

static void destroy(unit_program *program) { fast_program_destroy(&((cpu_program *)program)->fast); }

static tn_status run(const unit_program *program, const unit_arguments *arguments) {
  const cpu_program *own = (const cpu_program *)program;
  return own->fast.graph ? fast_run(&own->fast, arguments) : cpu_run(own->threads, program->plan, arguments);
}

static uint64_t bytes_of(const fast_view *view) {
  return (uint64_t)shape_elements(&view->shape) * tn_type_size(view->type);
}

static unit_steps list_steps(const unit_program *program, arena *memory) {
  const fast_program *fast = &((const cpu_program *)program)->fast;
  if (!fast->graph) return unit_list_plan_steps(program, memory);
  unit_steps steps = {0};
  for (size_t index = 0; index < fast->steps.count; index++) {
    const fast_step *source = &fast->steps.items[index];
    tn_step shown = {.unit = TN_UNIT_CPU,
                     .kernel = source->name,
                     .type = source->out.type,
                     .shape = *ir_shape(fast->graph, source->root),
                     .barrier = index > 0,
                     .bytes = bytes_of(&source->out),
                     .depth = (uint32_t)source->depth};
    for (int i = 0; i < source->in_count; i++) shown.bytes += bytes_of(&source->in[i]);
    ARRAY_PUSH(memory, steps.list, (unit_step){shown, source->root, source->values});
  }
  return steps;
}

const unit_calls cpu_unit = {true, find_obstacle, create, list_tasks, run_task,
                             NULL, destroy,       run,    list_steps};

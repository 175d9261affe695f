// The gpu and matrix units, which run a plan as a vulkan_program.
#include "units/vulkan/obstacle.h"
#include "units/vulkan/program.h"
#include "units/vulkan/spills.h"
#include "units/vulkan/tuner.h"

#include <stdlib.h>

static obstacle find_obstacle(const unit_view *view, ir_value v, bool is_computed, arena *memory) {
  return (is_computed ? device_obstacle : device_tensor_obstacle)(view->graph, &view->options->target, v,
                                                                  memory);
}

static tn_status create(const unit_job *job, unit_program **program) {
  *program = &ARENA_NEW(job->view.graph->memory, vulkan_program, 1)->base;
  **program = (unit_program){&vulkan_unit, job->plan, job->plan->heap_bytes, true};
  return TN_OK;
}

// Each task is a shader that the device does not have yet.
static tn_status list_tasks(unit_program *program, const unit_job *job, size_t *count) {
  vulkan_program *own = (vulkan_program *)program;
  vulkan_device *device = job->view.processor;
  int *variants = ARENA_NEW(job->view.graph->memory, int, job->plan->steps.count);
  const char *forced = getenv("TENON_VARIANT");
  if (forced && forced[0]) {
    TRY(vulkan_force_variant(job, (int)strtol(forced, NULL, 10), variants));
  } else {
    if (device->physical.counts_spills && !job->is_described) TRY(vulkan_avoid_spills(job, variants));
    if (job->tunes) TRY(vulkan_tune(job, variants));
  }
  TRY(vulkan_program_generate(own, device, job->view.caps, job->plan, job->threads, job->history, variants));
  own->in_frame = job->in_frame;
  *count = own->missing.count;
  return TN_OK;
}

static tn_status run_task(unit_program *program, size_t index) {
  return vulkan_program_compile((vulkan_program *)program, index);
}

static tn_status link_program(unit_program *program, const unit_links *links) {
  return vulkan_program_link((vulkan_program *)program, links->addresses, links->step_codes,
                             links->watch_codes);
}

static void destroy(unit_program *program) { vulkan_program_destroy((vulkan_program *)program); }

static unit_steps list_steps(const unit_program *program, arena *memory) {
  const vulkan_program *own = (const vulkan_program *)program;
  unit_steps steps = unit_list_plan_steps(program, memory);
  for (size_t i = 0; i < own->dispatches.count; i++) {
    const vulkan_dispatch *dispatch = &own->dispatches.items[i];
    if (dispatch->pipeline == VK_NULL_HANDLE) continue;
    tn_step *step = &steps.list.items[dispatch->step].shown;
    if (!dispatch->is_verdict)
      step->kernel = step->dispatches ? arena_format(memory, "%s, then %s", step->kernel, dispatch->name)
                                      : dispatch->name;
    step->dispatches++;
    steps.barriers += dispatch->barrier && i > 0;
  }
  return steps;
}

const unit_calls vulkan_unit = {true,         find_obstacle, create, list_tasks, run_task,
                                link_program, destroy,       NULL,   list_steps};

#include "runtime/execute/runner.h"

#include "runtime/objects/variable.h"

#include <stdlib.h>
#include <string.h>

struct runner {
  object base;
  struct runner *next;
  region host_heap;
  round_trip *trip;
  kept_memory *kept;
  struct runner **segment_runners;
  size_t segment_count;
};

static void clear_runner(void *self) {
  runner *r = self;
  object_release(r->trip);
  object_release(r->kept);
  region_destroy(r->base.device, &r->host_heap);
  for (size_t i = 0; i < r->segment_count; i++) object_release(r->segment_runners[i]);
  free((void *)r->segment_runners);
}

tn_status runner_take(tn_pipeline *pipeline, runner **result) {
  mutex_lock(pipeline->cache_lock);
  *result = pipeline->idle_runners;
  if (*result) pipeline->idle_runners = (*result)->next;
  mutex_unlock(pipeline->cache_lock);
  if (!*result) *result = object_create(sizeof **result, clear_runner, pipeline->base.device);
  return *result ? TN_OK : TN_ERROR_MEMORY;
}

void runner_return(tn_pipeline *pipeline, runner *r) {
  if (!r) return;
  mutex_lock(pipeline->cache_lock);
  r->next = pipeline->idle_runners;
  pipeline->idle_runners = r;
  mutex_unlock(pipeline->cache_lock);
}

void runners_clear(tn_pipeline *pipeline) {
  for (runner *r = pipeline->idle_runners, *next; r; r = next) {
    next = r->next;
    object_release(r);
  }
}

tn_status runner_kept_memory(runner *r, kept_memory **kept) {
  tn_status status = kept_reset(r->base.device, &r->kept);
  *kept = r->kept;
  return status;
}

const vulkan_pass *runner_last_pass(const runner *r) { return &r->trip->pass; }

static void *host_heap_of(const runner *r, const host_pass *pass) {
  return pass->heap ? pass->heap : r->host_heap.host;
}

static tn_status runner_of_segment(runner *r, size_t index, runner **result) {
  for (; r->segment_count <= index; r->segment_count++) {
    runner **grown = (runner **)realloc((void *)r->segment_runners, (r->segment_count + 1) * sizeof *grown);
    if (!grown) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
    r->segment_runners = grown;
    grown[r->segment_count] = object_create(sizeof *r, clear_runner, r->base.device);
    if (!grown[r->segment_count]) return TN_ERROR_MEMORY;
  }
  *result = r->segment_runners[index];
  return TN_OK;
}

tn_status runner_enter_segment(runner *r, const specialisation *s, size_t index, const host_pass *whole,
                               runner **own, host_pass *pass) {
  const segment *one = s->segments.items[index];
  char *heap = host_heap_of(r, whole);
  void **table = (void **)(heap + one->table);
  for (size_t i = 0; i < one->part->input_count + one->part->output_count; i++) {
    size_t binding = one->links[i].binding;
    if (binding == SIZE_MAX)
      table[i] = heap + one->links[i].offset;
    else
      table[i] = binding < s->input_count ? (void *)whole->inputs[binding]
                                          : whole->outputs[binding - s->input_count];
  }
  *pass = (host_pass){(const void *const *)table, table + one->part->input_count, whole->seed,
                      whole->timeout_ns, .is_trial = whole->is_trial};
  return runner_of_segment(r, index, own);
}

static tn_status run_segments(runner *r, tn_pipeline *pipeline, const specialisation *s,
                              const host_pass *pass) {
  for (size_t i = 0; i < s->segments.count; i++) {
    runner *own;
    host_pass part;
    TRY(runner_enter_segment(r, s, i, pass, &own, &part));
    TRY(runner_run(own, pipeline, s->segments.items[i]->part, &part));
  }
  return TN_OK;
}

static tn_status run_on_host(runner *r, tn_pipeline *pipeline, const specialisation *s,
                             const host_pass *pass) {
  tn_device *device = r->base.device;
  if (!pass->heap && (!r->host_heap.host || r->host_heap.bytes < s->heap_bytes)) {
    region_destroy(device, &r->host_heap);
    TRY(region_create(device, false, s->heap_bytes, &r->host_heap));
  }
  void *heap = host_heap_of(r, pass);
  if (device->validates) memset(heap, POISON, s->heap_bytes);
  if (s->segments.count) return run_segments(r, pipeline, s, pass);
  uint64_t timeout_ns = pass->timeout_ns == TN_FOREVER ? 0 : pass->timeout_ns;
  unit_arguments arguments = {pass->inputs, pass->outputs, s->host_weights,   heap,
                              pass->seed,   timeout_ns,    pass->step_seconds};
  return variables_run_on_host(s->graph, device, s->program, &arguments);
}

static tn_status run_on_device(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  tn_status status = round_trip_start(&r->trip, s, pass, NULL);
  if (status == TN_OK && pass->while_waiting) pass->while_waiting(pass->user);
  if (status == TN_OK) status = round_trip_finish(r->trip, pipeline, pass);
  // The next run should not have to wait for this one's memory.
  if (r->trip && r->trip->flight->is_late) {
    r->trip->resident_memory = r->kept;
    r->kept = NULL;
    object_release(r->trip);
    r->trip = NULL;
  }
  return status;
}

tn_status runner_run(runner *r, tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  return s->on_device ? run_on_device(r, pipeline, s, pass) : run_on_host(r, pipeline, s, pass);
}

tn_status runner_run_once(tn_pipeline *pipeline, specialisation *s, const host_pass *pass) {
  runner *r;
  TRY(runner_take(pipeline, &r));
  tn_status status = runner_run(r, pipeline, s, pass);
  runner_return(pipeline, r);
  return status;
}

#include "runtime/pipeline/footprint.h"

#include "base/number.h"
#include "runtime/pipeline/pipeline.h"

tn_status footprint_check(const compile_job *job, const specialisation *s) {
  static const char subject[] = "its weights, heap, inputs and outputs need";
  uint64_t bytes = saturating_add(s->plan->heap_bytes, s->weight_bytes);
  for (size_t i = 0; i < s->input_count + s->output_count; i++)
    bytes = saturating_add(bytes, s->bindings[i].bytes);
  const ir_graph *g = s->plan->graph;
  for (size_t i = 0; i < g->variables.count; i++) {
    ir_value v = g->variables.items[i].source;
    bytes = saturating_add(bytes, (uint64_t)ir_elements(g, v) * tn_type_size(ir_type(g, v)));
  }
  if (s->on_device) TRY(limit_check(LIMIT_DEVICE_BYTES, bytes, subject));
  bool is_on_host = !s->on_device || job->pipeline->base.device->info.shares_memory;
  return is_on_host ? limit_check(LIMIT_HOST_BYTES, bytes, subject) : TN_OK;
}

#include "report/steps.h"

#include <math.h>

const char *step_layers_text(const tn_step *step) {
  enum { MOST_SHOWN = 4 };
  size_t count = step->layer_count;
  if (count > MOST_SHOWN)
    return text_of("%s, %zu more, %s", step->layers[0], count - 2, step->layers[count - 1]);
  const char *text = "";
  for (size_t i = 0; i < count; i++) text = listed(text, step->layers[i]);
  return text;
}

void json_step_fields(json *out, const tn_step *step) {
  json_string(out, "unit", tn_unit_name(step->unit));
  json_string(out, "kernel", step->kernel);
  json_strings(out, "layers", step->layers, step->layer_count);
  json_strings(out, "operators", step->layer_kinds, step->layer_count);
  json_string(out, "reason", step->reason);
  json_string(out, "type", tn_type_name(step->type));
  json_shape(out, "shape", &step->shape);
  json_integer(out, "dispatches", step->dispatches);
  json_bool(out, "barrier", step->barrier);
  json_bool(out, "copy", step->is_copy);
  json_integer(out, "depth", step->depth);
  json_number(out, "ms", step->ms < 0 ? NAN : step->ms);
  json_integer(out, "flops", (int64_t)step->flops);
  json_integer(out, "bytes", (int64_t)step->bytes);
}

void json_plan_fields(json *out, const tn_plan_info *plan) {
  json_integer(out, "dispatches", (int64_t)plan->dispatches);
  json_integer(out, "barriers", (int64_t)plan->barriers);
  json_integer(out, "host_waits", (int64_t)plan->host_waits);
  json_integer(out, "heap_bytes", (int64_t)plan->heap_bytes);
  json_integer(out, "weight_bytes", (int64_t)plan->weight_bytes);
  json_integer(out, "flops", (int64_t)plan->flops);
}

void print_plan_totals(const tn_plan_info *plan) {
  printf("Steps: %zu. Dispatches: %zu. Barriers: %zu. Host waits: %zu. Heap: %s. Weights: %s. GFLOP: %.3g.\n",
         plan->step_count, plan->dispatches, plan->barriers, plan->host_waits, bytes_text(plan->heap_bytes),
         bytes_text(plan->weight_bytes), (double)plan->flops / 1e9);
}

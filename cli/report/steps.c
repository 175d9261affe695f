#include "report/steps.h"

const char *step_layers_text(const tn_step *step) {
  enum { MOST_SHOWN = 4 };
  size_t count = step->layer_count;
  if (count > MOST_SHOWN)
    return text_of("%s, %zu more, %s", step->layers[0], count - 2, step->layers[count - 1]);
  const char *text = "";
  for (size_t i = 0; i < count; i++) text = listed(text, step->layers[i]);
  return text;
}

static json_t *json_count(int32_t count) { return count < 0 ? json_null() : json_size((size_t)count); }

json_t *step_json(const tn_step *step) {
  return OBJECT({"unit", json_text(tn_unit_name(step->unit))}, {"kernel", json_text(step->kernel)},
                {"layers", json_texts(step->layers, step->layer_count)},
                {"operators", json_texts(step->layer_kinds, step->layer_count)},
                {"reason", json_text(step->reason)}, {"type", json_text(tn_type_name(step->type))},
                {"shape", json_shape(&step->shape)}, {"dispatches", json_size(step->dispatches)},
                {"barrier", json_boolean(step->barrier)}, {"copy", json_boolean(step->is_copy)},
                {"depth", json_size(step->depth)}, {"ms", json_time(step->ms)},
                {"flops", json_size(step->flops)}, {"bytes", json_size(step->bytes)},
                {"registers", json_count(step->registers)}, {"spills", json_count(step->spills)});
}

void add_plan_totals(json_t *report, const tn_plan_info *plan) {
  WITH(report, {"dispatches", json_size(plan->dispatches)}, {"barriers", json_size(plan->barriers)},
       {"host_waits", json_size(plan->host_waits)}, {"heap_bytes", json_size(plan->heap_bytes)},
       {"weight_bytes", json_size(plan->weight_bytes)}, {"flops", json_size(plan->flops)});
}

void print_plan_totals(const tn_plan_info *plan) {
  printf("Steps: %zu. Dispatches: %zu. Barriers: %zu. Host waits: %zu. Heap: %s. Weights: %s. GFLOP: %.3g.\n",
         plan->step_count, plan->dispatches, plan->barriers, plan->host_waits, bytes_text(plan->heap_bytes),
         bytes_text(plan->weight_bytes), (double)plan->flops / 1e9);
}

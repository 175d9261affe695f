#include "runtime/fault.h"

#include <inttypes.h>

#define BAD_VALUE "an index is out of range, or another value in its input is not allowed"

static const char *name_suspects(const plan *p, const plan_step *step, arena *scratch) {
  text names = {.memory = scratch};
  plan_values values = plan_step_values(p, step, scratch);
  uint32_t last = UINT32_MAX;
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(p->graph, values.items[i]);
    if (!ir_can_fault(node) || node->layer == last) continue;
    last = node->layer;
    const ir_layer *layer = &p->graph->layers.items[last];
    text_format(&names, "%slayer \"%s\" (%s)", names.length ? " or " : "", layer->name, layer->kind);
  }
  return text_string(&names);
}

// Empty if the step can't raise the fault.
static const char *describe_fault(const plan *p, const plan_step *step, arena *scratch) {
  if (plan_step_has_kernel(step)) {
    const char *names = name_suspects(p, step, scratch);
    return names[0] ? arena_format(scratch, "%s: " BAD_VALUE, names) : "";
  }
  if (step->kind != PLAN_END_LOOP || !step->block->faults_at_bound) return "";
  const ir_layer *layer = &p->graph->layers.items[ir_at(p->graph, step->root)->layer];
  return arena_format(scratch,
                      "layer \"%s\" (%s): the loop had not stopped at its bound of %" PRId64
                      " trips. Raise the bound, or check its condition.",
                      layer->name, layer->kind, step->block->most_trips);
}

const uint32_t *fault_codes_assign(fault_codes *codes, const plan *p, arena *scratch) {
  codes->by_message.memory = &codes->memory;
  uint32_t *assigned = ARENA_NEW(scratch, uint32_t, p->steps.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const char *message = describe_fault(p, &p->steps.items[i], scratch);
    if (!message[0]) continue;
    hash128 key = hash_string((hash128){0}, message);
    if (!hash_table_get(&codes->by_message, key)) {
      ARRAY_PUSH(&codes->memory, codes->messages, arena_string(&codes->memory, message));
      hash_table_set(&codes->by_message, key, codes->messages.count);
    }
    assigned[i] = hash_table_get(&codes->by_message, key);
  }
  return assigned;
}

tn_status fault_codes_report(const fault_codes *codes, uint32_t code) {
  return fail(TN_ERROR_ARGUMENT, "%s",
              code - 1 < codes->messages.count ? codes->messages.items[code - 1] : "a layer: " BAD_VALUE);
}

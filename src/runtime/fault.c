#include "runtime/fault.h"

static bool can_fault(const ir_node *node) {
  return node->op == IR_GATHER || node->op == IR_SCATTER || (node->op == IR_MAP && node->scalar == IR_CHECK);
}

// Empty if the step can't raise the fault.
static const char *name_suspects(const plan *p, const plan_step *step, arena *scratch) {
  text names = {.memory = scratch};
  plan_values values = plan_step_values(p, step, scratch);
  uint32_t last = UINT32_MAX;
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(p->graph, values.items[i]);
    if (!can_fault(node) || node->layer == last) continue;
    last = node->layer;
    const ir_layer *layer = &p->graph->layers.items[last];
    text_format(&names, "%slayer \"%s\" (%s)", names.length ? " or " : "", layer->name, layer->kind);
  }
  return text_string(&names);
}

const uint32_t *fault_codes_assign(fault_codes *codes, const plan *p, arena *scratch) {
  codes->by_layers.memory = &codes->memory;
  uint32_t *assigned = ARENA_NEW(scratch, uint32_t, p->steps.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const char *names = name_suspects(p, &p->steps.items[i], scratch);
    if (!names[0]) continue;
    hash128 key = hash_string((hash128){0}, names);
    if (!hash_table_get(&codes->by_layers, key)) {
      ARRAY_PUSH(&codes->memory, codes->layers, arena_string(&codes->memory, names));
      hash_table_set(&codes->by_layers, key, codes->layers.count);
    }
    assigned[i] = hash_table_get(&codes->by_layers, key);
  }
  return assigned;
}

tn_status fault_codes_report(const fault_codes *codes, uint32_t code) {
  return fail(TN_ERROR_ARGUMENT, "%s: an index is out of range, or another value in its input is not allowed",
              code - 1 < codes->layers.count ? codes->layers.items[code - 1] : "a layer");
}

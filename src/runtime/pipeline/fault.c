#include "runtime/pipeline/fault.h"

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

static uint32_t code_of(fault_codes *codes, fault wanted) {
  codes->by_message.memory = &codes->memory;
  hash128 key = hash_string((hash128){wanted.generation}, wanted.message);
  if (!hash_table_get(&codes->by_message, key)) {
    wanted.message = arena_string(&codes->memory, wanted.message);
    if (wanted.layer) wanted.layer = arena_string(&codes->memory, wanted.layer);
    ARRAY_PUSH(&codes->memory, codes->faults, wanted);
    hash_table_set(&codes->by_message, key, codes->faults.count);
  }
  return hash_table_get(&codes->by_message, key);
}

const uint32_t *fault_codes_assign(fault_codes *codes, const plan *p, arena *scratch) {
  uint32_t *assigned = ARENA_NEW(scratch, uint32_t, p->steps.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const char *message = describe_fault(p, &p->steps.items[i], scratch);
    if (message[0]) assigned[i] = code_of(codes, (fault){message});
  }
  return assigned;
}

// With no message if the watch can't fail that way.
static fault fault_of_watch(const plan *p, plan_watch watch, bool is_high) {
  switch (watch.subject) {
  case WATCH_ROOT:
  case WATCH_CEILING:
    return is_high ? (fault){"its result is too large for fp16", TN_NEEDS_LARGE}
                   : (fault){"its result is too small for fp16", TN_NEEDS_SMALL};
  case WATCH_SUMS:
    if (is_high) return (fault){0};
    return p->steps.items[watch.step].factors == PLAN_WHOLE
               ? (fault){"its weights magnify inputs that are too small for fp16", TN_NEEDS_SMALL}
               : (fault){"its operands lie too far apart for fp16", TN_NEEDS_FP32};
  case WATCH_ARITHMETIC:
    return is_high
               ? (fault){"it made NaN or an infinity of numbers that fp16 had rounded", TN_NEEDS_FP32, true}
               : (fault){0};
  case WATCH_OUTPUT:
  case WATCH_INDICES: return (fault){0};
  default:
    return is_high ? (fault){"an operand is too large for fp16", TN_NEEDS_LARGE}
                   : (fault){"an operand is too small for fp16", TN_NEEDS_SMALL};
  }
}

const watch_codes *fault_codes_of_watches(fault_codes *codes, const plan *p, uint32_t generation,
                                          arena *scratch) {
  watch_codes *assigned = ARENA_NEW(scratch, watch_codes, p->watches.count);
  for (size_t i = 0; i < p->watches.count; i++) {
    plan_watch watch = p->watches.items[i];
    const ir_layer *layer = &p->graph->layers.items[watch.layer];
    if (watch.subject == WATCH_INDICES)
      assigned[i].high = code_of(codes, (fault){describe_fault(p, &p->steps.items[watch.step], scratch)});
    for (int is_high = 0; is_high < 2; is_high++) {
      fault found = fault_of_watch(p, watch, is_high);
      if (!found.message) continue;
      const char *message =
          arena_format(scratch, "layer \"%s\" (%s): %s", layer->name, layer->kind, found.message);
      *(is_high ? &assigned[i].high : &assigned[i].low) =
          code_of(codes, (fault){message, found.need, found.has_earlier_cause, layer->name, generation});
    }
  }
  return assigned;
}

bool fault_is_of_fp16(const fault_codes *codes, uint32_t code) {
  return code - 1 < codes->faults.count && codes->faults.items[code - 1].need;
}

tn_status fault_codes_report(fault_codes *codes, uint32_t code) {
  if (code - 1 >= codes->faults.count) return fail(TN_ERROR_ARGUMENT, "a layer: " BAD_VALUE);
  fault *found = &codes->faults.items[code - 1];
  if (!found->need) return fail(TN_ERROR_ARGUMENT, "%s", found->message);
  found->is_reported = true;
  return fail(TN_ERROR_RANGE,
              "%s, so the pass's results are wrong. Repair the pipeline, or compile it with samples.",
              found->message);
}

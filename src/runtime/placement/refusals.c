// Says which layers can't run where they must, why, and what would let them.
#include "plan/traits.h"
#include "runtime/placement/placement.h"

#define MOST_NAMED 8

typedef struct refusals {
  const compile_job *job;
  const ir_graph *graph;
  text message;
  size_t count;
} refusals;

static void refuse(refusals *r, size_t index, int unit, obstacle found, bool names_unit) {
  const ir_layer *layer = &r->graph->layers.items[index];
  const tn_compile_desc *desc = r->job->ahead;
  if (desc && desc->on_obstacle)
    desc->on_obstacle(desc->user,
                      &(tn_obstacle){layer->name, layer->kind, unit_at(unit), found.cause, found.fix});
  if (r->count++ >= MOST_NAMED) return;
  text_format(&r->message, "%s%s%s%slayer \"%s\" (%s) %s (%s)", r->count > 1 ? "; " : "",
              names_unit ? "on " : "", names_unit ? tn_unit_name(unit_at(unit)) : "", names_unit ? ", " : "",
              layer->name, layer->kind, found.cause, found.fix);
}

static const char *refusal_text(refusals *r) {
  if (r->count > MOST_NAMED) text_format(&r->message, "; and %zu more", r->count - MOST_NAMED);
  return text_string(&r->message);
}

static tn_status fail_pin(refusals *r, const tn_pin *pin) {
  return fail(TN_ERROR_UNSUPPORTED, "the pin \"%s\" can't be honoured on the %s unit: %s", pin->layers,
              tn_unit_name(pin->unit), refusal_text(r));
}

static tn_status check_pins(refusals *r, const placement *p) {
  const tn_pin *broken = NULL;
  for (size_t i = 0; i < p->layer_count; i++) {
    const placed_layer *layer = &p->layers[i];
    if (!layer->is_live || !layer->pin || layer->units || (broken && layer->pin != broken)) continue;
    broken = layer->pin;
    obstacle found = layer->obstacles[unit_index(broken->unit)];
    refuse(r, i, unit_index(broken->unit),
           found.cause ? found : (obstacle){"is in a pipeline that has images", "pin it to the gpu unit"},
           false);
  }
  return broken ? fail_pin(r, broken) : TN_OK;
}

static tn_units common_sides(const placement *p, bool with_pins) {
  tn_units common = side_of(p->allowed & DEVICE_UNITS) | p->allowed;
  for (size_t i = 0; i < p->layer_count; i++) {
    const placed_layer *layer = &p->layers[i];
    if (layer->is_live && (with_pins || !layer->pin))
      common &= side_of(layer->units & DEVICE_UNITS) | layer->units;
  }
  return common;
}

static tn_status fail_whole_with_pin(const placement *p) {
  const placed_layer *layer = p->layers + p->layer_count - 1;
  while (!layer->is_live || !layer->pin) layer--;
  return fail(TN_ERROR_UNSUPPORTED,
              "the pin \"%s\" can't be honoured: %s, and another layer can't be on that one",
              layer->pin->layers, p->stays_whole);
}

tn_status placement_check(const compile_job *job, const ir_graph *g, placement *p) {
  refusals r = {job, g, {.memory = &p->memory}};
  TRY(check_pins(&r, p));
  bool is_stuck = p->stays_whole && !common_sides(p, true);
  if (is_stuck && common_sides(p, false)) return fail_whole_with_pin(p);
  // The device's two units have the same obstacles here.
  tn_units named = p->allowed & TN_UNIT_GPU ? p->allowed & ~(tn_units)TN_UNIT_MATRIX : p->allowed;
  bool has_several = named & (named - 1);
  for (size_t i = 0; i < p->layer_count; i++) {
    const placed_layer *layer = &p->layers[i];
    for (int unit = 0; unit < UNIT_COUNT && layer->is_live && (is_stuck || !layer->units); unit++)
      if (named & unit_at(unit) && layer->obstacles[unit].cause)
        refuse(&r, i, unit, layer->obstacles[unit], has_several);
  }
  if (!r.count) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "the %s unit%s can't run the model: %s.%s", units_name(named, &p->memory),
              has_several ? "s" : "", refusal_text(&r),
              p->allowed & TN_UNIT_CPU ? "" : " Allow the cpu unit.");
}

enum { ON_MATRIX = 1, REFUSED = 2 };

static uint8_t *find_matrix_layers(const plan *steps, placement *p) {
  uint8_t *states = ARENA_NEW(&p->memory, uint8_t, steps->graph->layers.count);
  for (const plan_step *step = steps->steps.items; step && step < steps->steps.items + steps->steps.count;
       step++) {
    plan_values values =
        step->unit == TN_UNIT_MATRIX ? plan_step_values(steps, step, &p->memory) : (plan_values){0};
    for (size_t i = 0; i < values.count; i++) states[ir_at(steps->graph, values.items[i])->layer] = ON_MATRIX;
  }
  return states;
}

static obstacle step_obstacle(const ir_graph *g, const plan_step *step, arena *memory) {
  const ir_node *anchor = ir_at(g, step->anchor);
  bool is_product = step->anchor && (anchor->op == IR_ATTENTION || node_is_product(g, anchor));
  return (obstacle){arena_format(memory, "can't use it: %s", step->reason),
                    is_product ? "use the fp16 precision" : "let it run on the gpu unit"};
}

// With the matrix unit alone, each step must be on it. A pinned layer needs only to have a step there.
tn_status placement_check_steps(const compile_job *job, const plan *steps, placement *p) {
  bool is_alone = p->allowed == TN_UNIT_MATRIX;
  if (!is_alone && !job->pipeline->steering.pin_count) return TN_OK;
  refusals r = {job, steps->graph, {.memory = &p->memory}};
  uint8_t *states = find_matrix_layers(steps, p);
  const tn_pin *broken = NULL;
  for (const plan_step *step = steps->steps.items; step && step < steps->steps.items + steps->steps.count;
       step++) {
    if (step->unit == TN_UNIT_MATRIX || !plan_step_has_kernel(step)) continue;
    ir_value lead = step->anchor ? step->anchor : step->root;
    plan_values values = is_alone ? (plan_values){&lead, 1} : plan_step_values(steps, step, &p->memory);
    for (size_t i = 0; i < values.count; i++) {
      const ir_node *node = ir_at(steps->graph, values.items[i]);
      const placed_layer *layer = &p->layers[steps->graph->layers.items[node->layer].place];
      bool breaks_pin =
          layer->pinned_to == TN_UNIT_MATRIX && !states[node->layer] && (!broken || broken == layer->pin);
      if (node->is_constant || states[node->layer] == REFUSED || !(is_alone || breaks_pin)) continue;
      states[node->layer] = REFUSED;
      broken = layer->pin;
      refuse(&r, node->layer, AT_MATRIX, step_obstacle(steps->graph, step, &p->memory), false);
    }
  }
  if (!r.count) return TN_OK;
  if (!is_alone) return fail_pin(&r, broken);
  return fail(TN_ERROR_UNSUPPORTED, "only the matrix unit is allowed, but %s. Allow the gpu unit too.",
              refusal_text(&r));
}

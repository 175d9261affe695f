#include "runtime/pipeline/steering.h"

#include "runtime/pipeline/pipeline.h"

#include <string.h>

#define DEFAULT_BUDGET_MS 1000
#define THOROUGH_BUDGET_MS 60000
#define OPERATOR_PREFIX "op:"

const char *units_name(tn_units units, arena *memory) {
  text name = {.memory = memory};
  for (int i = 0; i < UNIT_COUNT; i++)
    if (units & unit_at(i)) text_format(&name, "%s%s", name.length ? "," : "", tn_unit_name(unit_at(i)));
  return text_string(&name);
}

static tn_status choose_units(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  const tn_device *device = pipeline->base.device;
  steering *asked = &pipeline->steering;
  tn_units plugged = desc->plugin ? TN_UNIT_NPU : 0;
  tn_units wanted = desc->units ? desc->units : device->default_units | plugged;
  asked->present = device->info.units | plugged;
  if (!pipeline->caps.matrix_m) asked->present &= ~(tn_units)TN_UNIT_MATRIX;
  asked->allowed = wanted & asked->present;
  if (desc->range_count && asked->allowed & DEVICE_UNITS) asked->allowed &= DEVICE_UNITS;
  pipeline->options.target.units = asked->allowed & ~(tn_units)TN_UNIT_NPU;
  if (asked->allowed) return TN_OK;
  if (wanted == TN_UNIT_NPU)
    return fail(TN_ERROR_UNSUPPORTED, "the npu unit is a plug-in, and none was given. Give one.");
  if (wanted & device->info.units)
    return fail(TN_ERROR_UNSUPPORTED, "the package's shaders for this device are not for the matrix unit");
  return device_choose_units(device, wanted, &asked->allowed);
}

static tn_status take_pin(tn_pipeline *pipeline, const tn_pin *pin, tn_pin *kept) {
  const steering *asked = &pipeline->steering;
  tn_units unit = pin->unit;
  if (!unit || unit & (unit - 1) || unit > TN_UNIT_NPU)
    return fail(TN_ERROR_ARGUMENT, "the pin \"%s\" has 0x%x, which is not one unit", pin->layers, unit);
  if (!(asked->allowed & unit))
    return fail(TN_ERROR_UNSUPPORTED,
                "the pin \"%s\" can't be honoured: the %s unit is %s. The units are %s.", pin->layers,
                tn_unit_name(pin->unit), asked->present & unit ? "not allowed" : "not present",
                units_name(asked->allowed, &pipeline->memory));
  *kept = (tn_pin){arena_string(&pipeline->memory, pin->layers), pin->unit};
  return TN_OK;
}

tn_status steering_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  steering *asked = &pipeline->steering;
  if ((unsigned)desc->placement > TN_PLACEMENT_ESTIMATE)
    return fail(TN_ERROR_ARGUMENT, "%d is not a way of placement", (int)desc->placement);
  if ((unsigned)desc->data_home > TN_DATA_DEVICE)
    return fail(TN_ERROR_ARGUMENT, "%d is not a home for data", (int)desc->data_home);
  if (desc->plugin) TRY(object_check(desc->plugin, "plug-in"));
  double usual_budget = desc->placement == TN_PLACEMENT_MEASURE ? THOROUGH_BUDGET_MS : DEFAULT_BUDGET_MS;
  *asked = (steering){.mode = desc->placement,
                      .home = desc->data_home,
                      .budget_ms =
                          desc->placement_budget_ns ? (double)desc->placement_budget_ns / 1e6 : usual_budget,
                      .plugin = object_retain(desc->plugin)};
  TRY(choose_units(pipeline, desc));
  asked->pins = ARENA_NEW(&pipeline->memory, tn_pin, desc->pin_count);
  for (; asked->pin_count < desc->pin_count; asked->pin_count++) {
    if (!desc->pins || !desc->pins[asked->pin_count].layers)
      return fail(TN_ERROR_ARGUMENT, "the layers of pin %zu are NULL", asked->pin_count);
    TRY(take_pin(pipeline, &desc->pins[asked->pin_count], &asked->pins[asked->pin_count]));
  }
  return TN_OK;
}

static const char *next_character(const char *chars) {
  do chars++;
  while ((*chars & 0xC0) == 0x80);
  return chars;
}

// After a mismatch only the last star needs to take more, so the time is at most the lengths' product.
static bool fits_pattern(const char *pattern, const char *name) {
  const char *after_star = NULL, *retry = NULL;
  while (*name) {
    if (*pattern == '*') {
      after_star = ++pattern;
      retry = name;
    } else if (*pattern == '?' || *pattern == *name) {
      name = *pattern++ == '?' ? next_character(name) : name + 1;
    } else if (after_star) {
      pattern = after_star;
      name = retry = next_character(retry);
    } else {
      return false;
    }
  }
  return !pattern[strspn(pattern, "*")];
}

static bool is_a_name(const ir_graph *g, const char *layers) {
  for (size_t i = 0; i < g->layers.count; i++)
    if (strcmp(g->layers.items[i].name, layers) == 0) return true;
  return false;
}

static bool matches(const char *layers, bool is_name, const ir_layer *layer) {
  if (is_name) return strcmp(layers, layer->name) == 0;
  size_t prefix = strlen(OPERATOR_PREFIX);
  return strncmp(layers, OPERATOR_PREFIX, prefix) == 0 ? fits_pattern(layers + prefix, layer->kind)
                                                       : fits_pattern(layers, layer->name);
}

tn_status steering_match_pins(const steering *asked, const ir_graph *g, const bool *is_live,
                              const tn_pin **pins) {
  for (const tn_pin *pin = asked->pins; pin < asked->pins + asked->pin_count; pin++) {
    bool is_name = is_a_name(g, pin->layers), matches_any = false, matches_live = false;
    for (size_t i = 0; i < g->layers.count; i++) {
      if (!matches(pin->layers, is_name, &g->layers.items[i])) continue;
      pins[i] = pin;
      matches_any = true;
      matches_live |= is_live[i];
    }
    // A layer may lie in a later stage of the run, or in an earlier one.
    if (matches_live || g->is_partial || (matches_any && g->answers.count)) continue;
    return fail(
        TN_ERROR_ARGUMENT, "the pin \"%s\" %s. Use a name that `tenon explain --layers` lists.", pin->layers,
        matches_any ? "can't be honoured: what it matches was folded into a constant or into another layer"
                    : "matches no layer");
  }
  return TN_OK;
}

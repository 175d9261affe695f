#include "support/steering.h"
#include "support/files.h"

#include <string.h>

tn_plugin *steering_load_plugin(const options *given) {
  tn_plugin *plugin = NULL;
  if (!given->plugin && given->plugin_options) quit(EXIT_BAD_INPUT, "--plugin-options needs --plugin");
  if (!given->plugin && given->units & TN_UNIT_NPU)
    quit(EXIT_BAD_INPUT, "the npu unit is a plug-in. Give its library, with --plugin.");
  if (!given->plugin) return NULL;
  // The loader would look for a bare name only among the system's libraries.
  const char *path = path_name(given->plugin) == given->plugin && path_exists(given->plugin)
                         ? text_of("./%s", given->plugin)
                         : given->plugin;
  require(tn_plugin_load(TN_DESC(tn_plugin_desc, .path = path, .options = given->plugin_options), &plugin));
  return plugin;
}

static tn_pin read_pin(const char *word) {
  const char *equals = strrchr(word, '=');
  if (!equals || equals == word) quit(EXIT_BAD_INPUT, "--pin can't be \"%s\". Give --pin LAYERS=UNIT.", word);
  for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_NPU; unit <<= 1)
    if (strcmp(equals + 1, tn_unit_name((tn_unit)unit)) == 0)
      return (tn_pin){text_of("%.*s", (int)(equals - word), word), (tn_unit)unit};
  quit(EXIT_BAD_INPUT, "--pin %s: \"%s\" is not a unit. The units are cpu, gpu, matrix and npu.", word,
       equals + 1);
}

static tn_placement read_placement(const char *word) {
  static const char *const names[] = {
      [TN_PLACEMENT_AUTO] = "auto", [TN_PLACEMENT_MEASURE] = "measure", [TN_PLACEMENT_ESTIMATE] = "estimate"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(word, names[i]) == 0) return (tn_placement)i;
  quit(EXIT_BAD_INPUT, "--placement can't be \"%s\". Give auto, measure or estimate.", word);
}

void steering_complete(const options *given, tn_plugin *plugin, tn_compile_desc *desc) {
  tn_pin *pins = keep(given->pins.count, sizeof *pins);
  for (size_t i = 0; i < given->pins.count; i++) pins[i] = read_pin(given->pins.words[i]);
  desc->pins = pins;
  desc->pin_count = given->pins.count;
  desc->plugin = plugin;
  desc->placement_budget_ns = (uint64_t)given->budget_ms * 1000000;
  if (given->placement) desc->placement = read_placement(given->placement);
}

tn_units steering_device_units(const options *given) {
  return given->units == TN_UNIT_NPU ? TN_UNIT_CPU : given->units & ~(tn_units)TN_UNIT_NPU;
}

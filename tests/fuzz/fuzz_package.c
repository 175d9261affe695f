// A package of ONNX or of a built graph: its container as trusted, and then as untrusted through to plans.
#include "harness.h"
#include "package_mutator.h"
#include "plan.h"

#include <stdlib.h>
#include <string.h>

// Two bytes of the header's version, which nothing checks, choose among the ways to compile.
enum { CHOICES_AT = 60, MOST_PROFILES = 4 };

static tn_package *open_package(const uint8_t *file, size_t size, uint32_t flags) {
  tn_package *package = NULL;
  bool is_open = SUCCEEDS(
      tn_package_load_memory_with_limits(file, size, flags | TN_PACKAGE_BORROW, &fuzz_limits, &package));
  HOLDS(is_open == (package != NULL));
  if (!is_open) return NULL;
  const tn_package_info *info = tn_package_get_info(package);
  HOLDS(info->format >= 1 && info->format <= 2 && info->bytes == size &&
        info->shader_bytes + info->weight_bytes < size);
  HOLDS(strlen(info->version) + strlen(info->device) + strlen(info->driver) < size);
  const tn_graph_info *graph = tn_graph_get_info(info->graph);
  for (size_t i = 0; i < graph->input_count + graph->output_count; i++) {
    const tn_port *port = i < graph->input_count ? tn_graph_input(info->graph, i)
                                                 : tn_graph_output(info->graph, i - graph->input_count);
    HOLDS(strlen(port->name) < size && (!port->type || tn_type_size(port->type)));
    HOLDS(port->shape.rank >= -1 && port->shape.rank <= TN_MAX_RANK);
    for (int axis = 0; axis < port->shape.rank; axis++) HOLDS(port->shape.dims[axis] >= -1);
  }
  return package;
}

static bool has_few_profiles(const tn_compile_desc *options) {
  size_t sizes = options->profile_count;
  for (size_t i = 0; i <= options->profile_count; i++) {
    tn_profile part = i ? options->profiles[i - 1] : (tn_profile){NULL, 0, options->dims, options->dim_count};
    for (size_t dim = 0; dim < part.dim_count; dim++) sizes += part.dims[dim].value_count;
  }
  return sizes <= MOST_PROFILES;
}

// With the package's own options.
static void compile_for_host(const tn_package *package) {
  static tn_device *device;
  if (!device)
    HOLDS(SUCCEEDS(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU, .threads = 1), &device)));
  tn_pipeline *pipeline = NULL;
  if (has_few_profiles(tn_package_get_info(package)->options))
    SUCCEEDS(tn_package_compile(device, package, NULL, &pipeline));
  tn_pipeline_release(pipeline);
}

static void use_untrusted(const tn_package *package, const uint8_t *file) {
  const tn_package_info *info = tn_package_get_info(package);
  HOLDS(!info->is_trusted);
  uint64_t choices = file[CHOICES_AT] | file[CHOICES_AT + 1] << 8;
  if (choices % 2)
    compile_for_host(package);
  else
    check_chosen_plans(info->graph, choices / 2);
}

void fuzz_one(const uint8_t *data, size_t size) {
  uint8_t *file = package_repaired(data, size);
  tn_package *trusted = open_package(file, size, TN_PACKAGE_TRUSTED);
  tn_package *untrusted = trusted ? open_package(file, size, 0) : NULL;
  tn_package_release(trusted);
  if (untrusted) use_untrusted(untrusted, file);
  tn_package_release(untrusted);
  free(file);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  uint16_t choices = (uint16_t)(seed >> 8);
  if (size > CHOICES_AT + sizeof choices && seed % 4) memcpy(&choices, data + CHOICES_AT, sizeof choices);
  size_t changed = package_mutate(data, size, most, seed);
  if (!changed) return LLVMFuzzerMutate(data, size, most);
  memcpy(data + CHOICES_AT, &choices, sizeof choices);
  return changed;
}

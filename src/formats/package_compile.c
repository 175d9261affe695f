// Compiles from a package: with its cache, and where there is no shader compiler, for one of its
// descriptions.
#include "formats/description.h"
#include "formats/package.h"
#include "runtime/compile/compile.h"
#include "units/vulkan/probes/lanes.h"
#include "units/vulkan/spirv.h"

hash128 package_target_key(const tn_device *device) {
  return hash_string(device->vulkan ? device->vulkan->physical.driver_key : (hash128){0}, tn_version());
}

static bool was_compiled_on(const tn_package *package, const tn_device *device, bool with_tuning) {
  hash128 key = package_target_key(device);
  for (size_t i = 0; i < package->targets.count; i++) {
    const package_target *each = &package->targets.items[i];
    if (hash_equal(each->key, key) && (each->info.is_tuned || !with_tuning)) return true;
  }
  return false;
}

bool package_has_descriptions(const tn_package *package) {
  for (size_t i = 0; i < package->targets.count; i++)
    if (package->targets.items[i].info.is_described) return true;
  return false;
}

// Of the descriptions that the device lives up to, takes the nearest.
static tn_status choose_description(const tn_package *package, const tn_device *device, vulkan_caps *chosen) {
  vulkan_caps present;
  TRY(vulkan_measure_caps(device->vulkan, &present));
  phrase shortfalls = {""};
  int best = -1;
  for (size_t i = 0; i < package->targets.count; i++) {
    const tn_package_target_info *each = &package->targets.items[i].info;
    if (!each->is_described) continue;
    vulkan_physical described;
    TRY(fail_context(description_read(each->description, &described), "the package's description %zu", i));
    const char *shortfall = description_shortfall(&described.caps, &present);
    int rank = shortfall ? -1 : description_rank(&described.caps, &present);
    if (shortfall) {
      phrase_add(&shortfalls, shortfalls.chars[0] ? ", and from \"" : "from \"", described.name, "\" in ");
      phrase_add(&shortfalls, "", shortfall, "");
    }
    if (rank > best) *chosen = described.caps;
    if (rank > best) best = rank;
  }
  if (best >= 0) return TN_OK;
  return fail(
      TN_ERROR_UNSUPPORTED,
      "this runtime has no shader compiler, and the package has no shaders for device \"%s\". Add its "
      "description with \"tenon compile --for\", or use the cpu unit. It differs %s.",
      device->info.name, shortfalls.chars);
}

static tn_status compile_described(tn_device *device, const tn_package *package, tn_compile_desc *options,
                                   tn_pipeline **pipeline) {
  // On the very device and driver, the cache may hold a tuned plan.
  if (was_compiled_on(package, device, false)) {
    tn_status status = tn_compile(device, package->info.graph, options, pipeline);
    if (status != TN_ERROR_UNSUPPORTED) return status;
  }
  vulkan_caps caps;
  TRY(choose_description(package, device, &caps));
  options->tune = false;
  return pipeline_compile(device, package->info.graph, options, &caps, pipeline);
}

void package_add_widenings(const tn_package *package, tn_compile_desc *options) {
  if (options->widening_count) return;
  options->widenings = package->options.widenings;
  options->widening_count = package->options.widening_count;
}

cache_loan *package_lend(const tn_package *package, tn_device *device) {
  return device->vulkan && package->cache.count ? disk_cache_lend(&device->vulkan->disk, &package->cache)
                                                : NULL;
}

tn_status tn_package_compile(tn_device *device, const tn_package *package, const tn_compile_desc *desc,
                             tn_pipeline **pipeline) {
  CLEAR_RESULT(pipeline);
  tn_compile_desc options;
  TRY(device_check(device));
  TRY(object_check(package, "package"));
  TRY(DESC_READ(tn_compile_desc, desc ? desc : &package->options, &options));
  options.struct_size = sizeof options;
  package_add_widenings(package, &options);
  options.tune |= package->info.is_trusted && was_compiled_on(package, device, true);
  tn_units units = options.units ? options.units : device->default_units;
  bool needs_description = !spirv_has_compiler() && units & device->info.units & DEVICE_UNITS &&
                           package->info.is_trusted && package_has_descriptions(package);
  cache_loan *loan = package_lend(package, device);
  tn_status status = needs_description ? compile_described(device, package, &options, pipeline)
                                       : tn_compile(device, package->info.graph, &options, pipeline);
  disk_cache_recall(loan);
  return status;
}

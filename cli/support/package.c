#include "support/package.h"
#include "support/files.h"

#include <string.h>

static bool is_named_as_package(const char *path) {
  size_t length = strlen(path), ending = strlen(".tenon");
  return length > ending && strcasecmp(path + length - ending, ".tenon") == 0;
}

static bool is_package(const char *path) {
  return file_starts_with(path, TN_PACKAGE_MAGIC) ||
         (is_named_as_package(path) && path_examine(path).kind == PATH_FILE);
}

// It stops at more names than the model can have, one of which the compile then refuses.
static void add_shapes(options *given, const tn_profile *more, size_t inputs) {
  for (size_t i = 0; i < more->shape_count && given->shape_count <= inputs; i++) {
    size_t at = 0;
    while (at < given->shape_count && strcmp(given->shapes[at].name, more->shapes[i].name) != 0) at++;
    given->shapes[at] = more->shapes[i];
    given->shape_count += at == given->shape_count;
  }
  for (size_t i = 0; i < more->dim_count && given->dim_count <= inputs * TN_MAX_RANK; i++) {
    size_t at = 0;
    while (at < given->dim_count && strcmp(given->dims[at].name, more->dims[i].name) != 0) at++;
    given->dims[at] = more->dims[i];
    given->dim_count += at == given->dim_count;
  }
}

// A command works on one set of shapes, so it takes the first profile.
static void adopt_shapes(options *given, const tn_compile_desc *own, size_t inputs) {
  tn_profile first = own->profile_count ? own->profiles[0] : (tn_profile){0};
  given->shapes = keep(own->shape_count + first.shape_count, sizeof *given->shapes);
  tn_dim *dims = keep(given->dim_count + own->dim_count + first.dim_count, sizeof *dims);
  for (size_t i = 0; i < given->dim_count; i++) dims[i] = given->dims[i];
  given->dims = dims;
  add_shapes(given, &(tn_profile){own->shapes, own->shape_count, own->dims, own->dim_count}, inputs);
  add_shapes(given, &first, inputs);
}

void package_adopt(options *given) {
  if (!given->model || !is_package(given->model)) return;
  double start = now_ms();
  uint32_t flags = (given->trusted ? TN_PACKAGE_TRUSTED : 0) | (given->untrusted ? TN_PACKAGE_UNTRUSTED : 0);
  require_of(given->model, tn_package_load_with_limits(given->model, flags, &given->limits, &given->package));
  given->package_ms = now_ms() - start;
  const tn_package_info *info = tn_package_get_info(given->package);
  const tn_compile_desc *own = info->options;
  if (!given->has_units) given->units = own->units;
  if (!given->has_precision) given->precision = own->precision;
  if (!given->fp32_layers.count)
    given->fp32_layers = (word_list){(const char **)own->fp32_layers, own->fp32_layer_count};
  given->no_fusion |= own->no_fusion;
  given->has_own_shapes = given->shape_count || given->dim_count || given->inputs.count;
  size_t inputs = tn_graph_get_info(info->graph)->input_count;
  if (given->shape_count || given->dim_count) return;
  for (size_t i = 0; i < own->range_count && i <= inputs * TN_MAX_RANK; i++) add_range(given, own->ranges[i]);
  if (given->inputs.count < inputs) adopt_shapes(given, own, inputs);
}

void package_complete(const tn_package *package, tn_compile_desc *desc) {
  const tn_compile_desc *own = tn_package_get_info(package)->options;
  desc->just_in_time |= own->just_in_time;
  desc->cache_capacity = own->cache_capacity;
  desc->bounded_outputs |= own->bounded_outputs;
  if (!desc->loop_bound) desc->loop_bound = own->loop_bound;
  if (!desc->placement) desc->placement = own->placement;
  if (!desc->data_home) desc->data_home = own->data_home;
  if (!desc->placement_budget_ns) desc->placement_budget_ns = own->placement_budget_ns;
  if (desc->pin_count) return;
  desc->pins = own->pins;
  desc->pin_count = own->pin_count;
}

const char *package_text(const tn_package *package) {
  const tn_package_info *info = tn_package_get_info(package);
  const char *start = text_of("a package of %s, from Tenon %s", bytes_text(info->bytes), info->version);
  if (!*info->device) return text_of("%s, compiled for no device", start);
  enum { MOST_NAMES = 16 };
  const char *targets = "";
  for (size_t i = 0; i < info->target_count && i < MOST_NAMES; i++) {
    const tn_package_target_info *each = tn_package_target(package, i);
    targets =
        listed(targets, text_of("%s for %s%s", each->is_tuned ? "tuned" : "compiled",
                                each->is_described ? "the description of " : "", printable(each->device)));
  }
  if (info->target_count > MOST_NAMES) targets = listed(targets, "and for more");
  return text_of("%s, %s, with %zu shaders and %s of packed weights", start, targets, info->shader_count,
                 bytes_text(info->weight_bytes));
}

static json_t *targets_json(const tn_package *package) {
  json_t *targets = json_array();
  for (size_t i = 0; i < tn_package_get_info(package)->target_count; i++) {
    const tn_package_target_info *each = tn_package_target(package, i);
    json_push(targets, OBJECT({"device", json_text(each->device)}, {"driver", json_text(each->driver)},
                              {"described", json_boolean(each->is_described)},
                              {"tuned", json_boolean(each->is_tuned)}));
  }
  return targets;
}

json_t *package_json(const tn_package *package) {
  const tn_package_info *info = tn_package_get_info(package);
  return OBJECT(
      {"bytes", json_size(info->bytes)}, {"format", json_size(info->format)},
      {"version", json_text(info->version)}, {"device", json_text(*info->device ? info->device : NULL)},
      {"driver", json_text(*info->driver ? info->driver : NULL)}, {"tuned", json_boolean(info->is_tuned)},
      {"shaders", json_size(info->shader_count)}, {"shader_bytes", json_size(info->shader_bytes)},
      {"packed_weight_bytes", json_size(info->weight_bytes)}, {"trusted", json_boolean(info->is_trusted)},
      {"targets", targets_json(package)});
}

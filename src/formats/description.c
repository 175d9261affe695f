#include "formats/description.h"

#include "plan/plan.h"
#include "runtime/objects/device.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/probes/lanes.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

// What a device must have, to run kernels that were written for a description.
typedef enum demand {
  AT_LEAST,
  SAME,
  SAME_IF_USED, // a power of two, or 0 where the kernels do without
  SAME_CODE,    // any number, or 0 likewise
  NOTHING,      // it only steers the choice of tiles
} demand;

#define ROW(key, field, ...) {key, offsetof(vulkan_caps, field), sizeof((vulkan_caps *)0)->field, __VA_ARGS__}
#define FEATURE(field) ROW(#field, field, AT_LEAST, 0, 1)
#define NUMBER(field, ...) ROW(#field, field, __VA_ARGS__)

// A field that has no row is zero in every description. A key stays, whatever its field is called.
static const struct capability {
  const char *key;
  size_t offset, size;
  demand demand;
  uint32_t least, most;
} capabilities[] = {
    NUMBER(software, SAME, 0, 1),
    FEATURE(int64),
    FEATURE(float64),
    FEATURE(storage8),
    FEATURE(storage16),
    FEATURE(float16),
    FEATURE(preserves_specials32),
    FEATURE(preserves_specials64),
    FEATURE(rounds_halves_to_even),
    FEATURE(keeps_subnormal_halves),
    FEATURE(keeps_subnormal_floats),
    FEATURE(integer_dot),
    FEATURE(writes_formatless_images),
    NUMBER(subgroup_size, SAME_IF_USED, 1, 128),
    NUMBER(matrix_m, SAME_IF_USED, 8, 32),
    NUMBER(matrix_n, SAME_IF_USED, 8, 32),
    NUMBER(matrix_k, SAME_IF_USED, 8, 32),
    FEATURE(matrix_bf16),
    NUMBER(lane_layout, SAME_CODE, 0, 2 * LANE_LAYOUTS - 1),
    NUMBER(matrix8_m, SAME_IF_USED, 8, 32),
    NUMBER(matrix8_n, SAME_IF_USED, 8, 32),
    NUMBER(matrix8_k, SAME_IF_USED, 8, 64),
    NUMBER(shared_bytes, AT_LEAST, LEAST_SHARED_BYTES, 1 << 24),
    NUMBER(max_invocations, AT_LEAST, LEAST_INVOCATIONS, 1 << 16),
    ROW("max_groups_x", max_groups[0], AT_LEAST, LEAST_GROUPS, UINT32_MAX),
    ROW("max_groups_y", max_groups[1], AT_LEAST, LEAST_GROUPS, UINT32_MAX),
    ROW("max_groups_z", max_groups[2], AT_LEAST, LEAST_GROUPS, UINT32_MAX),
    NUMBER(step_images, AT_LEAST, 4, PLAN_MAX_READS + 1),
    NUMBER(core_shared_bytes, NOTHING, LEAST_SHARED_BYTES, 1 << 25),
    NUMBER(registers, NOTHING, 0, MOST_REGISTERS),
    NUMBER(cores, NOTHING, 1, 1 << 16),
};

#define FOR_EACH_ROW \
  for (const struct capability *row = capabilities; row < capabilities + COUNT_OF(capabilities); row++)

static bool is_flag(const struct capability *row) { return row->size == sizeof(bool); }

static uint32_t value_in(const vulkan_caps *caps, const struct capability *row) {
  uint32_t value = 0;
  memcpy(&value, (const char *)caps + row->offset, row->size);
  return value;
}

tn_status description_write(const vulkan_physical *physical, description_text *out) {
  json_t *listed = json_object();
  int failures = 0;
  FOR_EACH_ROW {
    uint32_t value = value_in(&physical->caps, row);
    failures +=
        json_object_set_new(listed, row->key, is_flag(row) ? json_boolean(value) : json_integer(value));
  }
  json_t *whole =
      json_pack("{ss ss so}", "name", physical->name, "driver", physical->driver, "capabilities", listed);
  size_t length = whole && !failures ? json_dumpb(whole, out->chars, sizeof out->chars, JSON_COMPACT) : 0;
  json_decref(whole);
  if (!length || length >= sizeof out->chars)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for a device's description");
  out->chars[length] = 0;
  return TN_OK;
}

static tn_status read_capability(const json_t *listed, const struct capability *row, vulkan_caps *caps) {
  const json_t *given = json_object_get(listed, row->key);
  json_int_t value = row->demand == SAME_IF_USED ? 0 : row->least;
  if (given && is_flag(row)) {
    if (!json_is_boolean(given)) return fail(TN_ERROR_ARGUMENT, "\"%s\" must be true or false", row->key);
    value = json_is_true(given);
  } else if (given) {
    value = json_is_integer(given) ? json_integer_value(given) : -1;
    bool is_in_range = value >= row->least && value <= row->most;
    if (row->demand == SAME_IF_USED ? value && (!is_in_range || value & (value - 1)) : !is_in_range)
      return fail(TN_ERROR_ARGUMENT, "\"%s\" must be %s from %" PRIu32 " to %" PRIu32, row->key,
                  row->demand == SAME_IF_USED ? "0, or a power of two" : "a whole number", row->least,
                  row->most);
  }
  memcpy((char *)caps + row->offset, &(uint32_t){(uint32_t)value}, row->size);
  return TN_OK;
}

static bool is_whole_shape(uint32_t m, uint32_t n, uint32_t k, const vulkan_caps *caps) {
  return m ? n && k && m <= caps->subgroup_size && caps->float16 && caps->storage16 : !n && !k;
}

static tn_status check_matrix_unit(const vulkan_caps *caps) {
  if (caps->lane_layout && !lane_layout_is_valid(caps, caps->lane_layout))
    return fail(TN_ERROR_ARGUMENT, "\"lane_layout\" is not one that its matrices can have. Give 0 for none.");
  if (is_whole_shape(caps->matrix_m, caps->matrix_n, caps->matrix_k, caps) &&
      is_whole_shape(caps->matrix8_m, caps->matrix8_n, caps->matrix8_k, caps) &&
      (!caps->matrix8_m || caps->storage8) && (!caps->matrix_bf16 || caps->matrix_m))
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "a matrix unit needs all three sizes, a subgroup with a lane for each row, "
                                 "float16 and storage16, and for int8 storage8");
}

static tn_status read_name(const json_t *whole, const char *key, char *name, size_t room) {
  const json_t *given = json_object_get(whole, key);
  const char *chars = given ? json_string_value(given) : "";
  if (chars && (size_t)snprintf(name, room, "%s", chars) < room) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "\"%s\" must be text of under %zu bytes", key, room);
}

static tn_status read_whole(const json_t *whole, vulkan_physical *physical) {
  const json_t *listed = json_object_get(whole, "capabilities");
  TRY(read_name(whole, "name", physical->name, sizeof physical->name));
  TRY(read_name(whole, "driver", physical->driver, sizeof physical->driver));
  if (!json_is_object(listed) || !physical->name[0])
    return fail(TN_ERROR_ARGUMENT,
                "it has no \"name\" or no \"capabilities\". Make one with \"tenon doctor\".");
  FOR_EACH_ROW TRY(read_capability(listed, row, &physical->caps));
  physical->kind = physical->caps.software ? TN_DEVICE_SOFTWARE : TN_DEVICE_DISCRETE;
  return check_matrix_unit(&physical->caps);
}

tn_status description_read(const char *json, vulkan_physical *physical) {
  *physical = (vulkan_physical){0};
  if (!json) return fail(TN_ERROR_ARGUMENT, "it is NULL");
  json_error_t error;
  json_t *whole = json_loads(json, JSON_REJECT_DUPLICATES, &error);
  if (!whole && json_error_code(&error) == json_error_out_of_memory)
    return fail(TN_ERROR_MEMORY, "the host has no memory left to read it");
  if (!whole) return fail(TN_ERROR_ARGUMENT, "it is not JSON: %s, in line %d", error.text, error.line);
  tn_status status = read_whole(whole, physical);
  json_decref(whole);
  return status;
}

const char *description_shortfall(const vulkan_caps *wanted, const vulkan_caps *present) {
  FOR_EACH_ROW {
    uint32_t needed = value_in(wanted, row), had = value_in(present, row);
    bool must_be_same =
        row->demand == SAME || ((row->demand == SAME_IF_USED || row->demand == SAME_CODE) && needed);
    if (must_be_same ? had != needed : row->demand == AT_LEAST && had < needed) return row->key;
  }
  return NULL;
}

// The matrix unit counts for more than all the rest.
int description_rank(const vulkan_caps *wanted, const vulkan_caps *present) {
  int rank = wanted->matrix_m ? (int)COUNT_OF(capabilities) : 0;
  FOR_EACH_ROW rank += value_in(wanted, row) == value_in(present, row);
  return rank;
}

tn_status description_measure(vulkan_device *device, description_text *out) {
  vulkan_physical measured = device->physical;
  TRY(vulkan_measure_caps(device, &measured.caps));
  return description_write(&measured, out);
}

tn_status tn_device_describe(const tn_device *device, char description[TN_DESCRIPTION_BYTES]) {
  TRY(device_check(device));
  if (!description) return fail(TN_ERROR_ARGUMENT, "the room for the description is NULL");
  if (!device->vulkan)
    return fail(TN_ERROR_UNSUPPORTED, "the cpu device runs no shaders, so it has no description");
  description_text made;
  TRY(description_measure(device->vulkan, &made));
  memcpy(description, made.chars, strlen(made.chars) + 1);
  return TN_OK;
}

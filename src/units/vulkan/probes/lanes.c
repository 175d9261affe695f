#include "units/vulkan/probes/lanes.h"

#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/probes/probe.h"

#include <stdlib.h>

extern const char glsl_lane_probe[];

tn_status vulkan_lane_probe(vulkan_device *device, hash128 *key, blob *spirv) {
  probe p = {device};
  tn_status status = probe_compile(&p, "", glsl_lane_probe);
  *key = p.key;
  *spirv = p.spirv;
  return status;
}

static bool has_layout(const vulkan_caps *caps, uint32_t code, const uint32_t *places) {
  if (!lane_layout_is_valid(caps, code)) return false;
  for (fragment_use use = 0; use < FRAGMENT_USES; use++)
    for (int lane = 0; lane < (int)caps->subgroup_size; lane++)
      for (int element = 0; element < LANE_ELEMENTS; element++)
        if (*places++ != (uint32_t)lane_layout_place(caps, code, use, lane, element)) return false;
  return true;
}

static tn_status find_layout(probe *p, hash128 answer_key) {
  vulkan_device *device = p->device;
  const vulkan_caps *caps = &device->physical.caps;
  TRY(probe_compile(p, "", glsl_lane_probe));
  if (!p->spirv.data) return TN_OK;
  TRY(probe_start(p, sizeof(uint32_t) * FRAGMENT_USES * caps->subgroup_size * LANE_ELEMENTS));
  TRY(probe_run(p, 1, 0));
  uint8_t code = LANE_LAYOUTS - 1;
  while (code && !has_layout(caps, code, (const uint32_t *)p->results.mapped)) code--;
  device->lane_layout = 1U + code;
  disk_cache_write_file(&device->disk, answer_key, (blob){&code, 1});
  return TN_OK;
}

static tn_status measure(vulkan_device *device) {
  hash128 answer_key = hash_string(device->physical.driver_key, "lane layout");
  blob saved = disk_cache_read_file(&device->disk, answer_key);
  if (saved.bytes == 1) device->lane_layout = 1U + *(uint8_t *)saved.data;
  free(saved.data);
  if (device->lane_layout) return TN_OK;
  probe p = {device, "Tenon's probe of the lanes"};
  tn_status status = find_layout(&p, answer_key);
  probe_close(&p);
  return fail_context(status, "measuring the matrix unit");
}

tn_status vulkan_measure_caps(vulkan_device *device, vulkan_caps *caps) {
  *caps = device->physical.caps;
  uint32_t hide = device->physical.hide;
  if (!device->handle || hide & TN_HIDE_LANES || !lane_layout_is_possible(caps)) return TN_OK;
  if (hide & TN_HIDE_FRAGMENTS) {
    caps->lane_layout = EMULATED_LANES;
    caps->matrix_bf16 = false;
    return TN_OK;
  }
  const char *given = getenv("TENON_LANES");
  if (given) {
    caps->lane_layout = (uint32_t)strtoul(given, NULL, 10);
    return caps->lane_layout < LANE_LAYOUTS && lane_layout_is_valid(caps, caps->lane_layout)
               ? TN_OK
               : fail(TN_ERROR_ARGUMENT, "TENON_LANES has \"%s\", which is no layout's code", given);
  }
  if (!device->lane_layout) TRY(measure(device));
  if (device->lane_layout) caps->lane_layout = device->lane_layout - 1;
  return TN_OK;
}

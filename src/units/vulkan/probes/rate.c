#include "units/vulkan/probes/rate.h"

#include "units/vulkan/probes/probe.h"

#include <math.h>
#include <stdlib.h>

extern const char glsl_rate_probe[];

#define GROUPS_PER_CORE 32
#define MOST_TRIPS (1 << 18)
// Long beside a submit and its wait.
#define ENOUGH_SECONDS 1e-3
// The first run pays for a cold start, and any may be held up by other work.
#define TRIES 3
// Hardware for matrices at least matches the shader cores. This leaves room for noise.
#define SLOW_SHARE 0.5

enum { RATE_UNKNOWN, RATE_FAST, RATE_SLOW };

static tn_status time_trips(probe *p, uint32_t trips, double *seconds) {
  *seconds = INFINITY;
  for (int i = 0; i < TRIES; i++) {
    double start = clock_seconds();
    TRY(probe_run(p, p->device->physical.caps.cores * GROUPS_PER_CORE, trips));
    *seconds = fmin(*seconds, clock_seconds() - start);
  }
  return TN_OK;
}

// Trips a second, which stay 0 with no shader compiler. A time counts once it grows with the trips, since on
// a busy device the wait alone may be long.
static tn_status find_rate(probe *p, bool on_matrix, double *rate) {
  TRY(probe_compile(p, on_matrix ? "#define ON_MATRIX 1\n" : "#define ON_MATRIX 0\n", glsl_rate_probe));
  if (!p->spirv.data) return TN_OK;
  TRY(probe_start(p, sizeof(uint32_t)));
  double before = INFINITY, seconds;
  for (uint32_t trips = 4; trips <= MOST_TRIPS; trips *= 4, before = seconds) {
    TRY(time_trips(p, trips, &seconds));
    *rate = trips / seconds;
    if (seconds > p->device->longest_submit || (seconds > ENOUGH_SECONDS && seconds > 2 * before)) break;
  }
  return TN_OK;
}

static tn_status judge(vulkan_device *device, uint8_t *verdict) {
  const vulkan_caps *caps = &device->physical.caps;
  double rates[2] = {0};
  for (int on_matrix = 0; on_matrix < 2; on_matrix++) {
    probe p = {device, "Tenon's probe of the matrix unit's rate"};
    tn_status status = find_rate(&p, on_matrix, &rates[on_matrix]);
    probe_close(&p);
    TRY(fail_context(status, "timing the matrix unit"));
  }
  double cores = rates[0] * 4 * caps->subgroup_size;
  double matrix = rates[1] * caps->matrix_m * caps->matrix_n * caps->matrix_k;
  *verdict = matrix == 0 ? RATE_UNKNOWN : matrix < SLOW_SHARE * cores ? RATE_SLOW : RATE_FAST;
  return TN_OK;
}

// To leave a good matrix unit would cost much, so that takes two verdicts.
static tn_status measure(vulkan_device *device) {
  uint8_t verdict;
  TRY(judge(device, &verdict));
  if (verdict == RATE_SLOW) TRY(judge(device, &verdict));
  device->matrix_rate = verdict;
  return TN_OK;
}

// The cache comes before the device's own memory, so that a package that is being made sees the answer.
tn_status vulkan_matrix_is_slow(vulkan_device *device, bool *is_slow) {
  hash128 key = hash_string(device->physical.driver_key, "matrix rate");
  blob saved = disk_cache_read(&device->disk, key);
  uint8_t rate = saved.bytes == 1 ? *(uint8_t *)saved.data : RATE_UNKNOWN;
  free(saved.data);
  if (rate == RATE_UNKNOWN) {
    if (device->matrix_rate == RATE_UNKNOWN) TRY(measure(device));
    rate = (uint8_t)device->matrix_rate;
    if (rate != RATE_UNKNOWN) disk_cache_write(&device->disk, key, (blob){&rate, 1});
  }
  *is_slow = rate == RATE_SLOW;
  return TN_OK;
}

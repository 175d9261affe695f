#include "base/limit.h"

#include "base/arena.h"
#include "base/number.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define POWER(bits) ((uint64_t)1 << (bits))
// A total and an amount within this can't overflow.
#define ANY POWER(61)
// The readers and the lowering recurse this far.
#define DEEPEST 256
// From 2-bit weights to fp32.
#define FREE_GROWTH 16

#define FIELD(name) #name, offsetof(tn_limits, name)

static const struct {
  const char *name;
  size_t offset;
  const char *unit;
  uint64_t usual, most;
} rows[LIMIT_COUNT] = {
    [LIMIT_FILE_BYTES] = {FIELD(file_bytes), "bytes", POWER(38), ANY},
    [LIMIT_FIELDS] = {FIELD(fields), "fields", 10000000, ANY},
    [LIMIT_NODES] = {FIELD(nodes), "nodes", 1000000, ANY},
    [LIMIT_RANK] = {FIELD(rank), "axes", TN_MAX_RANK, TN_MAX_RANK},
    [LIMIT_ELEMENTS] = {FIELD(elements), "elements", POWER(40), POWER(48)},
    [LIMIT_SUBGRAPH_DEPTH] = {FIELD(subgraph_depth), "deep", 32, DEEPEST},
    [LIMIT_FUNCTION_DEPTH] = {FIELD(function_depth), "deep", 64, DEEPEST},
    [LIMIT_EXPANDED_NODES] = {FIELD(expanded_nodes), "nodes", 1000000, ANY},
    [LIMIT_UNROLLED_NODES] = {FIELD(unrolled_nodes), "nodes", 1000000, ANY},
    [LIMIT_UNROLLED_TRIPS] = {FIELD(unrolled_trips), "trips", 16384, ANY},
    [LIMIT_FOLDED_BYTES] = {FIELD(folded_bytes), "bytes", POWER(33), ANY},
    [LIMIT_PIXELS] = {FIELD(pixels), "pixels", POWER(28), POWER(40)},
    [LIMIT_HOST_BYTES] = {FIELD(host_bytes), "bytes", 0, ANY},
    [LIMIT_DEVICE_BYTES] = {FIELD(device_bytes), "bytes", POWER(38), ANY},
};

_Static_assert(sizeof(tn_limits) == offsetof(tn_limits, file_bytes) + LIMIT_COUNT * sizeof(uint64_t),
               "each field has a row");

struct allowance {
  uint64_t values[LIMIT_COUNT];
  _Atomic int64_t totals[LIMIT_COUNT]; // below 0 once older memory has been freed
};

static _Thread_local allowance *in_force;

allowance *allowance_in_force(void) { return in_force; }

allowance *allowance_adopt(allowance *shared) {
  allowance *before = in_force;
  in_force = shared;
  return before;
}

uint64_t *limit_field(tn_limits *limits, limit_id which) {
  return (uint64_t *)((char *)limits + rows[which].offset);
}

// The last quarter is left for the program and its libraries.
static uint64_t default_of(limit_id which) {
  if (which != LIMIT_HOST_BYTES) return rows[which].usual;
  uint64_t share = system_memory_bytes() / 4 * 3;
  return share < ANY ? share : ANY;
}

uint64_t limit_value(limit_id which) { return in_force ? in_force->values[which] : default_of(which); }

tn_limits limits_in_force(void) {
  tn_limits limits = {sizeof limits};
  for (limit_id which = 0; which < LIMIT_COUNT; which++) *limit_field(&limits, which) = limit_value(which);
  return limits;
}

tn_status limits_guard(const tn_limits *limits, tn_status (*work)(void *context), void *context) {
  if (!limits && in_force) return arena_guard(work, context);
  tn_limits given = limits ? *limits : (tn_limits){0};
  allowance own = {0};
  for (limit_id which = 0; which < LIMIT_COUNT; which++) {
    uint64_t value = *limit_field(&given, which);
    own.values[which] = value ? value : default_of(which);
  }
  allowance *outer = allowance_adopt(&own);
  tn_status status = arena_guard(work, context);
  in_force = outer;
  return status;
}

// An amount of UINT64_MAX is one that has overflowed.
static tn_status refuse(limit_id which, uint64_t amount, bool may_be_more, const char *subject) {
  const char *name = rows[which].name;
  char advice[160];
  if (limit_value(which) < rows[which].most && amount <= rows[which].most)
    snprintf(advice, sizeof advice, "If you trust it, raise that with --limit %s=N, or tn_limits.%s", name,
             name);
  else
    snprintf(advice, sizeof advice, "Neither --limit nor tn_limits can raise that past %" PRIu64,
             rows[which].most);
  return fail(TN_ERROR_LIMIT, "%s %s%" PRIu64 " %s, past the limit \"%s\" of %" PRIu64 ". %s.", subject,
              may_be_more || amount == UINT64_MAX ? "at least " : "", amount, rows[which].unit, name,
              limit_value(which), advice);
}

tn_status limit_check(limit_id which, uint64_t amount, const char *subject) {
  return amount <= limit_value(which) ? TN_OK : refuse(which, amount, false, subject);
}

tn_status limit_spend(limit_id which, uint64_t amount, const char *subject) {
  if (!in_force) return TN_OK;
  if (amount > ANY) return refuse(which, amount, true, subject);
  int64_t total = atomic_fetch_add(&in_force->totals[which], (int64_t)amount) + (int64_t)amount;
  if (total <= (int64_t)in_force->values[which]) return TN_OK;
  limit_refund(which, amount);
  return refuse(which, (uint64_t)total, true, subject);
}

void limit_refund(limit_id which, uint64_t amount) {
  if (in_force) atomic_fetch_sub(&in_force->totals[which], (int64_t)amount);
}

tn_status limit_check_folding(uint64_t bytes, uint64_t source_bytes, const char *subject) {
  uint64_t free_bytes = saturating_mul(source_bytes, FREE_GROWTH);
  return limit_check(LIMIT_FOLDED_BYTES, bytes > free_bytes ? bytes - free_bytes : 0, subject);
}

const char *tn_limit_name(size_t index) { return index < LIMIT_COUNT ? rows[index].name : NULL; }

tn_status limit_find(const char *name, limit_id *which) {
  char names[LIMIT_COUNT * 24];
  size_t length = 0;
  for (*which = 0; *which < LIMIT_COUNT; ++*which) {
    if (name && strcmp(name, rows[*which].name) == 0) return TN_OK;
    length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "",
                               rows[*which].name);
  }
  *which = 0;
  return fail(TN_ERROR_ARGUMENT, "there is no limit \"%s\". The limits are %s.", name ? name : "", names);
}

tn_status limit_check_setting(limit_id which, uint64_t value) {
  if (value <= rows[which].most) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the limit \"%s\" can't be %" PRIu64 ". The most is %" PRIu64 ".",
              rows[which].name, value, rows[which].most);
}

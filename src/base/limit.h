// The limits of <tenon/limits.h>. A load or a compile puts its graph's in force on its thread, as it does its
// arena guard, and its jobs share them. Elsewhere the defaults hold, and nothing is added up.
#pragma once

#include "base/status.h"

#include <tenon/limits.h>

// In the order of the fields of tn_limits.
typedef enum limit_id {
  LIMIT_FILE_BYTES,
  LIMIT_FIELDS,
  LIMIT_NODES,
  LIMIT_RANK,
  LIMIT_ELEMENTS,
  LIMIT_SUBGRAPH_DEPTH,
  LIMIT_FUNCTION_DEPTH,
  LIMIT_EXPANDED_NODES,
  LIMIT_UNROLLED_NODES,
  LIMIT_UNROLLED_TRIPS,
  LIMIT_FOLDED_BYTES,
  LIMIT_PIXELS,
  LIMIT_HOST_BYTES,
  LIMIT_DEVICE_BYTES,
  LIMIT_COUNT
} limit_id;

// As arena_guard, with the limits in force and their totals at 0. With NULL, those in force stay, totals and
// all, or else the defaults begin.
tn_status limits_guard(const tn_limits *limits, tn_status (*work)(void *context), void *context);
// With no field left at 0.
tn_limits limits_in_force(void);
uint64_t limit_value(limit_id which);

// Fails with TN_ERROR_LIMIT if `amount` is past the limit. The message starts "<subject> <amount> <unit>", so
// a subject is like "the model has".
tn_status limit_check(limit_id which, uint64_t amount, const char *subject);
// Adds to the limit's total, unless that would pass it.
tn_status limit_spend(limit_id which, uint64_t amount, const char *subject);
void limit_refund(limit_id which, uint64_t amount);
// The limit on a constant of `bytes` that is computed from `source_bytes`.
tn_status limit_check_folding(uint64_t bytes, uint64_t source_bytes, const char *subject);

// For work on another thread, which ends before the guard does. Returns what that thread had.
typedef struct allowance allowance;
allowance *allowance_in_force(void);
allowance *allowance_adopt(allowance *shared);

// For the public functions.
uint64_t *limit_field(tn_limits *limits, limit_id which);
tn_status limit_find(const char *name, limit_id *which);
tn_status limit_check_setting(limit_id which, uint64_t value);

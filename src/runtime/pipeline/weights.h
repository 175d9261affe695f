// Packed weights, of which the specialisations of one pipeline share a single copy.
#pragma once

#include "plan/plan.h"
#include "runtime/objects/device.h"

typedef struct weight_store {
  object base;
  share_table table;
} weight_store;

typedef struct weight {
  shared sharing;
  region memory;
} weight;

tn_status weight_store_create(tn_device *device, weight_store **store);

// These two count the caller as a user. This one gives NULL if the weight has not been packed yet.
weight *weight_find(weight_store *store, const plan *p, const plan_tensor *tensor, bool on_device);
tn_status weight_create(weight_store *store, const plan *p, const plan_tensor *tensor, bool on_device,
                        bool in_frame, weight **result);
void weight_release(weight_store *store, weight *packed); // takes NULL

// For packages. False where packing is no more than a copy.
bool weight_is_worth_keeping(const plan *p, const plan_tensor *tensor);
// Equal for weights that hold the same bytes, in any process. It reads all that the weight is made of.
tn_status weight_lasting_key(const plan *p, const plan_tensor *tensor, hash128 *key);

// The memory of the values that one stage of a run leaves for later ones. A value stays on the side that
// computed it, and its memory serves again, in this run or the next.
#pragma once

#include "runtime/objects/tensor.h"

// An object. One thread uses it at a time.
typedef struct kept_memory kept_memory;

// Makes `*kept` if it is NULL, and takes back all that it has lent.
tn_status kept_reset(tn_device *device, kept_memory **kept);
// Lends a tensor of at least `bytes`. Needs an arena guard.
tn_status kept_take(kept_memory *kept, bool on_device, uint64_t bytes, tn_tensor **tensor);
void kept_return(kept_memory *kept, const tn_tensor *tensor);
// Swaps one on the device for a copy on the host. Needs an arena guard.
tn_status kept_move_to_host(kept_memory *kept, tn_tensor **tensor);

// Passes over kernels that the driver says spill their registers to memory.
#pragma once

#include "units/unit.h"

// Sets `variants`, which has a zero for each step, to the first from 0 down that does not spill, or else to
// the one that spills least. The answers are kept in the disk cache.
tn_status vulkan_avoid_spills(const unit_job *job, int *variants);

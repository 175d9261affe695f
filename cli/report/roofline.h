// The least time that a step could take on a device.
#pragma once

#include "support/options.h"

#include <tenon/explain.h>

// Vulkan reports no rates, so this times Tenon's own largest cases: a map for the memory, and a matrix
// product for each of `units`.
peaks measure_peaks(tn_device *device, tn_units units);
// The time that the step's arithmetic or its traffic must take, whichever is longer, over its real time.
double roofline_share(const peaks *best, const tn_step *step);

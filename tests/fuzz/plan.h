// Takes a graph through its lowering and every pass, for the host and for a device that is only described.
#pragma once

#include <tenon/limits.h>

// Low enough that a few seconds suffice for whatever they allow.
extern const tn_limits fuzz_limits;

// The bits of `choices` pick the device, the options, the open dimensions and the inputs.
void check_chosen_plans(tn_graph *graph, uint64_t choices);
static inline void check_plans(tn_graph *graph) { check_chosen_plans(graph, 0); }

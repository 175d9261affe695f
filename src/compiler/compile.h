// Turns a graph into a plan.
#pragma once

#include "plan/options.h"
#include "plan/plan.h"

// Runs the passes that are the same for every unit. Needs an arena guard.
tn_status compile_prepare(ir_graph *g, const compile_options *options);
// Rewrites the graph. The verified plan is in the graph's arena. The target's units are the cpu one or the
// device's, and none of the graph's values has an obstacle there. Needs an arena guard.
tn_status compile_graph(ir_graph *g, const compile_options *options, plan **result);

// Writes a small graph as a GLSL function for an application's own shader.
#pragma once

#include "ir/graph.h"

#include <tenon/glsl.h>

// `desc` has its name, matrix shape and subgroup size. The result is in the graph's arena. Needs a guard.
tn_status network_write(ir_graph *g, const tn_glsl_desc *desc, tn_glsl_info *result);

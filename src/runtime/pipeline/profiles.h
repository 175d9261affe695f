// From the shapes and dimensions that a caller lists to whole sets of input shapes.
#pragma once

#include "runtime/objects/ports.h"

#include <tenon/pipeline.h>

// Each item has a shape for each input. No two are equal.
typedef ARRAY(const tn_shape *) profile_list;

// Where the pipeline is just in time, a set that leaves a dimension open is left out. Needs an arena guard.
tn_status profiles_expand(const tn_graph *graph, const tn_compile_desc *desc, arena *memory,
                          profile_list *profiles);

hash128 shapes_key(const tn_shape *shapes, size_t count);

// From the shapes and dimensions that a caller lists to whole sets of input shapes.
#pragma once

#include "runtime/objects/ports.h"

#include <tenon/pipeline.h>

#define MAX_RANGES 4

// Each item has a shape for each input. No two are equal.
typedef ARRAY(const tn_shape *) profile_list;

tn_status profiles_check_ranges(const tn_compile_desc *desc);
// How many times the range's size an axis of the input is: 1 if it has that name, 2 for "2*h", and so on. 0
// if the range says nothing of it.
int64_t range_factor(const tn_dim_range *range, const tn_port *port, int axis);
// For an axis that has a factor.
tn_status range_check_size(const tn_dim_range *range, const tn_port *port, int axis, int64_t size);
// A range counts as its largest size. Where the pipeline is just in time, a set that leaves a dimension open
// is left out. Needs an arena guard.
tn_status profiles_expand(const tn_graph *graph, const tn_compile_desc *desc, arena *memory,
                          profile_list *profiles);

hash128 shapes_key(const tn_shape *shapes, size_t count);

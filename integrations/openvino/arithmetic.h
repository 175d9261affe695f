// Arithmetic that gives the model's results. OpenVINO's own rewrites reorder operations on constants, divide
// by way of a reciprocal and drop casts, and some of its kernels lose NaN. None of that can be turned off.
#pragma once

#include "writer.h"

layer_id write_convert(writer *w, layer_id x, tn_type type, const char *name);
layer_id write_binary(writer *w, const char *kind, tn_type result, layer_id x, layer_id y);
layer_id write_select(writer *w, tn_type type, layer_id condition, layer_id x, layer_id y);
layer_id write_number(writer *w, tn_type type, double value);

// x, behind a choice that only a run decides, so that no rewrite sees what it is.
layer_id hide(writer *w, tn_type type, layer_id x);
// y, but NaN where x is.
layer_id keep_nan(writer *w, tn_type type, layer_id x, layer_id y);

// OpenVINO's maximum of many elements passes over NaN, and is finite for minus infinity. So the same maximum
// is also taken of their classes, and mends it.
layer_id write_classes(writer *w, tn_type type, layer_id x);
layer_id mend_maximum(writer *w, tn_type type, layer_id maximum, layer_id highest_class);

bool has_map(const tn_unit_node *node);
// `in` has the layers of the node's operands.
layer_id write_map(writer *w, const tn_unit_node *node, const layer_id *in);

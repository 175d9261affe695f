// The scalar operations, on arrays of the few types in which the unit computes.
#pragma once

#include "ir/graph.h"

// fp32 for the floats that it holds, and otherwise the wide type.
tn_type cpu_compute_type(tn_type type);

// Applies any operation but the casts, the copy, the check and the select to elements of `type`. `x` and `y`
// hold them in its compute type, and so does `out` unless the operation gives bool.
void cpu_apply(ir_scalar scalar, tn_type type, int64_t count, void *out, const void *x, const void *y);

// totals[i] = combine(totals[i], values[i * step]) for a sum, product, minimum or maximum, in a wide type.
void cpu_combine_each(ir_combine combine, tn_type wide, int64_t count, void *totals, const void *values,
                      int64_t step);
// The same, with all the values going into one total.
void cpu_combine_all(ir_combine combine, tn_type wide, int64_t count, void *total, const void *values);

// Replaces doubles with their softmax or its logarithm.
void cpu_softmax_line(double *line, int64_t length, bool logarithm);

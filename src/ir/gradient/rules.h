// What the files of this folder share.
#pragma once

#include "ir/block.h"
#include "ir/gradient/gradient.h"
#include "ir/gradient/terms.h"

// One sweep back over the values from the first source to the last output.
typedef struct sweep {
  ir_graph *g;
  ir_layer_precision precision;
  ir_value first, last;
  struct swept_value *values;
} sweep;

// True for a value that changes smoothly with a source.
bool sweep_is_active(const sweep *s, ir_value v);
// Adds to the gradient of `v`. A term may be IR_NONE, or have axes along which `v` was broadcast.
void sweep_add(sweep *s, ir_value v, ir_value term);
// Fails the graph with "layer ..: <what> has no gradient. <advice>".
ir_value gradient_refuse(ir_graph *g, ir_value v, const char *what, const char *advice);

// Gives what flows to one operand of `y`, whose own gradient is `dy`, as a term for sweep_add. What the
// operands' terms have in common is built for each, and merged by the builder.
typedef ir_value gradient_rule(ir_graph *g, ir_value y, ir_value dy, int operand);

gradient_rule map_gradient;
gradient_rule reshape_gradient, transpose_gradient, slice_gradient, broadcast_gradient, pad_gradient;
gradient_rule concat_gradient, gather_gradient;
gradient_rule unfold_gradient, stencil_gradient;
gradient_rule matmul_gradient, conv_gradient, attention_gradient;
gradient_rule reduce_gradient, softmax_gradient, normalize_gradient, scan_gradient, scatter_gradient;

// The gradient of one of a block's results.
typedef struct result_seed {
  uint32_t result;
  ir_value gradient;
} result_seed;
typedef ARRAY(result_seed) result_seeds;

void if_gradient(sweep *s, ir_value block, const result_seeds *seeds);
void loop_gradient(sweep *s, ir_value block, const result_seeds *seeds);

// Turning a read around. If place i of a view reads element sources[i] of an axis, the gradient of an element
// is a sum over the places that read it. A table of those makes it a gather, which runs in parallel, where a
// scatter that sums would not.
typedef struct reader_table {
  ir_value places; // int32 [elements, most readers of one], with -1 for none
  int64_t size, width;
} reader_table;

// A source of -1 is no element. `places` is IR_NONE if the table would have more than `most` entries.
reader_table readers_of(ir_graph *g, const int64_t *sources, int64_t count, int64_t size, int64_t most);
// `table`, shaped as a reader_table's, for a value of `rank`: along `axis`, and along the last of `rank`.
ir_value readers_along(ir_graph *g, ir_value table, int axis, int rank);
// x[.., places[i, j], ..] as [.., i, .., j]. A place of -1 reads anything.
ir_value readers_gather(ir_graph *g, ir_value x, ir_value places, int axis);
// The gradient of the view's operand.
ir_value readers_sum(ir_graph *g, const reader_table *table, ir_value dy, int axis);

// `x`, with step - 1 zeros after each element along `axis`, placed from `start` on among `size` zeros.
ir_value spread_axis(ir_graph *g, ir_value x, int axis, int64_t start, int64_t step, int64_t size);
// For each factor of a product over `axes`, the product of the others.
ir_value other_factors(ir_graph *g, ir_value x, ir_axes axes);

static inline ir_value operand_of(const ir_graph *g, ir_value y, int i) { return ir_at(g, y)->operands[i]; }

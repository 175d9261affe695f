// Rewrites a graph in one sweep, and matches small patterns for the rules that do so. Nodes never change:
// a sweep adds new ones, and what they replace is left dead.
#pragma once

#include "compiler/passes.h"
#include "ir/compose.h"
#include "ir/constant.h"

typedef struct rewriter {
  compilation *c;
  ir_graph *graph;
  void *context;
  ir_value original;    // the value that the rule is offered, as it was before the sweep
  ARRAY(uint32_t) uses; // see rewrite_uses
} rewriter;

// Returns a value that equals `v`, in type and shape too, or IR_NONE to keep it. New nodes join v's layer.
typedef ir_value rewrite_rule(rewriter *r, ir_value v);

// Offers the rule each live value that is not constant, in order, once its operands are rewritten.
tn_status rewrite_graph(compilation *c, rewrite_rule *rule, void *context);

// How many readers a value has. For values that the sweep has changed this is an estimate, so it may decide
// what is worth doing, but not what is right.
uint32_t rewrite_uses(const rewriter *r, ir_value v);
static inline bool rewrite_is_shared(const rewriter *r, ir_value v) { return rewrite_uses(r, v) > 1; }
bool rewrite_keeps_fp32(const rewriter *r, ir_value v);
// Call for each node that a new one takes the place of: if its layer keeps fp32, new nodes join that layer.
void rewrite_absorb(rewriter *r, ir_value v);

// The node, if it is this map.
const ir_node *match_map(const ir_graph *g, ir_value v, ir_scalar scalar);
// `x <scalar> constant`, or the other way round if the operation commutes.
bool match_constant(const ir_graph *g, ir_value v, ir_scalar scalar, ir_value *x, ir_value *constant);
// The same, for a constant of one element.
bool match_number(ir_graph *g, ir_value v, ir_scalar scalar, ir_value *x, double *number);
// `x` times or over a number, which makes a factor that is positive and finite.
bool match_scale(ir_graph *g, ir_value v, ir_value *x, double *factor);
// The uint32 that a bool is cast from, or IR_NONE.
ir_value match_bool_word(const ir_graph *g, ir_value v);
// A cast from one float to another.
bool match_float_cast(const ir_graph *g, ir_value v);
// A constant that has one element for each place along `axis` of `shape`, or one in all.
bool match_per_channel(const ir_graph *g, ir_value constant, const tn_shape *shape, int axis);

// A matmul or a conv whose weights are constant, and the axes along which its channels lie.
typedef struct weighted_product {
  ir_value weights;
  int result_axis, weight_axis;
} weighted_product;
bool match_weighted_product(const ir_graph *g, ir_value v, weighted_product *product);
// Equal for products that differ only in their weights and in how many channels they give.
hash128 sibling_key(ir_graph *g, ir_value v, const weighted_product *product);

// For rules that compute with indices.
static inline ir_value with_integer(ir_graph *g, ir_scalar scalar, ir_value x, int64_t number) {
  return ir_binary(g, scalar, x, ir_integer(g, ir_type(g, x), number));
}
static inline ir_value count_along(ir_graph *g, tn_type type, int64_t count, int axis, int rank) {
  return ir_along(g, ir_cast(g, ir_iota(g, count), type), axis, rank);
}

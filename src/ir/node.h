// What the builder's files share. Nothing outside this folder includes it.
#pragma once

#include "ir/build.h"

// Leaves room to scale a count of elements to bytes, and to add a few such counts, without overflow.
#define IR_MAX_ELEMENTS ((int64_t)1 << 48)

// The checks fail the graph and return false. They are also false if it had failed before.
bool node_check_operands(ir_graph *g, const ir_value *operands, size_t count);
#define NODE_OPERANDS_OK(g, ...) \
  node_check_operands((g), (ir_value[]){__VA_ARGS__}, sizeof((ir_value[]){__VA_ARGS__}) / sizeof(ir_value))
bool node_check_shape(ir_graph *g, const tn_shape *shape);
// `what` names the operation, for the message.
bool node_check_type(ir_graph *g, const char *what, tn_type type, uint32_t allowed);
bool node_check_same_type(ir_graph *g, const char *what, ir_value a, ir_value b);
bool node_check_indices(ir_graph *g, const char *what, ir_value indices);
bool node_check_axes(ir_graph *g, ir_axes axes, const tn_shape *shape);
// Also fills in the defaults of the attributes.
bool node_check_conv(ir_graph *g, const char *what, ir_value x, ir_value weights, ir_conv_attributes *conv);
// A size, offset or step from outside must be small enough to compute with.
bool node_check_amount(ir_graph *g, const char *what, int64_t amount);

// Fails the graph with "<what> can't take <a's shape> with <b's shape>: <why>".
ir_value node_mismatch(ir_graph *g, const char *what, ir_value a, ir_value b, const char *why);

// Adds leading axes up to `rank`.
ir_value node_with_rank(ir_graph *g, ir_value x, int rank);
// Widens `shape` to take `other`, of the same rank, on the axes in the set. False if they don't broadcast.
bool node_broadcast_axes(tn_shape *shape, const tn_shape *other, ir_axes axes);
static inline ir_axes node_first_axes(int count) { return count > 0 ? ((ir_axes)1 << count) - 1 : 0; }

// The attributes of a node as numbers, which stand for them in its key and in print. Returns their count.
#define NODE_MAX_ATTRIBUTES (3 * TN_MAX_RANK + 1)
int node_attributes(const ir_node *node, int64_t numbers[NODE_MAX_ATTRIBUTES]);

// Checks the shape of a node whose operands are sound, and returns its value: an empty constant, an equal
// node, or a new one.
ir_value node_add(ir_graph *g, const ir_node *node);
// Covers all that the node holds but its data.
hash128 node_key(const ir_graph *g, const ir_node *node);
// Adds a node that has its `key` and `is_constant`, unless the graph has that key.
ir_value node_share(ir_graph *g, const ir_node *node);
// The same for a node that has no scope yet. An equal one from around the current scope serves, and what a
// loop does not change goes ahead of it.
ir_value node_share_in_scope(ir_graph *g, ir_node *node);
// Adds a node that has its scope, is not constant, and equals no other.
ir_value node_add_unshared(ir_graph *g, ir_node *node);
// The node of `v` again, in its layer but in the current scope.
ir_value node_build_here(ir_graph *g, ir_value v, const ir_value *operands);
